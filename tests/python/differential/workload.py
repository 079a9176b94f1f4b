"""One seed's tables, and its random mix of DML and DDL."""

from collections.abc import Callable
from itertools import count
from random import Random

from .database import Database
from .tables import Column
from .values import changed_type, declaration, random_type
from .writes import REFERENCE, Writes, plain_columns

ACTIONS = ("cascade", "cascade", "cascade", "set null", "set null", "restrict")
# Names are few, so that a dropped or renamed column's name comes back.
COLUMN_NAMES = ("a", "b", "c", "d", "e", "f", "g")
BY_RANGE = (
    "partition by range (id) "
    "(partition p0 values less than (5), partition p1 values less than (9), partition p2 values less than maxvalue)"
)
SHARE_OF_DDL = 0.3
SHARE_OF_TRANSACTIONS = 0.2


class Workload:
    def __init__(self, database: Database, seed: int) -> None:
        self._database = database
        self._chance = Random(seed)
        self._writes = Writes(database, self._chance)
        self._serials = count()
        self._ddl_weights: dict[Callable[[str], None], int] = {
            self._alter: 14,
            self._alter_without_strict_mode: 2,
            self._change_key: 1,
            self._swap_with_shadow: 2,
            self._swap_two_tables: 1,
            self._rename: 1,
            self._copy: 1,
            self._truncate: 2,
            self._drop_and_create: 1,
        }

    def create_tables(self) -> None:
        layouts = (self._create_unrelated, self._create_related, self._create_tree, self._create_partitioned)
        self._chance.choices(layouts, (3, 3, 1, 2))[0]()

    def step(self) -> None:
        if not self._database.tables:
            self._create("items")
            return
        draw = self._chance.random()
        if draw < SHARE_OF_DDL:
            change = self._chance.choices(list(self._ddl_weights), list(self._ddl_weights.values()))[0]
            change(self._any_table())
        elif draw < SHARE_OF_DDL + SHARE_OF_TRANSACTIONS:
            self._writes.transact()
        else:
            self._writes.write()

    def _create_unrelated(self) -> None:
        self._create("items")
        self._create("notes")

    def _create_related(self) -> None:
        self._ddl_weights[self._change_foreign_key] = 3
        self._create("parent")
        self._create("child", f"{REFERENCE} int", self._foreign_key("parent"))
        if self._chance.random() < 0.3:
            # A cascade changes the key of these rows.
            owner = f"foreign key ({REFERENCE}) references child (id) on delete cascade on update cascade"
            self._create("leaf", f"{REFERENCE} int not null", owner, key=f"{REFERENCE}, id")
        else:
            self._create("leaf", f"{REFERENCE} int", self._foreign_key("child"))

    def _create_tree(self) -> None:
        self._ddl_weights[self._change_foreign_key] = 2
        self._create("tree", f"{REFERENCE} int", self._foreign_key("tree"))
        self._writes.fill("tree")

    def _create_partitioned(self) -> None:
        self._ddl_weights[self._change_partitions] = 8
        self._ddl_weights[self._exchange_partition] = 2
        self._create("parts", options=BY_RANGE)

    def _create(self, table: str, *clauses: str, key: str = "id", options: str = "") -> None:
        names = COLUMN_NAMES[: self._chance.randint(2, 4)]
        columns = [declaration(self._chance, name, random_type(self._chance)) for name in names]
        body = ", ".join(["id int not null", *columns, *clauses, f"primary key ({key})"])
        self._database.define(f"create table {table} ({body}) {options}".strip())
        if table in self._database.tables:
            self._writes.fill(table)

    def _foreign_key(self, parent: str) -> str:
        actions = f"on delete {self._chance.choice(ACTIONS)} on update {self._chance.choice(ACTIONS)}"
        return f"foreign key ({REFERENCE}) references {parent} (id) {actions}"

    def _any_table(self) -> str:
        return self._chance.choice(sorted(self._database.tables))

    def _new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._serials)}"

    def _alter(self, table: str) -> None:
        clauses = [self._clause(table) for _ in range(self._chance.choice((1, 1, 1, 2)))]
        self._database.define(f"alter table {table} {', '.join(clauses)}")

    def _alter_without_strict_mode(self, table: str) -> None:
        """MySQL then cuts, clamps and zeroes the values that do not fit."""
        self._database.execute("set sql_mode = ''")
        self._database.define(f"alter table {table} {self._modify_clause(self._any_column(table))}")
        self._database.execute("set sql_mode = default")

    def _any_column(self, table: str) -> Column:
        """If the table has none to change, MySQL refuses the statement."""
        return self._chance.choice(plain_columns(self._database.tables[table].columns) or [Column("missing", "int")])

    def _modify_clause(self, column: Column) -> str:
        type_ = changed_type(self._chance, column)
        return f"modify {declaration(self._chance, column.name, type_, may_hold_zero_dates=True)}"

    def _clause(self, table: str) -> str:
        chance = self._chance
        column = self._any_column(table)
        other = self._any_column(table)
        used = {own.name for own in self._database.tables[table].columns}
        free = chance.choice([name for name in COLUMN_NAMES if name not in used] or [self._new_name("h")])
        added = declaration(chance, free, random_type(chance))
        place = chance.choice(("", "", " first", " after id"))
        clauses = {
            f"add {added}{place}": 12,
            f"add {free} bigint {chance.choice(('default (id + 1)', 'as (id * 2) stored', 'as (id * 2)'))}": 1,
            f"drop {column.name}": 5,
            f"drop {column.name}, add {declaration(chance, column.name, column.type)}": 1,
            f"rename column {column.name} to {free}": 4,
            # Two columns never trade names in one statement: Debezium loses one of them, and stops.
            f"rename column {column.name} to {free}, rename column {other.name} to {column.name}": 2,
            f"change {column.name} {free} {changed_type(chance, column)}{place}": 2,
            f"{self._modify_clause(column)}{place}": 12,
            f"alter {column.name} set default null": 1,
            f"modify id {chance.choice(('bigint', 'int unsigned', 'smallint'))} not null": 1,
            f"add index ({column.name})": 1,
            "convert to character set utf8mb4 collate utf8mb4_bin": 1,
            chance.choice(("engine = InnoDB", "comment = 'drop a, add b'", "force")): 1,
        }
        return chance.choices(list(clauses), list(clauses.values()))[0]

    def _change_key(self, table: str) -> None:
        key = self._chance.choice(("id", f"id, {self._any_column(table).name}"))
        self._database.define(f"alter table {table} drop primary key, add primary key ({key})")

    def _swap_with_shadow(self, table: str) -> None:
        """A migration as gh-ost and pt-online-schema-change make it."""
        shadow = self._new_name("_new")
        old = self._new_name("_old")
        self._database.define(f"create table {shadow} like {table}", f"alter table {shadow} {self._clause(table)}")
        tables = self._database.tables
        kept = {column.name for column in tables[table].columns}
        names = ", ".join(own.name for own in tables[shadow].columns if own.name in kept and not own.is_generated)
        self._database.define(
            f"insert {shadow} ({names}) select {names} from {table}",
            f"rename table {table} to {old}, {shadow} to {table}",
            f"drop table {old}",
        )
        self._database.define(f"drop table {shadow}")

    def _swap_two_tables(self, table: str) -> None:
        other = self._any_table()
        self._database.define(f"rename table {table} to spare, {other} to {table}, spare to {other}")

    def _rename(self, table: str) -> None:
        name = self._new_name("moved")
        statements = (
            f"rename table {table} to {name}",
            f"alter table {table} {self._clause(table)}, rename to {name}",
        )
        self._database.define(self._chance.choice(statements))
        if table not in self._database.tables and self._chance.random() < 0.5:
            self._database.define(f"create table {table} like {name}")

    def _copy(self, table: str) -> None:
        self._database.define(f"create table {self._new_name('copy')} (primary key (id)) as select * from {table}")

    def _truncate(self, table: str) -> None:
        self._database.define(f"truncate {table}")

    def _drop_and_create(self, table: str) -> None:
        self._database.define(f"drop table {table}")
        if table not in self._database.tables:
            self._create(table)

    def _change_foreign_key(self, table: str) -> None:
        dropped = [f"alter table {table} drop foreign key {name}" for name in self._database.foreign_keys(table)]
        self._database.define(*dropped)
        if self._chance.random() < 0.8:
            self._database.define(f"alter table {table} add {self._foreign_key(self._any_table())}")

    def _change_partitions(self, table: str) -> None:
        partition = f"p{self._chance.randrange(3)}"
        halves = "partition p0 values less than (2), partition low values less than (5)"
        clauses = (
            f"truncate partition {partition}",
            f"drop partition {partition}",
            f"rebuild partition {partition}",
            f"reorganize partition p0 into ({halves})",
            "add partition partitions 1",
            "coalesce partition 1",
            "partition by hash (id) partitions 3",
            "remove partitioning",
            BY_RANGE,
        )
        self._database.define(f"alter table {table} {self._chance.choice(clauses)}")

    def _exchange_partition(self, table: str) -> None:
        archive = self._new_name("archive")
        self._database.define(
            f"create table {archive} like {table}",
            f"alter table {archive} remove partitioning",
            f"alter table {table} exchange partition p{self._chance.randrange(3)} with table {archive}",
        )
