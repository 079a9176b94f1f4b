"""The client, and its views under a pin or at an instant."""

import dataclasses
import datetime as dt
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from .cases import Case, cases_in, writes_of
from .channel import Channel
from .credentials import Credentials, File, Token
from .errors import AlreadyExistsError, InvalidError
from .plans import Planner
from .reads import Conditions, Reads
from .recordings import Recording
from .sandbox import Sandbox
from .streams import Stream
from .transactions import Transaction, execute
from .transport import CEILING, PIN, Answer, Request, Transport
from .values import Instant, is_transaction_id

_BEFORE_TRANSACTION = "before transaction "


def connect(
    location: str | None = None,
    *,
    time_zone: str | None = None,
    database: str | None = None,
    require_complete: bool = False,
    timeout: float | None = None,
    retries: int = 3,
    token: Token | None = None,
    tls_ca: File | None = None,
    tls_cert: File | None = None,
    tls_key: File | None = None,
) -> "Client":
    """A client for `location`, else `$SNAPFLIGHT_SERVER`, else `grpc://127.0.0.1:8815`.

    `timeout` is in seconds, for each call. A call that fails as unavailable is tried `retries` more times.

    `token` is a bearer token, or a function that is asked for one at each call. The default is `$SNAPFLIGHT_TOKEN`.
    `tls_ca`, `tls_cert` and `tls_key` are PEM files for a `grpc+tls://` location. The defaults are
    `$SNAPFLIGHT_TLS_CA`, `$SNAPFLIGHT_TLS_CLIENT_CERT` and `$SNAPFLIGHT_TLS_CLIENT_KEY`.
    """
    location = location or os.environ.get("SNAPFLIGHT_SERVER", "grpc://127.0.0.1:8815")
    location = location if "://" in location else f"grpc://{location}"
    given = {"time_zone": time_zone, "database": database, "require_complete": require_complete}
    fields = {name: value for name, value in given.items() if value}
    credentials = Credentials.load(location, token, tls_ca, tls_cert, tls_key)
    channel = Channel(location, credentials)
    channel.open()
    transport = Transport(location, channel, credentials, timeout, retries, fields, {})
    return Client(transport, owns_connection=True)


