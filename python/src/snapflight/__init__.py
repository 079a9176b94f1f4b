"""A client for snapflight: any table of a MySQL or Aurora database as it was at any past instant."""

from .client import Client, connect
from .errors import (
    AlreadyExistsError,
    DamagedError,
    DeniedError,
    IncompleteError,
    IncompleteWarning,
    InvalidError,
    NotFoundError,
    OutOfRangeError,
    SnapflightError,
    TooLargeError,
    UnavailableError,
    UnsettledError,
)
from .reads import Reads
from .receipts import Receipt, receipt
from .values import Instant

__all__ = [
    "AlreadyExistsError",
    "Client",
    "DamagedError",
    "DeniedError",
    "IncompleteError",
    "IncompleteWarning",
    "Instant",
    "InvalidError",
    "NotFoundError",
    "OutOfRangeError",
    "Reads",
    "Receipt",
    "SnapflightError",
    "TooLargeError",
    "UnavailableError",
    "UnsettledError",
    "connect",
    "receipt",
]
