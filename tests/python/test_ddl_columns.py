"""Changes of type and added columns. The expected values are those that MySQL 8.4 gives without strict mode."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from support.ddl import Binlog, complete_rows, reason
from support.lake import Lake, hour

DAY = dt.date(1970, 1, 3)
MIDNIGHT = dt.datetime(1970, 1, 3, tzinfo=dt.UTC)
MIDNIGHT_MILLIS = 2 * 86_400_000
# Each has the old and the new type, and one value as an event spells it, before the change and after it.
COMPUTED = [
    ("int", "bigint", 7, 7, 7),
    ("int", "bigint unsigned", -7, -7, 0),
    ("int", "tinyint", 300, 300, 127),
    ("int", "varchar(3)", -12345, -12345, "-12"),
    ("int", "decimal(4,1)", 12345, 12345, Decimal("999.9")),
    ("int", "int not null default 5", None, None, 0),
    ("decimal(6,3)", "decimal(5,2)", "-1.255", Decimal("-1.255"), Decimal("-1.26")),
    ("decimal(6,3)", "int", "2.500", Decimal("2.500"), 3),
    ("decimal(6,3)", "varchar(9)", "-0.500", Decimal("-0.500"), "-0.500"),
    ("float", "double", 0.1, 0.10000000149011612, 0.10000000149011612),
    ("date", "datetime", 2, DAY, MIDNIGHT),
    ("datetime", "datetime(6)", MIDNIGHT_MILLIS, MIDNIGHT, MIDNIGHT),
    ("varchar(9)", "varchar(2)", "äöü", "äöü", "äö"),
    ("varchar(9)", "char(9)", "a  ", "a  ", "a"),
    ("varchar(9)", "text not null", None, None, ""),
    ("varchar(9) charset latin1", "varchar(9)", "é", "é", "é"),
    ("enum('a','b')", "enum('c','b','a')", "a", "a", "a"),
    ("enum('a','b')", "enum('b')", "a", "a", ""),
    ("enum('a','b')", "varchar(9)", "b", "b", "b"),
    ("set('a','b')", "set('a','x','b')", "a,b", "a,b", "a,b"),
    ("binary(2)", "binary(2) not null", None, None, b"\0\0"),
    ("binary(2)", "binary(3)", "AQI=", b"\1\2", b"\1\2\0"),
]
FLAGGED = [
    ("datetime", "timestamp null", MIDNIGHT_MILLIS, MIDNIGHT),
    ("datetime(3)", "datetime", MIDNIGHT_MILLIS, MIDNIGHT),
    ("datetime", "date", MIDNIGHT_MILLIS, MIDNIGHT),
    ("double", "decimal(6,2)", 1.5, 1.5),
    ("varchar(9)", "int", "01", "01"),
    ("varchar(9)", "varchar(9) charset latin1", "承", "承"),
    ("text", "json", "[1,2]", "[1,2]"),
    ("text", "tinytext", "a", "a"),
    ("enum('a','b')", "enum('A','b')", "a", "a"),
    ("enum('a','b')", "int", "a", "a"),
    ("set('a','b')", "set('b','a')", "a,b", "a,b"),
    ("int", "int as (id + 1) stored", 1, 1),
]
STORED = {
    "int": pa.int32(),
    "float": pa.float32(),
    "decimal(6,3)": pa.decimal128(6, 3),
    "varchar(9)": pa.string(),
    "binary(2)": pa.binary(),
}
DEFAULTS = [
    ("int default 1.5", 2),
    ("int default '-2.5'", -3),
    ("int default 0x10", 16),
    ("int default (7)", 7),
    ("decimal(4,1) default 2.25", Decimal("2.3")),
    ("bit(8) default 10", 10),
    ("bit(8) default b'10'", 2),
    ("year default '0'", 2000),
    ("varchar(9) default 'NULL'", "NULL"),
    ("varchar(9) default NULL", None),
    ("varchar(9) default 007.10", "7.10"),
    (r"varchar(9) default 'it''s\n' '\%'", "it's\n\\%"),
    ('varchar(9) default "a"', "a"),
    ("varchar(9) default _utf8mb4'é'", "é"),
    ("char(4) default 'a  '", "a"),
    ("enum('a','B') default 'b'", "B"),
    ("enum('it''s','b') not null", "it's"),
    ("set('a','b') default 'b,a'", "a,b"),
    ("binary(2) default 'a'", b"a\0"),
    ("json not null", "null"),
    ("datetime default '1970-01-03'", MIDNIGHT),
    ("date not null default '0000-00-00'", None),
]
COMPUTED_DEFAULTS = [
    "datetime default current_timestamp",
    "datetime default '1970-01-03 00:00:00.5'",
    "timestamp default '1970-01-03 00:00:00'",
    "int default (1 + 1)",
    "int as (id)",
    "int default 1, alter v set default 2",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Table `changed3` has the change with index 3 at hour 6, `exported3` has it after an export, and so on."""
    lake = Lake(tmp_path_factory.mktemp("columns"))
    log = Binlog(lake)
    changes = {f"changed{n}": case for n, case in enumerate(COMPUTED)}
    changes |= {f"exported{n}": case for n, case in enumerate(COMPUTED)}
    changes |= {f"flagged{n}": case for n, case in enumerate(FLAGGED)}
    additions = {f"added{n}": case[0] for n, case in enumerate(DEFAULTS)}
    additions |= {f"unknown{n}": column for n, column in enumerate(COMPUTED_DEFAULTS)}
    for table, (old, _, logged, *_) in changes.items():
        log.create(0.1, table, f"v {old}")
        log.insert(0.1, table, id=1, v=logged)
    for table in additions:
        log.create(0.2, table)
        log.insert(0.2, table, id=1)
    exported = {}
    for n, (old, _, _, before, _) in enumerate(COMPUTED):
        exported[f"exported{n}"] = {"id": pa.array([1], pa.int32()), "v": pa.array([before], STORED.get(old))}
    lake.export(4, **exported)
    for table, (_, new, *_) in changes.items():
        log.alter(6, table, f"modify v {new}", f"v {new}")
    for table, column in additions.items():
        log.alter(6, table, f"add v {column}", f"v {column}")
    with log.serve() as server:
        yield server


