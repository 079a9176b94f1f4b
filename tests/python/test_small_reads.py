"""Reads of a few rows: through column indexes, through a join's keys, and through runs of verified exports."""

import pyarrow as pa

import snapflight
from support.lake import hour
from support.server import eventually

DAYS = 8


def stock(day):
    """On each day, the item with that number is counted anew."""
    return [{"id": item, "shelf": item % 2, "level": item if 0 < item <= day else 0} for item in range(DAYS + 1)]


def with_stock(lake):
    """Day `n` is exported at hour `24n + 4`, and the next day's count comes at hour `24n + 12`."""
    lake.write([lake.tick(0)])
    for day in range(DAYS):
        lake.export(24 * day + 4, stock=pa.Table.from_pylist(stock(day)))
        lake.write([lake.event(24 * day + 12, "stock", stock(day)[day + 1], stock(day + 1)[day + 1])])
    lake.write([lake.tick(24 * DAYS + 4)])


def shelf_at(day, **request):
    return {"table": "stock", "at": hour(24 * day + 6), "where": {"shelf": 1}} | request


def read_every_day(server):
    """Checks each day's rows, and says on which days they came from a run."""
    for day in range(DAYS):
        rows = server.get(**shelf_at(day)).drop_columns("snapshot_timestamp").to_pylist()
        assert rows == [row for row in stock(day) if row["shelf"] == 1]
    return [day for day in range(DAYS) if server.statistics(**shelf_at(day))["runs_read"]]


def test_verified_days_are_read_as_one_and_give_the_same_rows(lake):
    with_stock(lake)
    with lake.serve("--no-verify") as server:
        assert read_every_day(server) == []
        history = server.get(history="stock", key=3).to_pylist()
    with lake.serve() as server:
        eventually(lambda: read_every_day(server) == list(range(DAYS - 1)))
        assert server.get(history="stock", key=3).to_pylist() == history
        probes = pa.table({"id": [3] * DAYS, "as_of": [hour(24 * day + 6) for day in range(DAYS)]})
        found = snapflight.connect(server.location).lookup("stock", probes)
        assert found["level"].to_pylist() == [0, 0, 0, 3, 3, 3, 3, 3]


def test_what_loaded_a_row_is_told_from_its_own_day(lake):
    with_stock(lake)
    request = shelf_at(5, provenance=True)
    with lake.serve("--no-verify") as server:
        expected = server.get(**request).to_pylist()
    with lake.serve() as server:
        eventually(lambda: 5 in read_every_day(server))
        assert server.get(**request).to_pylist() == expected


def test_a_late_event_does_not_reach_past_the_next_export_through_a_run(lake):
    with_stock(lake)
    with lake.serve() as server:
        eventually(lambda: 5 in read_every_day(server))
        item = stock(3)[1]
        lake.write([lake.event(24 * 3 + 7, "stock", item, item | {"level": 99}, pos=450)])
        eventually(lambda: server.rows("stock", at=hour(24 * 3 + 8), where={"id": 1}) == [(1, 1, 99)])
        assert server.rows("stock", at=hour(24 * 5 + 6), where={"id": 1}) == [(1, 1, 1)]


def test_a_filter_follows_a_row_from_value_to_value(lake):
    lake.export(4, items={"id": range(30_000), "owner": [item // 2 for item in range(30_000)]})
    moves = [
        lake.event(5, "items", {"id": 14, "owner": 7}, {"id": 14, "owner": 8}),
        lake.event(6, "items", {"id": 29_999, "owner": 14_999}, {"id": 29_999, "owner": 7}),
        lake.event(7, "items", {"id": 15, "owner": 7}, None),
        lake.event(8, "items", None, None),
    ]
    lake.write([lake.tick(0, pos=1), *moves, lake.tick(9)])
    with lake.serve() as server:
        owned = [server.get(table="items", at=hour(at), where={"owner": 7})["id"].to_pylist() for at in range(4, 9)]
        most = server.get(table="items", at=hour(7), where={"owner": list(range(10_000))})
    assert owned == [[14, 15], [15], [15, 29_999], [29_999], []]
    assert most.num_rows == 20_000


def test_a_join_reads_only_the_rows_that_its_smaller_side_names(lake):
    lake.export(
        4,
        orders={"id": range(1000), "customer": [order // 2 for order in range(1000)]},
        lines={"id": range(100_000), "order_id": [line % 1000 for line in range(100_000)]},
    )
    with lake.serve() as server:
        for tables in ("orders o join lines l", "lines l join orders o"):
            query = f"select count(*) from {tables} on l.order_id = o.id where o.customer = 7"
            assert server.sql(query) == [(200,)]
            assert server.statistics(sql=query)["rows_returned"] == 202


def test_joins_that_keep_unmatched_rows_are_not_narrowed(lake):
    lake.export(4, small={"id": [1, 2], "ref": [5, None]}, big={"id": range(1000), "ref": [None, *range(1, 1000)]})
    counts = {
        "big b left join small s on b.ref = s.ref": 1000,
        "small s left join big b on b.ref = s.ref": 2,
        "small s full join big b on b.ref = s.ref": 1001,
        "small s join big b on b.ref <=> s.ref": 2,
        "big b where b.ref in (select ref from small)": 1,
        "big b where not exists (select 1 from small s where s.ref = b.ref)": 999,
        "small s join (select * from big order by id desc limit 10) b on b.ref = s.ref": 0,
    }
    with lake.serve() as server:
        assert {tables: server.sql(f"select count(*) from {tables}")[0][0] for tables in counts} == counts


def test_the_smaller_side_of_a_join_is_held_in_memory_whichever_comes_first(lake):
    lake.export(
        4, big={"id": range(400_000), "text": [f"{row:0200}" for row in range(400_000)]}, small={"id": range(5000)}
    )
    with lake.serve("--memory", 0) as server:
        assert server.sql("select count(distinct b.text) from big b join small s on b.id = s.id") == [(5000,)]
