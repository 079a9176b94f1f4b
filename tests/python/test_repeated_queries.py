"""A query that comes again, with other values or at another instant, keeps its plan and gives its own rows."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from support.lake import Lake, hour

BOXES = [{"id": box, "shelf": box % 3, "label": f"box {box}"} for box in range(9)]
PARTS = [{"id": part, "box": part // 4, "grams": part} for part in range(36)]
JOIN = "select b.id, sum(p.grams) from boxes b join parts p on p.box = b.id where b.shelf = ? group by b.id order by 1"
TOP = "select id from parts where box = ? order by grams desc limit 2"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """At hour 6 box 0 moves to shelf 1, and at hour 9 the boxes get a column."""
    lake = Lake(tmp_path_factory.mktemp("lake"))
    narrow = pa.schema({"id": pa.int64(), "shelf": pa.int32(), "label": pa.string()})
    lake.export(4, boxes=pa.Table.from_pylist(BOXES, narrow), parts=pa.Table.from_pylist(PARTS))
    columns = ["id BIGINT", "shelf INT", "label VARCHAR", "colour VARCHAR"]
    lake.write(
        [
            lake.tick(0),
            lake.event(6, "boxes", BOXES[0], BOXES[0] | {"shelf": 1}),
            lake.ddl(9, "ALTER TABLE boxes ADD COLUMN colour varchar(9)", "boxes", columns),
            lake.tick(12),
        ]
    )
    with lake.serve() as server:
        yield server


def is_reused(server, sql, *parameters, at=5):
    return server.statistics(sql=sql, parameters=parameters, as_of=hour(at))["plans_reused"] == 1


def test_other_values_and_instants_get_their_own_rows_from_one_plan(server):
    assert server.sql(JOIN, parameters=[0], as_of=hour(5)) == [(0, 6), (3, 54), (6, 102)]
    assert is_reused(server, JOIN, 1, at=7)
    assert server.sql(JOIN, parameters=[0], as_of=hour(7)) == [(3, 54), (6, 102)]
    assert server.sql(JOIN, parameters=[1], as_of=hour(7)) == [(0, 6), (1, 22), (4, 70), (7, 118)]


def test_values_that_are_written_into_the_text_share_a_plan_too(server):
    query = "select label from boxes where id between {} and {} and shelf in ({}, 2) order by id"
    assert server.sql(query.format(0, 2, 0), as_of=hour(5)) == [("box 0",), ("box 2",)]
    assert is_reused(server, query.format(3, 5, 1))
    assert server.sql(query.format(3, 5, 1), as_of=hour(5)) == [("box 4",), ("box 5",)]


@pytest.mark.parametrize(("shelf", "count"), [(1, 3), (2**32 + 1, 0), (None, 0), (1.5, 0), (2, 3)])
def test_a_value_outside_its_columns_type_finds_nothing(server, shelf, count):
    assert server.sql("select count(*) from boxes where shelf = ?", parameters=[shelf], as_of=hour(5)) == [(count,)]


def test_a_limit_or_a_selected_value_is_not_taken_from_an_earlier_query(server):
    query = "select {} from parts where box = 1 order by id limit {}"
    for value, limit in [(7, 1), (8, 1), (8, 3)]:
        assert server.sql(query.format(value, limit), as_of=hour(5)) == [(value,)] * limit


def test_a_value_that_no_scan_can_test_is_still_heeded(server):
    query = "select p.id from boxes b join parts p on p.box = b.id where b.id = ? or p.id = ? order by 1"
    for box in range(3):
        expected = [(part,) for part in [*range(4 * box, 4 * box + 4), 30 + box]]
        assert server.sql(query, parameters=[box, 30 + box], as_of=hour(5)) == expected


def test_a_change_of_columns_makes_another_plan(server):
    query = "select * from boxes where id = ?"
    assert server.sql(query, parameters=[1], as_of=hour(5)) == [(1, 1, "box 1")]
    assert server.sql(query, parameters=[2], as_of=hour(10)) == [(2, 2, "box 2", None)]


def test_requests_that_run_at_once_share_no_keys_and_no_top_rows(server):
    def check(turn):
        box = turn % 9
        assert server.sql(TOP, parameters=[box], as_of=hour(5)) == [(4 * box + 3,), (4 * box + 2,)]
        expected = [(own, 16 * own + 6) for own in range(turn % 3, 9, 3)]
        assert server.sql(JOIN, parameters=[turn % 3], as_of=hour(5)) == expected

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(100)))
    assert is_reused(server, TOP, 0)


@pytest.mark.parametrize("late", [None, "Ab7", "AB7 ", "ÁB7"])
def test_a_join_on_text_is_a_search_until_its_column_has_another_spelling(lake, late):
    """The codes are in upper case. One more comes at hour 6, which MySQL's default collation may take for `AB7`."""
    codes = [{"id": code, "code": f"AB{code}"} for code in range(3000)]
    lake.export(4, codes=pa.Table.from_pylist(codes), wanted={"id": [1], "code": ["ab7"]})
    added = [lake.event(6, "codes", None, {"id": -1, "code": late})]
    lake.write([lake.tick(0), *added, lake.tick(12)])
    expected = [(-1,), (7,)] if late in ("Ab7", "ÁB7") else [(7,)]
    join = "select c.id from wanted w join codes c on c.code = w.code order by 1"
    with lake.serve() as server:
        assert server.sql(join, as_of=hour(7)) == expected
        assert server.sql("select id from codes where code = 'áb7' order by 1", as_of=hour(7)) == expected
        rows_taken = server.statistics(sql=join, as_of=hour(7))["rows_returned"]
        assert rows_taken == (2 if late is None else 3002)