@pytest.mark.parametrize("rows", ["changed", "exported"])
@pytest.mark.parametrize("n", range(len(COMPUTED)), ids=[f"{old} to {new}" for old, new, *_ in COMPUTED])
def test_a_change_of_type_is_computed(server, rows, n):
    *_, before, after = COMPUTED[n]
    assert complete_rows(server, f"{rows}{n}", at=5) == [(1, before)]
    assert complete_rows(server, f"{rows}{n}") == [(1, after)]


@pytest.mark.parametrize("n", range(len(FLAGGED)), ids=[f"{old} to {new}" for old, new, *_ in FLAGGED])
def test_any_other_change_of_type_is_flagged(server, n):
    assert complete_rows(server, f"flagged{n}", at=5) == [(1, FLAGGED[n][3])]
    assert 'column "v"' in reason(server, f"flagged{n}")


@pytest.mark.parametrize("n", range(len(DEFAULTS)), ids=[column for column, _ in DEFAULTS])
def test_older_rows_get_the_default_as_mysql_stores_it(server, n):
    assert complete_rows(server, f"added{n}") == [(1, DEFAULTS[n][1])]


@pytest.mark.parametrize("n", range(len(COMPUTED_DEFAULTS)), ids=COMPUTED_DEFAULTS)
def test_a_default_that_is_not_sure_is_flagged(server, n):
    assert 'column "v"' in reason(server, f"unknown{n}")


def test_filters_and_changes_see_converted_values(server):
    assert server.rows("exported2", at=hour(50), where={"v": 127}) == [(1, 127)]
    assert server.rows("exported2", at=hour(50), where={"v": 300}) == []
    assert sorted(server.get(changes="changed2", from_=hour(5), to=hour(7))["v"].to_pylist()) == [127, 300]


def test_each_row_goes_through_the_changes_that_came_after_it(lake):
    log = Binlog(lake)
    log.create(1, "t", "v int")
    log.insert(2, "t", id=1, v=300)
    log.alter(3, "t", "modify v tinyint", "v tinyint")
    log.alter(4, "t", "change v w varchar(9)", "w varchar(9)")
    log.insert(5, "t", id=2, w="300")
    with log.serve() as server:
        assert complete_rows(server, "t") == [(1, "127"), (2, "300")]


def test_a_column_that_was_narrowed_can_be_widened_again(lake):
    log = Binlog(lake)
    log.create(1, "t", "v int")
    log.insert(2, "t", id=1, v=300)
    log.alter(3, "t", "modify v tinyint", "v tinyint")
    log.alter(4, "t", "modify v bigint", "v bigint")
    log.insert(5, "t", id=2, v=1 << 40)
    with log.serve() as server:
        assert complete_rows(server, "t") == [(1, 127), (2, 1 << 40)]


@pytest.mark.parametrize("key", [1, -1])
def test_a_key_that_becomes_unsigned_is_flagged_only_if_it_was_negative(lake, key):
    log = Binlog(lake)
    log.create(1, "t")
    log.insert(2, "t", id=key)
    log.ddl(3, "alter table t modify id int unsigned not null", "t", "id int unsigned not null")
    with log.serve() as server:
        assert complete_rows(server, "t", at=2) == [(key,)]
        assert ("had negative values" in reason(server, "t")) == (key < 0)


