"""Generates a helpdesk over many days: accounts, their tickets under random text keys, and the tickets' messages.

Each table is made as a list of row versions. The exports, the change events and the peer's tables all follow from it.
"""

import dataclasses
import shutil
from pathlib import Path

import duckdb

from support.lake import Lake, hour, write_manifests

DAY_MICROS = 86_400 * 10**6
NEVER = 2**62
# Of a table's rows.
CHANGED_EACH_DAY = 0.01
EXPORT_HOUR = 4


@dataclasses.dataclass(frozen=True)
class Column:
    mysql_type: str
    # The value in row `n` at its `revision`, as SQL.
    value: str


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    rows_per_account: int
    columns: dict[str, Column]


TABLES = [
    Table(
        "accounts",
        1,
        {
            "id": Column("bigint", "n"),
            "company": Column("varchar", "'Company ' || hex(draw(n, 'company', 1000000000))"),
            "seats": Column("bigint", "1 + draw(n + revision, 'seats', 500)"),
        },
    ),
    Table(
        "tickets",
        12,
        {
            "id": Column("char", "ticket_key(n)"),
            "account_id": Column("bigint", "draw(n, 'account', getvariable('accounts'))"),
            "state": Column("varchar", "['new', 'open', 'waiting', 'solved'][1 + draw(n + revision, 'state', 4)]"),
            "priority": Column("bigint", "draw(n + revision, 'priority', 1000)"),
            "subject": Column("varchar", "'Problem ' || hex(draw(n, 'subject', 1000000000000))"),
        },
    ),
    Table(
        "messages",
        48,
        {
            "id": Column("bigint", "n"),
            "ticket_id": Column("char", "ticket_key(n // 4)"),
            "minutes": Column("bigint", "draw(n + revision, 'minutes', 240)"),
            "author": Column("varchar", "'Agent ' || draw(n, 'author', 3000)"),
        },
    ),
]


@dataclasses.dataclass(frozen=True)
class Helpdesk:
    root: Path
    accounts: int
    days: int

    @classmethod
    def generated(cls, data: Path, accounts: int, days: int) -> "Helpdesk":
        """The inputs stay under `data` for later runs, and the state starts empty."""
        helpdesk = cls(data / f"helpdesk-{accounts}-{days}", accounts, days)
        if not (helpdesk.root / "whole").exists():
            shutil.rmtree(helpdesk.root, ignore_errors=True)
            helpdesk._generate()
            (helpdesk.root / "whole").touch()
        shutil.rmtree(helpdesk.root / "state", ignore_errors=True)
        return helpdesk

    def versions_file(self, table: str) -> Path:
        """Every version of each row, valid from `since` up to `until`, in microseconds."""
        return self.root / f"{table}.parquet"

    def _generate(self) -> None:
        lake, db = Lake(self.root), duckdb.connect()
        db.execute(f"""
            set enable_progress_bar = false;
            set variable accounts = {self.accounts};
            create macro draw(n, what, below) as (hash(n, what) % below)::bigint;
            create macro ticket_key(n) as md5('ticket' || n)::uuid::text""")
        for number, table in enumerate(TABLES):
            self._make_versions(db, table, number)
            self._write_events(db, lake, table)
        for day in range(self.days):
            self._write_export(db, lake, 24 * day + EXPORT_HOUR)
        last = lake.tick(24 * self.days + 1, file="mysql-bin.999999", gtid=None)
        lake.write([lake.tick(0, file="mysql-bin.000001", gtid=None), last], "ticks.json")

    def _make_versions(self, db: duckdb.DuckDBPyConnection, table: Table, number: int) -> None:
        """A fifth of the changes insert a row, and the rest update one. `number` keeps the tables' times apart."""
        rows = table.rows_per_account * self.accounts
        changes = max(1, round(rows * CHANGED_EACH_DAY)) * self.days
        pace = self.days * DAY_MICROS // (changes + 1) // 1000 * 1000
        values = ", ".join(f"{column.value} as {name}" for name, column in table.columns.items())
        db.execute(f"""
            create table {table.name} as
            with written as (
                select n, 0 as revision, 0 as since from range({rows}) t(n)
                union all
                select if(draw(i, 'kind', 5) = 0, {rows} + i, draw(i, 'row', {rows})), i,
                       {micros(0)} + i * {pace} + {number * 100}
                from range(1, {changes + 1}) t(i))
            select {values}, since, lead(since, 1, {NEVER}) over (partition by n order by since) as until
            from written order by 1, since;
            copy {table.name} to '{self.versions_file(table.name)}'""")

    def _write_events(self, db: duckdb.DuckDBPyConnection, lake: Lake, table: Table) -> None:
        db.execute(f"""
            create or replace table events as
            select *, (since - {micros(0)}) // {DAY_MICROS} as day,
                   lag(image) over (partition by image.id order by since) as earlier
            from (select struct_pack({", ".join(table.columns)}) as image, since from {table.name})
            qualify since > 0 order by since""")
        (folder := lake.changes / table.name).mkdir()
        for day in range(self.days):
            db.execute(f"""
                copy (select earlier as before, image as after, if(earlier is null, 'c', 'u') as op,
                             since // 1000 as ts_ms,
                             {{db: 'shop', "table": '{table.name}', ts_us: since, server_id: 1, "row": 0,
                               file: printf('mysql-bin.%06d', day + 2), pos: since % {DAY_MICROS} // 100}} as source
                      from events where day = {day} order by since)
                to '{folder}/day-{day:05}.json.gz'""")

    def _write_export(self, db: duckdb.DuckDBPyConnection, lake: Lake, at: int) -> None:
        folder = lake.exports / f"d={hour(at):%Y-%m-%d}/task-{at}"
        for table in TABLES:
            (files := folder / f"shop/shop.{table.name}/1").mkdir(parents=True)
            db.execute(f"""
                copy (select * exclude (since, until) from {table.name}
                      where since <= {micros(at)} and {micros(at)} < until order by id)
                to '{files}/part-00000.gz.parquet' (compression gzip)""")
        types = {table.name: {name: own.mysql_type for name, own in table.columns.items()} for table in TABLES}
        write_manifests(folder, at, types)


def micros(hours: float) -> int:
    return round(hour(hours).timestamp() * 10**6)
