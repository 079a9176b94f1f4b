"""Under a pin, what a query leaves open is decided by the rows themselves, and so is the same in each run."""

import math

import pyarrow as pa
import pytest

from support.lake import Lake

ROWS = [{"id": key, "shelf": key * 7 % 5, "grams": 10.0 ** (key % 17) / 3} for key in range(40)]


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    """Every third row has changed since the export, so that a scan gives it out of the key's order."""
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.export(4, boxes=pa.Table.from_pylist(ROWS))
    lake.write([lake.tick(0), *(lake.event(6, "boxes", row, row) for row in ROWS[::3]), lake.tick(12)])
    with lake.serve() as server:
        server.sql("create table shop.copies as select id, shelf from shop.boxes order by id desc")
        assert server.cli("pin", "create", "run").returncode == 0
        yield lambda sql: server.sql(sql, pin="run")


@pytest.mark.parametrize("table", ["shop.boxes", "shop.copies"])
def test_open_orders_and_ties_are_decided(pinned, table):
    assert pinned(f"select id from {table}") == [(key,) for key in range(40)]
    assert pinned(f"select id from {table} limit 3") == [(0,), (1,), (2,)]
    assert pinned(f"select id from {table} order by shelf limit 4") == [(0,), (5,), (10,), (15,)]
    assert pinned(f"select shelf, count(*) from {table} group by shelf") == [(shelf, 8) for shelf in range(5)]
    assert pinned(f"select sum(id) from (select id from {table} limit 4) first") == [(6,)]


def test_windows_and_sums_of_doubles_do_not_depend_on_the_order_of_the_scan(pinned):
    numbered = pinned("select id, row_number() over (order by shelf) from shop.boxes where shelf = 0")
    assert numbered == [(key * 5, key + 1) for key in range(8)]
    assert pinned("select sum(grams) from shop.boxes") == [(math.fsum(row["grams"] for row in ROWS),)]
