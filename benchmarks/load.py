"""How time grows with size, and what a full scan does to point reads."""

import multiprocessing
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.sharedctypes import Synchronized

from pyarrow import flight

from measure import Figures, Setup, drain, seconds
from support.lake import hour
from workload import orders

WHOLE = {"table": "shop.orders", "at": hour(26)}
CLIENTS, READS_A_SECOND, DURATION = 64, 5, 20


def _times(setup: Setup, rows: int, events: int) -> list[float]:
    """Seconds to ingest, and for a cold and a warm snapshot."""
    lake, began = orders(setup.data, rows, events), time.perf_counter()
    with lake.serve() as server:
        return [time.perf_counter() - began, *(seconds(lambda: drain(server, WHOLE, rows)) for _ in range(2))]


def growth(setup: Setup) -> Figures:
    rows, events = 1_000_000 // setup.shrink, 100_000 // setup.shrink
    small, more_rows, more_events = (
        [statistics.median(each) for each in zip(*(_times(setup, *size) for _ in range(3)), strict=True)]
        for size in ((rows, events), (10 * rows, events), (rows, 10 * events))
    )
    return {
        "ten times the rows: cold snapshot, ratio": more_rows[1] / small[1],
        "ten times the rows: warm snapshot, ratio": more_rows[2] / small[2],
        "ten times the events: ingest, ratio": more_events[0] / small[0],
        "ten times the events: cold snapshot, ratio": more_events[1] / small[1],
    }


def _scan_for_ever(location: str, scanned: "Synchronized[int]") -> None:
    client = flight.connect(location)
    while True:
        for chunk in client.do_get(flight.Ticket(b'{"table": "shop.orders"}')):
            scanned.value += len(chunk.data or ())


def points_under_scan(setup: Setup) -> Figures:
    rows = 10_000_000 // setup.shrink

    def reader(number: int) -> list[float]:
        """Each has its own connection, and pauses for a random time between reads."""
        chance, client = (
            random.Random(number),
            flight.connect(server.location, generic_options=[("grpc.use_local_subchannel_pool", 1)]),
        )
        latencies, end = [], time.monotonic() + DURATION
        while time.monotonic() < end:
            time.sleep(chance.expovariate(READS_A_SECOND))
            key, at = chance.randrange(rows), hour(chance.uniform(5, 26))
            ticket, began = (
                flight.Ticket(f'{{"table": "orders", "at": "{at}", "where": {{"id": {key}}}}}'),
                time.perf_counter(),
            )
            found = client.do_get(ticket).read_all()
            latencies.append(time.perf_counter() - began)
            if found["id"].to_pylist() != [key]:
                raise SystemExit(f"key {key} gave {found}")
        return latencies[1:]

    def percentiles() -> list[float]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            return statistics.quantiles(
                [1000 * each for own in pool.map(reader, range(CLIENTS)) for each in own], n=100
            )

    with orders(setup.data, rows, rows // 100).serve("--poll-interval", "2s") as server:
        drain(server, WHOLE | {"where": {"id": list(range(0, rows, 1000))}})
        alone, context = percentiles(), multiprocessing.get_context("spawn")
        scanned = context.Value("q", 0)
        scanner = context.Process(target=_scan_for_ever, args=(server.location, scanned), daemon=True)
        scanner.start()
        while scanned.value < rows:
            time.sleep(0.1)
        before, beside = scanned.value, percentiles()
        scanner.kill()
    return {
        "alone: median, ms": alone[49],
        "alone: p99, ms": alone[98],
        "beside a scan: median, ms": beside[49],
        "beside a scan: p99, ms": beside[98],
        "the scan, million rows a second": (scanned.value - before) / DURATION / 1e6,
    }
