"""Python's values as a JSON request spells them."""

import datetime as dt
import decimal
import json
import math
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from .errors import InvalidError

# With no offset, an instant is read in the client's time zone, else in the server's.
Instant = dt.datetime | dt.date | str
_TRANSACTION_ID = re.compile(r"[0-9a-f-]{36}(:\w+)?:\d+|file=\S+,pos=\d+|\S+\.\d{6,}:\d+", re.IGNORECASE)


def is_transaction_id(value: object) -> bool:
    """Whether a value is a GTID, or a binlog's file and position. No instant is spelled like either."""
    return isinstance(value, str) and bool(_TRANSACTION_ID.fullmatch(value))


def _clock(length: dt.timedelta) -> str:
    seconds, micros = divmod(abs(length) // dt.timedelta(microseconds=1), 10**6)
    return f"{'-' * (length.days < 0)}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{micros:06}"


def _plain(value: Any) -> object:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    # NumPy's datetime64 has a text that the server reads. Its `item()` may be a bare number of nanoseconds.
    if type(value).__name__ == "datetime64":
        return str(value)
    return value.item() if getattr(value, "shape", None) == () else value


def to_json(given: object) -> str:
    """Unlike `json.dumps`, this keeps every digit of a decimal."""
    match value := _plain(given):
        case float() | decimal.Decimal() if not math.isfinite(value):
            raise InvalidError(f"MySQL has no {value}; pass None for a missing value")
        case None | bool() | int() | float() | str():
            return json.dumps(value)
        case decimal.Decimal():
            return format(value, "f")
        case dt.date() | dt.time():
            return json.dumps(value.isoformat())
        case dt.timedelta():
            return json.dumps(_clock(value))
        case bytes() | bytearray():
            return json.dumps(f"0x{value.hex()}")
        case uuid.UUID():
            return json.dumps(str(value))
        case Mapping():
            return "{" + ",".join(f"{json.dumps(str(name))}:{to_json(item)}" for name, item in value.items()) + "}"
        case Iterable():
            return "[" + ",".join(map(to_json, value)) + "]"
    raise InvalidError(f"a {type(value).__name__} cannot be sent; pass a text, a number, a datetime or bytes")


def parameter(given: object) -> object:
    """A SQL parameter, tagged with its type where JSON has none."""
    match value := _plain(given):
        case dt.datetime():
            return {"timestamp": value}
        case dt.date():
            return {"date": value}
        case bytes() | bytearray():
            return {"binary": value}
    return value
