"""200 clients, live ingest and a failing S3 against one server under a memory cap. `scripts/soak` calls it.

It fails on a wrong answer, on any error but `unavailable`, on passing the cap, and on memory that grows.
"""

import argparse
import json
import math
import random
import re
import statistics
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from soak_reads import ROWS, Reader, change, instant, row
from support.lake import START, Lake
from support.s3 import S3
from support.server import PUSH, Server

# Each read, with how many clients make it, and their mean pause in seconds.
CLIENTS: list[tuple[Callable[[Reader], None], int, float]] = [
    (Reader.point, 140, 2),
    (Reader.lookup, 20, 10),
    (Reader.changes, 10, 10),
    (Reader.series, 8, 30),
    (Reader.sql, 8, 30),
    (Reader.snapshot, 4, 60),
    (Reader.stalled, 10, 60),
]
BUDGET_MIB, CAP_MIB, MOST_GROWTH = 512, 854, 1.15
EVENTS_PER_PUSH, PUSH_PAUSE = 250, 0.5
# Of S3's requests. Every other minute also has an outage, which outlasts the client's retries.
LOST_SHARE, OUTAGE_SECONDS, CYCLE_SECONDS = 0.03, 10, 120


def p99(times: list[float]) -> float:
    return sorted(times)[len(times) * 99 // 100] if times else math.nan


class Soak:
    def __init__(self, lake: Lake, server: Server) -> None:
        self.lake, self.server, self.done, self.began = lake, server, threading.Event(), time.monotonic()
        self.last, self.faults = 0, 0
        self.times: dict[str, list[float]] = defaultdict(list)
        self.times_outside_outages: dict[str, list[float]] = defaultdict(list)
        self.refused: Counter[str] = Counter()
        self.memory: list[float] = []

    def meets_outage(self, began: float, ended: float) -> bool:
        """Whether S3 was out at any time between two readings of the clock. Each cycle ends in an outage."""
        return (began - self.began) % CYCLE_SECONDS + ended - began > CYCLE_SECONDS - OUTAGE_SECONDS

    def fault(self, _method: str, _path: str) -> str | None:
        is_out = self.meets_outage(time.monotonic(), time.monotonic())
        if is_out or random.random() < LOST_SHARE:
            self.faults += 1
            return "lost" if is_out else random.choice(["lost", "unclear"])
        return None

    def push(self) -> None:
        """A push that is refused is sent again, as Debezium would."""
        counts = range(self.last + 1, self.last + 1 + EVENTS_PER_PUSH)
        events = [
            self.lake.event((instant(count) - START).total_seconds() / 3600, "orders", *change(count))
            for count in counts
        ]
        # A later event shows that the last transaction has arrived whole.
        events.append(self.lake.tick(((instant(counts[-1]) - START).total_seconds() + 0.0005) / 3600))
        body, began = "\n".join(map(json.dumps, events)).encode(), time.monotonic()
        while (status := self.server.post(body)[0]) == 503:
            self.refused["push"] += 1
        if status != 200:
            raise SystemExit(f"a push got {status}")
        self.times["push"].append(time.monotonic() - began)
        self.last = counts[-1]

    def ingest(self) -> None:
        while not self.done.wait(PUSH_PAUSE):
            self.push()

    def client(self, seed: int, read: Callable[[Reader], None], pause: float) -> None:
        reader = Reader(self.server.location, seed, lambda: self.last)
        while not self.done.wait(reader.chance.uniform(0, 2 * pause)):
            began = time.monotonic()
            try:
                read(reader)
                ended = time.monotonic()
                self.times[read.__name__].append(ended - began)
                if not self.meets_outage(began, ended):
                    self.times_outside_outages[read.__name__].append(ended - began)
            except (pa.ArrowException, OSError) as error:
                if "unavailable: " not in str(error):
                    raise
                self.refused[read.__name__] += 1

    def watch(self) -> None:
        """Kills the server at the cap, as a container's limit would."""
        status = Path(f"/proc/{self.server.process.pid}/status")
        while not self.done.wait(0.25):
            self.memory.append(int(re.findall(r"VmRSS:\s+(\d+)", status.read_text())[0]) / 1024)
            if self.server.peak_bytes() >> 20 > CAP_MIB:
                self.server.kill()
                raise SystemExit(f"the server passed the cap of {CAP_MIB} MiB")

    def run(self, seconds: float) -> None:
        kinds = [(read, pause) for read, count, pause in CLIENTS for _ in range(count)]
        with ThreadPoolExecutor(len(kinds) + 2) as pool:
            work = [pool.submit(self.watch), pool.submit(self.ingest)]
            work += [pool.submit(self.client, seed, *kind) for seed, kind in enumerate(kinds)]
            for own in work:
                own.add_done_callback(lambda _: self.done.set())
            self.done.wait(seconds)
            self.done.set()
        for own in work:
            own.result()

    def report(self) -> None:
        print(f"{'':10}{'right':>8}{'refused':>9}{'median s':>10}{'p99 s':>8}{'outside outages':>17}")
        for name, times in sorted(self.times.items()):
            counts = f"{name:10}{len(times):8}{self.refused[name]:9}"
            print(
                f"{counts}{statistics.median(times):10.3f}{p99(times):8.2f}{p99(self.times_outside_outages[name]):17.3f}"
            )
        size = len(self.memory) // 5
        fifths = [round(statistics.median(self.memory[index * size : (index + 1) * size])) for index in range(5)]
        print(f"{self.last} events, {self.faults} S3 faults, no wrong answer")
        print(f"resident MiB by fifth of the run: {fifths}, peak {self.server.peak_bytes() >> 20}, cap {CAP_MIB}")
        if fifths[-1] > MOST_GROWTH * fifths[1]:
            raise SystemExit("the memory is not flat")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, S3(Path(folder, "s3")) as s3:
        lake = Lake(Path(folder))
        parts = (
            pa.Table.from_pylist([row(first + key, 0) for key in range(ROWS // 10)])
            for first in range(0, ROWS, ROWS // 10)
        )
        lake.export(4, orders=pa.concat_tables(parts))
        flags = ["--exports", s3.upload(lake.exports), "--state", "s3://lake/state", "--memory", f"{BUDGET_MIB}MiB"]
        with Server("serve", *flags, "--changes-since", START, *PUSH, env=s3.env) as server:
            soak = Soak(lake, server)
            soak.push()
            s3.relay.fault = soak.fault
            soak.run(minutes * 60)
            s3.relay.fault = lambda *_: None
            Reader(server.location, 0, lambda: soak.last).snapshot()
            soak.report()


if __name__ == "__main__":
    main()
