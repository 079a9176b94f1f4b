"""The decisions of the past, for an agent to make again."""

import dataclasses
import datetime as dt
import functools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .errors import UnsettledError
from .reads import Reads

Row = dict[str, Any]


def writes_of(reads: Reads[pa.Table], transaction: str) -> dict[str, pa.Table]:
    """The net changes of each table that a transaction changed. A table with no key has its events instead."""
    start, end = f"before transaction {transaction}", f"after transaction {transaction}"
    writes = {}
    for row in reads.request({"transactions": transaction}).to_pylist():
        try:
            writes[row["table"]] = reads.changes(row["table"], start, end)
        except UnsettledError:
            writes[row["table"]] = reads.changes(row["table"], start, end, mode="all")
    return {table: changes for table, changes in writes.items() if changes.num_rows}


@dataclasses.dataclass(frozen=True)
class Case:
    """One change of one row. An insert has no `before`, and a delete no `after`."""

    transaction: str
    at: dt.datetime
    key: tuple[Any, ...]
    before: Row | None
    after: Row | None
    _reads: Reads[pa.Table] = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def actual_writes(self) -> dict[str, pa.Table]:
        """All that the case's transaction wrote, by table, in the form of `Sandbox.writes`."""
        return writes_of(self._reads, self.transaction)


def cases_in(changes: pa.Table, reads: Reads[pa.Table]) -> Iterator[Case]:
    """`changes` are in the mode `all`, where an update is a DELETE and then an INSERT."""
    own_columns = changes.column_names[: changes.column_names.index("METADATA$ACTION")]
    rows = changes.to_pylist()[::-1]
    while rows:
        first = last = rows.pop()
        if rows and _are_one_update(first, rows[-1]):
            last = rows.pop()
        before = {name: first[name] for name in own_columns} if first["METADATA$ACTION"] == "DELETE" else None
        after = {name: last[name] for name in own_columns} if last["METADATA$ACTION"] == "INSERT" else None
        key = tuple(json.loads(first["METADATA$ROW_ID"]))
        yield Case(first["_transaction"], first["_changed_at"], key, before, after, reads)


def _are_one_update(row: Row, following: Row) -> bool:
    actions = row["METADATA$ACTION"], following["METADATA$ACTION"]
    are_updates = row["_operation"] == following["_operation"] == "update"
    return actions == ("DELETE", "INSERT") and are_updates and row["_transaction"] == following["_transaction"]
