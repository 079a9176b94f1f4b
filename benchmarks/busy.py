"""Small reads of a table that is being written and scanned, against the same reads when the server is quiet."""

import json
import random
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pyarrow import flight

from measure import Figures, Setup, seconds, wait_until_idle
from support.lake import Lake, hour
from support.server import PUSH, Server
from workload import TENANTS, orders

EVENTS_PER_PUSH, PUSH_PAUSE, ROUNDS, SCANNERS, KEY_READS = 100, 0.2, 21, 6, 1500


class NewTenant:
    """Pushes orders of a tenant that the table did not have, so that their count shows whether a read is fresh."""

    def __init__(self, server: Server, lake: Lake, first_key: int) -> None:
        self._server, self._lake, self._first_key, self.orders = server, lake, first_key, 0

    def push(self) -> None:
        events = []
        for number in range(self.orders, self.orders + EVENTS_PER_PUSH):
            row = {"id": self._first_key + number, "tenant": TENANTS, "status": "open", "total": "1.00"}
            row |= {"note": "pushed", "changed": "2025-10-02T05:00:00Z"}
            events.append(
                self._lake.event(29 + number / 10**6, "orders", None, row, file="mysql-bin.001000", gtid=None)
            )
        status, answer = self._server.post("\n".join(map(json.dumps, events)).encode())
        if status != 200:
            raise SystemExit(f"a push got {status}: {answer}")
        self.orders += EVENTS_PER_PUSH


def _after_a_commit(label: str, tenant: NewTenant, count: Callable[[], int]) -> Figures:
    def read() -> None:
        if count() != tenant.orders:
            raise SystemExit(f"{label} missed pushed rows")

    fresh, repeated = [], []
    for _ in range(ROUNDS):
        tenant.push()
        fresh.append(seconds(read))
        repeated.append(seconds(read))
    return {
        f"{label}: repeated, milliseconds": 1000 * statistics.median(repeated),
        f"{label}: just after a commit, milliseconds": 1000 * statistics.median(fresh),
    }


def _p99_of_a_key(server: Server, rows: int) -> float:
    """In milliseconds, for keys of the newest tenth of the table."""
    chance, times = random.Random(0), []
    for _ in range(KEY_READS):
        key, began = rows - 1 - chance.randrange(rows // 10), time.perf_counter()
        server.get(table="orders", where={"id": key})
        times.append(time.perf_counter() - began)
        time.sleep(0.005)
    return 1000 * statistics.quantiles(times, n=100)[98]


def _in_a_crowd(server: Server, tenant: NewTenant, rows: int) -> float:
    done = threading.Event()

    def scan(seed: int) -> None:
        client, chance = flight.connect(server.location), random.Random(seed)
        query = "select status, sum(total), max(note) from orders group by status"
        while not done.is_set():
            request = {"sql": query, "as_of": hour(chance.uniform(5, 25)).isoformat()}
            client.do_get(flight.Ticket(json.dumps(request))).read_all()

    def write() -> None:
        while not done.wait(PUSH_PAUSE):
            tenant.push()

    with ThreadPoolExecutor(SCANNERS + 1) as pool:
        crowd = [pool.submit(scan, seed) for seed in range(SCANNERS)] + [pool.submit(write)]
        try:
            p99 = _p99_of_a_key(server, rows)
        finally:
            done.set()
    for member in crowd:
        member.result()
    return p99


def busy_source(setup: Setup) -> Figures:
    rows = 5_000_000 // setup.shrink
    lake = orders(setup.data, rows, rows // 20)
    with lake.serve(*PUSH, "--memory", "1GiB", "--poll-interval", "10s") as server:
        tenant, query = NewTenant(server, lake, rows), f"select count(*) from orders where tenant = {TENANTS}"
        _p99_of_a_key(server, rows)
        wait_until_idle(server)
        return {
            **_after_a_commit("a filter", tenant, lambda: len(server.get(table="orders", where={"tenant": TENANTS}))),
            **_after_a_commit("the filter in SQL", tenant, lambda: int(server.sql(query)[0][0])),
            "one key: p99 alone, milliseconds": _p99_of_a_key(server, rows),
            "one key: p99 beside scans and commits, milliseconds": _in_a_crowd(server, tenant, rows),
        }
