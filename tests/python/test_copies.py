"""What a caller may not see stays hidden in copies: in shadow tables, in managed tables, and past a transaction."""

import pyarrow as pa
import pytest

from support.lake import UUID, hour

ADMIN = {"authorization": "Bearer admin-token-0123456789"}
MASKED = {"authorization": "Bearer masked-token-0123456789"}
ACCESS = """
[[principals]]
name = "admin"
token = "admin-token-0123456789"
rights = ["admin"]

[[principals]]
name = "masked"
token = "masked-token-0123456789"
rights = ["read"]
masked = ["users.email"]
"""
USER = {"id": 1, "email": "a@example.com", "city": "Oslo"}
COLUMNS = ["id INT", "email VARCHAR", "city VARCHAR"]


@pytest.fixture
def server(lake, tmp_path):
    (access := tmp_path / "access.toml").write_text(ACCESS)
    events = []
    for at, table in enumerate(["users", "_users_gho", "others"]):
        statement = f"CREATE TABLE {table} (id int primary key, email varchar(99), city varchar(99))"
        events += [lake.ddl(at, statement, table, COLUMNS), lake.event(at + 0.5, table, None, USER)]
    lake.write([*events, lake.tick(9)])
    with lake.serve("--access", access) as running:
        yield running


def test_a_mask_holds_in_a_shadow_table_before_its_swap(server):
    assert server.rows("_users_gho", headers=MASKED) == [(1, None, "Oslo")]
    assert server.rows("others", headers=MASKED) == [(1, "a@example.com", "Oslo")]


@pytest.mark.parametrize(
    "script",
    [
        "create table copy as select email as a, city as b from shop.users",
        "create table copy as select lower(x) as a, max(y) as b"
        " from (select email x, city y from shop.users) group by x",
        "create table copy as select (select max(email) from shop.users) as a, 'Oslo' as b",
        "create table copy as select first_value(u.email) over (order by u.id) as a, o.city as b"
        " from shop.others o join shop.users u on o.id = u.id",
        "create table copy as select email a, city b from shop.others where false"
        " union select email, city from shop.users",
        "create view v as select email, city from shop.users; create table copy as select email a, city b from v",
        "create table first as select * from shop.users; create table copy as select email a, city b from first",
        "create table copy (b text, a text); insert into copy (a, b) select email, city from shop.users",
        "create table copy (a text, b text); create stream s on table shop.users show_initial_rows = true;"
        " insert into copy select email, city from s",
        "create table copy (a text, b text); merge into copy using shop.users u on b = u.city"
        " when not matched then insert (b, a) values (u.city, u.email)",
        "create table copy as select '' a, city b, email c from shop.users; update copy set a = c",
        "create table copy (a text, b text); declare v text; begin select email into :v from shop.users;"
        " let w := lower(v); insert into copy (a) values (:w); update copy set b = 'Oslo'; end",
        "create table copy (a text, b text); declare c cursor for select email from shop.users; begin"
        " for r in c do let v := r.email; insert into copy (a) values (:v); end for; update copy set b = 'Oslo'; end",
        "create table copy (a text, b text); create procedure keep(v text) returns text language sql as"
        " $$ begin insert into copy (a) values (:v); end $$; call keep((select email from shop.users));"
        " update copy set b = 'Oslo'",
        "create table copy (a text, b text); begin let v := (select email from shop.users);"
        " execute immediate 'insert into copy (a) values (''' || v || ''')'; update copy set b = 'Oslo'; end",
    ],
)
def test_a_mask_holds_for_what_is_computed_from_its_column(server, script):
    server.sql(script, headers=ADMIN)
    assert server.sql("select a, b from copy", headers=ADMIN) == [("a@example.com", "Oslo")]
    assert server.sql("select a, b from copy", headers=MASKED) == [(None, "Oslo")]


def test_a_replaced_copy_is_masked_only_in_its_past(server):
    server.sql("create table copy as select email a from shop.users", headers=ADMIN)
    then = server.get(table="copy", headers=ADMIN)["snapshot_timestamp"][0].as_py()
    server.sql("create or replace table copy as select city a from shop.users", headers=ADMIN)
    assert server.rows("copy", headers=MASKED) == [("Oslo",)]
    assert server.rows("copy", at=then, headers=MASKED) == [(None,)]


@pytest.mark.parametrize(
    "table",
    [
        "invoices at(timestamp => '{later}')",
        "invoices at(offset => 3600)",
        "invoices at(transaction => '{transaction}')",
        "table(shop.invoices('{later}'))",
        "table(shop.invoices('{earlier}', '{later}', '1 hour'))",
        "invoices changes(information => default) at(timestamp => '{earlier}') end(timestamp => '{later}')",
        "table(history('invoices', 1, until => '{later}'))",
    ],
)
def test_a_query_cannot_look_past_before_transaction(lake, table):
    names = {"earlier": hour(5), "later": hour(9), "transaction": f"{UUID}:2"}
    with lake.with_invoices().serve() as server:
        with pytest.raises(pa.ArrowException, match=r"denied: .* is not before before_transaction"):
            server.sql(f"select * from {table.format(**names)}", before_transaction=names["transaction"])
        for clause in ("at(timestamp => '{earlier}')", "before(transaction => '{transaction}')"):
            query = f"select status from invoices {clause.format(**names)} where id = 1"
            assert server.sql(query, before_transaction=names["transaction"]) == [("draft",)]
