"""Generates `shop.orders` at any size: an export in key order at hour 4, and a day of updates after it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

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
        set global timezone = 'UTC';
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
    def write(files: Path, rows: int, first: int) -> None:
        query = f"select unnest(item(n, 0)) from range({first}, {min(rows, first + ROWS_PER_FILE)}) t(n)"
        table = db.cursor().sql(query).to_arrow_table()
        pq.write_table(table, files / f"part-{first:010}.gz.parquet", compression="gzip", compression_level=1)

    folder = lake.exports / "task-4"
    write_manifests(folder, 4, dict.fromkeys(sizes, TYPES))
    for table, rows in sizes.items():
        (files := folder / f"shop/shop.{table}/1").mkdir(parents=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(partial(write, files, rows), range(0, rows, ROWS_PER_FILE)))


def _changes(db: duckdb.DuckDBPyConnection, lake: Lake, rows: int, events: int) -> None:
    """Each event updates another row, in no order, so that as many events as rows update them all."""
    begins, pace = int(hour(5).timestamp()) * 10**6, 20 * 3600 * 10**6 // events

    def write(first: int) -> None:
        query = f"""
            select in_event(item(n, 0)) as before, in_event(item(n, 1)) as after, 'u' as op, micros // 1000 as ts_ms,
                   {{db: 'shop', "table": 'orders', ts_us: micros, server_id: 1, gtid: '{UUID}:' || i, "row": 0,
                     file: printf('mysql-bin.%06d', 2 + i // 1000000), pos: 200 + i % 1000000 * 400}} as source
            from (select i, i * 1000003 % {rows} as n, {begins} + i * {pace} as micros
                  from range({first}, {min(events, first + EVENTS_PER_FILE)}) t(i))"""
        lines = db.cursor().sql(f"select string_agg(to_json(e), chr(10) order by source.ts_us) from ({query}) e")
        text = lines.to_arrow_table()[0][0].as_buffer()
        (lake.changes / f"orders+0+{first:010}.json.gz").write_bytes(pa.Codec("gzip", 1).compress(text, asbytes=True))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(0, events, EVENTS_PER_FILE)))
    lake.write([lake.tick(0, file="mysql-bin.000001"), lake.tick(28, file="mysql-bin.000999")], "ticks.json")


def orders(data: Path, rows: int, events: int) -> Lake:
    """The inputs stay under `data` for later runs, and the state starts empty. `shop.recent` is a small table."""
    exported, root = data / f"export-{rows}", data / f"orders-{rows}-{events}"
    if not (exported / "whole").exists():
        shutil.rmtree(exported, ignore_errors=True)
        _export(_database(), Lake(exported), {"orders": rows, "recent": 250_000})
        (exported / "whole").touch()
    if not (root / "whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        _changes(_database(), Lake(root), rows, events)
        (root / "whole").touch()
    shutil.rmtree(root / "state", ignore_errors=True)
    lake = Lake(root)
    lake.exports = exported / "exports"
    return lake
