"""SQL over the JSON request, and over Flight SQL with the ADBC driver."""

import datetime as dt
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from support.lake import UUID, hour

NINE = "'2025-10-01 18:00:00.000 +0900'::timestamp_tz"


def rows(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select * from shop.invoices order by id", [(1, "paid"), (3, "draft")]),
        (f"select * from table(shop.invoices({NINE})) where id = 2", [(hour(9), 2, "sent")]),
        (
            f"select count(*) from table(shop.invoices({NINE}, '2025-10-01 11:00', '1 hour')) "
            "group by snapshot_timestamp order by snapshot_timestamp",
            [(3,), (2,), (2,)],
        ),
        ("select status from invoices at(timestamp => '2025-10-01 06:00') where id = 1", [("sent",)]),
        ("select status from invoices before(timestamp => '2025-10-01 06:00') where id = 1", [("draft",)]),
        (f"select count(*) from invoices before(statement => '{UUID}:3')", [(2,)]),
        (f"select count(*) from invoices at(statement => '{UUID}:3')", [(3,)]),
        (
            "select id, metadata$action from invoices changes(information => append_only) "
            "at(timestamp => '2025-10-01 05:00') end(timestamp => '2025-10-01 12:00')",
            [(3, "INSERT")],
        ),
        (
            "select status, _valid_to, _changed_columns from history('shop.invoices', 1) order by _valid_from",
            [("draft", hour(6), []), ("sent", hour(30), ["status"]), ("paid", None, ["status"])],
        ),
        (
            f"select a.status, b.status from table(invoices({NINE})) a join invoices b using (id) where id = 1",
            [("sent", "paid")],
        ),
        (
            "select column_name, column_key from information_schema.columns where table_name = 'invoices' order by 1",
            [("id", "PRI"), ("status", "")],
        ),
        (
            f"select b.status from invoices at(timestamp => {NINE}) a left join invoices b using (id) where id = 2",
            [(None,)],
        ),
        ("with invoices as (select * from invoices where id = 3) select id from invoices", [(3,)]),
        (
            "select 7 / 2, 7 div 2, 1 / 0, concat('a', null), if(1 < 2, \"x\", 'y'), ifnull(null, 2)",
            [(3.5, 3, None, None, "x", 2)],
        ),
    ],
)
def test_a_query_gives_its_rows(invoices, query, expected):
    assert rows(invoices.get(sql=query)) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("now()", hour(9)),
        ("curdate()", dt.date(2025, 10, 1)),
        ("now() - interval 2 hour", hour(7)),
        ("date_sub(curdate(), interval 1 month)", dt.date(2025, 9, 1)),
        ("date_add('2025-01-31', interval 1 month)", dt.date(2025, 2, 28)),
        ("datediff(now(), '2025-09-29 23:59')", 2),
        ("timestampdiff(month, '2025-08-02', now())", 1),
        ("date_format(now(), '%Y/%c/%e %H:%i %W')", "2025/10/1 09:00 Wednesday"),
        ("last_day(now())", dt.date(2025, 10, 31)),
        ("unix_timestamp()", 1759309200),
        ("from_unixtime(1759309200)", hour(9)),
        ("(select count(*) from `shop`.`invoices` where `Status` = 'sent')", 2),
        ("(select count(*) from invoices at(offset => -7200))", 2),
    ],
)
def test_under_as_of_every_table_and_the_clock_stand_at_that_instant(invoices, expression, expected):
    assert rows(invoices.get(sql=f"select {expression}", as_of=hour(9))) == [(expected,)]


