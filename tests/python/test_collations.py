"""Where a column's collation comes from, what the receipt says of it, and how reads by a text key stay lookups."""

import json

import pyarrow as pa
import pytest

from support.ddl import Binlog
from support.lake import hour

SPELLINGS = ["ss", "SS", "ss ", "ß"]
# Which of the spellings equal 'ss' in each collation, as MySQL 8.4 answers.
EQUAL = {
    "utf8mb4_0900_ai_ci": ["ss", "SS", "ß"],
    "utf8mb4_general_ci": ["ss", "SS", "ss "],
    "utf8mb4_unicode_ci": SPELLINGS,
    "utf8mb4_bin": ["ss", "ss "],
    "bytes": ["ss"],
}


def fill(log, at, table="t", column="v"):
    for key, spelling in enumerate(SPELLINGS):
        log.insert(at, table, id=key, **{column: spelling})


def equal_texts(server, table="t", column="v", **request):
    return [
        text for (text,) in server.sql(f"select {column} from {table} where {column} = 'ss' order by id", **request)
    ]


def assumed(server, sql, topic="collation", **request):
    receipt = json.loads(server.get(sql=sql, **request).schema.metadata[b"receipt"])
    return [assumption for assumption in receipt["assumes"] if topic in assumption]


@pytest.mark.parametrize(
    ("database", "table", "column", "collation"),
    [
        ("", "collate utf8mb4_bin", "collate utf8mb4_general_ci", "utf8mb4_general_ci"),
        ("collate utf8mb4_bin", "default charset=utf8mb4 collate=utf8mb4_unicode_ci", "", "utf8mb4_unicode_ci"),
        ("default character set utf8mb4 collate utf8mb4_general_ci", "", "", "utf8mb4_general_ci"),
        ("", "", "binary", "utf8mb4_bin"),
        ("", "collate utf8mb4_bin", "charset utf8mb3", "utf8mb4_general_ci"),
    ],
)
def test_a_column_has_its_own_collation_or_its_tables_or_its_databases(lake, database, table, column, collation):
    log = Binlog(lake)
    log.ddl(1, f"create database shop {database}")
    columns = ["id int not null", f"v varchar(9) {column}"]
    log.ddl(2, f"create table t ({', '.join(columns)}, primary key (id)) {table}", "t", *columns)
    fill(log, 3)
    with log.serve("--collation", "utf8mb4_0900_bin") as server:
        assert equal_texts(server) == EQUAL[collation]
        assert assumed(server, "select id from t where v = 'ss'") == []


def test_a_collation_follows_its_column_through_schema_changes(lake):
    log = Binlog(lake)
    log.create(1, "t", "v varchar(9) collate utf8mb4_bin")
    fill(log, 2)
    log.alter(3, "t", "rename column v to w, collate utf8mb4_general_ci", "w varchar(9)")
    log.alter(5, "t", "modify w varchar(9)", "w varchar(9)")
    log.alter(7, "t", "convert to character set utf8mb4 collate utf8mb4_unicode_ci", "w varchar(9)")
    log.ddl(9, "rename table t to u", "u", "id int not null", "w varchar(9)")
    with log.serve() as server:
        assert equal_texts(server, "t", "w", as_of=hour(4)) == EQUAL["utf8mb4_bin"]
        assert equal_texts(server, "t", "w", as_of=hour(6)) == EQUAL["utf8mb4_general_ci"]
        assert equal_texts(server, "t", "w", as_of=hour(8)) == EQUAL["utf8mb4_unicode_ci"]
        assert equal_texts(server, "u", "w") == EQUAL["utf8mb4_unicode_ci"]


