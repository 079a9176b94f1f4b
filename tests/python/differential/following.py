"""Plays seeds on a real MySQL that snapflight follows by itself, and kills snapflight at random moments."""

import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from support.mysql import FULL_METADATA, NO_GTIDS, Mysql
from support.server import Server, eventually

from .clock import RealClock
from .comparison import SeedResult, judge
from .database import Database
from .recording import SeedRecord
from .workload import Workload

SERVER_FLAGS = {"full": FULL_METADATA, "minimal": (), "no-gtids": NO_GTIDS}
BATCH_SIZE = 10
STEPS = 48
LONGEST_LIFE_SECONDS = 3


def follow(seeds: Sequence[int]) -> Iterator[SeedResult]:
    for index, (name, flags) in enumerate(SERVER_FLAGS.items()):
        own = [seed for seed in seeds if seed % len(SERVER_FLAGS) == index]
        if not own:
            continue
        with tempfile.TemporaryDirectory() as scratch, Mysql(Path(scratch), *flags) as mysql:
            for first in range(0, len(own), BATCH_SIZE):
                yield from follow_batch(name, own[first : first + BATCH_SIZE], mysql, Path(scratch, f"state-{first}"))


def follow_batch(name: str, seeds: Sequence[int], mysql: Mysql, state: Path) -> Iterator[SeedResult]:
    clock = RealClock()
    databases = [Database(f"seed{seed}", mysql.port, clock) for seed in seeds]
    workloads = [Workload(database, seed) for database, seed in zip(databases, seeds, strict=True)]
    # Half of the seeds have tables and rows before snapflight first sees them.
    for workload in workloads[::2]:
        workload.create_tables()
    with Victim(mysql, state, Random(seeds[0])) as victim:
        for database in databases:
            database.checks.clear()
            database.check_all()
        for workload in workloads[1::2]:
            workload.create_tables()
        for workload in workloads * STEPS:
            workload.step()
        server = victim.spare()
        mysql.run("create database ending; create table ending.t (id int primary key)")
        await_present(server, clock)
        for seed, database in zip(seeds, databases, strict=True):
            record = SeedRecord(seed, name, database.entries, database.checks)
            yield SeedResult(state, record, [judge(server, check) for check in database.checks])
    mysql.run("drop database ending")
    for database in databases:
        database.drop()


def await_present(server: Server, clock: RealClock) -> None:
    def is_reached() -> bool:
        return server.get(table="ending.t", at=clock.now(), wait=60, require_complete=True).num_rows == 0

    eventually(is_reached)


class Victim:
    """A server that is killed and started again at random moments, until it is spared."""

    def __init__(self, mysql: Mysql, state: Path, chance: Random) -> None:
        self._arguments = ("serve", "--mysql", mysql.url, "--state", state)
        self._chance = chance
        self._server = Server(*self._arguments)
        self._is_spared = threading.Event()
        self._killer = threading.Thread(target=self._kill_again_and_again)

    def __enter__(self) -> "Victim":
        self._killer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.spare().__exit__()

    def spare(self) -> Server:
        self._is_spared.set()
        self._killer.join()
        return self._server

    def _kill_again_and_again(self) -> None:
        while not self._is_spared.wait(self._chance.uniform(0, LONGEST_LIFE_SECONDS)):
            self._server.__exit__()
            self._server = Server(*self._arguments)
