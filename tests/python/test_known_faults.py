"""Inputs on which other readers of Aurora's exports and Debezium's events have given wrong rows."""

import datetime as dt
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.lake import hour

SECOND = 1 / 3600


def row(key, value):
    return {"id": key, "v": value}


def latest(lake, table="t", **request):
    with lake.serve() as server:
        return server.rows(table, **request)


def test_positions_compare_as_numbers(lake):
    lake.write([lake.event(1, "t", row(1, "a"), row(1, "b"), pos=123), lake.event(1, "t", None, row(1, "a"), pos=23)])
    assert latest(lake) == [(1, "b")]


def test_time_that_runs_backwards_does_not_reorder_the_log(lake):
    lake.write(
        lake.event(at * SECOND, "t", None, image)
        for at, image in [(10, row(1, "a")), (13, row(2, "x")), (10, row(1, "b"))]
    )
    assert latest(lake, at=hour(12 * SECOND)) == [(1, "a")]
    assert latest(lake, at=hour(13 * SECOND)) == [(1, "b"), (2, "x")]


def test_insert_delete_and_insert_within_one_second(lake):
    lake.write(
        lake.event(1, "t", *images) for images in [(None, row(1, "x")), (row(1, "x"), None), (None, row(1, "y"))]
    )
    assert latest(lake) == [(1, "y")]


def test_a_binlog_that_restarts_comes_after_the_old_one(lake):
    first = lake.event(10 * SECOND, "t", None, row(1, "a"), file="mysql-bin.000900")
    lake.write([lake.event(500 * SECOND, "t", row(1, "a"), row(1, "b"), file="mysql-bin.000002"), first])
    assert latest(lake) == [(1, "b")]


def test_a_key_change_at_one_position(lake):
    moved = [lake.event(2, "t", row(456, "a"), None, pos=900), None, lake.event(2, "t", None, row(45600, "a"), pos=900)]
    lake.write([lake.event(1, "t", None, row(456, "a")), *moved])
    assert latest(lake) == [(45600, "a")]


def test_the_last_datetime(lake):
    created = lake.ddl(0, "CREATE TABLE t (id int, v datetime)", "t", ["id INT", "v DATETIME"])
    lake.write([created, lake.event(1, "t", None, row(1, 253402300799000))])
    assert latest(lake) == [(1, dt.datetime(9999, 12, 31, 23, 59, 59, tzinfo=dt.UTC))]


def test_an_added_column_gives_older_rows_its_default(lake):
    lake.export(4, t={"id": [1]})
    columns = ["id BIGINT", {"name": "c", "typeName": "INT", "defaultValueExpression": "5"}]
    lake.write([lake.ddl(6, "ALTER TABLE t ADD COLUMN c INT DEFAULT 5", "t", columns)])
    assert latest(lake) == [(1, 5)]
    assert latest(lake, at=hour(5)) == [(1,)] and latest(lake, at=hour(5), columns=["c"]) == [(None,)]


def test_a_truncate_that_is_only_a_statement(lake):
    lake.write(
        [lake.event(1, "t", None, row(1, "a")), lake.ddl(2, "TRUNCATE TABLE t"), lake.event(3, "t", None, row(2, "b"))]
    )
    assert latest(lake) == [(2, "b")]


@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_table_created_anew_owes_nothing_to_the_dropped_one(lake, is_one_file):
    old = [
        lake.ddl(0, "CREATE TABLE t (id int, v int, w int)", "t", ["id INT", "v INT", "w INT"]),
        lake.event(1, "t", None, row(1, 5) | {"w": 6}),
        lake.ddl(2, "DROP TABLE t"),
    ]
    new = [
        lake.ddl(3, "CREATE TABLE t (id text, v date)", "t", ["id VARCHAR", "v DATE"]),
        lake.event(4, "t", None, row("a", 1)),
        lake.event(5, "t", row("a", 1), row("a", 2)),
    ]
    for events in [old + new] if is_one_file else [old, new]:
        lake.write(events)
    with lake.serve() as server:
        assert server.rows("t", at=hour(1)) == server.rows("t", at=hour(1), where={"id": 1}) == [(1, 5, 6)]
        assert server.rows("t", at=hour(3)) == []
        assert server.rows("t") == server.rows("t", where={"id": "a"}) == [("a", dt.date(1970, 1, 3))]


@pytest.mark.parametrize("cut", [0, 3, 6, 8])
def test_tables_that_shared_a_name_keep_their_own_columns_wherever_a_file_ends(lake, cut):
    def create(at, table, column):
        return lake.ddl(at, f"CREATE TABLE {table} (id int, {column} int)", table, ["id INT", f"{column} INT"])

    events = [
        create(0, "t", "v"),
        lake.event(1, "t", None, {"id": 1, "v": 5}),
        create(2, "shadow", "w"),
        lake.event(3, "shadow", None, {"id": 1, "w": 6}),
        lake.ddl(4, "RENAME TABLE t TO old, shadow TO t"),
        lake.event(5, "t", None, {"id": 2, "w": 7}),
        create(6, "shadow", "x"),
        lake.event(7, "shadow", None, {"id": 1, "x": 8}),
        lake.ddl(8, "DROP TABLE t"),
        create(9, "t", "v"),
        lake.event(10, "t", None, {"id": 3, "v": 9}),
    ]
    for part in filter(None, [events[:cut], events[cut:]]):
        lake.write(part)
        lake.serve().kill()
    with lake.serve() as server:
        shown = [server.get(sql="select * from t order by id", as_of=hour(at)).to_pylist() for at in (3, 7, 10)]
        assert shown == [[{"id": 1, "v": 5}], [{"id": 1, "w": 6}, {"id": 2, "w": 7}], [{"id": 3, "v": 9}]]
        assert server.get(sql="select * from old").to_pylist() == shown[0]


