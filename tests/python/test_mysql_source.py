"""`serve --mysql`: the first read, transactions, and what puts a table in doubt."""

import subprocess
import threading

import pyarrow as pa
import pytest

from support.followed import now, numbers
from support.server import binary, environment, eventually

TABLE = "create table t (id int primary key, v int); insert t values (1, 1), (2, 2)"


def test_each_past_state_is_served_to_the_microsecond_and_outlives_its_database(followed):
    followed.run(TABLE)
    before_start = now()
    followed.start()
    first = now()
    followed.run("begin; update t set v = 10 where id = 1; delete from t where id = 2")
    uncommitted = now()
    followed.run("commit")
    assert followed.rows("t") == [(1, 10)]
    followed.run(f"drop database {followed.name}")
    assert followed.rows("t", first) == followed.rows("t", uncommitted) == [(1, 1), (2, 2)]
    with pytest.raises(pa.ArrowException, match="before its log begins"):
        followed.rows("t", before_start)

    changes = followed.server.get(changes="t", from_=first, to=uncommitted, mode="all")
    assert changes.num_rows == 0


def test_history_names_the_transaction_before_which_a_read_can_stop(followed):
    followed.run(TABLE)
    followed.start()
    followed.run("update t set v = 10 where id = 1")
    followed.rows("t")
    history = followed.server.get(history="t", key=1)
    assert history["v"].to_pylist() == [1, 10]
    assert followed.server.rows("t", before_transaction=history["_transaction"][-1].as_py()) == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("a int, b int", "i % 7 - 3, i"),
        ("a varchar(9), b bigint unsigned", "elt(1 + i % 4, 'a', 'B', 'é', 'it''s'), 18446744073709551615 - i"),
        ("a datetime(3), b varbinary(4)", "'2024-01-01' + interval i % 5 * 1000 microsecond, char(i)"),
        ("a enum('z','y','x'), b decimal(6,2)", "1 + i % 3, i / 4 - 50"),
    ],
)
def test_a_table_that_is_written_while_it_is_read_in_chunks_comes_out_exact(followed, key, value):
    followed.run(f"create table t ({key}, v int, primary key (a, b)); insert t {numbers(400)} select {value}, i from n")
    is_read = threading.Event()

    def write():
        session = followed.mysql.session(followed.name)
        while not is_read.wait(0.01):
            session.run("update t set v = v + 1000 order by rand() limit 3; delete from t order by rand() limit 1")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        followed.start("--mysql-read-rate", 250)
    finally:
        is_read.set()
        writer.join()
    values = followed.answer("t", require_complete=True)["v"].to_pylist()
    assert sorted(values) == [v for (v,) in followed.run("select v from t order by v")]


def test_a_first_read_goes_on_after_a_kill(followed):
    followed.run(f"create table t (id int primary key, v int); insert t {numbers(1000)} select i, 0 from n")

    def rows_stored():
        parts = [part for commit in followed.commits() for part in commit.get("partial_bases", [])]
        return sum(segment["rows"] for part in parts for segment in part["segments"])

    command = [binary(), *map(str, followed.arguments("--mysql-read-rate", 100, "--listen", "127.0.0.1:0"))]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as server:
        eventually(lambda: rows_stored() >= 200)
        server.kill()
    assert rows_stored() < 1000
    followed.run("update t set v = 1 where id in (1, 1000); update t set id = 0 where id = 999")
    followed.start()
    followed.await_rows("t")
    assert rows_stored() == 999, "no row is read twice, and the one that moved comes from the binlog"


def test_a_table_with_no_key_is_a_bag_of_rows(followed):
    followed.run("create table t (a int, b text); insert t values (1, 'x'), (1, 'x'), (null, null)")
    followed.start()
    first = now()
    followed.run("insert t values (1, 'x'); update t set a = 2 where a = 1 limit 1; delete from t where a is null")
    assert followed.rows("t") == [(1, "x"), (1, "x"), (2, "x")]
    assert followed.rows("t", first) == [(1, "x"), (1, "x"), (None, None)]
    assert followed.server.sql("select count(*) from t where a = 1") == [(2,)]
    followed.run("alter table t add c int default 5; delete from t where a = 1 limit 1")
    followed.await_rows("t")
    followed.run("truncate t; insert t values (1, 'x', 5)")
    assert followed.rows("t") == [(1, "x", 5)]


