"""Statements on whole tables and on their keys: each is carried out, or counts against the tables that it names."""

import pyarrow as pa
import pytest

from support.ddl import Binlog, complete_rows, reason
from support.lake import Lake, hour

HARMLESS = [
    "alter table {} add index i (v), add fulltext key f (v), algorithm=inplace, lock = none",
    "alter table {} add constraint c check (v > 0), drop check d, alter index i invisible, rename key i to j",
    "alter table {} add unique (v), drop index i, drop constraint c",
    "alter table {} add foreign key (v) references other (id) on delete restrict",
    "alter table {} comment 'drop partition' engine=InnoDB row_format=dynamic, auto_increment = 5",
    "alter table {} default character set utf8mb4 collate utf8mb4_bin, force",
    "alter table {} convert to character set utf8mb4 collate utf8mb4_bin",
    "alter table {} alter v set default -1, alter column v drop default, alter v set invisible",
    "alter table {} modify v int null default 3 comment 'a, b' after id",
    "alter table {} partition by range (id) (partition a values less than (5), partition b values less than maxvalue)",
    "alter table {} reorganize partition a, b into (partition c values less than maxvalue)",
    "alter table {} coalesce partition 2",
    "alter table {} remove partitioning",
    "/*!40000 alter table {} disable keys */",
    "alter online table if exists {} wait 5 add key (v)",
    "create index i on {} (v)",
    "drop index i on {}",
    "create definer=`a`@`%` trigger r before insert on {} for each row delete from other",
    "create algorithm=undefined definer=`a`@`%` sql security definer view w as select * from {}",
    "create procedure p() begin truncate table {}; end",
    "grant select on table {} to someone",
    "analyze table {}",
    "optimize table {}",
    "drop /*!40005 temporary */ table if exists {}",
    "create table if not exists {} (id int)",
]
NOT_UNDERSTOOD = [
    "alter table {} engine = blackhole",
    "alter ignore table {} add unique (v)",
    "alter table {} add system versioning",
    "alter table {} /*M!100100 drop v */",
    "alter table {} repair partition a",
    "repair table other, {}",
    "delete from {} where v = 1",
]
MOVING = [
    "alter table {} reorganize partition p0, p1 into (partition p0 values in (1, 2))",
    "alter table {} /*!50100 drop partition a",
    "alter table other exchange partition a with table {}",
    "alter table other convert table {} to partition a values less than (5)",
    "set statement max_statement_time=1 for alter table {} truncate partition a, b",
    "alter table {} discard tablespace",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Statement `n` of all three lists runs on table `t<n>` at hour 3."""
    log = Binlog(Lake(tmp_path_factory.mktemp("statements")))
    statements = {f"t{n}": statement for n, statement in enumerate(HARMLESS + NOT_UNDERSTOOD + MOVING)}
    for table in statements:
        log.create(1, table, "v int")
        log.insert(1, table, id=1, v=1)
    for table, statement in statements.items():
        is_described = "table {} " in statement and statement.startswith("alter table {}")
        log.ddl(3, statement.format(table), table, *(["id int not null", "v int"] if is_described else []))
    with log.serve() as server:
        yield server


def table_of(statement):
    return f"t{(HARMLESS + NOT_UNDERSTOOD + MOVING).index(statement)}"


def assert_refused(server, table, at=50, match="out_of_range"):
    with pytest.raises(pa.ArrowException, match=match):
        server.get(table=table, at=hour(at))


def filled(lake, *tables):
    """Each table has one row, in which `v` is the table's name."""
    log = Binlog(lake)
    for table in tables:
        log.create(1, table, "v varchar(9)")
        log.insert(1, table, id=1, v=table)
    return log


def rename_in_parts(log, at, *renames):
    """Debezium sends each part of a `RENAME TABLE` as an event of its own, all at one position."""
    events = [log.ddl(at, f"rename table {old} to {new}") for old, new in renames]
    for event in events:
        event["source"] = events[0]["source"]


@pytest.mark.parametrize("statement", HARMLESS)
def test_a_harmless_statement_leaves_the_table_complete(server, statement):
    assert complete_rows(server, table_of(statement)) == [(1, 1)]


@pytest.mark.parametrize("statement", NOT_UNDERSTOOD)
def test_a_statement_that_is_not_understood_flags_the_table(server, statement):
    assert complete_rows(server, table_of(statement), at=2) == [(1, 1)]
    assert "may have changed its rows" in reason(server, table_of(statement))


@pytest.mark.parametrize("statement", MOVING)
def test_a_statement_that_moves_rows_is_refused(server, statement):
    assert_refused(server, table_of(statement), match="moved its rows")


def test_the_next_export_settles_a_statement_that_is_not_understood(lake):
    log = filled(lake, "t")
    log.ddl(2, "repair table t, absent")
    lake.export(10, t={"id": [2], "v": ["x"]})
    with log.serve() as server:
        assert reason(server, "t", at=9)
        assert complete_rows(server, "t", at=10) == [(2, "x")]
        assert_refused(server, "absent", match="not_found")


def test_no_export_settles_an_engine_that_stores_no_rows(lake):
    log = filled(lake, "t")
    log.alter(2, "t", "engine = blackhole", "v int")
    lake.export(10, t={"id": pa.array([], pa.int32()), "v": pa.array([], pa.int32())})
    log.insert(11, "t", id=2, v=2)
    with log.serve() as server:
        assert "not known to store the rows" in reason(server, "t", at=12)


def test_dropping_a_database_drops_its_tables(lake):
    log = filled(lake, "a", "b")
    log.ddl(3, "drop database if exists shop")
    log.create(5, "a", "w int")
    log.create(5, "c")
    with log.serve() as server:
        assert complete_rows(server, "a", at=2) == [(1, "a")]
        assert_refused(server, "a", at=4, match="dropped")
        assert_refused(server, "b", match="dropped")
        assert complete_rows(server, "a") == complete_rows(server, "c") == []


@pytest.mark.parametrize("is_in_parts", [True, False])
def test_tables_swap_names_through_a_third(lake, is_in_parts):
    log = filled(lake, "a", "b")
    for at in (3, 5):
        if is_in_parts:
            rename_in_parts(log, at, ("a", "tmp"), ("b", "a"), ("tmp", "b"))
        else:
            log.ddl(at, "rename table a to tmp, b to a, tmp to b")
    with log.serve() as server:
        assert [complete_rows(server, table, at=4) for table in "ab"] == [[(1, "b")], [(1, "a")]]
        assert [complete_rows(server, table, at=6) for table in "ab"] == [[(1, "a")], [(1, "b")]]


def test_parts_of_a_rename_whose_order_matters_are_refused(lake):
    log = filled(lake, *"abcd")
    rename_in_parts(log, 3, ("a", "x"), ("b", "a"), ("x", "b"), ("c", "x"), ("d", "c"), ("x", "d"))
    with log.serve() as server:
        assert_refused(server, "b")


def test_the_other_clauses_of_a_rename_count(lake):
    log = filled(lake, "t")
    columns = ["id int not null", "w varchar(9)", "n int"]
    log.ddl(3, "alter table t rename column v to w, add n int default 4, rename to u", "u", *columns)
    with log.serve() as server:
        assert complete_rows(server, "u") == [(1, "t", 4)]


def test_a_swap_of_columns_that_debezium_did_not_follow_is_flagged(lake):
    log = Binlog(lake)
    log.create(1, "t", "a int", "b int")
    log.insert(2, "t", id=1, a=1, b=2)
    log.alter(3, "t", "change a b int, change b a int", "a int")
    with log.serve() as server:
        assert "did not follow" in reason(server, "t")


def test_creating_a_table_that_exists(lake):
    log = filled(lake, "kept", "misread", "replaced")
    log.create(1, "model", "w int")
    for table in ("kept", "misread"):
        log.ddl(3, f"create table if not exists {table} like model", table, "id int not null", "w int")
    log.ddl(3, "create or replace table replaced (id int primary key)", "replaced", "id int not null")
    log.insert(4, "misread", id=2, w=0)
    log.insert(4, "replaced", id=2)
    with log.serve() as server:
        assert complete_rows(server, "kept") == [(1, "kept")]
        assert "IF NOT EXISTS" in reason(server, "misread")
        assert complete_rows(server, "replaced") == [(2,)]


def test_a_table_made_by_a_query_needs_its_rows_as_events(lake):
    log = Binlog(lake)
    log.ddl(1, "create table logged (id int primary key) start transaction", "logged", "id int")
    log.insert(1, "logged", id=1)
    log.ddl(2, "create table unlogged (id int primary key) as select id from logged", "unlogged", "id int")
    with log.serve() as server:
        assert complete_rows(server, "logged") == [(1,)]
        assert reason(server, "unlogged")


def test_a_server_that_folds_names(lake):
    log = Binlog(lake)
    log.create(1, "Orders", "a int")
    log.insert(2, "orders", id=1, a=1)
    log.alter(3, "ORDERS", "rename column a to b", "b int")
    log.ddl(5, "truncate ORders")
    log.insert(6, "orders", id=2, b=2)
    log.ddl(7, "rename table OrderS to Archive")
    log.insert(8, "archive", id=3, b=3)
    with log.serve() as server:
        assert server.get(table="orders", at=hour(4)).to_pylist()[0]["b"] == 1
        assert complete_rows(server, "Orders", at=6) == [(2, 2)]
        assert complete_rows(server, "archive") == [(2, 2), (3, 3)]


def test_tables_that_differ_only_in_case_stay_apart(lake):
    log = filled(lake, "item")
    log.create(2, "Item")
    log.ddl(3, "truncate Item")
    with log.serve() as server:
        assert complete_rows(server, "shop.item") == [(1, "item")]


def test_a_spelling_that_may_mean_the_table_flags_it(lake):
    log = Binlog(lake)
    log.insert(1, "item", id=1)
    log.ddl(3, "truncate Item")
    with log.serve() as server:
        assert "letter case" in reason(server, "shop.item")


def test_a_unique_key_of_columns_that_are_not_null_stands_in(lake):
    log = Binlog(lake)
    log.create(1, "t", "a int", "b int not null", more="unique (a), unique key named (b)", key=["a"])
    log.insert(2, "t", id=1, a=None, b=1)
    log.insert(2, "t", id=1, a=None, b=2)
    log.delete(3, "t", id=1, a=None, b=1)
    log.ddl(5, "drop index named on t")
    with log.serve() as server:
        assert complete_rows(server, "t", at=4) == [(1, None, 2)]
        assert_refused(server, "t", match="primary key changed")


def test_a_definition_with_no_key_overrules_the_guess(lake):
    log = Binlog(lake)
    log.create(1, "t", "v int", more="", key=[])
    log.insert(2, "t", id=1, v=1)
    log.insert(2, "t", id=1, v=2)
    with log.serve() as server:
        assert_refused(server, "t", match="--primary-key")


@pytest.mark.parametrize(
    ("clauses", "column", "key", "outcome"),
    [
        ("modify id bigint unsigned not null", "id bigint unsigned", ["id"], "complete"),
        ("change id code int", "code int", ["code"], "complete"),
        ("modify id tinyint", "id tinyint", ["id"], "flagged"),
        ("modify id date", "id date", ["id"], "refused"),
        ("drop primary key, add primary key (id, v)", "id int", ["id", "v"], "refused"),
        ("drop id, add id int auto_increment primary key first", "id int", ["id"], "refused"),
    ],
)
def test_a_change_of_the_key(lake, clauses, column, key, outcome):
    log = filled(lake, "t")
    log.ddl(3, f"alter table t {clauses}", "t", column, "v varchar(9)", key=key)
    log.insert(4, "t", **{key[0]: 1, "v": "new"})
    with log.serve() as server:
        assert complete_rows(server, "t", at=2) == [(1, "t")]
        if outcome == "refused":
            assert_refused(server, "t", match="primary key changed")
        else:
            assert server.rows("t", at=hour(50)) == [(1, "new")]
            assert bool(reason(server, "t")) == (outcome == "flagged")


def test_foreign_keys_are_followed_through_renames_and_drops(lake):
    log = filled(lake, "parent")
    cascade = "primary key (id), foreign key (p) references parent (id) on delete cascade"
    log.create(1, "child", "p int", more=cascade)
    log.create(1, "inline", "p int references parent (id) on delete cascade")
    log.ddl(1, "create table copy like child", "copy", "id int not null", "p int")
    for key in (2, 3):
        log.insert(2, "parent", id=key, v="")
    for table, key in [("child", 1), ("child", 2), ("child", 3), ("inline", 1), ("copy", 1)]:
        log.insert(2, table, id=key, p=key)
    log.delete(3, "parent", id=1, v="parent")
    log.ddl(4, "alter table parent rename column id to k, rename to top", "top", "k int", "v varchar(9)", key=["k"])
    log.alter(4, "child", "rename column p to q", "q int")
    log.delete(5, "top", k=2, v="")
    log.alter(6, "child", "drop foreign key child_ibfk_1", "q int")
    log.delete(7, "top", k=3, v="")
    with log.serve() as server:
        assert complete_rows(server, "child", at=3) == [(2, 2), (3, 3)]
        assert complete_rows(server, "child") == [(3, 3)]
        assert complete_rows(server, "inline") == complete_rows(server, "copy") == [(1, 1)]
