"""What every benchmark needs."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from support.server import Server

# What was measured, and its value.
Figures = dict[str, float]
# A server is idle if it uses less than this share of a core for so long. Its large work can wait 5 s after a read.
IDLE_SHARE, IDLE_SECONDS = 0.03, 10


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


def wait_until_idle(server: Server) -> None:
    """Waits for the background work to end: until the server has used next to no processor time for some seconds."""

    def processor_seconds() -> float:
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    while True:
        before = processor_seconds()
        time.sleep(IDLE_SECONDS)
        if processor_seconds() - before < IDLE_SECONDS * IDLE_SHARE:
            return
