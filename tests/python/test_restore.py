"""`restore` gives a second MySQL the definitions and rows that the source had."""

import re
import subprocess

import pytest
from differential.clock import RealClock
from differential.database import Database
from differential.workload import Workload

from support.edge_values import create_edges
from support.followed import now
from support.lake import hour
from support.server import Server, eventually

SHOP = """
    create table customers (id int auto_increment primary key, name varchar(20) not null, key (name));
    create table products (id int primary key, name text);
    create table orders (
        id int primary key, customer int, replaces int, total decimal(8,2), doubled decimal(9,2) as (2 * total),
        foreign key (customer) references customers (id), foreign key (replaces) references orders (id),
        check (total >= 0));
    create table line (
        `order` int, product int, foreign key (`order`) references orders (id),
        foreign key (product) references products (id));
    set sql_mode = no_auto_value_on_zero;
    insert customers values (0, 'it''s \\\\ Ann'), (2, 'Bo');
    insert products values (1, 'pen'), (2, 'ink'), (3, 'cap');
    insert orders (id, customer, replaces, total) values (10, 0, null, 1.5), (11, null, 10, 2), (20, 2, null, 3);
    insert line values (10, 1), (10, 1), (11, 2), (20, 1), (20, 3)
"""


@pytest.fixture(scope="module")
def target(new_mysql):
    with new_mysql("--skip-log-bin") as server:
        yield server


def contents(mysql, database):
    """Each table's definition and rows."""
    tables = {}
    for (table,) in mysql.run(f"show tables from {database}"):
        name = f"{database}.`{table.replace('`', '``')}`"
        definition = re.sub(r" AUTO_INCREMENT=\d+", "", mysql.run(f"show create table {name}")[0][1])
        tables[table] = (definition, sorted(mysql.run(f"select * from {name}"), key=repr))
    return tables


def databases(mysql):
    return mysql.run("show databases")


def restore(server, *arguments):
    done = server.cli("restore", *arguments)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def shop(followed):
    followed.run(SHOP)
    followed.start()
    return followed


def test_a_database_is_restored_as_it_was_through_years_of_ddl(shop, target, tmp_path):
    for statement in [
        "alter table orders add note varchar(9) collate latin1_bin default 'é' comment 'a;b', algorithm = copy",
        "create index by_total on orders (total desc); alter table orders drop foreign key orders_ibfk_2",
        "rename table customers to clients; alter table clients rename column id to number",
        "alter table orders rename to `sa``les`, add unique (note, id)",
        "create table copy like `sa``les`; create table dropped (id int primary key); drop table dropped",
        "set time_zone = '+09:00'; create table made (id int primary key, at timestamp default '2024-01-01 09:00')",
    ]:
        shop.run(statement)
    at, expected = now(), contents(shop.mysql, shop.name)
    shop.run("delete from line; alter table products drop name; create table later (id int primary key)")

    restore(shop.server, shop.name, "--at", at, "--into", target.url)
    assert contents(target, shop.name) == expected

    target.run(f"drop database {shop.name}")
    restore(shop.server, shop.name, "--at", at, "--dump", tmp_path / "shop.sql")
    with (tmp_path / "shop.sql").open() as dump:
        subprocess.run(["mysql", "--no-defaults", "-h127.0.0.1", f"-P{target.port}", "-uroot"], stdin=dump, check=True)
    assert contents(target, shop.name) == expected


def test_every_type_comes_back_as_it_was(followed, target):
    create_edges(followed, "primary key")
    # Only null is served for these dates, and JSON's text does not tell a decimal, a time or bytes from what it shows.
    for (column,) in followed.run(
        "select column_name from information_schema.columns"
        " where table_schema = database() and data_type in ('date', 'datetime', 'timestamp')"
    ):
        followed.run(f"update t set {column} = null where dayofmonth({column}) = 0")
    ((last, *_),) = followed.run("show columns from t")[-1:]
    followed.run(f"update t set {last} = null where id = 2")
    followed.start()
    restore(followed.server, f"{followed.name}.t", "--into", target.url)
    assert contents(target, followed.name) == contents(followed.mysql, followed.name)


