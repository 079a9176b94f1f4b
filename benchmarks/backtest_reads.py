"""An agent replayed at random instants across months, with a few small reads at each, beside indexed SQLite."""

import dataclasses
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import flight

from backtest_lake import EXPORT_HOUR, Helpdesk, micros
from measure import Figures, Setup, wait_until_idle
from support.lake import Lake, hour
from support.server import Server

CASES, PROBES, HISTORIES, ROUNDS = 50, 10_000, 10, 7
# The queries of one case. Each table stands in braces, and the one parameter is an account.
QUERIES = [
    "select a.company, a.seats from {accounts} a where a.id = ?",
    "select t.id, t.state, t.subject from {tickets} t where t.account_id = ? order by t.priority, t.id limit 10",
    """select t.state, count(*) as messages, sum(m.minutes) as minutes
       from {tickets} t join {messages} m on m.ticket_id = t.id where t.account_id = ? group by t.state""",
]
TABLES = ("accounts", "tickets", "messages")
TICKET_COLUMNS = ["id", "state", "priority"]


@dataclasses.dataclass(frozen=True)
class Questions:
    """What one round asks. An instant is in hours."""

    cases: list[tuple[int, float]]
    probes: list[tuple[str, float]]
    histories: list[str]

    @classmethod
    def drawn(cls, helpdesk: Helpdesk, seed: int) -> "Questions":
        chance = random.Random(seed)
        versions = pq.read_table(helpdesk.versions_file("tickets"), columns=["id"], filters=[("since", "=", 0)])

        def instant() -> float:
            return chance.randrange((EXPORT_HOUR + 1) * 64, helpdesk.days * 24 * 64) / 64

        def tickets(count: int) -> list[Any]:
            return versions["id"].take(chance.choices(range(len(versions)), k=count)).to_pylist()

        cases = [(chance.randrange(helpdesk.accounts), instant()) for _ in range(CASES)]
        return cls(cases, [(ticket, instant()) for ticket in tickets(PROBES)], tickets(HISTORIES))


class Snapflight:
    def __init__(self, server: Server) -> None:
        self._server = server

    def cases(self, asked: Questions) -> list[pa.Table]:
        queries = [query.format(**{table: f"shop.{table}" for table in TABLES}) for query in QUERIES]
        return [
            self._server.get(sql=query, parameters=[account], as_of=hour(at), require_complete=True)
            for account, at in asked.cases
            for query in queries
        ]

    def lookups(self, asked: Questions) -> list[pa.Table]:
        probes = pa.table({"id": [key for key, _ in asked.probes], "as_of": [hour(at) for _, at in asked.probes]})
        command = flight.FlightDescriptor.for_command('{"lookup": "shop.tickets"}')
        writer, reader = self._server.flight.do_exchange(command)
        with writer:
            writer.begin(probes.schema)
            writer.write_table(probes)
            writer.done_writing()
            return [reader.read_all().select(TICKET_COLUMNS)]

    def histories(self, asked: Questions) -> list[pa.Table]:
        since = hour(EXPORT_HOUR + 1)
        return [
            self._server.get(history="shop.tickets", key=key, from_=since).select(TICKET_COLUMNS)
            for key in asked.histories
        ]


class Sqlite:
    def __init__(self, port: int) -> None:
        self._flight = flight.connect(f"grpc://127.0.0.1:{port}")

    def _get(self, sql: str, **parameters: object) -> pa.Table:
        ticket = flight.Ticket(json.dumps({"sql": sql, "parameters": parameters}))
        table: pa.Table = self._flight.do_get(ticket).read_all()
        return table

    def cases(self, asked: Questions) -> list[pa.Table]:
        tables = {table: f"(select * from {table} where since <= :at and until > :at)" for table in TABLES}
        queries = [query.format(**tables).replace("?", ":account") for query in QUERIES]
        return [self._get(query, account=account, at=micros(at)) for account, at in asked.cases for query in queries]

    def lookups(self, asked: Questions) -> list[pa.Table]:
        query = """select t.id, state, priority from json_each(:probes) p cross join tickets t
                   where t.id = p.value ->> 0 and since <= p.value ->> 1 and until > p.value ->> 1"""
        return [self._get(query, probes=json.dumps([(key, micros(at)) for key, at in asked.probes]))]

    def histories(self, asked: Questions) -> list[pa.Table]:
        query = "select id, state, priority from tickets where id = :key and until > :since order by since"
        return [self._get(query, key=key, since=micros(EXPORT_HOUR + 1)) for key in asked.histories]


@contextmanager
def _sqlite(helpdesk: Helpdesk) -> Iterator[Sqlite]:
    command = [sys.executable, str(Path(__file__).with_name("sqlite_peer.py")), str(helpdesk.root)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Sqlite(int(process.stdout.readline()))
        finally:
            process.kill()


def _serve(helpdesk: Helpdesk) -> Server:
    return Lake(helpdesk.root).serve("--memory", "1GiB", "--poll-interval", "10s")


def _timed(job: Callable[[Questions], list[pa.Table]], asked: Questions) -> tuple[float, object]:
    """The seconds that a job takes, and its answers in a form that can be compared."""
    began = time.perf_counter()
    tables = job(asked)
    elapsed = time.perf_counter() - began
    return elapsed, [sorted(tuple(row.values()) for row in table.to_pylist()) for table in tables]


def _against_sqlite(helpdesk: Helpdesk, jobs: list[str]) -> Figures:
    """The first round of each job warms it, and a difference between the two answers fails the run."""
    rounds = [Questions.drawn(helpdesk, seed) for seed in range(ROUNDS + 1)]
    figures: Figures = {}
    with _sqlite(helpdesk) as sqlite:
        began = time.perf_counter()
        with _serve(helpdesk) as server:
            ours = Snapflight(server)
            ours.cases(rounds[0])
            figures["from the first start to the end of a round of cases, seconds"] = time.perf_counter() - began
            wait_until_idle(server)
            for job in jobs:
                our_times, ratios = [], []
                for asked in rounds:
                    our_time, our_rows = _timed(getattr(ours, job), asked)
                    peer_time, peer_rows = _timed(getattr(sqlite, job), asked)
                    if our_rows != peer_rows:
                        raise SystemExit(f"snapflight and SQLite gave different {job}")
                    our_times.append(our_time)
                    ratios.append(peer_time / our_time)
                figures[f"{job}: milliseconds a round"] = 1000 * statistics.median(our_times[1:])
                figures[f"{job}: SQLite / snapflight"] = statistics.median(ratios[1:])
            figures["peak memory, MiB"] = server.peak_bytes() >> 20
    began = time.perf_counter()
    with _serve(helpdesk) as server:
        Snapflight(server).cases(rounds[1])
        figures["from a restart to the end of a round of cases, seconds"] = time.perf_counter() - began
    return figures


def backtest(setup: Setup) -> Figures:
    helpdesk = Helpdesk.generated(setup.data, 20_000 // setup.shrink, 60)
    return _against_sqlite(helpdesk, ["cases", "lookups", "histories"])


def backtest_growth(setup: Setup) -> Figures:
    """Each size is measured against SQLite as well, whose indexes show what growth has to cost."""
    accounts, days = 4000 // setup.shrink, 20
    figures: Figures = {}
    sizes = {"at first": (accounts, days), "10x the days": (accounts, 10 * days), "10x the rows": (10 * accounts, days)}
    for label, size in sizes.items():
        measured = _against_sqlite(Helpdesk.generated(setup.data, *size), ["cases"])
        figures |= {f"{label}: {name}": value for name, value in measured.items() if not name.startswith("from")}
    return figures
