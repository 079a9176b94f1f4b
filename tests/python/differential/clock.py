"""Spreads a recording of some seconds over a day, so that an export's window has its real length."""

import bisect
import datetime as dt
import re
import time

EPOCH = dt.datetime.fromtimestamp(0, dt.UTC)
START = dt.datetime(2025, 10, 1, tzinfo=dt.UTC)
ROUND = dt.timedelta(hours=1)
EVENT_TIME = re.compile(r'"ts_(ms|us|ns)":(\d{13,})')
NANOS_PER_UNIT = {"ms": 1_000_000, "us": 1000, "ns": 1}


class Clock:
    """Moves each round to an hour of its own. Order is kept, and so are distances within a round."""

    def __init__(self) -> None:
        self._round_starts: list[int] = []

    @property
    def round(self) -> int:
        return len(self._round_starts) - 1

    def start_round(self) -> None:
        """A round starts on a whole millisecond, so that an event's times in three units move alike."""
        self.leave_millisecond()
        self._round_starts.append(time.time_ns() // NANOS_PER_UNIT["ms"] * NANOS_PER_UNIT["ms"])

    def leave_millisecond(self) -> None:
        """Waits until the present millisecond is over."""
        time.sleep(0.001)

    def now(self) -> dt.datetime:
        return EPOCH + dt.timedelta(microseconds=self._moved(time.time_ns()) // 1000)

    def move_events(self, lines: str) -> str:
        """Moves the times of Debezium's events, and leaves every other byte as it is."""
        return EVENT_TIME.sub(self._move_field, lines)

    def _move_field(self, field: re.Match[str]) -> str:
        unit = NANOS_PER_UNIT[field[1]]
        return f'"ts_{field[1]}":{self._moved(int(field[2]) * unit) // unit}'

    def _moved(self, nanos: int) -> int:
        index = max(bisect.bisect_right(self._round_starts, nanos) - 1, 0)
        hour = int((START + index * ROUND).timestamp()) * 1_000_000_000
        return hour + nanos - self._round_starts[index]


class RealClock(Clock):
    """Leaves time as it is, for a snapflight that follows the server while the statements run."""

    def _moved(self, nanos: int) -> int:
        return nanos
