#!/usr/bin/env python3
"""Asks a MySQL server for the weights of every character in each known collation, and writes the tables.

    python scripts/collation_weights.py --socket /tmp/mysql.sock

A table is a list of runs of consecutive characters. Each run is these numbers, big-endian:

    first character (32 bits), step (16), count of weights (8), weights (16 each)

The first character has those weights. Each next one, up to the next run, has the same with the step added to the last.
Comparisons ignore a character with no weights. A collation that tells accents or case apart has a table for each level.
"""

import argparse
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pymysql

FOLDER = Path(__file__).parents[1] / "service/crates/sql/src/types/weights"

Weights = tuple[int, ...]


@dataclass
class Table:
    name: str
    collation: str
    level: int = 0
    bytes_per_weight: int = 2


TABLES = [
    Table("0900_primary", "utf8mb4_0900_as_cs", level=0),
    Table("0900_accents", "utf8mb4_0900_as_cs", level=1),
    Table("0900_case", "utf8mb4_0900_as_cs", level=2),
    Table("general", "utf8mb4_general_ci"),
    Table("unicode", "utf8mb4_unicode_ci"),
    Table("unicode_520", "utf8mb4_unicode_520_ci"),
    Table("latin1_swedish", "latin1_swedish_ci", bytes_per_weight=1),
    Table("latin1_general", "latin1_general_ci", bytes_per_weight=1),
    Table("latin1_bin", "latin1_bin", bytes_per_weight=1),
]

EVERY_CHARACTER = """
with recursive byte (n) as (select 0 union all select n + 1 from byte where n < 255),
points (point) as (
    select plane.n * 65536 + high.n * 256 + low.n from byte plane, byte high, byte low where plane.n <= {planes}
)
select point, weight_string(convert(char(point using utf32) using {charset}) collate {collation})
from points where point not between 55296 and 57343 order by point
"""


@dataclass
class Run:
    first: int
    weights: Weights
    count: int = 1
    step: int = 0

    def extend(self, point: int, weights: Weights) -> bool:
        """Takes in the next character, if its weights continue the run."""
        if point != self.first + self.count or len(weights) != len(self.weights) or weights[:-1] != self.weights[:-1]:
            return False
        distance = weights[-1] - self.weights[-1] if weights else 0
        if self.count == 1 and distance >= 0:
            self.step = distance
        if distance != self.step * self.count:
            return False
        self.count += 1
        return True

    def packed(self) -> bytes:
        return struct.pack(f">IHB{len(self.weights)}H", self.first, self.step, len(self.weights), *self.weights)


def weights_at_level(key: bytes, table: Table) -> Weights:
    """The levels of a sort key have a weight of zero between them."""
    width = table.bytes_per_weight
    weights = [int.from_bytes(key[start : start + width]) for start in range(0, len(key), width)]
    if "_as_" not in table.collation:
        return tuple(weights)
    levels: list[list[int]] = [[]]
    for weight in weights:
        if weight == 0:
            levels.append([])
        else:
            levels[-1].append(weight)
    return tuple(levels[table.level])


def characters(connection: pymysql.Connection, table: Table) -> Iterator[tuple[int, Weights]]:
    charset = table.collation.partition("_")[0]
    planes = 16 if charset == "utf8mb4" else 0
    with connection.cursor() as cursor:
        cursor.execute(EVERY_CHARACTER.format(planes=planes, charset=charset, collation=table.collation))
        for point, key in cursor.fetchall():
            yield point, weights_at_level(key, table)


def runs_of(weighted: Iterable[tuple[int, Weights]]) -> list[Run]:
    runs: list[Run] = []
    for point, weights in weighted:
        if not runs or not runs[-1].extend(point, weights):
            runs.append(Run(point, weights))
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--socket", required=True, help="the socket of a MySQL 8 server whose root has no password")
    connection = pymysql.connect(unix_socket=parser.parse_args().socket, user="root", database="mysql")
    for table in TABLES:
        runs = runs_of(characters(connection, table))
        (FOLDER / f"{table.name}.bin").write_bytes(b"".join(run.packed() for run in runs))
        print(f"{table.name}: {len(runs)} runs")


if __name__ == "__main__":
    main()