class Client(Reads[pa.Table]):
    """Made by `connect`. Any number of threads may share it and its views."""

    def __init__(self, transport: Transport, owns_connection: bool = False) -> None:
        super().__init__(transport, Answer.table, lambda table: table)
        self._owns_connection = owns_connection

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle holds the credentials."""
        return Client, (self._transport, True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. On a view, it does nothing."""
        if self._owns_connection:
            self._transport.channel.close()

    @property
    def streaming(self) -> Reads[pa.RecordBatchReader]:
        """The same reads as readers, for answers larger than memory. Only their opening is retried."""
        return Reads(self._transport, Answer.reader, pa.Table.to_reader)

    def split(self, parts: int, replicas: str | Sequence[str] | None = None) -> Planner:
        """Snapshots and series as plans of at most `parts` parts, for Ray, Spark or processes of your own.

        The parts are spread over the locations in `replicas`. The default is the client's own.
        """
        replicas = self._transport.location if replicas is None else replicas
        return Planner(self._transport, parts, [replicas] if isinstance(replicas, str) else replicas)

    def execute(self, script: str, *parameters: object) -> pa.Table:
        """Runs statements that change something, and returns the answer of the last. It is never retried."""
        return execute(self._transport, script, parameters)

    def transaction(self) -> Transaction:
        """Begins a transaction, for a `with` block."""
        return Transaction(self._transport)

    def stream(self, name: str) -> Stream:
        """A stream that CREATE STREAM has made."""
        return Stream(self._transport, name)

    def _value(self, query: Request) -> Any:
        """The one value of a query that the client needs for itself, and that no recording keeps."""
        transport = self._transport
        return transport.retrying(lambda: transport.get({**query, "read_only": True}).table())[0][0].as_py()

    def _exact(self, instant: Instant) -> dt.datetime:
        """The server reads all but an aware datetime, since it knows the spellings and the default time zone."""
        if not isinstance(instant, dt.datetime) or instant.tzinfo is None:
            instant = self._value({"sql": "select cast(? as timestamp)", "parameters": [instant]})
            if not isinstance(instant, dt.datetime):
                raise InvalidError("the instant is missing; pass a datetime or a text")
        return dt.datetime.fromisoformat(instant.isoformat()).astimezone(dt.UTC)

    def at(self, instant: Instant) -> "Client":
        """A view whose present is `instant`. Nothing later can be read through it or through its own views."""
        now = self._exact(instant)
        return self._view(now, min(now, self._latest_instant() or now), self._first_hidden_transaction())

    def before(self, instant: Instant | None = None, *, transaction: str | None = None) -> "Client":
        """As `at`, one microsecond earlier, so that what happened at `instant` is hidden.

        Given a transaction's id, it is the state that the transaction found. Only that is exact where the binlog has
        whole seconds.
        """
        if is_transaction_id(instant):
            instant, transaction = None, str(instant)
        if instant is not None and transaction is None:
            return self.at(self._exact(instant) - dt.timedelta(microseconds=1))
        if instant is not None or transaction is None:
            raise InvalidError("pass an instant or transaction=, and not both")
        # This fails if the transaction is unknown, or lies beyond this view.
        self._value({"sql": "select 1", "before_transaction": transaction})
        return self._view(None, self._latest_instant(), transaction)

    def _first_hidden_transaction(self) -> str | None:
        _, found, transaction = self._transport.headers.get(CEILING, "").partition(_BEFORE_TRANSACTION)
        return transaction if found else None

    def _latest_instant(self) -> dt.datetime | None:
        ceiling = self._transport.fields.get("ceiling")
        return ceiling if isinstance(ceiling, dt.datetime) else None

    def _view(self, now: dt.datetime | None, latest: dt.datetime | None, transaction: str | None) -> "Client":
        """The header has one ceiling, and the request the other."""
        transport = self._transport
        others = {name: value for name, value in transport.fields.items() if name != "as_of"}
        fields = others | {name: value for name, value in {"as_of": now, "ceiling": latest}.items() if value}
        ceiling = latest.isoformat() if latest and not transaction else f"{_BEFORE_TRANSACTION}{transaction}"
        return Client(dataclasses.replace(transport, fields=fields, headers={**transport.headers, CEILING: ceiling}))

    def record(self, path: str | os.PathLike[str]) -> "Client":
        """A view that adds each read to a file, with its answer and its receipt. See `snapflight.compare`."""
        return Client(dataclasses.replace(self._transport, recording=Recording(Path(path).absolute())))

    def cases(
        self,
        table: str,
        start: Instant,
        end: Instant | None = None,
        *,
        where: Conditions | None = None,
        where_before: Conditions | None = None,
        where_after: Conditions | None = None,
        changed: Sequence[str] | None = None,
    ) -> list[Case]:
        """Each change of a row that passes the filters of `changes`, in the order of the log."""
        filters: dict[str, Any] = {"where": where, "where_before": where_before, "where_after": where_after}
        return list(cases_in(self.changes(table, start, end, mode="all", changed=changed, **filters), self))

    def writes(self, transaction: str) -> dict[str, pa.Table]:
        """The net changes of each table that a transaction changed, cascades included."""
        return writes_of(self, transaction)

    def transactions(self, start: Instant, end: Instant | None = None) -> pa.Table:
        """What was committed after `start`, up to and including `end`: a row for each transaction and table."""
        return self.request({"transactions": "*", "from": start, "to": end})

    def sandbox(
        self,
        database: str,
        *,
        tables: Sequence[str] = (),
        scratch: str | None = None,
        mysqld: str | os.PathLike[str] | None = None,
        mysqld_flags: Sequence[str] = (),
    ) -> Sandbox:
        """Starts a private `mysqld` for a copy of a database, or makes one in the MySQL at the URL `scratch`."""
        options = {"tables": list(tables), "mysqld": mysqld, "mysqld_flag": list(mysqld_flags)}
        return Sandbox(self._transport, self._exact, database, scratch, options)

    def pin(self, name: str) -> "Client":
        """A view of the log as it was when this name was first pinned. Its reads refuse to be incomplete."""
        transport = self._transport
        if transport.headers.get(PIN, name) != name:
            raise InvalidError(f"this view is under pin {transport.headers[PIN]!r}; pin from the client")
        with suppress(AlreadyExistsError):
            transport.retrying(lambda: transport.act("create_pin", {"name": name}))
        return Client(dataclasses.replace(transport, headers={**transport.headers, PIN: name}))

    def pins(self) -> list[dict[str, Any]]:
        """Each pin's `name`, `log_versions`, `ceiling` and `created`."""
        return list(self._transport.retrying(lambda: self._transport.act("list_pins", {})))

    def drop_pin(self, name: str) -> None:
        self._transport.act("drop_pin", {"name": name})

    def erase(self, table: str, key: object) -> None:
        """Erases one row from all of a table's history. `key` is as for `history`."""
        transport = self._transport
        # These decide which table and which key are meant, and an action gets no fields.
        names = {"database": "snapflight-database", "time_zone": "snapflight-time-zone"}
        scope = {header: str(transport.fields[name]) for name, header in names.items() if name in transport.fields}
        scoped = dataclasses.replace(transport, headers={**transport.headers, **scope})
        scoped.act("erase", {"table": table, "key": key})

    def tables(self) -> pa.Table:
        return self.request({"tables": True})

    def describe(self, table: str, at: Instant | None = None) -> pa.Table:
        return self.request({"describe": table, "at": at})

    def coverage(self, table: str = "*") -> pa.Table:
        """The stretches of time that can be served, and which of them are complete."""
        return self.request({"coverage": table})

    def gaps(self, tables: str | Sequence[str], instants: Iterable[Instant]) -> pa.Table:
        """The (table, instant) pairs at which a read would be refused or incomplete, with the reasons."""
        import pyarrow.compute as pc  # It is slow to import, and only this needs it.

        return self.request({"check": tables, "at": instants}).filter(~pc.field("complete"))