def test_an_xa_transaction_counts_only_from_its_commit(followed):
    followed.run(TABLE)
    followed.start()
    followed.run("xa start 'a'; update t set v = 10 where id = 1; xa end 'a'; xa prepare 'a'")
    followed.run("xa start 'b'; delete from t where id = 2; xa end 'b'; xa prepare 'b'")
    assert followed.rows("t") == [(1, 1), (2, 2)]
    followed.run("xa rollback 'b'; xa commit 'a'")
    followed.run("xa start 'c'; insert t values (3, 3); xa end 'c'; xa commit 'c' one phase")
    assert followed.rows("t") == [(1, 10), (2, 2), (3, 3)] and followed.base_count("t") == 1

    followed.run("xa start 'd'; delete from t where id = 3; xa end 'd'; xa prepare 'd'")
    followed.rows("t")
    followed.start()
    followed.run("xa commit 'd'")
    assert followed.never_vouches_for_other_rows("t", now(), [(1, 10), (2, 2)])
    followed.await_rows("t")


def test_nothing_cascades_while_foreign_keys_are_off(followed):
    followed.run(
        f"{TABLE}; create table child (id int primary key, foreign key (id) references t (id) on delete cascade)"
    )
    followed.run("insert child values (1), (2)")
    followed.start()
    followed.run("set foreign_key_checks = 0; delete from t where id = 1; set foreign_key_checks = 1; delete from t")
    assert followed.rows("child") == [(1,)] and followed.base_count("child") == 1


@pytest.mark.parametrize(
    "write",
    [
        "set binlog_format = statement; update t set v = 10",
        "set binlog_row_image = minimal; update t set v = 10",
        "alter table t add w double default (sqrt(id))",
        "set explicit_defaults_for_timestamp = off; alter table t add w timestamp; alter table t modify w char(19)",
        "set sql_log_bin = 0; alter table t add w int default 3; set sql_log_bin = 1; update t set v = 10",
        "alter table t drop primary key",
    ],
)
def test_a_write_that_the_binlog_does_not_spell_out_has_the_table_read_again(followed, write):
    followed.run(TABLE)
    followed.start()
    before = now()
    followed.run(write)
    assert followed.never_vouches_for_other_rows("t", now(), followed.run("select * from t order by id"))
    followed.await_rows("t")
    assert followed.rows("t", before) == [(1, 1), (2, 2)] and followed.base_count("t") > 1


def test_ddl_that_ran_while_the_server_was_down_gives_every_state_between(followed):
    followed.run(TABLE)
    followed.start()
    followed.kill()
    states = []
    for statement in [
        "alter table t add w enum('a','b') default 'b' first; insert t values ('a', 3, 3)",
        "alter table t change v w2 bigint after w, modify w enum('c','a','b'); insert t values ('c', 4, 4)",
        "set sql_mode = no_backslash_escapes; alter table t add p varchar(9) charset latin1 default 'é\\n'",
        "create table u like t; insert u select * from t; update u set w2 = 0; rename table t to old, u to t",
    ]:
        followed.run(statement)
        states.append((now(), sorted(followed.run("select * from t"), key=repr)))
    followed.start()
    assert [(at, followed.rows("t", at)) for at, _ in states] == states
    assert followed.base_count("t") == 1


def test_only_the_chosen_tables_are_followed_and_the_choice_can_change(followed):
    followed.run(f"{TABLE}; create table secret (id int primary key); insert secret values (1)")
    followed.start("--mysql-exclude-tables", "*.sec*")
    followed.run("insert secret values (2)")
    followed.rows("t")
    assert followed.server.get(tables=True)["table"].to_pylist() == [f"{followed.name}.t"]
    followed.start("--mysql-tables", f"{followed.name}.secret")
    followed.run("insert t values (3, 3)")
    assert followed.rows("secret") == [(1,), (2,)]
    assert b"add it to --mysql-tables" in followed.answer("t").schema.metadata[b"reason"]
    followed.start()
    assert followed.rows("t") == [(1, 1), (2, 2), (3, 3)]


def test_a_table_that_is_rewritten_often_gets_a_base_from_the_log(followed):
    followed.run(
        f"create table t (id int primary key, v int, j json); insert t {numbers(2000)} select i, 0, null from n"
    )
    followed.start("--poll-interval", "100ms")
    followed.run("update t set j = json_array(1.50); alter table t add w int default 7")
    early = now()
    followed.run("update t set v = v + 1;" * 51)
    eventually(lambda: followed.base_count("t") == 2)
    followed.run("delete from t where id > 1")
    assert followed.rows("t") == [(1, 51, "[1.50]", 7)]
    assert followed.rows("t", early)[0] == (1, 0, "[1.50]", 7)
    assert followed.server.get(history="t", key=1, from_=early)["v"].to_pylist()[-51:] == list(range(1, 52))
    assert followed.server.get(changes="t", from_=early, mode="append_only").num_rows == 0


def test_a_read_that_waits_finds_a_table_that_has_only_just_been_created(followed):
    followed.start()
    for number in range(5):
        followed.run(f"create table t{number} (id int primary key); insert t{number} values (1)")
        assert followed.server.rows(f"t{number}", at=now(), wait=60, require_complete=True) == [(1,)]
    with pytest.raises(pa.ArrowKeyError, match="unknown table"):
        followed.server.get(table="never", wait=3600)
