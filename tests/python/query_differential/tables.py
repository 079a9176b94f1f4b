"""Two small tables with every column type, and the same rows for MySQL and for snapflight."""

import base64
import datetime as dt
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from support.ddl import Binlog
from support.lake import Lake

ROW_COUNTS = {"t": 14, "u": 9}
NULL_SHARE = 0.12
EPOCH = dt.datetime.fromisoformat("1970-01-01")

TEXTS = [
    *["", " ", "a", "A", "a ", "ab", "Ab", "b", "á", "Zoë", "zoe", "Straße", "strasse", "カ", "か", "🍣", "🍺"],
    *["12", "007", "-3.5", "1e2", "12abc", "a,b,c", "x-y-z", "Ann@Example.com", "50%_off", "it's", "2024-02-29"],
]
DATES = ["1970-01-02", "1999-12-31", "2000-01-01", "2021-01-03", "2024-01-31", "2024-02-29", "2024-12-30", "2025-06-08"]
CLOCKS = ["00:00:00", "00:00:01", "09:05:00", "12:00:00", "23:59:59"]
MOMENTS = [f"{date} {clock}" for date in DATES for clock in CLOCKS]
DOCUMENTS = [
    {"a": 1, "b": "x", "tags": ["red", "Blue"], "n": {"a": 2.5, "on": True}},
    {"a": "1", "b": "X", "tags": [], "n": None},
    {"a": -7, "b": 'Zoë "q"', "tags": ["red", 1, [2]], "key with space": False},
    {"a": 1.0, "tags": "red"},
    {},
    [1, "a", None, {"a": 10}],
    [],
    "red",
    12,
    True,
]


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    kind: str
    """The letter by which the grammar asks for it."""
    values: Sequence[Any]

    @property
    def definition(self) -> str:
        return f"{self.name} {self.type}"


COLUMNS = [
    Column("tiny", "tinyint", "n", [-128, -1, 0, 1, 2, 3, 127]),
    Column("flag", "tinyint(1)", "n", [0, 1]),
    Column("small", "smallint unsigned", "n", [0, 1, 2, 12, 65535]),
    Column("medium", "mediumint", "n", [-8388608, -5, 0, 7, 2024]),
    Column("whole", "int", "n", [-2147483648, -15, 0, 1, 7, 12, 25, 2147483647]),
    Column("counter", "int unsigned", "n", [0, 1, 12, 100, 4294967295]),
    Column("big", "bigint", "n", [-9007199254740993, -1, 0, 2, 12, 1717804800, 9007199254740993]),
    Column("huge", "bigint unsigned", "n", [0, 1, 12, 255, 2**63, 2**64 - 1]),
    Column("price", "decimal(12,2)", "n", ["-2.50", "-0.05", "0.00", "0.50", "1.00", "2.50", "12.00", "1234567.89"]),
    Column("wide", "decimal(40,10)", "n", ["-1.0000000005", "0", "0.3333333333", "2.5", "12345678901234567890.5"]),
    Column("single", "float", "n", [-1.5, 0.0, 0.1, 2.5, 12.0, 1234.5678]),
    Column("ratio", "double", "n", [-2.5, 0.0, 1e-7, 0.1, 0.5, 1.005, 12.0, 1e15]),
    Column("bits", "bit(8)", "x", [0, 1, 65, 127]),
    Column("vintage", "year", "n", [1901, 2000, 2024]),
    Column("born", "date", "d", [*DATES, "1000-01-01", "9999-12-31"]),
    Column("opened", "datetime", "d", MOMENTS),
    Column("precise", "datetime(6)", "d", [f"{moment}.{part}" for moment in MOMENTS for part in ("000000", "500001")]),
    Column("stamped", "timestamp(3) null", "d", [f"{moment}.{part}" for moment in MOMENTS for part in ("000", "250")]),
    Column("spent", "time", "t", [*CLOCKS, "-01:30:00", "26:00:00", "838:59:59"]),
    Column("lap", "time(3)", "t", ["00:00:00.000", "00:01:02.500", "-00:00:00.250", "12:00:00.000"]),
    Column("name", "varchar(40) collate utf8mb4_0900_ai_ci", "s", TEXTS),
    Column("city", "varchar(40) collate utf8mb4_general_ci", "s", TEXTS),
    Column("title", "varchar(40) collate utf8mb4_unicode_ci", "s", TEXTS),
    Column("token", "varchar(40) collate utf8mb4_bin", "s", TEXTS),
    Column("code", "char(20)", "s", [text.rstrip() for text in TEXTS]),
    Column("notes", "text", "s", [*TEXTS, "two\nlines\n", "  padded  "]),
    Column("state", "enum('open','Closed','a','12')", "s", ["open", "Closed", "a", "12"]),
    Column("options", "set('b','a','c')", "s", ["", "a", "b,a", "b,a,c", "c"]),
    Column("raw", "varbinary(20)", "x", [b"", b"a", b"A", b"12", b"a\x00", "é".encode()]),
    Column("fixed", "binary(2)", "x", [b"a\x00", b"ab", b"12"]),
    Column("content", "blob", "x", [b"", b"ab", b"\xff\x00\x01"]),
    Column("doc", "json", "j", [json.dumps(document) for document in DOCUMENTS]),
]

