"""The stored form of a recording.

A batch of seeds is a folder. It holds snapflight's inputs, `changes/` and `exports/`, and each `seed-N.json`.
"""

import datetime as dt
import json
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Self

Row = list[str | None]


def spell(value: object) -> str | None:
    """One text for a value, whether MySQL or Arrow gave it. A decimal keeps its scale, and a float all its digits."""
    match value:
        case None:
            return None
        case bool():
            return str(int(value))
        case bytes():
            return f"0x{value.hex()}"
        case Decimal():
            return f"{value:f}"
        case _:
            return str(value)


def spell_instant(instant: dt.datetime) -> str:
    """Instants in this form sort as text."""
    return instant.isoformat(timespec="microseconds")


@dataclass
class Check:
    """What `SELECT *` gave at an instant. A table that did not exist has no columns."""

    table: str
    at: str
    columns: list[str]
    rows: list[Row]


@dataclass
class Entry:
    """A statement that MySQL ran, or a comment on what else happened."""

    at: str
    text: str


@dataclass
class SeedRecord:
    seed: int
    scenario: str
    entries: list[Entry]
    checks: list[Check]

    def save(self, batch: Path) -> None:
        (batch / f"seed-{self.seed}.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, file: Path) -> Self:
        stored = json.loads(file.read_text())
        entries = [Entry(**entry) for entry in stored["entries"]]
        checks = [Check(**check) for check in stored["checks"]]
        return cls(stored["seed"], stored["scenario"], entries, checks)
