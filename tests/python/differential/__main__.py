"""Plays seeded random DML and DDL on real MySQL and real Debezium, and compares each state with snapflight's.

It fails if a complete answer differs, if a request ends in an internal error, or if too few answers are complete.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from support.seeds import seed_list

from .comparison import SeedResult, compare
from .following import follow
from .recorder import record
from .report import Report

DEFAULT_SEEDS = range(1000)
DEFAULT_FLOOR = 0.6


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument(
        "--seeds", type=seed_list, metavar="N[-M],...", help="default: 0-999, or all that were recorded"
    )
    parser.add_argument("--floor", type=float, default=DEFAULT_FLOOR, help="the least share of complete answers")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--record", type=Path, metavar="FOLDER", help="keep a recording there, and compare nothing")
    mode.add_argument("--compare", type=Path, metavar="FOLDER", help="compare a kept recording, with no MySQL or Java")
    mode.add_argument("--mysql", action="store_true", help="have snapflight follow the binlog itself, with no Debezium")
    return parser.parse_args()


def record_batches(seeds: list[int] | None, folder: Path) -> list[Path]:
    if any(folder.glob("*")):
        sys.exit(f"{folder} is not empty")
    batches = []
    for batch in record(seeds or DEFAULT_SEEDS, folder.resolve()):
        print(f"recorded {batch.name}", flush=True)
        batches.append(batch)
    return batches


def compare_batches(batches: Iterable[Path], seeds: list[int] | None, floor: float) -> int:
    return judge_results((result for batch in batches for result in compare(batch, seeds)), floor)


def judge_results(results: Iterable[SeedResult], floor: float) -> int:
    report = Report()
    for result in results:
        report.add(result)
    report.print_summary()
    if report.complete_share < floor:
        print(f"FAIL: {report.complete_share:.1%} of the answers are complete, and the floor is {floor:.1%}")
        return 1
    return 1 if report.failing_seeds else 0


def main() -> int:
    arguments = parse_arguments()
    if arguments.mysql:
        return judge_results(follow(arguments.seeds or DEFAULT_SEEDS), arguments.floor)
    if arguments.record:
        record_batches(arguments.seeds, arguments.record)
        return 0
    if arguments.compare:
        return compare_batches(sorted(arguments.compare.resolve().iterdir()), arguments.seeds, arguments.floor)
    with tempfile.TemporaryDirectory() as folder:
        return compare_batches(record_batches(arguments.seeds, Path(folder)), arguments.seeds, arguments.floor)


if __name__ == "__main__":
    sys.exit(main())
