"""Reads of a few rows: through column indexes, and through a join's keys."""

from support.lake import hour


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


def test_a_filter_gives_its_rows_in_one_order_with_an_index_and_without(lake):
    lake.export(4, items={"id": range(30_000, 0, -1), "owner": [item % 1000 for item in range(30_000)]})
    lake.write([lake.tick(0), lake.event(5, "items", None, {"id": 0, "owner": 7}), lake.tick(9)])
    for memory in ("1GiB", 0):
        with lake.serve("--memory", memory, "--no-verify") as server:
            found = server.get(table="items", where={"owner": 7})["id"].to_pylist()
        assert found == [0, *range(993, 30_000, 1000)]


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
