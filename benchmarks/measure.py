"""What every benchmark needs."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from support.server import Server

# What was measured, and its value.
Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Setup:
    data: Path
    # Divides every size, for a quick look.
    shrink: int


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def drain(server: Server, request: Mapping[str, object], expected: int | None = None) -> int:
    """Reads an answer without keeping it. A wrong number of rows, or an incomplete answer, fails the run."""
    rows: int = sum(chunk.data.num_rows for chunk in server.stream({**request, "require_complete": True}))
    if rows == 0 or expected not in (None, rows):
        raise SystemExit(f"{request} gave {rows} rows")
    return rows
