"""SHOW COLUMNS, SHOW CREATE TABLE and describe, on columns that DDL declares."""

import pytest

from support.ddl import Binlog
from support.lake import Lake, hour

COLUMNS = (
    "tenant int unsigned not null",
    "email varchar(120) not null",
    "token char(8) collate utf8mb4_bin",
    "active tinyint(1) not null default 1",
    "plan enum('free','paid') not null",
    "price decimal(12,2) default 0",
    "seen datetime(6)",
    "settings json",
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    binlog = Binlog(Lake(tmp_path_factory.mktemp("lake")))
    binlog.create(1, "users", *COLUMNS, more="primary key (id), unique key (token), unique key (tenant, email)")
    binlog.alter(10, "users", "add column age smallint", *COLUMNS, "age smallint")
    for event in binlog.events[1:]:
        described = {column["name"]: column for column in event["tableChanges"][0]["table"]["columns"]}
        described["active"]["defaultValueExpression"] = "1"
        described["price"]["defaultValueExpression"] = "0"
    with binlog.serve() as server:
        yield server


def test_show_columns_gives_what_mysql_gives(server):
    assert server.sql("show columns from users from shop") == [
        ("id", "int", "NO", "PRI", None, ""),
        ("tenant", "int unsigned", "NO", "MUL", None, ""),
        ("email", "varchar(120)", "NO", "", None, ""),
        ("token", "char(8)", "YES", "UNI", None, ""),
        ("active", "tinyint(1)", "NO", "", "1", ""),
        ("plan", "enum('free','paid')", "NO", "", None, ""),
        ("price", "decimal(12,2)", "YES", "", "0.00", ""),
        ("seen", "datetime(6)", "YES", "", None, ""),
        ("settings", "json", "YES", "", None, ""),
        ("age", "smallint", "YES", "", None, ""),
    ]


def test_show_full_columns_has_collations_and_takes_a_pattern(server):
    rows = server.get(sql="show full fields from shop.users like 't%'").to_pylist()
    assert [(row["Field"], row["Collation"]) for row in rows] == [("tenant", None), ("token", "utf8mb4_bin")]


def test_the_definition_is_that_of_the_instant(server):
    ((name, now),) = server.sql("show create table shop.users")
    ((_, earlier),) = server.sql("show create table shop.users", as_of=hour(5))
    assert name == "users" and now.startswith("CREATE TABLE `users` (\n  `id` int NOT NULL,\n")
    assert "  PRIMARY KEY (`id`),\n  UNIQUE KEY (`token`),\n  UNIQUE KEY (`tenant`,`email`)\n)" in now
    assert earlier == now.replace("  `age` smallint,\n", "") != now


def test_describe_has_mysqls_type_after_its_other_columns(server):
    described = server.get(describe="shop.users")
    assert described.column_names == ["column", "type", "key", "mysql_type"]
    assert tuple(described.to_pylist()[1].values()) == ("tenant", "Int64", False, "int unsigned")
