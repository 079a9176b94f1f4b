"""Finding a transaction, showing it, and taking it back in real MySQL."""

import json
import random
import subprocess

import pymysql
import pytest

from support.followed import now

CHILD = "`it's; -- a``b`"
SCHEMA = f"""
    create table parent (
        id int primary key, code varchar(20) unique, v text, b varbinary(40), f float, twice int as (2 * id),
        touched timestamp(6) not null default now(6) on update now(6));
    create table {CHILD} (
        id int primary key, parent int, code varchar(20), boss int, `x\ny` json,
        foreign key (parent) references parent (id) on delete cascade on update cascade,
        foreign key (code) references parent (code) on delete set null on update cascade,
        foreign key (boss) references {CHILD} (id) on delete cascade)
"""
TEXTS = ["'; drop table parent; --", "\\", "a\nb\r", "\0", "🙂", "*/ /*", "NULL", ""]


def random_statement(rng):
    def text():
        return f"'{pymysql.converters.escape_string(rng.choice(TEXTS))}'"

    def key():
        return rng.randrange(12)

    def some(table, column):
        return f"(select x from (select {column} as x from {table} order by id limit {rng.randrange(6)}, 1) as s)"

    parent, boss = some("parent", "id"), some(CHILD, "id")
    return rng.choice(
        [
            f"insert parent (id, code, v, b, f) values ({key()}, 'c{key()}', {text()}, {text()}, {rng.random()})",
            f"insert parent (id, code) values ({key()}, 'c{key()}'), ({key() + 12}, null)",
            f"insert {CHILD} values ({key()}, {parent}, {some('parent', 'code')}, {boss}, null)",
            f"insert {CHILD} values ({key() + 12}, {parent}, null, {boss}, json_array({text()}))",
            f"update parent set v = {text()} where id < {key()}",
            f"update parent set id = {key()} where id = {parent}",
            f"update parent set code = 'C{key()}' where id = {parent}",
            f"update {CHILD} set boss = {some(CHILD, 'id')} where id = {some(CHILD, 'id')}",
            f"delete from parent where id = {parent}",
        ]
    )


def commit_random_transaction(database, rng):
    database.run("begin")
    for _ in range(rng.randint(1, 6)):
        try:
            database.run(random_statement(rng))
        except (pymysql.IntegrityError, pymysql.OperationalError) as refusal:
            assert "constraint" in str(refusal).lower() or "uplicate" in str(refusal), refusal
    database.run("commit")


def state(database):
    return [database.run(f"select * from {table} order by id") for table in ("parent", CHILD)]


def transactions_since(database, start):
    database.answer("parent")
    listed = database.server.get(transactions="*", from_=start, require_complete=True)
    return list(dict.fromkeys(listed["transaction"].to_pylist()))


def run_in_client(database, script):
    command = ["mysql", "--no-defaults", "--user=root", "--host=127.0.0.1", f"--port={database.mysql.port}"]
    done = subprocess.run(command, input=script, text=True, capture_output=True)
    assert done.returncode == 0, (done.stderr, script)


@pytest.mark.parametrize("seed", range(2))
def test_the_sql_of_undo_brings_back_the_earlier_state(followed, seed):
    rng = random.Random(seed)
    followed.run(SCHEMA)
    followed.start()
    undone = 0
    while undone < 25:
        earlier, start = state(followed), now()
        commit_random_transaction(followed, rng)
        if state(followed) == earlier or rng.random() < 0.4:
            continue
        (transaction,) = transactions_since(followed, start)
        script = followed.server.cli("undo", transaction)
        assert script.returncode == 0 and not script.stderr, script.stderr
        run_in_client(followed, script.stdout)
        assert state(followed) == earlier, script.stdout
        undone += 1


@pytest.fixture
def incident(followed):
    """A transaction that updates one parent, and deletes another with its child."""
    followed.run(
        f"{SCHEMA}; insert parent (id, v) values (1, 'a'), (2, 'b'); insert {CHILD} (id, parent) values (7, 2)"
    )
    followed.start()
    start = now()
    followed.run("begin; update parent set v = 'bad' where id = 1; delete from parent where id = 2; commit")
    (transaction,) = transactions_since(followed, start)
    return start, transaction


def test_a_transaction_is_found_and_shown_with_its_cascades(followed, incident):
    start, transaction = incident
    listed = followed.server.cli("transactions", "--around", "now", "--format", "jsonl")
    counts = [tuple(json.loads(line).values()) for line in listed.stdout.splitlines()]
    assert [(row[0], *row[3:]) for row in counts] == [(transaction, 0, 0, 1), (transaction, 0, 1, 1)], listed.stderr
    for shown in (
        followed.server.cli("transaction", transaction),
        followed.server.cli("diff", "parent", "--from", start),
    ):
        lines = [" ".join(line.split()) for line in shown.stdout.splitlines()]
        assert {f"update {followed.name}.parent [1]", "update parent [1]"} & {*lines} and 'v "a" -> "bad"' in lines
    assert "it's; -- a`b [7]" in followed.server.cli("transaction", transaction).stdout
    assert "unknown transaction" in followed.server.cli("undo", "nothing:1").stderr


def test_undo_keeps_foreign_keys_on_and_names_what_has_changed_since(followed, incident):
    followed.run("update parent set f = 5 where id = 1")
    followed.answer("parent")
    before = state(followed)
    script = followed.server.cli("undo", incident[1])
    assert state(followed) == before and "1 of the rows have changed" in script.stderr
    assert f"-- Changed again since: {followed.name}.parent [1]\n" in script.stdout
    assert "foreign_key_checks" not in script.stdout
    run_in_client(followed, script.stdout)
    assert followed.run("select id, v, f from parent") == [(1, "a", 5), (2, "b", None)]
    assert followed.run(f"select id, parent from {CHILD}") == [(7, 2)]


def test_a_transaction_shows_its_statements_until_a_key_is_erased(followed):
    followed.run("create table t (id int primary key, v text); set binlog_rows_query_log_events = on")
    followed.start("--poll-interval=100ms")
    start, ((thread,),) = now(), followed.run("select connection_id()")
    followed.run("begin; insert t values (1, 'secret'), (2, 'b'); update t\nset v = 'c' where id = 2; commit")
    followed.answer("t")
    (transaction,) = followed.server.get(transactions="*", from_=start)["transaction"].to_pylist()
    assert followed.server.cli("transaction", transaction).stdout.splitlines()[:3] == [
        f"-- /* thread {thread} */ insert t values (1, 'secret'), (2, 'b');",
        f"-- /* thread {thread} */ update t",
        "-- set v = 'c' where id = 2",
    ]
    followed.server.cli("erase", "t", 1)
    shown = followed.server.cli("transaction", transaction).stdout
    assert "secret" not in shown and 'v   "b" -> "c"' in shown


def test_debeziums_query_is_shown_too(lake):
    event = lake.with_invoices().event(50, "invoices", None, {"id": 9, "status": "new"}, query="INSERT INTO invoices")
    lake.write([event], "z.json")
    with lake.serve() as server:
        assert server.cli("transaction", event["source"]["gtid"]).stdout.startswith("-- INSERT INTO invoices\n")
