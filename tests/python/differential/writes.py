"""Random DML. Keys come from a small range, so that statements meet each other's rows."""

from random import Random

from .database import Database
from .tables import Column
from .values import literal

KEYS = range(1, 13)
# The column that holds a foreign key, in the tables that have one.
REFERENCE = "ref"


def plain_columns(columns: tuple[Column, ...]) -> list[Column]:
    """The columns that are in no key, and that a statement may set."""
    return [column for column in columns if column.name not in ("id", REFERENCE) and not column.is_generated]


class Writes:
    def __init__(self, database: Database, chance: Random) -> None:
        self._database = database
        self._chance = chance

    def write(self) -> None:
        self._database.write(self._statement())

    def transact(self) -> None:
        statements = [self._statement() for _ in range(self._chance.randint(2, 5))]
        if self._chance.random() < 0.2:
            statements[1:2] = ["savepoint undone", statements[1], "rollback to undone"]
        self._database.transact(statements, "rollback" if self._chance.random() < 0.1 else "commit")

    def fill(self, table: str) -> None:
        self._database.write(f"insert ignore {table} {self._rows(table, 8)}")

    def _statement(self) -> str:
        chance = self._chance
        table = chance.choice(sorted(self._database.tables))
        key = self._used_key(table)
        some_rows = chance.choice((f"id = {key}", f"id = {key}", f"id between {key} and {key + 2}"))
        statements = {
            f"insert ignore {table} {self._rows(table, chance.randint(1, 5))}": 5,
            f"replace {table} {self._rows(table, 1)}": 2,
            f"insert {table} {self._rows(table, 2)} on duplicate key update {self._assignment(table)}": 1,
            f"update {table} set {self._assignment(table)} where {some_rows}": 4,
            f"update {table} set {self._assignment(table)}": 1,
            f"update ignore {table} set id = {chance.choice(KEYS)} where id = {key}": 2,
            f"update ignore {table} set id = id + 1 where id >= {key} order by id desc": 1,
            f"delete from {table} where {some_rows}": 3,
        }
        return chance.choices(list(statements), list(statements.values()))[0]

    def _used_key(self, table: str) -> int:
        own = self._database.tables[table]
        position = [column.name for column in own.columns].index("id")
        return self._chance.choice(sorted(int(row[position] or 0) for row in own.rows) or KEYS)

    def _rows(self, table: str, count: int) -> str:
        columns = [column for column in self._database.tables[table].columns if not column.is_generated]
        rows = [", ".join(self._value(column) for column in columns) for _ in range(count)]
        return f"({', '.join(column.name for column in columns)}) values ({'), ('.join(rows)})"

    def _assignment(self, table: str) -> str:
        columns = self._database.tables[table].columns
        column = self._chance.choice([own for own in columns if own.name != "id" and not own.is_generated] or columns)
        return f"{column.name} = {self._value(column)}"

    def _value(self, column: Column) -> str:
        if column.is_nullable and self._chance.random() < 0.15:
            return "null"
        if column.name in ("id", REFERENCE):
            return str(self._chance.choice(KEYS))
        return literal(self._chance, column)
