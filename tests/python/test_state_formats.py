"""What an earlier version stored opens whole. Run this file with a format's number to write that format's fixture."""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support import snapshots
from support.followed import Followed
from support.innodb import CASCADE, ForeignKey, Innodb
from support.lake import UUID, Lake, hour
from support.mysql import Mysql
from support.server import PUSH, ROOT, Server, eventually, free_port, run
from support.stored_log import written_bases

FIXTURES = ROOT / "tests/fixtures"
PIPELINE = """
    create table loaded (n int not null, id int autoincrement) data_retention_time_in_days = 36500;
    create table tally (n int primary key); create view doubled as select 2 * n as n from loaded;
    create stream of_view on view doubled; create stream of_source on table shop.invoices;
    create file format plain type = csv; create stage files url = '{files}' file_format = plain;
    create pipe p as copy into loaded (n) from @files; alter pipe p refresh;
    create task root as select 1; create task child after root as insert into tally select count(*) + 1 from tally;
    alter task child resume; execute task root
"""
OF_THIRD_FORMAT = """
    create warehouse small; create table altered (id int primary key); insert into altered values (1);
    alter table altered add column v int default 7;
    create procedure plus_one(n int) returns int language sql as $$ begin return n + 1; end; $$;
    create table rewritten data_retention_time_in_days = 36500
        as select value as id, 0 as v from generate_series(1, 2100);
    update rewritten set v = 1; update rewritten set v = 2; update rewritten set v = 3
"""


def write_cascade_and_snapshot(lake):
    db = Innodb(lake)
    db.create("parents", "id")
    db.create("children", "id,parent", ForeignKey("parent", "parents", on_delete=CASCADE))
    db.insert(48.1, "parents", (1,), (2,))
    db.insert(48.1, "children", (10, 1), (20, 2))
    db.delete(48.2, "parents", 1)
    lake.write([*db.events, *snapshots.blocking(lake, 48.3, "found", snapshots.rows(_1=10), signal={})])


def write_fixture(number):
    """It has every kind of stored file, and none of the change files that it was made from."""
    lake = Lake(Path(tempfile.mkdtemp())).with_invoices()
    (files := lake.state.with_name("files")).mkdir()
    (files / "1.csv").write_text("5\n")
    write_cascade_and_snapshot(lake)
    with lake.serve("--poll-interval", "1ms", "--verify", "--stage-locations", files, *PUSH) as server:
        server.sql(PIPELINE.format(files=files))
        eventually(lambda: server.sql("select * from tally") == [(1,)])
        server.sql("create table erased (id int primary key, v text); insert into erased values (1, 'a'), (2, 'b')")
        server.sql(OF_THIRD_FORMAT)
        eventually(lambda: written_bases(lake))
        server.cli("erase", "erased", 1)
        eventually(lambda: server.get(erasures=True)["purged"].to_pylist() == [True])
        server.cli("pin", "create", "early", "--ceiling", hour(20))
        server.cli("hot", "pin", "invoices", "2025-10-01")
        columns = ["id BIGINT", "status VARCHAR", {"name": "due", "typeName": "INT", "defaultValueExpression": "30"}]
        late = lake.event(9, "invoices", None, {"id": 9, "status": "late"}, pos=350)
        lake.write([late, lake.ddl(50, "ALTER TABLE invoices ADD due int DEFAULT 30", "invoices", columns)])
        lake.write([lake.event(54, "counters", None, {"id": 0}) | {"op": "x"}], "bad.json")
        eventually(lambda: server.get(rejects=True))
        for minute in range(130):
            server.post(lake.event(52 + minute / 60, "counters", None, {"id": minute}))
        eventually(lambda: list(lake.state.rglob("*.json.gz")))
        server.post(lake.event(55, "counters", None, {"id": 0}) | {"op": "y"})
    with tarfile.open(FIXTURES / f"state-{number}.tar.gz", "w:gz") as archive:
        for folder in (lake.exports, lake.state):
            archive.add(folder, folder.name)
    shutil.rmtree(lake.state.parent)


def write_binlog_fixture(number):
    """The state of a source that has followed MySQL."""
    folder = Path(tempfile.mkdtemp())
    with Mysql(folder / "mysql") as mysql, Followed(mysql, folder / "state") as database:
        database.run("create table t (id int primary key, v json, key (id)); insert t values (1, '[1]'), (2, null)")
        database.run("create table bag (v int); insert bag values (1), (1)")
        database.start()
        database.run("update t set v = '{}' where id = 2; delete from bag limit 1; alter table t add w int default 7")
        database.rows("t")
    with tarfile.open(FIXTURES / f"binlog-{number}.tar.gz", "w:gz") as archive:
        archive.add(folder / "state", "state")
    shutil.rmtree(folder)


