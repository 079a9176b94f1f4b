"""Snowflake scripts through the command line: sessions, checking, and what must outlast a crash or upkeep."""

import json
import re
from decimal import Decimal
from pathlib import Path

from support.server import PUSH, Server, eventually

DOCS = Path(__file__).parents[2] / "docs"

FAULTY = """-- Each line that says FAILS is to be listed, and no other.
use database analytics; use schema raw;
create table orders (id int primary key, status text);
create stream changed on table orders;
create view open_orders as select * from orders where status = 'open';

insert into orders select id, status from changed;
select statuss from open_orders; -- FAILS
insert into orders
  values (1, 'a'),
  (2 'b'); -- FAILS
alter table orders add column note text;
create task refresh when system$stream_has_data('changed') as
begin
  insert into totals select count(note) from orders;
  delete from nowhere; -- FAILS
end;
create procedure tidy(wanted text) returns int as
$$
begin
  create temporary table doomed as select id from orders where status = :wanted;
  if (wanted = 'x') then
    delete from orders where id in (select id from doomed);
    delete from ordres; -- FAILS
  end if;
end;
$$;
create table totals (orders int);
call tidy('open');
call tidy(); -- FAILS
grant select on orders to role analyst; -- FAILS
"""


def serve(lake, *flags):
    return Server("serve", "--state", lake.state, *PUSH, *flags)


def test_check_lists_each_statement_that_would_fail_on_its_line_and_runs_none(lake, tmp_path):
    (script := tmp_path / "pipeline.sql").write_text(FAULTY)
    with serve(lake) as server:
        checked = server.cli("sql", "--check", script)
        listed = [int(line) for line in re.findall(r"^\S+pipeline.sql:(\d+): ", checked.stdout, re.MULTILINE)]
        assert listed == [number for number, line in enumerate(FAULTY.splitlines(), 1) if line.endswith("FAILS")]
        assert checked.returncode == 1 and "6 statements would fail" in checked.stderr
        assert server.sql("show tables") == server.sql("show tasks") == []


def test_check_touches_no_file(lake, tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "data_0.parquet").write_text("kept")
    (script := tmp_path / "unload.sql").write_text(
        f"""create stage files url = '{files}' file_format = (type = parquet); create table t (id int);
            copy into t from @files; copy into @files from (select 1) overwrite = true"""
    )
    with serve(lake, "--stage-locations", files) as server:
        assert server.cli("sql", "--check", script).returncode == 0
    assert (files / "data_0.parquet").read_text() == "kept"


def test_the_examples_that_open_the_pages_check_and_run(lake, tmp_path):
    with lake.with_invoices().serve() as server:
        for page in ["tables", "streams", "tasks", "procedures", "pipelines"]:
            example = (DOCS / f"{page}.md").read_text().split("```sql\n")[1].split("```")[0]
            (script := tmp_path / f"{page}.sql").write_text(example)
            for ended in server.cli("sql", "--check", script), server.cli("sql", stdin=example):
                assert ended.returncode == 0, (page, ended.stdout, ended.stderr)


def test_the_shell_keeps_its_schema_zone_and_temporary_tables_until_it_ends(lake):
    script = """use database a; use schema b; alter session set timezone = 'Asia/Tokyo';
        create temporary table scratch (seen timestamp);
        insert into scratch values ('2025-10-01 09:00');
        select * from scratch;
        create table kept as select * from scratch;
        select * from missing;"""
    with serve(lake) as server:
        ended = server.cli("sql", stdin=script)
        assert ended.returncode == 1 and "the statement on line 6" in ended.stderr
        assert [seen.isoformat() for (seen,) in server.sql("select * from a.b.kept")] == ["2025-10-01T00:00:00+00:00"]
        assert len(server.sql("show tables")) == 1


def test_a_procedure_in_a_task_goes_on_after_a_crash_and_repeats_no_write(lake):
    rounds = 300
    with serve(lake) as server:
        server.sql(f"""create table done (round int);
            create procedure count_up() returns int as begin
              create temporary table steps (step int);
              for round in 1 to {rounds} do
                insert into steps values (:round); insert into done values (:round);
              end for;
              insert into done select -count(*) from steps;
            end;
            create task counting as call count_up(); execute task counting""")
        eventually(lambda: server.sql("select count(*) from done") > [(5,)])
        server.process.kill()
    with serve(lake) as server:
        eventually(lambda: server.sql("select state from information_schema.task_history") == [("SUCCEEDED",)])
        assert server.sql("select round from done order by 1") == [(own,) for own in (-rounds, *range(1, rounds + 1))]


def test_altered_columns_keep_their_values_in_a_written_base_and_after_a_restart(lake):
    def has_written_base():
        commits = lake.state.glob("managed/commits/*.json")
        return any(json.loads(path.read_text())["content"].get("written_bases") for path in commits)

    query = "select total, rate, note from t where id < 3 order by id"
    expected = [(0, Decimal("0.50"), None), (1, Decimal("0.50"), 7), (2, Decimal("1.25"), 7)]
    with serve(lake, "--poll-interval", "10ms") as server:
        server.sql("""create table t (id int primary key, hits int, note text);
            insert into t select value, 0, 'dropped' from range(3000);
            alter table t rename column hits to total; alter table t drop column note;
            alter table t add column rate number(4, 2) default 0.5, note int;
            update t set total = total + 1, note = 7 where id > 0;
            update t set total = total + 1, rate = 1.25 where id > 1;
            update t set total = total + 1 where id > 2""")
        eventually(has_written_base)
        assert server.sql(query) == expected
    with serve(lake) as server:
        assert server.sql(query) == expected
        assert server.get(table="t", require_complete=True).num_rows == 3000
