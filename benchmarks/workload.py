"""Generates `shop.orders` at any size: an export in key order at hour 4, and a day of updates after it."""

import shutil
from pathlib import Path

import duckdb

from support.lake import UUID, Lake, hour, write_manifests

TYPES = {
    "id": "bigint",
    "tenant": "int",
    "status": "varchar",
    "total": "decimal",
    "note": "varchar",
    "changed": "timestamp",
}
TENANTS = 5000
ROWS_PER_FILE = 250_000
EVENTS_PER_FILE = 50_000


def _database() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect()
    db.execute(f"""
        set timezone = 'UTC';
        set enable_progress_bar = false;
        create macro draw(n, what, below) as (hash(n, what) % below)::bigint;
        create macro item(n, revision) as {{
            id: n,
            tenant: draw(n, 'tenant', {TENANTS})::int,
            status: ['open', 'packed', 'shipped', 'returned'][1 + draw(n + revision, 'status', 4)],
            total: (draw(n + revision, 'total', 1000000) / 100)::decimal(12, 2),
            note: 'order ' || hex(draw(n, 'note', 1000000000000)),
            changed: timestamptz '2025-01-01' + to_seconds(n % 20000000 + revision)}};
        create macro in_event(r) as
            struct_update(r, total := r.total::text, changed := strftime(r.changed, '%xT%XZ'))""")
    return db


def _export(db: duckdb.DuckDBPyConnection, lake: Lake, sizes: dict[str, int]) -> None:
    folder = lake.exports / "task-4"
    write_manifests(folder, 4, dict.fromkeys(sizes, TYPES))
    for table, rows in sizes.items():
        (files := folder / f"shop/shop.{table}/1").mkdir(parents=True)
        for first in range(0, rows, ROWS_PER_FILE):
            query = f"select unnest(item(n, 0)) from range({first}, {min(rows, first + ROWS_PER_FILE)}) t(n)"
            options = {"compression": "gzip", "row_group_size": ROWS_PER_FILE}
            db.sql(query).write_parquet(str(files / f"part-{first:010}.gz.parquet"), **options)  # type: ignore[arg-type]


def _changes(db: duckdb.DuckDBPyConnection, lake: Lake, rows: int, events: int) -> None:
    """Each event updates another row, in no order, so that as many events as rows update them all."""
    begins, pace = int(hour(5).timestamp()) * 10**6, 20 * 3600 * 10**6 // events
    for first in range(0, events, EVENTS_PER_FILE):
        query = f"""
            select in_event(item(n, 0)) as before, in_event(item(n, 1)) as after, 'u' as op, micros // 1000 as ts_ms,
                   {{db: 'shop', "table": 'orders', ts_us: micros, server_id: 1, gtid: '{UUID}:' || i, "row": 0,
                     file: printf('mysql-bin.%06d', 2 + i // 1000000), pos: 200 + i % 1000000 * 400}} as source
            from (select i, i * 1000003 % {rows} as n, {begins} + i * {pace} as micros
                  from range({first}, {min(events, first + EVENTS_PER_FILE)}) t(i))"""
        path = lake.changes / f"orders+0+{first:010}.json.gz"
        db.execute(f"copy ({query}) to ? (format json, compression gzip)", [str(path)])
    lake.write([lake.tick(0, file="mysql-bin.000001"), lake.tick(28, file="mysql-bin.000999")], "ticks.json")


def orders(data: Path, rows: int, events: int) -> Lake:
    """The inputs stay under `data` for later runs, and the state starts empty. `shop.recent` is a small table."""
    root = data / f"orders-{rows}-{events}"
    if not (root / "whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        db, lake = _database(), Lake(root)
        _export(db, lake, {"orders": rows, "recent": 250_000})
        _changes(db, lake, rows, events)
        (root / "whole").touch()
    shutil.rmtree(root / "state", ignore_errors=True)
    return Lake(root)
