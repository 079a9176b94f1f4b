"""Pushed events at a steady rate while reads go on, and how soon each can be read."""

import gzip
import json
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from measure import Figures, Setup
from support.lake import hour
from support.server import PUSH, Server
from workload import orders

EVENTS_A_SECOND, EVENTS_PER_PUSH, DURATION, READERS = 60_000, 3000, 50, 4


def live_ingest(setup: Setup) -> Figures:
    events, rows = EVENTS_A_SECOND * DURATION // setup.shrink, 10_000_000 // setup.shrink
    lake, bodies = orders(setup.data, rows, events), []
    lines = [
        line for path in sorted(lake.changes.glob("*.gz")) for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    for first in range(0, events, EVENTS_PER_PUSH):
        own = lines[first : first + EVENTS_PER_PUSH]
        bodies.append((b"\n".join(own), json.loads(own[-1])["after"]))
    del lines
    done, reads = threading.Event(), []

    def read(number: int) -> None:
        chance = random.Random(number)
        while not done.wait(0.02):
            reads.append(len(server.get(table="orders", where={"id": chance.randrange(rows)})))

    def push(number: int) -> float:
        """Seconds from when the push was due until a read shows its last event."""
        (body, row), due = bodies[number], began + number * EVENTS_PER_PUSH / EVENTS_A_SECOND
        time.sleep(max(0, due - time.perf_counter()))
        status, _ = server.post(body)
        shown = server.get(table="orders", where={"id": row["id"]})
        if status != 200 or [str(total) for total in shown["total"].to_pylist()] != [row["total"]]:
            raise SystemExit(f"push {number} got {status}, and then {shown}")
        return time.perf_counter() - due

    with (
        Server("serve", "--exports", lake.exports, "--state", lake.state, *PUSH) as server,
        ThreadPoolExecutor(64) as pool,
    ):
        server.get(table="orders", at=hour(4), where={"id": list(range(0, rows, 1000))})
        readers, began = [pool.submit(read, number) for number in range(READERS)], time.perf_counter()
        try:
            delays = list(pool.map(push, range(len(bodies))))
        finally:
            done.set()
        elapsed, percentiles = time.perf_counter() - began, statistics.quantiles(delays, n=100)
        for reader in readers:
            reader.result()
    return {
        "events a second": round(events / elapsed),
        "other reads a second": round(len(reads) / elapsed),
        "from arrival to readable: median, seconds": percentiles[49],
        "from arrival to readable: p99, seconds": percentiles[98],
    }