def opened(fixture, folder):
    with tarfile.open(fixture) as archive:
        archive.extractall(folder, filter="data")
    return Lake(folder)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("state-*.tar.gz")), ids=lambda path: path.name)
def test_a_stored_state_opens_whole_and_takes_new_events(fixture, tmp_path):
    lake = opened(fixture, tmp_path)
    with lake.serve() as server:
        assert server.rows("invoices", at=hour(9)) == [(1, "sent"), (2, "sent"), (3, "draft"), (9, "late")]
        assert server.rows("invoices", require_complete=True) == [(1, "paid", 30), (3, "draft", 30)]
        assert server.rows("invoices", pin="early") == [(1, "sent"), (3, "draft")]
        assert server.rows("invoices", before_transaction=f"{UUID}:2") == [(1, "draft"), (2, "sent")]
        assert b"bad.json, line 1" in server.get(table="counters").schema.metadata[b"reason"]
        assert len(server.get(rejects=True)) == 2 and server.cli("ingest", "retry").returncode == 0
        assert "2025-10-01" in server.cli("hot").stdout
        lake.write([lake.event(60, "counters", None, {"id": 130}, pos=10**6)], "new.json")
        eventually(lambda: len(server.rows("counters")) == 131)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("state-[!1]*.tar.gz")), ids=lambda path: path.name)
def test_a_stored_pipeline_goes_on(fixture, tmp_path):
    with opened(fixture, tmp_path).serve() as server:
        server.sql("insert into loaded (n) values (6); execute task root")
        assert server.rows("erased") == [(2, "b")] and server.get(erasures=True)["purged"].to_pylist() == [True]
        assert server.rows("loaded") == [(5, 1), (6, 2)]
        assert server.sql("select n from of_view order by n") == [(10,), (12,)]
        assert len(server.sql("select * from of_source")) == 4
        assert server.sql("select row_count from information_schema.copy_history") == [(1,)]
        assert [len(server.sql(f"show {kind}")) for kind in ("stages", "pipes", "tasks")] == [1, 1, 2]
        runs = "select count(*) from information_schema.task_history where state = 'SUCCEEDED'"
        eventually(lambda: server.rows("tally") == [(1,), (2,)] and server.sql(runs) == [(4,)])


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("state-[!12]*.tar.gz")), ids=lambda path: path.name)
def test_stored_foreign_keys_and_snapshots_still_count(fixture, tmp_path):
    with opened(fixture, tmp_path).serve() as server:
        assert snapshots.complete_rows(server, "children", 49) == [(20, 2)]
        assert snapshots.complete_rows(server, "found", 49) == [(1, 10)]


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("state-[!12]*.tar.gz")), ids=lambda path: path.name)
def test_stored_packs_written_bases_and_procedures_still_count(fixture, tmp_path):
    lake = opened(fixture, tmp_path)
    assert list(lake.state.rglob("*.pack")) and written_bases(lake)
    with lake.serve() as server:
        assert server.sql("select count(*), min(v) from rewritten") == [(2100, 3)]
        assert server.rows("altered") == [(1, 7)]
        assert server.sql("call plus_one(1)") == [(2,)]


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("binlog-*.tar.gz")), ids=lambda path: path.name)
def test_a_stored_binlog_is_served_while_its_mysql_is_away(fixture, tmp_path):
    away = f"mysql://root@127.0.0.1:{free_port()}/db0"
    with Server("serve", "--mysql", away, "--state", opened(fixture, tmp_path).state) as server:
        assert server.rows("t", require_complete=True) == [(1, "[1]", 7), (2, "{}", 7)]
        assert server.rows("bag", require_complete=True) == [(1,)]
        assert "KEY `id`" in server.get(definition="db0.t")["sql"][0].as_py()


def test_a_stream_can_be_made_on_a_log_of_the_first_format(tmp_path):
    lake = opened(FIXTURES / "state-1.tar.gz", tmp_path)
    with lake.serve() as server:
        assert server.sql("create stream s on table shop.counters; select * from s") == []
        lake.write([lake.event(60, "counters", None, {"id": 130}, pos=10**6)], "new.json")
        eventually(lambda: server.sql("select id from s") == [(130,)])


@pytest.mark.parametrize(
    ("content", "message"), [(json.dumps({"format": 999, "content": 0}), "has format 999"), ("{", "is damaged")]
)
def test_a_newer_or_damaged_commit_is_refused_by_name(tmp_path, content, message):
    lake = opened(FIXTURES / "state-1.tar.gz", tmp_path)
    (last := max(lake.state.glob("sources/main/commits/*"))).write_text(content)
    ended = run("serve", "--exports", lake.exports, "--state", lake.state, "--listen", "127.0.0.1:0")
    assert ended.returncode == 1 and f"{last.name} {message}" in ended.stderr


if __name__ == "__main__":
    write_fixture(int(sys.argv[1]))
    write_binlog_fixture(int(sys.argv[1]))
