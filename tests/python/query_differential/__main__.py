"""Sends seeded random queries to real MySQL and to snapflight, and compares their rows.

It fails if any answer differs with no error, if a query ends in an internal error, or if too few are answered.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pymysql

from support.lake import Lake
from support.mysql import mysql_server
from support.seeds import seed_list

from .comparison import Outcome, Verdict, compare
from .queries import Generator
from .tables import load_into_mysql, random_rows, write_events

DEFAULT_SEEDS = range(100_000)
DEFAULT_FLOOR = 0.9
# Each run of this many seeds has rows of its own.
SEEDS_PER_DATABASE = 500
FAILURES = (Verdict.DIFFERENT, Verdict.INTERNAL_ERROR)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/query-differential", description=__doc__)
    parser.add_argument("--seeds", type=seed_list, default=DEFAULT_SEEDS, metavar="N[-M],...", help="default: 0-99999")
    parser.add_argument("--floor", type=float, default=DEFAULT_FLOOR, help="the least share of equal answers")
    parser.add_argument("--refusals", action="store_true", help="also show each query that snapflight refuses")
    return parser.parse_args()


def outcomes(seeds: Iterable[int], cursor: Any, folder: Path) -> Iterator[Outcome]:
    for database, own_seeds in itertools.groupby(seeds, lambda seed: seed // SEEDS_PER_DATABASE):
        tables = random_rows(database)
        load_into_mysql(cursor, tables)
        with write_events(Lake(folder / f"lake-{database}"), tables).serve() as server:
            for seed in own_seeds:
                yield compare(Generator(seed).query(), cursor, server)


def main() -> int:
    arguments = parse_arguments()
    counts: Counter[Verdict] = Counter()
    with tempfile.TemporaryDirectory() as folder, mysql_server(Path(folder)) as port:
        # With no converters, values come as MySQL spells them.
        mysql = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, conv={}, ssl_disabled=True)
        cursor = mysql.cursor()
        cursor.execute("set names utf8mb4 collate utf8mb4_0900_ai_ci")
        for outcome in outcomes(arguments.seeds, cursor, Path(folder)):
            counts[outcome.verdict] += 1
            if outcome.verdict in FAILURES or (arguments.refusals and outcome.verdict == Verdict.REFUSED):
                print(
                    f"seed {outcome.query.seed}, {outcome.verdict}: {outcome.query.sql}\n  {outcome.detail}", flush=True
                )

    share = counts[Verdict.EQUAL] / max(counts.total() - counts[Verdict.REFUSED_BY_MYSQL], 1)
    print(f"{counts.total()} queries: " + ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict))
    print(f"{share:.1%} of those that MySQL answers are equal, and the floor is {arguments.floor:.1%}")
    return int(any(counts[verdict] for verdict in FAILURES) or share < arguments.floor)


if __name__ == "__main__":
    sys.exit(main())