@pytest.mark.parametrize(
    "query",
    [
        "select * from '{file}'",
        "select * from `{file}`",
        "select * from read_csv('{file}')",
        "create external table t stored as csv location '{file}'",
        "copy (select 1) to '{file}'",
        "explain analyze copy (select 1) to '{file}'",
        "select 1 into outfile '{file}'",
        "select load_file('{file}')",
        "select * into copied from invoices",
        "set datafusion.catalog.information_schema = true",
        "delete from invoices",
        "select 1; select 2",
    ],
)
def test_sql_reaches_no_file_and_changes_nothing(invoices, tmp_path, query):
    (file := tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(pa.ArrowException, match=r"invalid: |not_found: "):
        invoices.get(sql=query.format(file=file))
    assert file.read_text() == "a\n1\n"


@pytest.mark.parametrize("query", ["select " + "(" * 5000 + "1" + ")" * 5000, "select " + " + ".join("1" * 50_000)])
def test_a_query_too_deep_to_plan_is_refused(invoices, query):
    with pytest.raises(pa.ArrowException, match=r"invalid: |too_large: "):
        invoices.get(sql=query)


def test_a_key_predicate_reaches_the_engine(lake):
    lake.export(4, items={"id": range(50_000), "size": range(50_000)})
    with lake.serve() as server:
        for condition in ("id in (3, 4)", "id between 3 and 4"):
            cost = server.statistics(sql=f"select size from items where {condition}")
            assert (cost["row_groups_read"], cost["rows_returned"]) == (1, 2)


@pytest.mark.parametrize(
    "query",
    [
        "select snapshot_timestamp, status, count(*), sum(amount), min(id), max(created_at) from {} group by 1, 2",
        "select snapshot_timestamp, avg(amount), avg(id), count(decided_at) from {} where customer_id < 9 group by 1",
        "select status, count(*) filter (where amount > 1000), sum(id % 7) from {} group by 1",
        "select snapshot_timestamp, status, count(*), count(nullif(status, 'paid')), min(status) from {} group by 1, 2",
        "select count(*) filter (where status = 'paid'), count(*) from {} group by snapshot_timestamp",
        "select count(*), sum(amount) from {} where id < 0",
        "select snapshot_timestamp, count(distinct customer_id) from {} group by 1",
    ],
)
def test_an_aggregate_over_a_series_equals_that_of_its_snapshots(demo, query):
    start, end, interval = "2025-10-01", "2025-10-05", "7 hours"
    given = demo.get(sql=query.format(f"table(shop.invoices('{start}', '{end}', '{interval}'))"))
    snapshots = demo.get(table="invoices", from_=start, to=end, interval=interval)
    expected = duckdb.from_arrow(snapshots).query("t", query.format("t")).to_arrow_table()

    def rounded(table):
        numbers = (Decimal, float, int)
        return sorted([float(v) if isinstance(v, numbers) else str(v) for v in row] for row in rows(table))

    for ours, theirs in zip(
        rounded(given), rounded(expected.rename_columns(given.column_names).cast(given.schema, safe=False)), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=2e-6)


def adbc(server, **headers):
    options = {f"adbc.flight.sql.rpc.call_header.snapflight-{n.replace('_', '-')}": v for n, v in headers.items()}
    return dbapi.connect(server.location, db_kwargs=options, autocommit=True)


def test_adbc_runs_an_unchanged_query_at_the_instant_of_its_header(invoices):
    with adbc(invoices, as_of="2025-10-01 09:00") as connection, connection.cursor() as cursor:
        cursor.execute("select `id`, status, now() from shop.invoices order by id limit 1, 1")
        assert cursor.fetchall() == [(2, "sent", hour(9))]


def test_adbc_binds_parameters_as_values(invoices):
    with adbc(invoices) as connection, connection.cursor() as cursor:
        for at, status, expected in [
            (hour(5), "draft", [(1,)]),
            (hour(9), "draft", [(3,)]),
            (hour(9), "' or ''='", []),
        ]:
            cursor.execute("select id from table(shop.invoices(?)) where status = ?", (at, status))
            assert cursor.fetchall() == expected
        with pytest.raises(dbapi.Error, match="unknown table"):
            cursor.execute("select * from nothing")


def test_adbc_reads_a_naive_parameter_in_the_connections_zone(invoices):
    with adbc(invoices, time_zone="Asia/Tokyo") as connection, connection.cursor() as cursor:
        cursor.execute("select distinct snapshot_timestamp from table(invoices(?))", (hour(14).replace(tzinfo=None),))
        assert cursor.fetchall() == [(hour(5),)]


def test_adbc_lists_the_catalog(invoices):
    with adbc(invoices) as connection:
        (catalog,) = connection.adbc_get_objects(depth="all").read_all().to_pylist()
        tables = {table["table_name"]: table for table in catalog["catalog_db_schemas"][0]["db_schema_tables"]}
        assert [column["column_name"] for column in tables["invoices"]["table_columns"]] == ["id", "status"]
        assert connection.adbc_get_table_schema("invoices", db_schema_filter="shop").names == ["id", "status"]
        assert connection.adbc_get_info()["vendor_name"] == "snapflight"
