"""Runs the benchmarks on the binary that TEST_BINARY names, and prints their figures. `scripts/bench` calls it."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from backtest_reads import backtest, backtest_growth
from busy import busy_source
from following import follow_mysql, sandbox_moves
from history import long_history
from live import live_ingest
from load import growth, points_under_scan
from measure import Figures, Setup
from memory import every_row_updated, large_table
from pipelines import merge_cost, reads_beside_tasks
from storage import cold_s3, single_pushes

BENCHMARKS: list[Callable[[Setup], Figures]] = [
    backtest,
    backtest_growth,
    busy_source,
    follow_mysql,
    sandbox_moves,
    cold_s3,
    single_pushes,
    long_history,
    growth,
    points_under_scan,
    live_ingest,
    merge_cost,
    reads_beside_tasks,
    large_table,
    every_row_updated,
]


def main() -> None:
    by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(by_name), default=list(by_name))
    parser.add_argument("--shrink", type=int, default=1, help="divides every size, for a quick look")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "snapflight-benchmarks"))
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        print(name, flush=True)
        for label, value in by_name[name](Setup(options.data, options.shrink)).items():
            print(f"  {label:64}{value:10.{0 if isinstance(value, int) else 2}f}", flush=True)


if __name__ == "__main__":
    main()