def test_json_that_is_only_spelled_anew_is_no_change(lake):
    created = lake.ddl(0, "CREATE TABLE t (id int, v json)", "t", ["id INT", "v JSON"])
    spaced, tight = row(1, '{"k": 1}'), row(1, '{"k":1}')
    lake.write([created, lake.event(1, "t", None, spaced), lake.event(3, "t", tight, tight)])
    with lake.serve() as server:
        assert len(server.get(changes="t", from_=hour(2))) == 0


def swap(lake, is_captured):
    lake.export(4, foo={"id": [1, 2], "v": ["a", "b"]})
    columns = ["id BIGINT", "v VARCHAR", "w INT"]
    events = [
        lake.tick(0),
        lake.ddl(6, "CREATE TABLE _foo_new (id bigint, v text, w int)", "_foo_new", columns),
        *(lake.event(7, "_foo_new", None, row(*values) | {"w": 7}) for values in [(1, "a"), (2, "b")] if is_captured),
        lake.event(8, "foo", row(2, "b"), row(2, "old table only")),
        lake.ddl(9, "RENAME TABLE foo TO _foo_old, _foo_new TO foo"),
        lake.event(10, "foo", None, row(3, "c") | {"w": 8}),
        lake.tick(40),
    ]
    lake.write(events)
    lake.export(28, foo={"id": [1, 2, 3], "v": ["a", "b", "c"], "w": [7, 7, 8]})
    return lake.serve()


def test_a_rename_swap_gives_the_table_the_copied_rows(lake):
    with swap(lake, is_captured=True) as server:
        at = {n: server.rows("foo", at=hour(n), require_complete=True) for n in (8, 9, 10, 30)}
        assert at[8] == server.rows("_foo_old", at=hour(9)) == [(1, "a"), (2, "old table only")]
        assert at[9] == [(1, "a", 7), (2, "b", 7)]
        assert at[10] == at[30] == [*at[9], (3, "c", 8)]
        assert server.get(history="foo", key=2)["v"].to_pylist() == ["b", "old table only", "b"]
        assert server.get(changes="foo", from_=hour(5), mode="append_only")["id"].to_pylist() == [3]


def test_a_swap_with_a_table_that_was_not_captured_is_refused_until_the_next_export(lake):
    with swap(lake, is_captured=False) as server:
        with pytest.raises(pa.ArrowException, match=r"out_of_range: .*from 2025-10-02T04:00:00Z on"):
            server.get(table="foo", at=hour(10))
        assert server.get(coverage="foo")["servable"].to_pylist() == [True, False, True]


def test_a_renamed_table_keeps_its_exported_rows_through_two_renames(lake):
    lake.export(4, a={"id": [1], "v": ["x"]})
    first, between = lake.ddl(6, "RENAME TABLE a TO b"), lake.event(7, "b", None, row(2, "y"))
    lake.write(
        [
            lake.tick(0, pos=1),
            first,
            between,
            lake.ddl(8, "ALTER TABLE b RENAME TO c"),
            lake.event(9, "c", row(1, "x"), None),
        ]
    )
    assert latest(lake, "c", at=hour(8), require_complete=True) == [(1, "x"), (2, "y")]
    assert latest(lake, "c", require_complete=True) == [(2, "y")]


@pytest.mark.parametrize(
    ("declared", "stored", "expected"),
    [
        ("decimal", pa.array([Decimal("-" + "9" * 20 + ".5")], pa.decimal128(21, 1)), Decimal("-" + "9" * 20 + ".5")),
        ("decimal", pa.array([2**63], pa.decimal128(38, 0)), 2**63),
        ("date", ["2024-05-00"], None),
        ("blob", [b"\xff\x01"], b"\xff\x01"),
        ("datetime", pa.array([-62135769600000000], pa.timestamp("us", "UTC")), dt.datetime(1, 1, 1, tzinfo=dt.UTC)),
    ],
)
def test_an_exported_value_is_exact(lake, declared, stored, expected):
    path = next(lake.export(4, types={"v": declared}, t={"id": [1], "v": stored}).rglob("*.parquet"))
    with pq.ParquetWriter(path, (table := pa.table({"id": [1], "v": stored})).schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"org.apache.spark.version": "3.3.0", "org.apache.spark.legacyDateTime": ""})
    assert latest(lake) == [(1, expected)]


def test_a_part_with_no_rows_is_an_empty_table_with_its_columns(lake):
    lake.export(4, t={"id": pa.array([], pa.int64())})
    with lake.serve() as server:
        assert server.get(table="t").to_pydict() == {"snapshot_timestamp": [], "id": []}


def test_tables_with_and_without_a_batch_folder(lake):
    path = next(lake.export(4, t1={"id": [1]}, t2={"id": [2]}).glob("shop/shop.t1/1/*"))
    shutil.move(path, path.parent.parent)
    assert (latest(lake, "t1"), latest(lake, "t2")) == ([(1,)], [(2,)])
