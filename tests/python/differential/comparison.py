"""Serves a recorded batch with snapflight, and compares each answer with what MySQL had."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import pyarrow as pa
from pyarrow import flight

from support.server import Server

from .recording import Check, Row, SeedRecord, spell


class Verdict(StrEnum):
    COMPLETE = "complete"
    FLAGGED = "flagged"
    REFUSED = "refused"
    # The table did not exist, and snapflight did not vouch for any rows.
    ABSENT = "absent"
    WRONG = "wrong"
    ERROR = "internal error"


@dataclass
class Outcome:
    check: Check
    verdict: Verdict
    reason: str = ""
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def is_failure(self) -> bool:
        return self.verdict in (Verdict.WRONG, Verdict.ERROR)


@dataclass
class SeedResult:
    batch: Path
    record: SeedRecord
    outcomes: list[Outcome]


def compare(batch: Path, seeds: list[int] | None) -> Iterator[SeedResult]:
    records = [SeedRecord.load(file) for file in sorted(batch.glob("seed-*.json"))]
    records = [record for record in records if seeds is None or record.seed in seeds]
    if not records:
        return
    inputs = [f"--{kind}={batch / kind}" for kind in ("changes", "exports") if (batch / kind).is_dir()]
    # Verifying would flag a wrong answer that a later export shows, and so hide it.
    with tempfile.TemporaryDirectory() as state, Server("serve", *inputs, "--state", state, "--no-verify") as server:
        for record in records:
            yield SeedResult(batch, record, [judge(server, check) for check in record.checks])


def judge(server: Server, check: Check) -> Outcome:
    try:
        answer = server.get(table=check.table, at=check.at)
    except pa.ArrowException as error:
        return judge_error(check, error)
    receipt = {key.decode(): value.decode() for key, value in (answer.schema.metadata or {}).items()}
    if receipt["complete"] != "true":
        return Outcome(check, Verdict.FLAGGED if check.columns else Verdict.ABSENT, receipt["reason"])
    answer = answer.drop_columns("snapshot_timestamp")
    rows = [[spell_scalar(value) for value in row] for row in zip(*answer.columns, strict=True)]
    if answer.column_names == check.columns and sorted(rows, key=json.dumps) == sorted(check.rows, key=json.dumps):
        return Outcome(check, Verdict.COMPLETE)
    return Outcome(check, Verdict.WRONG, columns=answer.column_names, rows=rows)


def judge_error(check: Check, error: pa.ArrowException) -> Outcome:
    reason = str(error).split("with message: ")[-1].split(". Detail:")[0].split(". gRPC client debug")[0]
    is_crash = isinstance(error, flight.FlightInternalError | flight.FlightUnavailableError)
    if is_crash or reason.startswith("internal:"):
        return Outcome(check, Verdict.ERROR, reason)
    return Outcome(check, Verdict.REFUSED if check.columns else Verdict.ABSENT, reason)


def spell_scalar(value: "pa.Scalar[pa.DataType]") -> str | None:
    try:
        return spell(value.as_py())
    except OverflowError:
        return f"a {value.type} that Python cannot hold"
