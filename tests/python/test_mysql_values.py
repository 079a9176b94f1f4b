"""Every type at its edges gives MySQL's own value, whether it was read from its table or from the binlog."""

import datetime as dt

import pytest

from support.edge_values import EDGES, create_edges
from support.followed import Followed, now
from support.mysql import FULL_METADATA, NO_GTIDS


def served(declared, value):
    """What snapflight is to give for a value of the client library's."""
    if declared.startswith(("date", "timestamp")) and isinstance(value, str):
        return None
    if declared.startswith("bit") and value is not None:
        return int.from_bytes(value, "big")
    return value.replace(tzinfo=dt.UTC) if isinstance(value, dt.datetime) else value


def mysqls_columns(database):
    columns = {}
    for index, declared in enumerate(EDGES):
        selected = f"c{index} + 0e0" if declared == "float" else f"c{index}"
        rows = database.run(f"select {selected} from t order by id")
        columns[declared] = [served(declared, value) for (value,) in rows]
    return columns


def check_edges(database):
    answer = database.answer("t", require_complete=True).sort_by("id").drop_columns("id")
    assert dict(zip(EDGES, answer.to_pydict().values(), strict=True)) == mysqls_columns(database)


@pytest.fixture(scope="module")
def other_mysql(new_mysql):
    with new_mysql(*FULL_METADATA, *NO_GTIDS, "--binlog-transaction-compression") as server:
        yield server


@pytest.mark.parametrize("server", ["mysql", "other_mysql"])
@pytest.mark.parametrize("key", ["primary key", ""])
def test_a_value_is_the_same_from_the_table_and_from_the_binlog(server, key, request, tmp_path):
    with Followed(request.getfixturevalue(server), tmp_path) as database:
        create_edges(database, key)
        database.start()
        check_edges(database)
        # With no key, this finds each row that was read by the values that the binlog has for it.
        database.run("update t set id = id + 100")
        check_edges(database)
        assert database.base_count("t") == 1, "the table was read again"


def test_a_partial_update_of_json_gives_the_whole_document(followed):
    followed.run("create table t (id int primary key, a json, b json)")
    document = '{"list": [1, 2, 3], "a b": {"c": "a long text that has room"}, "gone": 1, "pad": "%s"}' % ("x" * 200)
    followed.run(f"insert t values (1, '{document}', '{document}'), (2, '{document}', null)")
    followed.start()
    followed.run("set binlog_row_value_options = partial_json")
    for change in [
        """a = json_set(a, '$."a b".c', 'short')""",
        "b = json_remove(b, '$.gone', '$.list[last]'), a = json_replace(a, '$.list[0]', 7)",
        "a = json_remove(a, '$.list[last-1]')",
    ]:
        followed.run(f"update t set {change}")
        assert followed.rows("t") == followed.run("select * from t order by id")
    assert followed.base_count("t") == 1
    assert any(event[2] == "Update_rows_partial" for event in last_binlog_events(followed))


def last_binlog_events(database):
    return database.run(f"show binlog events in '{database.run('show binary log status')[0][0]}'")


def test_a_json_column_that_was_given_no_value_is_the_null_document(followed):
    followed.run("create table t (id int primary key, j json not null)")
    followed.start()
    followed.run("set sql_mode = ''; insert t (id) values (1)")
    assert followed.rows("t") == [(1, "null")]


def test_a_label_that_the_server_cannot_show_is_never_guessed(followed):
    followed.run("create table t (id int primary key, mood enum('🙂', 'x')); insert t values (1, 1)")
    followed.start()
    followed.run("insert t values (2, 1)")
    assert followed.never_vouches_for_other_rows("t", now(), [(1, "🙂"), (2, "🙂")])
    followed.await_rows("t")
