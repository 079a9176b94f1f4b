"""A read-only connection as PEP 249 describes it: `snapflight.dbapi.connect(db.at(t))`."""

import datetime as dt
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from . import client, errors
from .receipts import Receipt, receipt

apilevel = "2.0"
threadsafety = 2
paramstyle = "qmark"

Date, Time, Timestamp, Binary = dt.date, dt.time, dt.datetime, bytes
Row = tuple[Any, ...]


class Warning(Exception): ...


class Error(errors.SnapflightError): ...


class InterfaceError(Error): ...


class DatabaseError(Error): ...


class DataError(DatabaseError): ...


class OperationalError(DatabaseError): ...


class IntegrityError(DatabaseError): ...


class InternalError(DatabaseError): ...


class ProgrammingError(DatabaseError): ...


class NotSupportedError(DatabaseError): ...


class _TypeGroup:
    """It equals each Arrow type in a cursor's description that passes one of its tests."""

    def __init__(self, *tests: Callable[[pa.DataType], bool]) -> None:
        self._tests = tests

    def __eq__(self, other: object) -> bool:
        return isinstance(other, pa.DataType) and any(test(other) for test in self._tests)


STRING = _TypeGroup(pa.types.is_string)
BINARY = _TypeGroup(pa.types.is_binary)
NUMBER = _TypeGroup(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
DATETIME = _TypeGroup(pa.types.is_temporal)
ROWID = _TypeGroup()


def connect(source: client.Client | str | None = None, **options: Any) -> "Connection":
    """`source` is a client or one of its views, or else a location with the options of `snapflight.connect`."""
    if isinstance(source, client.Client):
        return Connection(source, owns_client=False)
    return Connection(client.connect(source, **options), owns_client=True)


class Connection:
    def __init__(self, reader: client.Client, owns_client: bool) -> None:
        self._client, self._owns_client = reader, owns_client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cursor(self) -> "Cursor":
        return Cursor(self._client)

    def commit(self) -> None:
        """Nothing can have been written."""

    def rollback(self) -> None:
        """Nothing can have been written."""

    def close(self) -> None:
        if self._owns_client:
            self._client.close()


class Cursor:
    def __init__(self, reader: client.Client) -> None:
        self._client = reader
        self._rows: Iterator[Row] | None = None
        self.arraysize = 1
        self.rowcount = -1
        self.description: list[Row] | None = None
        self.receipt: Receipt | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Row]:
        if self._rows is None:
            raise ProgrammingError("there are no rows to fetch; call execute first")
        return self._rows

    def execute(self, query: str, parameters: Sequence[object] | None = None) -> Self:
        self.close()
        try:
            answer = self._client.sql(query, *(parameters or ()))
        except (errors.InvalidError, errors.NotFoundError) as error:
            raise ProgrammingError(str(error)) from error
        except errors.SnapflightError as error:
            raise OperationalError(str(error)) from error
        self.description = [(field.name, field.type, None, None, None, None, field.nullable) for field in answer.schema]
        self.rowcount, self.receipt = answer.num_rows, receipt(answer)
        batches = ([column.to_pylist() for column in batch.columns] for batch in answer.to_batches())
        self._rows = itertools.chain.from_iterable(zip(*columns, strict=True) for columns in batches)
        return self

    def executemany(self, query: str, parameters: Iterable[Sequence[object]]) -> None:
        raise NotSupportedError("this connection only reads; to write to the past, use a sandbox")

    def fetchone(self) -> Row | None:
        return next(iter(self), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return list(itertools.islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return list(self)

    def setinputsizes(self, sizes: object) -> None:
        """PEP 249 lets it do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """PEP 249 lets it do nothing."""

    def close(self) -> None:
        self._rows = None
