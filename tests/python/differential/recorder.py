"""Records seeds on real MySQL and real Debezium. The seeds of a batch share a scenario, and so a connector."""

import datetime as dt
import gzip
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from random import Random

from support.debezium import ConnectorError, Debezium
from support.mysql import mysql_server

from .clock import ROUND, START, Clock
from .database import Database, State, connect
from .exports import MARGIN, write_export
from .recording import Entry, SeedRecord, spell_instant
from .scenarios import ROUNDS, SCENARIOS, Run, Scenario, scenario_of
from .workload import Workload

BATCH_SIZE = 25
STEPS_PER_ROUND = 2
# An export starts this long into its round, when the round's statements have run.
EXPORT_DELAY = dt.timedelta(minutes=50)
PATIENCE_SECONDS = 600
STREAMED_TICK = re.compile(r'"after":{"id":(\d+)}.*"op":"c"')


def record(seeds: Sequence[int], folder: Path) -> Iterator[Path]:
    """Yields each batch's folder as it is finished."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        mysql_server(Path(scratch)) as port,
        Debezium(Path(scratch), port) as debezium,
    ):
        for scenario in SCENARIOS:
            own = [seed for seed in seeds if scenario_of(seed) is scenario]
            for first in range(0, len(own), BATCH_SIZE):
                yield from record_batch(own[first : first + BATCH_SIZE], folder, port, debezium)


def record_batch(seeds: Sequence[int], folder: Path, port: int, debezium: Debezium) -> Iterator[Path]:
    """Debezium misreads some DDL and stops. The batch is then halved until that seed is alone, and can be left out."""
    scenario = scenario_of(seeds[0])
    batch = folder / f"{scenario.name}-{seeds[0]}"
    try:
        with closing(Recorder(scenario, batch, port, debezium)) as recorder:
            recorder.record(seeds)
    except ConnectorError as error:
        shutil.rmtree(batch)
        debezium.relaunch()
        if len(seeds) == 1:
            causes = re.findall(r"Caused by: (.*)", str(error)) or [str(error)]
            print(f"LEFT OUT seed {seeds[0]}, on which Debezium stopped: {causes[-1]}", flush=True)
            return
        middle = len(seeds) // 2
        yield from record_batch(seeds[:middle], folder, port, debezium)
        yield from record_batch(seeds[middle:], folder, port, debezium)
    else:
        yield batch


class Recorder:
    """Records one batch."""

    def __init__(self, scenario: Scenario, folder: Path, port: int, debezium: Debezium) -> None:
        self._scenario = scenario
        self._folder = folder
        self._port = port
        self._debezium = debezium
        self._clock = Clock()
        self._databases: dict[int, Database] = {}
        self._cursor = connect(port).cursor()

    def record(self, seeds: Sequence[int]) -> None:
        self._cursor.execute("create database clock")
        self._cursor.execute("create table clock.ticks (id int auto_increment primary key)")
        self._play(seeds)
        self._store_changes()
        for round_ in self._scenario.exports:
            self._store_export(START + round_ * ROUND + EXPORT_DELAY)
        for seed, database in self._databases.items():
            entries = sorted(database.entries, key=lambda entry: entry.at)
            SeedRecord(seed, self._scenario.name, entries, database.checks).save(self._folder)

    def close(self) -> None:
        for database in self._databases.values():
            database.drop()
        self._cursor.execute("drop database clock")
        self._cursor.connection.close()

    def _play(self, seeds: Sequence[int]) -> None:
        starts = {run.rounds[0]: run for run in self._scenario.runs}
        ends = {run.rounds[-1]: run for run in self._scenario.runs}
        workloads: list[Workload] = []
        for round_ in range(ROUNDS):
            self._clock.start_round()
            if round_ in starts:
                self._start_connector(starts[round_])
            if round_ == 0:
                workloads = [self._create_workload(seed) for seed in seeds]
            # A new base may change the answer for a table that no statement touched.
            if round_ in starts or round_ - 1 in self._scenario.exports:
                self._check_all()
            for workload in workloads * STEPS_PER_ROUND:
                workload.step()
            if round_ in ends:
                self._check_all()
                self._stop_connector(ends[round_])

    def _create_workload(self, seed: int) -> Workload:
        self._databases[seed] = Database(f"seed{seed}", self._port, self._clock)
        workload = Workload(self._databases[seed], seed)
        workload.create_tables()
        return workload

    def _check_all(self) -> None:
        for database in self._databases.values():
            database.check_all()

    def _note(self, text: str) -> None:
        for database in self._databases.values():
            database.note(text)

    def _topics(self, run: Run) -> Path:
        return self._folder / "changes" / f"from-round-{run.rounds[0]:02}"

    def _start_connector(self, run: Run) -> None:
        if not run.resumes:
            self._debezium.forget_offsets()
            # Debezium dates a snapshot in whole seconds. This keeps that date within the round.
            time.sleep(1)
        self._topics(run).mkdir(parents=True)
        settings = {"database.include.list": "clock,seed[0-9]+", "snapshot.mode": run.snapshot_mode}
        self._debezium.start(self._topics(run), {**settings, **self._scenario.settings})
        self._await_streaming(run)
        self._note("the connector resumes" if run.resumes else f"a new connector, snapshot.mode={run.snapshot_mode}")

    def _stop_connector(self, run: Run) -> None:
        self._await_streaming(run)
        self._debezium.stop()
        self._note("the connector stops")

    def _await_streaming(self, run: Run) -> None:
        """Writes ticks until one comes through the binlog, which shows that everything before it has come."""
        topic = self._topics(run) / "main.clock.ticks.json"
        deadline = time.monotonic() + PATIENCE_SECONDS
        first_tick = self._tick()
        while newest_streamed_tick(topic) < first_tick:
            self._debezium.check_alive()
            if time.monotonic() > deadline:
                raise TimeoutError("Debezium did not catch up with MySQL")
            time.sleep(0.1)
            self._tick()

    def _tick(self) -> int:
        self._cursor.execute("insert clock.ticks values ()")
        return int(self._cursor.lastrowid)

    def _store_changes(self) -> None:
        for topic in list(self._folder.glob("changes/*/*.json")):
            events = self._clock.move_events(topic.read_text())
            topic.with_suffix(".json.gz").write_bytes(gzip.compress(events.encode(), compresslevel=3))
            topic.unlink()

    def _store_export(self, started: dt.datetime) -> None:
        tables = {}
        for seed, database in self._databases.items():
            state = Random(f"{seed} {started}").choice(states_between(database.states, started - MARGIN, started))
            tables[database.name] = state.tables
            database.entries.append(
                Entry(spell_instant(state.at), f"-- the export of {started:%H:%M} shows this state")
            )
        write_export(self._folder / "exports", started, tables)


def newest_streamed_tick(topic: Path) -> int:
    events = topic.read_text() if topic.exists() else ""
    return max(map(int, STREAMED_TICK.findall(events)), default=0)


def states_between(states: Sequence[State], start: dt.datetime, end: dt.datetime) -> list[State]:
    """The state that held at `start`, and those that followed it up to `end`."""
    earlier = [state for state in states if state.at <= start]
    return earlier[-1:] + [state for state in states if start < state.at <= end]
