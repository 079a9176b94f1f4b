"""A table as MySQL shows it, and the values that its texts stand for."""

import datetime as dt
import re
from dataclasses import dataclass
from decimal import Decimal

INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")

# A value as MySQL's text protocol sends it.
Raw = str | bytes | None


@dataclass(frozen=True)
class Column:
    name: str
    # As `SHOW COLUMNS` spells it, such as `decimal(12,2)` or `int unsigned`.
    type: str
    is_nullable: bool = True
    is_generated: bool = False

    @property
    def base_type(self) -> str:
        return re.split(r"[( ]", self.type)[0]

    @property
    def sizes(self) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", self.type)]

    @property
    def is_unsigned(self) -> bool:
        return self.type.endswith("unsigned")

    def value(self, raw: Raw) -> object:
        """The value that the table of types in docs/inputs.md promises."""
        if raw is None:
            return None
        if isinstance(raw, bytes):
            return int.from_bytes(raw) if self.base_type == "bit" else raw
        if self.base_type in (*INTEGERS, "year"):
            return int(raw)
        match self.base_type:
            case "decimal":
                return Decimal(raw)
            case "float" | "double":
                return float(raw)
            case "date":
                return None if is_zero_date(raw) else dt.date.fromisoformat(raw)
            case "datetime" | "timestamp":
                return None if is_zero_date(raw) else dt.datetime.fromisoformat(f"{raw}Z")
            case "time":
                return duration(raw)
            case _:
                return raw


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    rows: tuple[tuple[Raw, ...], ...]


def is_zero_date(text: str) -> bool:
    return "-00" in text[:10]


def duration(text: str) -> dt.timedelta:
    hours, minutes, seconds = text.removeprefix("-").split(":")
    length = dt.timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 1_000_000))
    return -length if text.startswith("-") else length