def test_with_no_ddl_the_default_is_assumed_unless_a_dump_or_a_setting_tells(lake, tmp_path):
    log = Binlog(lake)
    fill(log, 1)
    with log.serve() as server:
        assert equal_texts(server) == EQUAL["utf8mb4_0900_ai_ci"]
        (assumption,) = assumed(server, "select count(*) from t group by v")
        assert "utf8mb4_0900_ai_ci" in assumption
        assert assumed(server, "select v from t where id = 1") == []
    with lake.serve("--collation", "utf8mb4_general_ci") as server:
        assert equal_texts(server) == EQUAL["utf8mb4_general_ci"]
        assert assumed(server, "select count(*) from t group by v") == []
    dump = tmp_path / "schema.sql"
    dump.write_text("CREATE TABLE t (id int, v varchar(9), PRIMARY KEY (id)) COLLATE=utf8mb4_bin;")
    with lake.serve("--schema", dump) as server:
        assert equal_texts(server) == EQUAL["utf8mb4_bin"]


def test_a_setting_brings_back_bytes_and_json_requests_never_left_them(lake):
    log = Binlog(lake)
    log.create(1, "t", "v varchar(9) collate utf8mb4_unicode_ci", "w varchar(9) collate utf8mb4_ja_0900_as_cs")
    for key, spelling in enumerate(SPELLINGS):
        log.insert(2, "t", id=key, v=spelling, w=spelling)
    with log.serve() as server:
        assert server.get(table="t", where={"v": "ss"})["v"].to_pylist() == ["ss"]
        assert server.sql("select w from t where id = 1") == [("SS",)]
        with pytest.raises(pa.ArrowInvalid, match="collation is not supported"):
            equal_texts(server, column="w")
    with lake.serve("--collation", "bytes") as server:
        assert equal_texts(server) == equal_texts(server, column="w") == EQUAL["bytes"]
        assert server.sql("select 'a' = 'A', count(distinct v) from t") == [(False, 4)]
        assert server.sql("select 'a' = 'A'") == [(False,)]


def test_a_text_key_is_looked_up_if_it_is_spelled_as_stored_and_found_anyway_if_not(lake):
    numbers = range(50_000)
    row_groups = 5
    lake.export(4, codes=pa.table({"id": [f"Code {number:05}" for number in numbers], "n": list(numbers)}))
    with lake.serve() as server:
        for spelling, is_lookup in [("Code 00007", True), ("CÖDE 00007", False)]:
            request = {"sql": "select n from codes where id = ?", "parameters": [spelling]}
            assert server.get(**request)["n"].to_pylist() == [7]
            assert (server.statistics(**request)["row_groups_read"] < row_groups) == is_lookup
        assert server.sql("select n from codes where id in ('Code 00001', 'CODE 00002') order by n") == [(1,), (2,)]


def test_the_receipt_says_where_an_answer_may_differ_from_mysqls(lake):
    lake.export(4, t={"id": [1], "v": ["ss"], "made": [hour(1)]})
    with lake.serve() as server:
        assert assumed(server, "select id from t order by v", "ENUM")
        assert not assumed(server, "select v from t order by id", "ENUM")

        since_september = "select id from t where made >= '2025-09-01'"
        assert assumed(server, since_september, "DATETIME", time_zone="Asia/Tokyo")
        assert not assumed(server, since_september, "DATETIME")

        server.sql(
            "create view all_rows as select * from shop.t; create view few_rows as select id from shop.t where v = 'SS'"
        )
        assert assumed(server, "select id from few_rows", "by its bytes")
        assert not assumed(server, "select id from all_rows where v = 'SS'", "by its bytes")
        assert equal_texts(server, "all_rows") == ["ss"]


def test_a_year_is_not_compared_with_a_fraction_that_mysql_would_take_for_a_short_year(lake):
    log = Binlog(lake)
    log.create(1, "t", "made year")
    log.insert(2, "t", id=1, made=2024)
    with log.serve() as server:
        assert server.sql("select made > 23, made > 2023.5 from t") == [(True, True)]
        with pytest.raises(pa.ArrowInvalid, match="write the year in full"):
            server.sql("select made > 2.5 from t")
