"""Stages, COPY INTO and pipes."""

import datetime as dt
import gzip
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapflight
from support.pipelines import Database, refused
from support.server import Server, eventually

PARQUET = "file_format = (type = parquet)"


@pytest.fixture
def folder(sql, stage_root):
    (folder := stage_root / sql.name).mkdir()
    sql(f"create stage files url = '{folder}'; create table t (id int, v text)")
    return folder


def put(path, content):
    """The file appears whole."""
    path.parent.mkdir(exist_ok=True)
    (draft := path.with_name(".draft")).write_bytes(content if isinstance(content, bytes) else content.encode())
    draft.replace(path)


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('1,"a,""b"\n2,\n', ""),
        (
            gzip.compress('\ufeffid|v\r\n1|a,"b\r\n2|NULL\r\n'.encode()),
            "field_delimiter = '|' skip_header = 1 null_if = ('NULL')",
        ),
        ('1,"a,""b"\r \t\r,\r2,\r\x1a', ""),
        ('1\t"a,""b"\r\n2\t\r\n'.encode("utf-16"), r"field_delimiter = '\t'"),
        ('1§a,"b\n2§\n'.encode("cp1252"), "field_delimiter = '§' encoding = 'windows1252'"),
        ('V,extra,ID\n"a,""b",x,1\n,y,2', "parse_header = true"),
        ('{"id": 1, "V": "a,\\"b"}\n{"id": "2", "other": []}', "type = json"),
        ('[{"id": 1, "v": "a,\\"b"},\n {"id": 2, "v": null}]', "type = 'json', strip_outer_array = true"),
        (parquet(v=['a,"b', None], id=[1, 2]), "type = parquet"),
    ],
    ids=["csv", "gzip", "blank rows", "utf-16", "windows", "header", "lines", "array", "parquet"],
)
def test_each_format_loads_and_each_file_once(sql, folder, content, options):
    put(folder / "in/one", content)
    sql(f"create file format f {options}")
    assert sql("copy into t from @files/in file_format = (format_name = 'f')") == [("in/one", "LOADED", 2, None)]
    assert sql("copy into t from @files file_format = f") == []
    assert sql.rows("t") == [(1, 'a,"b'), (2, None)]


@pytest.mark.parametrize(
    ("content", "kind", "values"),
    [
        ("a,1\n", "csv", "$2::int + 1, f.$1"),
        ('{"n": {"id": 1}, "tags": ["a"]}', "json", "$1:n.id::int + 1, $1:tags[0]::string"),
        (parquet(id=[1], v=["a"]), "parquet", "$1:id::number + 1, $1:v"),
    ],
    ids=["csv", "json", "parquet"],
)
def test_a_load_can_transform(sql, folder, content, kind, values):
    put(folder / "one", content)
    sql("create table u (id int, v text, file text, line int)")
    added = "metadata$filename, metadata$file_row_number"
    sql(f"copy into u from (select {values}, {added} from @files f) file_format = (type = {kind})")
    assert sql.rows("u") == [(2, "a", "one", 1)]


def test_a_lone_variant_column_takes_whole_documents(sql, folder):
    put(folder / "one", '{"a": {"b": 1}} 2')
    sql("create table u (doc variant); copy into u from @files file_format = (type = json)")
    assert sql("select doc:a.b from u order by 1") == [(None,), ("1",)]


def test_files_are_chosen_and_a_changed_one_needs_force(sql, folder):
    for number, name in enumerate(["a.csv", "b.csv", "c.txt"]):
        put(folder / name, f"{number},x")
    assert [row[0] for row in sql("list @files")] == ["a.csv", "b.csv", "c.txt"]
    sql("copy into t from @files files = ('a.csv')")
    put(folder / "a.csv", "0,x\n9,y")
    said = sql("copy into t from @files pattern = '.*[.]csv'")
    assert [row[:2] for row in said] == [("b.csv", "LOADED"), ("a.csv", "LOAD_SKIPPED")]
    sql("copy into t from @files/a force = true")
    assert [row[0] for row in sql.rows("t")] == [0, 0, 1, 9]
    assert len(sql("truncate t; copy into t from @files")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2,b\nthree,c", '"three" is not a value'),
        ("2,b\n3", "line 2: it has 1 field, and the table takes 2"),
        (b"2,\xff", "invalid utf-8"),
        (gzip.compress(b"2,b\n" * 999)[:-9], "b.csv"),
    ],
    ids=["value", "width", "bytes", "cut"],
)
def test_a_bad_file_stops_the_load_or_is_passed_over(sql, folder, content, message):
    put(folder / "a.csv", "1,a")
    put(folder / "b.csv", content)
    with refused(message, snapflight.InvalidError):
        sql("copy into t from @files")
    assert sql.rows("t") == []
    assert [row[1] for row in sql("copy into t from @files on_error = skip_file")] == ["LOADED", "LOAD_FAILED"]
    assert sql.rows("t") == [(1, "a")]


