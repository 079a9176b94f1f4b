"""The reads. They return tables on a client, and readers on its `streaming` side."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import pyarrow as pa

from .errors import InvalidError
from .matches import match_each
from .transport import CEILING, Answer, Transport
from .values import Instant, parameter

T = TypeVar("T")
# Column names, each with the value that it must have or a list of values.
Conditions = Mapping[str, object]
_QUERY = re.compile(r"[\s(]*(select|with|explain|show|desc)[^;]*[;\s]*", re.IGNORECASE)


def _column(frame: Any, name: str) -> Any:
    names = [str(own) for own in getattr(frame, "column_names", None) or getattr(frame, "columns", frame)]
    matching = [own for own in names if own == name] or [own for own in names if own.lower() == name.lower()]
    if len(matching) != 1:
        raise InvalidError(f"the cases need one column {name!r}, and have {names}; rename it, or pass key= or at=")
    return frame[matching[0]]


class Snapshots(ABC, Generic[T]):
    """The reads that can also be split."""

    @abstractmethod
    def request(self, request: Mapping[str, object]) -> T:
        """Sends a JSON request as it is."""

    def snapshot(
        self,
        table: str,
        at: Instant | Iterable[Instant] | None = None,
        *,
        before: Instant | None = None,
        before_transaction: str | None = None,
        columns: Sequence[str] | None = None,
        where: Conditions | None = None,
        provenance: bool = False,
        limit: int | None = None,
        wait: float | None = None,
    ) -> T:
        """The table at an instant, at each of several, or just before an instant or a transaction.

        `wait` is how many seconds to wait for the changes to reach that instant.
        """
        when = {"wait": wait, "at": at, "before": before, "before_transaction": before_transaction}
        rows = {"columns": columns, "where": where, "provenance": provenance, "limit": limit}
        return self.request({"table": table, **when, **rows})

    def series(
        self,
        table: str,
        start: Instant,
        end: Instant,
        interval: str,
        *,
        columns: Sequence[str] | None = None,
        where: Conditions | None = None,
        provenance: bool = False,
    ) -> T:
        """One snapshot for each instant from `start` to `end`, both inclusive."""
        rows = {"columns": columns, "where": where, "provenance": provenance}
        return self.request({"table": table, "from": start, "to": end, "interval": interval, **rows})


class Reads(Snapshots[T]):
    """`finish` makes the result of an answer that is still to arrive, and `adopt` of one that has."""

    def __init__(self, transport: Transport, finish: Callable[[Answer], T], adopt: Callable[[pa.Table], T]) -> None:
        self._transport, self._finish, self._adopt = transport, finish, adopt

    def _read(self, request: Mapping[str, object], ask: Callable[[], Answer]) -> T:
        if self._transport.recording:
            return self._read_whole(request, lambda: self._transport.retrying(lambda: ask().table()))
        return self._transport.retrying(lambda: self._finish(ask()))

    def _read_whole(self, request: Mapping[str, object], read: Callable[[], pa.Table]) -> T:
        transport = self._transport
        if not transport.recording:
            return self._adopt(read())
        asked = {**json.loads(transport.encode(request)), "view": transport.headers.get(CEILING)}
        return self._adopt(transport.recording.keep(asked, read))

    def request(self, request: Mapping[str, object]) -> T:
        """Sends a JSON request as it is. SQL is retried only if it is plainly one query, or is `read_only`."""
        if not (request.get("read_only") or _QUERY.fullmatch(str(request.get("sql") or "select"))):
            return self._finish(self._transport.get(request))
        return self._read(request, lambda: self._transport.get(request))

    def lookup(
        self,
        table: str,
        cases: Any,
        *,
        key: str | Mapping[str, str] | None = None,
        by: str | Mapping[str, str] | None = None,
        at: str | None = None,
        before: str | None = None,
        before_transaction: str | None = None,
        columns: Sequence[str] | None = None,
        skip: bool = False,
    ) -> T:
        """One row for each case, in order, with `_found`.

        `cases` is a pandas or Polars frame, an Arrow table or a dict of lists. `key` names its column for the table's
        key, or maps each column of a composite key to one. `at`, `before` or `before_transaction` names its column of
        instants or of transaction ids. The default is `as_of`, and within a view that view's present.

        `by` names any column of the table in place of its key, or maps several, and gives all rows that match. `skip`
        leaves out the cases that would be refused or incomplete, and lists them in the receipt's `skipped`. With
        either, `_case` has the number of each row's case.
        """
        when = {"as_of": at, "before": before, "before_transaction": before_transaction}
        instants = {name: source for name, source in when.items() if source}
        if len(instants) > 1:
            raise InvalidError("pass at= or before= or before_transaction=, not both")
        if key and by:
            raise InvalidError("pass key= or by=, not both")
        if not instants and CEILING not in self._transport.headers:
            instants = {"as_of": "as_of"}
        matched = ({by: by} if isinstance(by, str) else dict(by)) if by else self._key_sources(table, key)
        probes = pa.table({name: _column(cases, source) for name, source in (matched | instants).items()})
        request = {"lookup": table, "columns": columns}
        recorded = {**request, "cases": probes.to_pydict()} if self._transport.recording else request
        if by or skip:
            snapshot = {"table": table, "columns": columns}
            return self._read_whole(recorded, lambda: match_each(self._transport, snapshot, probes, [*matched], skip))
        return self._read(recorded, lambda: self._transport.exchange(request, probes))

    def _key_sources(self, table: str, key: str | Mapping[str, str] | None) -> dict[str, str]:
        """The cases' column for each column of the table's key."""
        described = self._transport.retrying(lambda: self._transport.get({"describe": table}).table())
        own = [row["column"] for row in described.to_pylist() if row["key"]]
        if isinstance(key, str):
            if len(own) > 1:
                raise InvalidError(f"the key of {table} is {own}; pass key= as a mapping from each of those")
            return dict.fromkeys(own, key)
        given = {name.lower(): source for name, source in (key or {}).items()}
        if others := given.keys() - {name.lower() for name in own}:
            raise InvalidError(f"the key of {table} is {own}, and not {sorted(others)}; for other columns, pass by=")
        return {name: given.get(name.lower(), name) for name in own}

    def history(
        self,
        table: str,
        key: object,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> T:
        """The versions of one row. A composite key is a tuple in the key's order, or a mapping."""
        return self.request({"history": table, "key": key, "from": start, "to": end, "columns": columns})

    def changes(
        self,
        table: str,
        start: Instant,
        end: Instant | None = None,
        *,
        mode: Literal["net", "append_only", "all"] = "net",
        columns: Sequence[str] | None = None,
        where: Conditions | None = None,
        where_before: Conditions | None = None,
        where_after: Conditions | None = None,
        changed: Sequence[str] | None = None,
    ) -> T:
        """The changes after `start`, up to and including `end`. An update is a DELETE and an INSERT."""
        filters = {"where": where, "where_before": where_before, "where_after": where_after, "changed": changed}
        return self.request({"changes": table, "from": start, "to": end, "mode": mode, "columns": columns, **filters})

    def sql(
        self, query: str, *parameters: object, as_of: Instant | None = None, before_transaction: str | None = None
    ) -> T:
        """Runs a query with one value for each `?`."""
        when = {"as_of": as_of, "before_transaction": before_transaction}
        return self.request({"sql": query, "parameters": list(map(parameter, parameters)), "read_only": True, **when})