@pytest.mark.parametrize("seed", range(6))
def test_random_ddl_gives_the_definitions_that_mysql_showed(mysql, target, tmp_path, seed):
    name = f"restored{seed}"
    database = Database(name, mysql.port, RealClock())
    with Server("serve", "--mysql", f"{mysql.url}/{name}", "--state", tmp_path) as server:
        workload = Workload(database, seed)
        workload.create_tables()
        for _ in range(60):
            workload.step()
        expected = {table: definition for table, (definition, _) in contents(mysql, name).items()}
        eventually(lambda: server.get(definition=name, at=now(), wait=60, require_complete=True))
        restore(server, name, "--at", now(), "--into", target.url)
    assert {table: definition for table, (definition, _) in contents(target, name).items()} == expected


def test_a_restore_can_stop_before_a_transaction(shop, target):
    expected = contents(shop.mysql, shop.name)
    shop.run("begin; delete from line; update orders set total = 0; commit")
    shop.rows("orders")
    transaction = shop.server.get(history="orders", key=10)["_transaction"][-1].as_py()
    restore(shop.server, shop.name, "--before-transaction", transaction, "--into", target.url)
    assert contents(target, shop.name) == expected


def test_a_tenant_has_what_refers_to_it_and_what_that_refers_to(shop, target):
    restore(shop.server, shop.name, "--tenant", f"{shop.name}.customers.id=0", "--into", target.url)
    keys = {table: [row[:2] for row in rows] for table, (_, rows) in contents(target, shop.name).items()}
    assert keys == {
        "customers": [(0, "it's \\ Ann")],
        "orders": [(10, 0), (11, None)],
        "line": [(10, 1), (10, 1), (11, 2)],
        "products": [(1, "pen"), (2, "ink")],
    }


def test_a_restore_that_is_refused_or_fails_leaves_nothing(shop, target):
    def refusal(*arguments):
        before = databases(target)
        done = shop.server.cli("restore", *arguments)
        assert done.returncode == 1 and databases(target) == before
        return done.stderr

    assert "is the source itself" in refusal(shop.name, "--into", shop.mysql.url)
    assert "cannot be served" in refusal(shop.name, "--at", "2020-01-01", "--into", target.url)
    assert "unknown database" in refusal("nothing", "--into", target.url)

    target.run("set global sql_require_primary_key = on")
    try:
        assert "nothing was restored" in refusal(shop.name, "--into", target.url)
    finally:
        target.run("set global sql_require_primary_key = off")

    target.run(f"create database {shop.name}; create table {shop.name}.orders (own int)")
    assert "has a table" in refusal(shop.name, "--into", target.url)
    assert list(contents(target, shop.name)) == ["orders"]


def test_an_erased_row_is_not_restored(shop, target):
    assert shop.server.cli("erase", f"{shop.name}.products", 3).returncode == 0
    restore(shop.server, f"{shop.name}.products", "--into", target.url)
    assert target.run(f"select id from {shop.name}.products order by id") == [(1,), (2,)]


def test_a_table_of_exports_with_no_ddl_gets_its_columns_and_an_incomplete_past_is_refused(invoices, target):
    done = invoices.cli("restore", "shop.invoices", "--at", "2030-01-01", "--into", target.url)
    assert done.returncode == 1 and "would be incomplete" in done.stderr
    done = invoices.cli("restore", "shop.invoices", "--at", hour(9), "--into", target.url)
    assert done.returncode == 0 and "the log has no DDL for shop.invoices" in done.stderr
    assert target.run("select * from shop.invoices order by id") == invoices.rows("invoices", at=hour(9))


def test_columns_that_no_ddl_declares_get_types_that_hold_their_values(lake, target):
    row = {"id": "key", "body": "x" * 70_000, "at": hour(1.00001)}
    lake.export(4, undeclared={name: [value] for name, value in row.items()})
    lake.write([lake.tick(0), lake.tick(9)])
    with lake.serve() as server:
        restore(server, "shop.undeclared", "--at", hour(5), "--into", target.url)
    assert target.run("select * from shop.undeclared") == [("key", row["body"], row["at"].replace(tzinfo=None))]