def test_a_unit_that_changes_within_a_window_is_that_of_each_event(lake):
    log = Binlog(lake)
    log.create(1, "t", "v datetime(3)")
    log.insert(8, "t", id=1, v=MIDNIGHT_MILLIS)
    log.alter(9, "t", "modify v datetime(6)", "v datetime(6)")
    log.delete(11, "t", id=1, v=MIDNIGHT_MILLIS * 1000)
    lake.export(10, types={"v": "datetime"}, t={"id": [1], "v": [MIDNIGHT]})
    with log.serve() as server:
        assert complete_rows(server, "t", at=10) == [(1, MIDNIGHT)]


def test_the_next_export_settles_a_flagged_change(lake):
    log = Binlog(lake)
    log.create(1, "t", "v varchar(9)")
    log.insert(2, "t", id=1, v="01")
    log.alter(3, "t", "modify v int", "v int")
    log.insert(8, "t", id=2, v=2)
    lake.export(10, t={"id": [1, 2], "v": [1, 2]})
    with log.serve() as server:
        assert reason(server, "t", at=9)
        assert complete_rows(server, "t", at=10) == [(1, 1), (2, 2)]


def test_any_change_to_a_table_with_no_rows_yet_is_harmless(lake):
    log = Binlog(lake)
    log.create(1, "t", "v varchar(9)")
    log.alter(2, "t", "modify v int, add w datetime default now()", "v int", "w datetime")
    log.alter(3, "t", "drop primary key, add primary key (v)", "v int", "w datetime", key=["v"])
    log.insert(4, "t", id=1, v=1, w=None)
    log.insert(4, "t", id=1, v=2, w=None)
    with log.serve() as server:
        assert complete_rows(server, "t") == [(1, 1, None), (1, 2, None)]


def test_a_generated_column_is_flagged_when_its_input_is_rewritten(lake):
    log = Binlog(lake)
    log.create(1, "t", "v int", "g int as (v + 1) stored")
    log.insert(2, "t", id=1, v=300, g=301)
    log.alter(3, "t", "modify v bigint", "v bigint", "g int")
    log.alter(5, "t", "modify v tinyint", "v tinyint", "g int")
    with log.serve() as server:
        assert complete_rows(server, "t", at=4) == [(1, 300, 301)]
        assert '"g" is generated' in reason(server, "t")


def test_a_list_of_added_columns_is_read_member_by_member(lake):
    log = Binlog(lake)
    log.create(1, "t")
    log.insert(2, "t", id=1)
    log.alter(3, "t", "add (a int default 4, b char(2) not null)", "a int", "b char(2) not null")
    log.alter(5, "t", "add (c int, d datetime default now())", "a int", "b char(2) not null", "c int", "d datetime")
    with log.serve() as server:
        assert complete_rows(server, "t", at=4) == [(1, 4, "")]
        assert 'column "d"' in reason(server, "t")


def test_a_log_that_starts_with_an_alter_applies_it_to_the_rows_before(lake):
    log = Binlog(lake)
    log.insert(1, "t", id=1, a=2, gone=3)
    log.alter(2, "t", "rename column a to b, drop gone, add c int default 5", "b int", "c int")
    with log.serve() as server:
        assert server.rows("t", at=hour(1)) == [(1, 2, 3)]
        assert server.rows("t", at=hour(3)) == [(1, 2, 5)]


@pytest.mark.parametrize("is_cut_first", [True, False])
def test_changes_within_the_window_of_an_export(lake, is_cut_first):
    log = Binlog(lake)
    for table in ("again", "cut", "swapped"):
        log.create(1, table, "a varchar(9)", "b varchar(9)")
        log.insert(1, table, id=1, a="old", b="b")
    log.alter(9, "again", "drop a", "b varchar(9)")
    log.alter(9, "again", "add a varchar(9) default 'new' after id", "a varchar(9)", "b varchar(9)")
    log.alter(9, "cut", "modify a varchar(1)", "a varchar(1)", "b varchar(9)")
    log.alter(9, "swapped", "rename column a to b, rename column b to a", "b varchar(9)", "a varchar(9)")
    shown = {"again": ("new", "b"), "cut": ("o", "b"), "swapped": ("b", "old")}
    rows = {table: ("old", "b") if is_cut_first else row for table, row in shown.items()}
    lake.export(10, **{table: {"id": [1], "a": [a], "b": [b]} for table, (a, b) in rows.items()})
    with log.serve() as server:
        assert complete_rows(server, "again") == [(1, "new", "b")]
        assert complete_rows(server, "cut") == [(1, "o", "b")]
        assert complete_rows(server, "swapped", at=9) == [(1, "old", "b")]
        assert reason(server, "swapped")


def test_an_export_may_arrive_ahead_of_the_change_that_widened_its_column(lake):
    log = Binlog(lake)
    log.create(1, "t", "v int")
    lake.export(200, t={"id": [1], "v": [2**40]})
    with log.serve() as server:
        assert server.rows("t", at=hour(200)) == [(1, 2**40)]
