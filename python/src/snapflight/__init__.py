"""A client for snapflight: any table of a MySQL or Aurora database as it was at any past instant."""

from . import dbapi
from .aio import AsyncClient
from .cases import Case
from .client import Client, connect
from .errors import (
    AlreadyExistsError,
    ConflictError,
    DamagedError,
    DeniedError,
    IncompleteError,
    IncompleteWarning,
    InvalidError,
    NotFoundError,
    OutOfRangeError,
    SnapflightError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnsettledError,
)
from .plans import Part, Plan, Planner
from .reads import Reads
from .receipts import Receipt, receipt
from .recordings import Difference, compare
from .sandbox import Sandbox
from .server import Server, start
from .streams import Changes, Stream
from .transactions import Transaction
from .values import Instant

__all__ = [
    "AlreadyExistsError",
    "AsyncClient",
    "Case",
    "Changes",
    "Client",
    "ConflictError",
    "DamagedError",
    "DeniedError",
    "Difference",
    "IncompleteError",
    "IncompleteWarning",
    "Instant",
    "InvalidError",
    "NotFoundError",
    "OutOfRangeError",
    "Part",
    "Plan",
    "Planner",
    "Reads",
    "Receipt",
    "Sandbox",
    "Server",
    "SnapflightError",
    "Stream",
    "TooLargeError",
    "Transaction",
    "UnauthenticatedError",
    "UnavailableError",
    "UnsettledError",
    "compare",
    "connect",
    "dbapi",
    "receipt",
    "start",
]
