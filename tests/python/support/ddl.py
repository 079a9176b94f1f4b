"""Writes schema changes with the `tableChanges` that Debezium would give them."""

import re
from collections.abc import Sequence
from typing import Any

from .lake import Json, Lake, hour
from .server import Server


def described(definition: str) -> Json:
    """Debezium's description of a column such as `v decimal(6,2) unsigned not null`."""
    found = re.match(r"(\w+) (\w+)(?:\((.*?)\))?( unsigned)?", definition)
    assert found, definition
    name, kind, arguments, unsigned = found.groups("")
    column: Json = {"name": name, "typeName": (kind + unsigned).upper(), "optional": "not null" not in definition}
    if kind in ("enum", "set"):
        column["enumValues"] = arguments.split(",")
    elif arguments:
        column |= dict(zip(("length", "scale"), map(int, arguments.split(",")), strict=False))
    if re.search("char|text|enum|set", kind):
        column["charsetName"] = "".join(re.findall(r"charset (\w+)", definition)) or "utf8mb4"
    return column


class Binlog:
    """Gathers a lake's events in order, between ticks at hours 0 and 99."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.events = [lake.tick(0)]

    def ddl(self, at: float, statement: str, table: str = "", *columns: str, key: Sequence[str] = ("id",)) -> Json:
        event = self.lake.ddl(at, statement, table, [described(column) for column in columns], key)
        self.events.append(event)
        return event

    def create(self, at: float, table: str, *columns: str, more: str = "primary key (id)", **key: Any) -> None:
        """The table has a column `id` ahead of the others."""
        columns = ("id int not null", *columns)
        self.ddl(at, f"create table {table} ({', '.join(filter(None, [*columns, more]))})", table, *columns, **key)

    def alter(self, at: float, table: str, clauses: str, *columns: str, **key: Any) -> None:
        """`columns` are those after `id` that the table has afterwards."""
        self.ddl(at, f"alter table {table} {clauses}", table, "id int not null", *columns, **key)

    def insert(self, at: float, table: str, **row: object) -> None:
        self.events.append(self.lake.event(at, table, None, row))

    def delete(self, at: float, table: str, **row: object) -> None:
        self.events.append(self.lake.event(at, table, row, None))

    def serve(self, *flags: object) -> Server:
        self.lake.write([*self.events, self.lake.tick(99)])
        return self.lake.serve(*flags)


def complete_rows(server: Server, table: str, at: float = 50) -> list[tuple[Any, ...]]:
    return server.rows(table, at=hour(at), require_complete=True)


def reason(server: Server, table: str, at: float = 50) -> str:
    """Why an answer is incomplete. It is empty for a complete one."""
    notes = server.get(table=table, at=hour(at)).schema.metadata
    return "" if notes[b"complete"] == b"true" else str(notes[b"reason"].decode())
