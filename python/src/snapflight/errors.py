"""One exception for each kind of error that the server tells apart."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import flight


class SnapflightError(Exception):
    """Any failure of a request. The message names the cause."""


class InvalidError(SnapflightError, ValueError):
    """The request is wrong."""


class NotFoundError(SnapflightError, LookupError):
    """There is no such table, column, pin or transaction."""


class AlreadyExistsError(SnapflightError):
    """The name is taken."""


class OutOfRangeError(SnapflightError):
    """The instant cannot be served. The message gives the range that can."""


class IncompleteError(SnapflightError):
    """Changes may be missing, and a pin or `require_complete` refuses that."""


class UnsettledError(SnapflightError):
    """The server needs a setting, such as a table's key."""


class UnauthenticatedError(SnapflightError):
    """The server wants credentials, and got none that it accepts."""


class DeniedError(SnapflightError):
    """The request reaches past a ceiling, or the caller has no right to it."""


class ConflictError(SnapflightError):
    """Another writer or consumer came first, and nothing was changed. Read again, and try again."""


class TooLargeError(SnapflightError):
    """The request is over a limit."""


class DamagedError(SnapflightError):
    """A file that the answer needs cannot be read."""


class UnavailableError(SnapflightError):
    """The server or its storage does not answer. A later try may work."""


class IncompleteWarning(UserWarning):
    """An answer was given, and changes may be missing from it."""


_KINDS: dict[str, type[SnapflightError]] = {
    "invalid": InvalidError,
    "not_found": NotFoundError,
    "exists": AlreadyExistsError,
    "out_of_range": OutOfRangeError,
    "incomplete": IncompleteError,
    "unsettled": UnsettledError,
    "unauthenticated": UnauthenticatedError,
    "denied": DeniedError,
    "conflict": ConflictError,
    "too_large": TooLargeError,
    "damaged": DamagedError,
    "unavailable": UnavailableError,
    "internal": SnapflightError,
}
# pyarrow shows no trailers, and puts words of its own around the server's message.
_MESSAGE = re.compile(rf"\b({'|'.join(_KINDS)}): (.*?)(?:\. (?:gRPC client debug context|Detail): .*)?$", re.DOTALL)


def from_text(text: str) -> SnapflightError:
    """The error that the command line has reported in these words."""
    found = _MESSAGE.search(text)
    return _KINDS[found[1]](found[2]) if found else SnapflightError(text)


@contextmanager
def typed_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        text = str(error.args[0]) if error.args else ""
        if found := _MESSAGE.search(text):
            raise _KINDS[found[1]](found[2]) from None
        if isinstance(error, flight.FlightUnauthenticatedError):
            raise UnauthenticatedError(text) from error
        if isinstance(error, flight.FlightUnavailableError | flight.FlightTimedOutError):
            start = "start one with `snapflight serve`, `snapflight demo` or snapflight.start()"
            advice = f". If no server runs there, {start}" if "failed to connect" in text else ""
            raise UnavailableError(f"no answer from {location}: {text}{advice}") from error
        raise SnapflightError(text) from error
