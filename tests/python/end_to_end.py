"""Real MySQL, real Debezium and the binary: each past state equals what MySQL returned then. See scripts/end-to-end."""

import datetime as dt
import random
from decimal import Decimal

import pymysql
import pytest

from support.debezium import Debezium
from support.mysql import mysql_server
from support.server import PUSH, Server, eventually

CREATE = """create table items (
    id bigint primary key, name varchar(20), price decimal(12, 2),
    seen datetime(3), took time, tag varbinary(4), doc json
)"""
# What happens at some steps, among the random writes.
SCRIPT = {
    20: ["alter table items add stock int default 5"],
    35: ["alter table items rename column name to title, modify price decimal(20, 4)"],
    50: [
        "create table _items_new like items",
        "alter table _items_new add rank_ int default 1, drop tag",
        "insert _items_new select id, title, price, seen, took, doc, stock, 2 from items",
        "rename table items to _items_old, _items_new to items",
        "drop table _items_old",
    ],
    65: ["truncate items"],
    80: ["drop table items", CREATE],
}


@pytest.fixture
def mysql(tmp_path):
    with (
        mysql_server(tmp_path) as port,
        pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True) as connection,
    ):
        yield connection


def write(cursor, chance):
    key = chance.randrange(12)
    price, seen = (
        Decimal(chance.randrange(-9999, 9999)) / 100,
        dt.datetime(2025, 1, 1, tzinfo=dt.UTC) + dt.timedelta(seconds=chance.random() * 1e7),
    )
    values = (
        key,
        price,
        seen.replace(tzinfo=None),
        dt.timedelta(hours=chance.randrange(-99, 99)),
        f'{{"zz": {key}, "a": [1.5, "é"]}}',
    )
    statements = [
        *[("replace items (id, price, seen, took, doc) values (%s, %s, %s, %s, %s)", values)] * 3,
        ("update items set price = price + 1, doc = null where id > %s", (key,)),
        ("update ignore items set id = id + 20 where id = %s", (key,)),
        ("delete from items where id = %s", (key,)),
    ]
    cursor.execute(*chance.choice(statements))


def state(cursor):
    def aware(value):
        return value.replace(tzinfo=dt.UTC) if isinstance(value, dt.datetime) else value

    cursor.execute("select * from items order by id")
    rows = [{column[0]: aware(value) for column, value in zip(cursor.description, row, strict=True)} for row in cursor]
    cursor.execute("select now(6)")
    return aware(cursor.fetchone()[0]), rows


@pytest.mark.parametrize("schemas", ["true", "false"])
def test_each_past_state_equals_what_mysql_returned(mysql, tmp_path, schemas):
    chance, cursor, states = random.Random(7), mysql.cursor(), []
    for statement in [
        "create database shop",
        "use shop",
        CREATE,
        "insert items (id, name, tag) values (100, '名前', x'ff01')",
    ]:
        cursor.execute(statement)
    with Server("serve", "--state", tmp_path / "state", *PUSH) as server, Debezium(tmp_path, mysql.port) as debezium:
        settings = {"database.include.list": "shop", "converter.schemas.enable": schemas}
        debezium.start(f"http://{server.http_address}/changes", settings)
        eventually(lambda: server.rows("shop.items"), patience=180)
        for step in range(100):
            for statement in SCRIPT.get(step, []):
                cursor.execute(statement)
            write(cursor, chance)
            states.append(state(cursor))
        cursor.execute("create table done (id int primary key)")
        for instant, rows in states:
            query = {"sql": "select * from shop.items order by id", "as_of": instant}
            assert server.get(**query, wait=60, require_complete=True).to_pylist() == rows, instant
