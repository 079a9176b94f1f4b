"""One seed's database in MySQL. It runs statements, and remembers each state that they lead to."""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pymysql

from .clock import Clock
from .recording import Check, Entry, spell, spell_instant
from .tables import Column, Table

# Error numbers from here to 2999 are the client's, such as a lost connection.
CLIENT_ERRORS = range(2000, 3000)
SYNTAX_ERROR = 1064


@dataclass(frozen=True)
class State:
    at: dt.datetime
    tables: dict[str, Table]


def connect(port: int) -> "pymysql.Connection[Any]":
    """With no converters, values come as MySQL spells them."""
    return pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, conv={}, ssl_disabled=True)


class Database:
    def __init__(self, name: str, port: int, clock: Clock) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.checks: list[Check] = []
        self.states = [State(clock.now(), {})]
        self._clock = clock
        self._connection = connect(port)
        self._query(f"create database {name}")
        self._query(f"use {name}")

    @property
    def tables(self) -> dict[str, Table]:
        return self.states[-1].tables

    def drop(self) -> None:
        self._query(f"drop database {self.name}")
        self._connection.close()

    def note(self, text: str) -> None:
        self.entries.append(Entry(spell_instant(self._clock.now()), f"-- {text}"))

    def execute(self, statement: str) -> bool:
        """Returns whether MySQL took the statement. Random ones often break a constraint, and then change nothing."""
        try:
            self._query(statement)
        except pymysql.MySQLError as error:
            if error.args[0] in CLIENT_ERRORS or error.args[0] == SYNTAX_ERROR:
                error.add_note(statement)
                raise
            return False
        self.entries.append(Entry(spell_instant(self._clock.now()), f"{statement};"))
        return True

    def write(self, statement: str) -> None:
        if self.execute(statement):
            self._read_rows(self._known_columns(), statement)

    def transact(self, statements: Sequence[str], ending: str) -> None:
        """Until the transaction ends, the tables that it names must show what they showed before it."""
        for statement in ("begin", *statements):
            self.execute(statement)
        self._check(self._named_in(" ".join(statements)), self._clock.now())
        self.write(ending)

    def define(self, *statements: str) -> None:
        """Runs DDL, up to the first statement that MySQL refuses."""
        for statement in statements:
            # Debezium dates DDL in whole milliseconds, so the events cannot tell the state earlier in the same one.
            self._clock.leave_millisecond()
            if not self.execute(statement):
                return
            names = [name for (name,) in self._query("show tables")]
            self._read_rows({name: self._read_columns(name) for name in names}, statement)

    def check_all(self) -> None:
        self._check(self.tables, self._clock.now())

    def foreign_keys(self, table: str) -> list[str]:
        ((_, definition),) = self._query(f"show create table {table}")
        return re.findall(r"CONSTRAINT `(\w+)` FOREIGN KEY", definition)

    def _query(self, statement: str) -> tuple[tuple[Any, ...], ...]:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return tuple(cursor.fetchall())

    def _known_columns(self) -> dict[str, tuple[Column, ...]]:
        return {name: table.columns for name, table in self.tables.items()}

    def _read_columns(self, table: str) -> tuple[Column, ...]:
        return tuple(
            Column(name, type_, is_nullable=nullable == "YES", is_generated=extra.endswith(" GENERATED"))
            for name, type_, nullable, _key, _default, extra in self._query(f"show columns from {table}")
        )

    def _read_table(self, name: str, columns: tuple[Column, ...]) -> Table:
        # MySQL prints six digits of a FLOAT, and every digit of the sum.
        selected = [f"{column.name} + 0e0" if column.base_type == "float" else column.name for column in columns]
        return Table(columns, self._query(f"select {', '.join(selected)} from {name}"))

    def _read_rows(self, columns: dict[str, tuple[Column, ...]], statement: str) -> None:
        """Adds the state after a statement, and checks the tables that it changed or named."""
        before = self.tables
        after = {name: self._read_table(name, own) for name, own in columns.items()}
        self.states.append(State(self._clock.now(), after))
        changed = {name for name in before | after if before.get(name) != after.get(name)}
        self._check(changed | self._named_in(statement), self.states[-1].at)

    def _named_in(self, statement: str) -> set[str]:
        return set(re.findall(r"\w+", statement)) & set(self.tables)

    def _check(self, names: Iterable[str], at: dt.datetime) -> None:
        for name in sorted(names):
            table = self.tables.get(name, Table((), ()))
            rows = [[spell(own.value(raw)) for own, raw in zip(table.columns, row, strict=True)] for row in table.rows]
            columns = [column.name for column in table.columns]
            self.checks.append(Check(f"{self.name}.{name}", spell_instant(at), columns, rows))