Row = dict[str, Any]


def random_rows(seed: int) -> dict[str, list[Row]]:
    chance = random.Random(seed)

    def value(column: Column) -> Any:
        return None if chance.random() < NULL_SHARE else chance.choice(column.values)

    return {
        table: [{"id": key} | {column.name: value(column) for column in COLUMNS} for key in range(1, count + 1)]
        for table, count in ROW_COUNTS.items()
    }


def load_into_mysql(cursor: Any, tables: dict[str, list[Row]]) -> None:
    create = "create database shop collate utf8mb4_0900_ai_ci"
    for statement in ("drop database if exists shop", create, "use shop"):
        cursor.execute(statement)
    definitions = ", ".join(column.definition for column in COLUMNS)
    for table, rows in tables.items():
        cursor.execute(f"create table {table} (id int not null, {definitions}, primary key (id))")
        for row in rows:
            cursor.execute(f"insert into {table} values ({', '.join(map(literal, row.values()))})")


def literal(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bytes():
            return f"x'{value.hex()}'"
        case str():
            return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return repr(value)


def write_events(lake: Lake, tables: dict[str, list[Row]]) -> Binlog:
    binlog = Binlog(lake)
    for table, rows in tables.items():
        binlog.create(1, table, *(column.definition for column in COLUMNS))
        for row in rows:
            spelled = {column.name: as_debezium(column, row[column.name]) for column in COLUMNS}
            binlog.insert(2, table, id=row["id"], **spelled)
    return binlog


def parse_time(text: str) -> dt.timedelta:
    hours, minutes, seconds = text.lstrip("-").split(":")
    length = dt.timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 10**6))
    return -length if text.startswith("-") else length


def as_debezium(column: Column, value: Any) -> Any:
    """A value as the connector spells it with its default settings."""
    if value is None:
        return None
    match column.type.split(" ")[0]:
        case "bigint":
            return value - 2**64 if value >= 2**63 else value
        case "bit(8)":
            return base64.b64encode(bytes([value])).decode()
        case "date":
            return (dt.datetime.fromisoformat(value) - EPOCH).days
        case "datetime":
            return (dt.datetime.fromisoformat(value) - EPOCH) // dt.timedelta(milliseconds=1)
        case "datetime(6)":
            return (dt.datetime.fromisoformat(value) - EPOCH) // dt.timedelta(microseconds=1)
        case "timestamp(3)":
            return value.replace(" ", "T") + "Z"
        case "time" | "time(3)":
            return parse_time(value) // dt.timedelta(microseconds=1)
        case decimal if decimal.startswith("decimal"):
            whole, _, fraction = value.partition(".")
            units = int(whole + fraction.ljust(int(decimal[:-1].split(",")[1]), "0"))
            return base64.b64encode(units.to_bytes(units.bit_length() // 8 + 1, signed=True)).decode()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
