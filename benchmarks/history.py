"""A wide lake with a long past: the cost of a restart, and of reads, against that with one day behind them."""

import json
import shutil
import statistics
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from measure import Figures, Setup, drain, seconds
from support.lake import Lake, hour, write_manifests

TABLES, BUSY_TABLES, ROWS, EVENTS_A_DAY = 1000, 20, 20_000, 500
COLUMNS = {"id": "bigint", "level": "bigint", "name": "varchar"}


def _lake(data: Path, days: int) -> Lake:
    """Every export lists every table. Only `t0`, the one that is read, has Parquet files."""
    root = data / f"history-{days}"
    if not (root / "whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        lake = Lake(root)
        table = pa.table({"id": range(ROWS), "level": [0] * ROWS, "name": [f"item {n}" for n in range(ROWS)]})
        pq.write_table(table, root / "rows.parquet", compression="gzip")
        for day in range(days):
            folder = lake.exports / f"d={hour(24 * day):%Y-%m-%d}/task-{day}"
            write_manifests(folder, 24 * day + 4, {f"t{number}": COLUMNS for number in range(TABLES)})
            (files := folder / "shop/shop.t0/1").mkdir(parents=True)
            (files / "part-0.gz.parquet").hardlink_to(root / "rows.parquet")
            changed = [(n, f"t{n % BUSY_TABLES if n % 2 else 0}") for n in range(EVENTS_A_DAY)]
            changed += [(EVENTS_A_DAY, f"t{number}") for number in range(BUSY_TABLES)]
            rows = [
                (24 * (day + n / (EVENTS_A_DAY + 1)), name, {"id": n, "level": day, "name": "x"}) for n, name in changed
            ]
            # A file this large is ingested by itself, as it would be on the day that it arrived.
            lines = "".join(json.dumps(lake.event(at, name, row, row)) + "\n" for at, name, row in rows)
            lake.write_bytes(f"day-{day:05}.json", lines.encode().ljust(600_000))
        (root / "whole").touch()
    shutil.rmtree(root / "state", ignore_errors=True)
    return Lake(root)


def _reads(lake: Lake, days: int) -> tuple[float, float, float]:
    """Seconds for a restart, the first read after it, and a warm read by key."""
    began = time.perf_counter()
    with lake.serve("--poll-interval", "1h") as server:
        ready, request = time.perf_counter() - began, {"table": "shop.t0", "at": hour(24 * days - 5)}
        first = seconds(lambda: drain(server, request, ROWS))
        by_key = [seconds(lambda key=key: drain(server, request | {"where": {"id": key}}, 1)) for key in range(200)]  # type: ignore[misc]
        return ready, first, statistics.median(by_key)


def long_history(setup: Setup) -> Figures:
    days, figures = max(1095 // setup.shrink, 370), {}
    for label, length in (("one day", 1), (f"{days} days", days)):
        lake = _lake(setup.data, length)
        figures[f"{label}: first start, seconds"] = seconds(lambda lake=lake: lake.serve().kill())  # type: ignore[misc]
        ready, first, warm = map(statistics.median, zip(*(_reads(lake, length) for _ in range(5)), strict=True))
        figures |= {
            f"{label}: restart, seconds": ready,
            f"{label}: first read, ms": 1000 * first,
            f"{label}: warm read by key, ms": 1000 * warm,
        }
    with lake.serve("--poll-interval", "1h") as server:
        year = {"table": "shop.t0", "from": "2025-10-01", "to": "2026-10-01", "interval": "end of month"}
        cost = server.statistics(**year)
        receipt = json.loads(server.stream(year).schema.metadata[b"receipt"])
        return figures | {
            "twelve month ends: exports used": len(receipt["exports"]),
            "twelve month ends: storage requests": cost["storage_requests"],
            "peak resident memory, MB": server.peak_bytes() / 1e6,
        }
