"""A database that follows foreign keys as InnoDB does, and logs only the statements' own rows as MySQL does."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from .lake import Json, Lake

Row = dict[str, Any]
State = dict[str, list[Row]]
CASCADE, SET_NULL, RESTRICT = "CASCADE", "SET NULL", "RESTRICT"


class RefusedError(Exception):
    """MySQL would have refused the statement."""


@dataclass(frozen=True)
class ForeignKey:
    """Columns are separated by commas."""

    columns: str
    parent: str
    parent_columns: str = "id"
    on_delete: str = RESTRICT
    on_update: str = RESTRICT

    def clause(self) -> str:
        actions = f"ON DELETE {self.on_delete} ON UPDATE {self.on_update}"
        return f"FOREIGN KEY ({self.columns}) REFERENCES {self.parent} ({self.parent_columns}) {actions}"


@dataclass
class Table:
    types: dict[str, str]
    key: str
    unique: Sequence[str] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)


def values(row: Row, columns: str) -> tuple[Any, ...]:
    return tuple(row[name] for name in columns.split(","))


class Innodb:
    """Each statement is a transaction at the hour that it is given. `flush` writes one change file for each table."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.tables: dict[str, Table] = {}
        self.state: State = {}
        self.events: list[Json] = []

    def create(self, name: str, columns: str, *keys: ForeignKey, key: str = "id", unique: Sequence[str] = ()) -> None:
        """A column is an INT unless its name is followed by a type."""
        types = {column: kind or "INT" for column, _, kind in (own.partition(" ") for own in columns.split(","))}
        self.tables[name], self.state[name] = Table(types, key, unique, list(keys)), []
        clauses = [f"PRIMARY KEY ({key})", *(f"UNIQUE ({own})" for own in unique), *(own.clause() for own in keys)]
        declared = [f"{column} {kind}" for column, kind in types.items()]
        statement = f"CREATE TABLE {name} ({', '.join(declared + clauses)})"
        self.events.append(self.lake.ddl(0, statement, name, self.described(name), key.split(",")))

    def described(self, name: str) -> list[Json]:
        return [
            {"name": column, "typeName": kind.split("(")[0].split()[0], "optional": "NOT NULL" not in kind}
            for column, kind in self.tables[name].types.items()
        ]

    def rows(self, name: str, state: State | None = None) -> list[tuple[Any, ...]]:
        return sorted((tuple(row.values()) for row in (state or self.state)[name]), key=repr)

    def find(self, name: str, key: object) -> Row:
        wanted = key if isinstance(key, tuple) else (key,)
        return next(row for row in self.state[name] if values(row, self.tables[name].key) == wanted)

    def insert(self, at: float, name: str, *rows: tuple[Any, ...]) -> None:
        for row in rows:
            self.run(at, name, None, dict(zip(self.tables[name].types, row, strict=True)))

    def update(self, at: float, name: str, key: object, **changed: object) -> str:
        return self.run(at, name, self.find(name, key), self.find(name, key) | changed)

    def delete(self, at: float, name: str, key: object) -> str:
        return self.run(at, name, self.find(name, key), None)

    def run(self, at: float, name: str, row: Row | None, after: Row | None) -> str:
        """Changes one row, and returns the id of the transaction."""
        saved, before = copy.deepcopy(self.state), copy.copy(row)
        try:
            self._change(name, row, after, frozenset())
            self._check()
        except RefusedError:
            self.state = saved
            raise
        key = self.tables[name].key
        if before and after and values(before, key) != values(after, key):
            delete = self.lake.event(at, name, before, None)
            place = {own: delete["source"][own] for own in ("pos", "gtid")}
            self.events += [delete, self.lake.event(at, name, None, dict(after), **place)]
        else:
            self.events.append(self.lake.event(at, name, before, copy.copy(after)))
        return str(self.events[-1]["source"]["gtid"])

    def _change(self, name: str, row: Row | None, after: Row | None, updated: frozenset[str]) -> None:
        if row is None:
            self.state[name].append(dict(after or {}))
            return
        before = dict(row)
        if after is None:
            self.state[name] = [other for other in self.state[name] if other is not row]
        else:
            row.update(after)
            updated |= {name}
        for child, key in self._keys_to(name):
            old = values(before, key.parent_columns)
            new = values(after, key.parent_columns) if after else None
            if None in old or old == new:
                continue
            action = key.on_update if after else key.on_delete
            while referring := next((own for own in self.state[child] if values(own, key.columns) == old), None):
                if action == RESTRICT or (after and child in updated):
                    raise RefusedError
                if action == CASCADE and new is None:
                    self._change(child, referring, None, updated)
                    continue
                written = new if action == CASCADE and new else [None] * len(old)
                changed = dict(zip(key.columns.split(","), written, strict=True))
                self._change(child, referring, referring | changed, updated)

    def _keys_to(self, parent: str) -> Iterator[tuple[str, ForeignKey]]:
        for name, table in self.tables.items():
            yield from ((name, key) for key in table.foreign_keys if key.parent == parent)

    def _check(self) -> None:
        for name, table in self.tables.items():
            rows = self.state[name]
            for columns in (table.key, *table.unique):
                present = [values(row, columns) for row in rows if None not in values(row, columns)]
                if len(set(present)) < (len(rows) if columns == table.key else len(present)):
                    raise RefusedError
            for key in table.foreign_keys:
                parents = {values(row, key.parent_columns) for row in self.state.get(key.parent, [])}
                referred = {values(row, key.columns) for row in rows if None not in values(row, key.columns)}
                if not referred <= parents:
                    raise RefusedError

    def export(self, at: float, state: State | None = None) -> None:
        """The window of the export is the three hours up to `at`."""
        tables = {}
        for name, rows in (state or self.state).items():
            types = self.tables[name].types
            kinds = {column: pa.int32() if kind.startswith("INT") else pa.string() for column, kind in types.items()}
            tables[name] = pa.Table.from_pylist(rows, pa.schema(kinds))
        self.lake.export(at, **tables)

    def flush(self, until: float, leave_out: Sequence[str] = ()) -> None:
        """Writes the events so far, but for the rows of some tables, and shows that the source was followed `until`."""
        for name in self.tables:
            own = [event for event in self.events if event["source"]["table"] == name]
            kept = [event for event in own if "ddl" in event or name not in leave_out]
            if kept:
                self.lake.write(kept)
        self.lake.write([self.lake.tick(until)])
        self.events = []
