"""Asks MySQL and snapflight one query, and compares their rows."""

import datetime as dt
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE

from support.server import Server

from .queries import Query
from .tables import parse_time

# Error numbers from here to 2999 are the client's, such as a lost connection.
CLIENT_ERRORS = range(2000, 3000)
SYNTAX_ERROR = 1064
# MySQL prints six digits of a FLOAT. Sums of doubles depend on the order of their terms.
TOLERANCES = {FIELD_TYPE.FLOAT: 1e-5, FIELD_TYPE.DOUBLE: 1e-9}
TEXT_TYPES = {FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING, FIELD_TYPE.BLOB, FIELD_TYPE.MEDIUM_BLOB, FIELD_TYPE.LONG_BLOB}

Row = Sequence[Any]


class Verdict(enum.StrEnum):
    EQUAL = "equal"
    REFUSED = "refused"
    REFUSED_BY_MYSQL = "refused by MySQL"
    INTERNAL_ERROR = "INTERNAL ERROR"
    DIFFERENT = "SILENTLY DIFFERENT"


@dataclass(frozen=True)
class Outcome:
    query: Query
    verdict: Verdict
    detail: str = ""


def is_same_value(expected: str | bytes | None, field_type: int, actual: Any) -> bool:
    """`expected` is as MySQL spells it. A zero date is null here, and some computed times are text in MySQL."""
    if expected is None or actual is None:
        return actual is None and (expected is None or str(expected).startswith("0000-00-00"))
    if isinstance(expected, bytes):
        if field_type == FIELD_TYPE.BIT and isinstance(actual, int):
            return actual == int.from_bytes(expected) or str(actual).encode() == expected
        return expected == (actual.encode() if isinstance(actual, str) else actual)
    match actual:
        case dt.datetime():
            return dt.datetime.fromisoformat(expected) == actual.replace(tzinfo=None)
        case dt.date():
            return expected == actual.isoformat()
        case dt.timedelta():
            return parse_time(expected) == actual
        case int() | float() | Decimal() if field_type in TOLERANCES:
            return math.isclose(float(expected), actual, rel_tol=TOLERANCES[field_type], abs_tol=1e-12)
        case int() | float() | Decimal():
            return field_type not in TEXT_TYPES and Decimal(expected) == actual
    return bool(expected == actual)


def is_same_row(expected: Row, field_types: Sequence[int], actual: Row) -> bool:
    try:
        return len(expected) == len(actual) and all(map(is_same_value, expected, field_types, actual))
    except (ValueError, ArithmeticError):
        return False


def first_difference(expected: list[Row], field_types: Sequence[int], actual: list[Row], is_ordered: bool) -> str:
    """It is empty if the rows are the same."""
    unmatched = list(actual)
    for row in expected:
        candidates = unmatched[:1] if is_ordered else unmatched
        found = next((index for index, own in enumerate(candidates) if is_same_row(row, field_types, own)), None)
        if found is None:
            nearest = [own for own in unmatched if len(row) > 1 and str(own[0]) == row[0]] or unmatched
            return f"MySQL has {row}, and snapflight {nearest[:3]}"
        del unmatched[found]
    return f"only snapflight has {unmatched[:3]}" if unmatched else ""


def compare(query: Query, cursor: Any, server: Server) -> Outcome:
    try:
        cursor.execute(query.sql)
    except pymysql.MySQLError as error:
        if error.args[0] in CLIENT_ERRORS or error.args[0] == SYNTAX_ERROR:
            error.add_note(query.sql)
            raise
        return Outcome(query, Verdict.REFUSED_BY_MYSQL)
    except UnicodeDecodeError:
        return Outcome(query, Verdict.REFUSED_BY_MYSQL, "its text is not UTF-8")
    try:
        actual = server.sql(query.sql, database="shop")
    except pa.ArrowException as error:
        message = str(error).partition(". gRPC client debug")[0]
        is_internal = not isinstance(error, pa.ArrowInvalid) or "Internal error" in message
        return Outcome(query, Verdict.INTERNAL_ERROR if is_internal else Verdict.REFUSED, message)
    except (ValueError, OverflowError):
        return Outcome(query, Verdict.REFUSED, "Python has no year 0")
    field_types = [column[1] for column in cursor.description]
    difference = first_difference(list(cursor.fetchall()), field_types, list(actual), query.is_ordered)
    return Outcome(query, Verdict.DIFFERENT if difference else Verdict.EQUAL, difference)