def test_a_pipe_feeds_an_insert_only_stream_and_removed_files_are_ignored(sql, folder):
    sql("create stream s on table t insert_only = true; create pipe p auto_ingest = true as copy into t from @files")
    put(folder / "1.csv", "1,a")
    put(folder / "2.csv", "two,b")
    history = "select status from table(information_schema.copy_history(table_name => 't')) order by file_name"
    eventually(lambda: sql(history) == [("LOADED",), ("LOAD_FAILED",)])
    (folder / "1.csv").unlink()
    put(folder / "2.csv", "2,b")
    eventually(lambda: sql.changes("s") == [(1, "a", "INSERT", False), (2, "b", "INSERT", False)])
    sql("alter pipe p set pipe_execution_paused = true")
    assert sql.client.sql("describe pipe p")["state"].to_pylist() == ["PAUSED"]
    put(folder / "3.csv", "3,c")
    sql("alter pipe p refresh")
    assert len(sql.rows("t")) == 3


def test_a_pipe_says_what_stops_it(sql, folder):
    sql("create pipe p auto_ingest = true as copy into t from (select $1, upper($2) from @files); drop table t")
    eventually(lambda: "unknown managed table" in str(sql("describe pipe p")))
    put(folder / "1.csv", "1,a")
    sql("create table t (id int, v text)")
    eventually(lambda: sql.rows("t") == [(1, "A")] and "unknown" not in str(sql("describe pipe p")))


def test_a_query_is_unloaded_to_parquet_and_consumes_its_stream(sql, folder):
    sql("create stream s on table t; insert into t values (1, 'a')")
    unload = f"copy into @files/out from (select id, 1.50 as price, date '2025-01-02' as day from s) {PARQUET}"
    assert sql(unload)[0][:2] == (1, 1) and sql.rows("s") == []
    assert pq.read_table(folder / "out").to_pylist() == [
        {"id": 1, "price": Decimal("1.50"), "day": dt.date(2025, 1, 2)}
    ]
    sql("insert into t values (2, 'b')")
    with pytest.raises(snapflight.AlreadyExistsError):
        sql(unload)
    sql(f"{unload} include_query_id = true; copy into @files/all.parquet from t {PARQUET} single = true")
    assert pq.read_table(folder / "out").num_rows == pq.read_table(folder / "all.parquet").num_rows == 2


def test_overwrite_leaves_no_file_of_the_earlier_unload(sql, folder):
    unload = f"copy into @files from (select * from range(?)) {PARQUET} max_file_size = 1 overwrite = true"
    assert sql(unload, 40_000)[0][1] > 1 and pq.read_table(folder).num_rows == 40_000
    assert sql(unload, 5)[0][1] == 1 and pq.read_table(folder).num_rows == 5


def test_sql_reaches_only_the_allowed_locations(sql, folder, stage_root, tmp_path):
    put(tmp_path / "private.csv", "1,private")
    outside = [tmp_path, f"file://{tmp_path}", f"{stage_root}-other", f"{stage_root}/../{tmp_path.name}", "s3://other"]
    for script in [f"create stage other url = '{url}'" for url in outside] + [
        f"copy into t from '@files/../../{tmp_path.name}'",
        f"copy into t from @files files = ('../../{tmp_path.name}/private.csv')",
        f"copy into t from '{tmp_path}'",
        "copy into '@files/../x' from (select 1) file_format = (type = parquet)",
        f"create stage other url = '{folder}' credentials = (aws_key_id = 'dummy')",
    ]:
        with pytest.raises((snapflight.DeniedError, snapflight.InvalidError, snapflight.NotFoundError)):
            sql(script)
    assert sql.rows("t") == [] and not (stage_root / "x").exists()


def test_a_stage_is_checked_against_the_present_config(lake, tmp_path):
    (tmp_path / "files").mkdir()
    with lake.with_invoices().serve(
        "--stage-locations", tmp_path / "files", "--stage-locations", lake.changes
    ) as server:
        sql = Database(server, "d")
        sql(f"create stage files url = '{tmp_path}/files'; create stage inputs url = '{lake.changes}'")
        with refused("holds a source's inputs"):
            sql("copy into @inputs from (select 1) file_format = (type = parquet)")
    with lake.serve() as server, refused("stage_locations", snapflight.DeniedError):
        Database(server, "d")("list @files")
    with pytest.raises(RuntimeError, match="overlaps --state"):
        lake.serve("--stage-locations", tmp_path)


def test_tables_and_stages_work_on_s3(s3):
    flags = ["--push", "--state", "s3://lake/state", "--stage-locations", "s3://lake/files", "--poll-interval", "50ms"]
    with Server("serve", *flags, env=s3.env) as server:
        sql = Database(server)
        sql("""create stage files url = 's3://lake/files/a b' file_format = (type = parquet); create table t (id int);
               create pipe p auto_ingest = true as copy into t from @files; copy into @files from (select 7 as id)""")
        eventually(lambda: sql.rows("t") == [(7,)])
