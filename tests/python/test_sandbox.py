"""A sandbox is a real MySQL that moves through the past, and tells what an application wrote there."""

import datetime as dt
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pymysql
import pytest
from applications import SCHEMA, django_shop, sqlalchemy_shop

import snapflight
from support.followed import now
from support.lake import hour


def connect(url):
    parts = urlsplit(url)
    account = {"user": parts.username, "password": parts.password, "database": parts.path[1:]}
    return closing(pymysql.connect(host=parts.hostname, port=parts.port, autocommit=True, **account))


def run(url, *statements):
    with connect(url) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())


def as_rows(writes):
    return {table: sorted(changes.to_pylist(), key=repr) for table, changes in writes.items()}


@pytest.fixture(scope="module")
def scratch(new_mysql):
    with new_mysql() as server:
        yield server


@pytest.fixture
def shop(followed):
    followed.run(f"{SCHEMA}; create table visit (page text); insert visit values ('a'), ('a')")
    followed.start()
    return followed


@pytest.fixture
def db(shop):
    with snapflight.connect(shop.server.location) as client:
        yield client


def test_two_applications_get_and_write_what_they_did_then(shop, db):
    start = now()
    handlers = [sqlalchemy_shop.handle if number % 3 == 2 else django_shop.handle for number in range(50)]
    results = [handle(f"{shop.mysql.url}/{shop.name}", number) for number, handle in enumerate(handlers)]
    shop.await_rows("purchase")
    cases = [case for case in db.cases(f"{shop.name}.purchase", start) if case.before is None]
    assert len(cases) == 50 and any("DELETE" in repr(case.actual_writes[f"{shop.name}.purchase"]) for case in cases)
    with db.sandbox(shop.name) as box:
        for number in [*range(50), 30, 3, 49]:
            box.move(before=cases[number].transaction)
            assert handlers[number](box.url, number) == results[number]
            assert as_rows(box.writes()) == as_rows(cases[number].actual_writes)


def test_a_move_leaves_nothing_of_the_last_case_and_stops_the_clock(shop, db, scratch):
    first = now()
    shop.run("insert visit values ('b'); update customer set credit = 1 where id = 2")
    second = now()
    shop.run("alter table customer add note text")
    with db.sandbox(shop.name, scratch=scratch.url) as box:
        box.move(first)
        assert run(box.url, "select now(6)") == [(dt.datetime.fromisoformat(first).replace(tzinfo=None),)]
        run(box.url, "insert purchase values (7, 1, 5, null)", "delete from visit limit 1", "begin")
        assert sorted(box.writes()) == [f"{shop.name}.purchase", f"{shop.name}.visit"]
        with connect(box.url) as left_open:
            left_open.query("begin")
            left_open.query("insert customer (email) values ('open')")
            box.move(second)
        assert box.writes() == {}
        assert run(box.url, "select page from visit order by 1") == [("a",), ("a",), ("b",)]
        assert run(box.url, "insert customer (email) values ('c')", "select id, credit from customer") == [
            (1, 100),
            (2, 1),
            (3, None),
        ]
        run(box.url, "create table own (id int)", "truncate visit")
        box.move(first)
        assert run(box.url, "show tables") == [("customer",), ("purchase",), ("visit",)]
        assert run(box.url, "select count(*) from visit") == [(2,)]
        box.move(now())
        assert run(box.url, "select note from customer") == [(None,), (None,)]
        with pytest.raises(snapflight.OutOfRangeError):
            box.move("2001-01-01")
        assert run(box.url, "select count(*) from customer") == [(2,)]


def test_sandboxes_share_a_scratch_server_and_touch_nothing_else(shop, db, scratch):
    scratch.run(f"create database {shop.name}; create table {shop.name}.customer select 'theirs' as email")
    everything = "select schema_name from information_schema.schemata union all select user from mysql.user"
    before, first = scratch.run(everything), now()
    shop.run("delete from customer where id = 1")
    with db.sandbox(shop.name, scratch=scratch.url) as one, db.sandbox(shop.name, scratch=scratch.url) as other:
        one.move(first)
        other.move(now())
        run(one.url, "update customer set credit = 0")
        assert run(other.url, "select id, credit from customer") == [(2, 30)] and other.writes() == {}
        assert run(one.url, "select now(6)") < run(other.url, "select now(6)") < scratch.session().run("select now(6)")
        with pytest.raises(pymysql.OperationalError, match="denied"):
            run(one.url, f"select * from {shop.name}.customer")
    assert scratch.run(everything) == before and scratch.run(f"select * from {shop.name}.customer") == [("theirs",)]


def test_the_source_is_no_scratch_server(shop, db):
    with (
        db.sandbox(shop.name, scratch=shop.mysql.url) as box,
        pytest.raises(snapflight.SnapflightError, match="itself"),
    ):
        box.move(now())


def test_a_command_runs_in_the_past_of_exports_and_events(invoices, scratch):
    program = (
        "import os, test_sandbox as t; print(t.run(os.environ['DATABASE_URL'], 'delete from invoices where id = 2'))"
    )
    program = f"import sys; sys.path[:0] = {sys.path!r}; {program}"
    flags = ["--tables=invoices", "--at", hour(5), "--scratch", scratch.url]
    done = invoices.cli("sandbox", "shop", *flags, "--", sys.executable, "-c", program)
    assert done.returncode == 0 and "delete shop.invoices [2]" in done.stdout, done.stderr


def test_a_missing_mysqld_is_named(invoices):
    with pytest.raises(snapflight.SnapflightError, match="cannot run no-such-mysqld; install MySQL"):
        snapflight.connect(invoices.location).sandbox("shop", mysqld="no-such-mysqld")
