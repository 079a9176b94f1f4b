"""Foreign keys act on child rows, although MySQL logs no event for that."""

import pytest

from support.innodb import CASCADE, SET_NULL, ForeignKey, Innodb
from support.lake import hour
from support.pipelines import Database
from support.server import eventually

FOLLOWS = ForeignKey("parent", "parents", "id", CASCADE, CASCADE)


@pytest.fixture
def db(lake):
    return Innodb(lake)


def with_family(db, key=FOLLOWS):
    """Children 10 and 11 refer to parent 1, child 12 to parent 2, and child 13 to none."""
    db.create("parents", "id")
    db.create("children", "id,parent,v", key)
    db.insert(1, "parents", (1,), (2,))
    db.insert(1, "children", (10, 1, 0), (11, 1, 0), (12, 2, 0), (13, None, 0))
    return db


def complete_rows(server, table, **request):
    return server.rows(table, require_complete=True, **request)


def reason(server, table, at):
    return server.get(table=table, at=hour(at)).schema.metadata.get(b"reason", b"").decode()


def columns(answer, *names):
    return [tuple(row[name] for name in names) for row in answer.to_pylist()]


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize(
    ("on_delete", "on_update", "expected"),
    [
        (CASCADE, CASCADE, [(12, 7, 0), (13, None, 0)]),
        (SET_NULL, SET_NULL, [(10, None, 0), (11, None, 0), (12, None, 0), (13, None, 0)]),
    ],
)
def test_children_follow_a_delete_and_a_new_key(db, is_exported, on_delete, on_update, expected):
    with_family(db, ForeignKey("parent", "parents", "id", on_delete, on_update))
    before = db.rows("children")
    if is_exported:
        db.export(5)
    db.delete(8, "parents", 1)
    db.update(8, "parents", 2, id=7)
    db.flush(20)
    with db.lake.serve() as server:
        assert complete_rows(server, "children", at=hour(7.9)) == before
        assert complete_rows(server, "children", at=hour(8)) == expected


def test_a_cascade_passes_levels_composite_keys_and_columns_that_are_no_primary_key(db):
    db.create("a", "id,code", unique=["code"])
    db.create("b", "code,n", ForeignKey("code", "a", "code", CASCADE, CASCADE), key="code,n")
    db.create("c", "id,code,n", ForeignKey("code,n", "b", "code,n", CASCADE, CASCADE))
    db.insert(1, "a", (1, 5))
    db.insert(1, "b", (5, 1))
    db.insert(1, "c", (1, 5, 1), (2, 5, None))
    db.update(2, "a", 1, code=6)
    db.delete(3, "a", 1)
    db.flush(20)
    with db.lake.serve() as server:
        assert complete_rows(server, "b", at=hour(2)) == [(6, 1)]
        assert complete_rows(server, "c", at=hour(2)) == [(1, 6, 1), (2, 5, None)]
        assert complete_rows(server, "c", at=hour(3)) == [(2, 5, None)]


def test_a_table_that_refers_to_itself_loses_the_whole_subtree(db):
    db.create("nodes", "id,up", ForeignKey("up", "nodes", on_delete=CASCADE))
    db.insert(1, "nodes", (0, 0), (99, None), *((n, n - 1) for n in range(1, 15)))
    db.delete(2, "nodes", 0)
    db.flush(20)
    with db.lake.serve() as server:
        assert complete_rows(server, "nodes", at=hour(2)) == [(99, None)]


def test_a_cascade_goes_round_a_cycle(db):
    db.create("a", "id,b", ForeignKey("b", "b", on_delete=CASCADE))
    db.create("b", "id,a", ForeignKey("a", "a", on_delete=CASCADE))
    db.insert(1, "a", (1, None), (3, None))
    db.insert(1, "b", (1, 1))
    db.insert(1, "a", (2, 1))
    db.insert(1, "b", (2, 2))
    db.update(1, "a", 1, b=2)
    db.delete(2, "a", 1)
    db.flush(20)
    with db.lake.serve() as server:
        assert complete_rows(server, "a", at=hour(2)) == [(3, None)]
        assert complete_rows(server, "b", at=hour(2)) == []


def test_derived_changes_are_in_the_parents_transaction_and_say_so(db):
    moved = with_family(db).update(2, "parents", 2, id=7)
    deleted = db.delete(3, "parents", 7)
    db.flush(20)
    with db.lake.serve() as server:
        loaders = server.get(table="children", at=hour(2), provenance=True, where={"id": [10, 12]})
        assert sorted(columns(loaders, "id", "_metadata_source_loader_type")) == [(10, "cdc"), (12, "cascade")]
        assert columns(server.get(history="children", key=12), "parent", "_operation", "_derived") == [
            (2, "insert", False),
            (7, "update", True),
            (None, "delete", True),
        ]
        events = server.get(changes="children", from_=hour(1), to=hour(9), mode="all")
        assert columns(events, "parent", "METADATA$ACTION", "_changed_at", "_transaction", "_derived") == [
            (2, "DELETE", hour(2), moved, True),
            (7, "INSERT", hour(2), moved, True),
            (7, "DELETE", hour(3), deleted, True),
        ]
        assert (12, 7, 0) in server.rows("children", before_transaction=deleted)
        assert server.get(changes="children", from_=hour(1), to=hour(9), mode="append_only").num_rows == 0
        assert "_derived" not in server.get(history="parents", key=1).column_names


def test_replace_cascades_and_truncate_does_not(db, lake):
    with_family(db).delete(2, "parents", 1)
    db.insert(2, "parents", (1,))
    db.events.append(lake.ddl(3, "TRUNCATE TABLE parents", "parents"))
    db.flush(20)
    with lake.serve() as server:
        assert complete_rows(server, "children", at=hour(3)) == [(12, 2, 0), (13, None, 0)]


def test_a_key_acts_only_while_it_is_declared(db, lake):
    with_family(db)
    dropped = "ALTER TABLE children DROP FOREIGN KEY children_ibfk_1"
    db.events.append(lake.ddl(2, dropped, "children", db.described("children")))
    db.events.append(lake.event(3, "parents", {"id": 1}, None))
    added = f"ALTER TABLE children ADD {FOLLOWS.clause()}"
    db.events.append(lake.ddl(4, added, "children", db.described("children")))
    db.delete(5, "parents", 2)
    db.flush(20)
    with lake.serve() as server:
        assert complete_rows(server, "children", at=hour(5)) == [(10, 1, 0), (11, 1, 0), (13, None, 0)]


def test_a_key_follows_both_tables_through_renames(db, lake):
    with_family(db).flush(2)
    lake.write(
        [
            lake.ddl(3, "RENAME TABLE parents TO elders", "elders", ["id INT"]),
            lake.event(4, "elders", {"id": 1}, None),
            lake.ddl(5, "RENAME TABLE children TO kids", "kids", db.described("children")),
            lake.event(6, "elders", {"id": 2}, None),
            lake.tick(20),
        ]
    )
    with lake.serve() as server:
        assert complete_rows(server, "kids", at=hour(5)) == [(12, 2, 0), (13, None, 0)]
        assert complete_rows(server, "kids", at=hour(6)) == [(13, None, 0)]


@pytest.mark.parametrize("children_first", [True, False])
def test_a_server_that_logs_the_childrens_events_gets_none_derived(db, lake, children_first):
    with_family(db)
    changes = [("parents", {"id": 1}), *(("children", {"id": key, "parent": 1, "v": 0}) for key in (10, 11))]
    for table, row in reversed(changes) if children_first else changes:
        db.events.append(lake.event(2, table, row, None, gtid="one:1"))
    db.flush(20)
    with lake.serve() as server:
        events = server.get(changes="children", from_=hour(1), to=hour(9), mode="all", require_complete=True)
        assert sorted(columns(events, "id", "_derived")) == [(10, False), (11, False)]


def test_a_child_that_outlives_its_parent_shows_that_checks_were_off(db, lake):
    with_family(db).events.append(lake.event(2, "parents", {"id": 1}, None))
    db.update(5, "children", 10, v=1)
    db.flush(20)
    with lake.serve() as server:
        assert (11, 1, 0) in server.rows("children", at=hour(6))
        assert "foreign_key_checks=0" in reason(server, "children", 2) and not reason(server, "children", 1.5)


def test_a_parent_that_is_not_captured_flags_its_children(db):
    with_family(db).flush(20, leave_out=["parents"])
    with db.lake.serve() as server:
        assert "table.include.list" in reason(server, "children", 2)


def test_a_parent_event_that_was_set_aside_flags_its_descendants(db, lake):
    with_family(db).create("toys", "id,child", ForeignKey("child", "children", on_delete=CASCADE))
    db.insert(1, "toys", (1, 10))
    db.events.append(lake.event(4, "parents", {"id": "one"}, None))
    db.flush(20)
    with lake.serve() as server:
        for table in ("children", "toys"):
            assert "cascade from shop.parents" in reason(server, table, 4) and not reason(server, table, 3)


def test_a_delete_without_the_referenced_value_is_flagged(db, lake):
    db.create("parents", "id,code", unique=["code"])
    db.create("children", "id,code", ForeignKey("code", "parents", "code", CASCADE))
    db.insert(1, "parents", (1, 5))
    db.insert(1, "children", (1, 5))
    db.events.append(lake.event(2, "parents", {"id": 1}, None))
    db.flush(20)
    with lake.serve() as server:
        assert "binlog_row_image" in reason(server, "children", 2)


def test_text_that_is_equal_only_under_some_collations_is_flagged(db, lake):
    db.create("parents", "id VARCHAR(9)")
    db.create("children", "id,parent VARCHAR(9)", FOLLOWS)
    db.insert(1, "parents", ("one",), ("two",))
    db.insert(1, "children", (1, "one"))
    db.delete(2, "parents", "one")
    db.events.append(lake.event(2, "children", None, {"id": 2, "parent": "Twó"}))
    db.events.append(lake.event(3, "parents", {"id": "two"}, None))
    db.flush(20)
    with lake.serve() as server:
        assert complete_rows(server, "children", at=hour(2)) == [(2, "Twó")]
        assert "collation" in reason(server, "children", 3)


def test_a_child_written_in_the_parents_compressed_transaction_is_flagged(db, lake):
    with_family(db)
    place = {"pos": 90_000, "gtid": "one:1"}
    db.events.append(lake.event(2, "parents", {"id": 1}, None, **place))
    db.events.append(lake.event(2, "parents", None, {"id": 1}, **place))
    db.events.append(lake.event(2, "children", None, {"id": 14, "parent": 1, "v": 0}, **place))
    db.flush(2)
    with lake.serve() as server:
        assert "binlog_transaction_compression" in reason(server, "children", 2)


@pytest.mark.parametrize("is_cut_first", [True, False])
def test_a_cascade_in_a_window_through_a_row_that_the_export_may_lack(db, is_cut_first):
    with_family(db).create("toys", "id,child", ForeignKey("child", "children", on_delete=CASCADE))
    db.insert(8, "toys", (1, 10), (2, 12))
    if is_cut_first:
        db.export(10)
    db.delete(9, "parents", 1)
    if not is_cut_first:
        db.export(10)
    db.flush(20)
    with db.lake.serve() as server:
        assert complete_rows(server, "toys", at=hour(10)) == [(2, 12)]


def test_a_window_whose_outcome_depends_on_the_cut_is_flagged_until_the_next_export(db):
    with_family(db).update(8, "parents", 1, id=3)
    db.update(9, "parents", 2, id=1)
    db.export(10)
    db.export(15)
    db.flush(20)
    with db.lake.serve() as server:
        assert "export's window" in reason(server, "children", 10)
        assert complete_rows(server, "children", at=hour(15)) == db.rows("children")


def test_a_generated_column_over_a_cascaded_one_is_flagged(db):
    db.create("parents", "id")
    db.create("children", "id,parent,twice INT GENERATED ALWAYS AS (2 * parent) VIRTUAL", FOLLOWS)
    db.insert(1, "parents", (1,), (2,))
    db.insert(1, "children", (1, 1, 2), (2, 2, 4))
    db.delete(2, "parents", 1)
    db.update(3, "parents", 2, id=3)
    db.flush(20)
    with db.lake.serve() as server:
        assert "generated" in reason(server, "children", 3) and not reason(server, "children", 2)


def test_a_row_that_a_purge_has_blanked_flags_its_children(db, lake):
    db.create("parents", "id")
    db.create("children", "id,parent INT NOT NULL", FOLLOWS)
    db.create("toys", "id,child", ForeignKey("child", "children", on_delete=CASCADE))
    db.insert(1, "parents", (1,))
    db.insert(1, "children", (10, None), (11, 1))
    db.insert(1, "toys", (1, 10))
    db.delete(2, "parents", 1)
    db.flush(20)
    with lake.serve() as server:
        assert "purge" in reason(server, "toys", 2) and not reason(server, "toys", 1)


def test_the_tables_of_one_snapshot_are_one_state(db, lake):
    with_family(db)
    found = [event for event in db.events if "ddl" in event]
    for event in found:
        event["source"] |= {"snapshot": "true", "pos": 50}
    rows = [("children", {"id": 10, "parent": 1, "v": 0}), ("parents", {"id": 1})]
    reads = [
        lake.event(1 + index / 100, table, None, row, pos=50, snapshot="last" if index else "true") | {"op": "r"}
        for index, (table, row) in enumerate(rows)
    ]
    lake.write([*found, *reads, lake.event(2, "parents", {"id": 1}, None), lake.tick(20)])
    with lake.serve() as server:
        assert complete_rows(server, "children", at=hour(1.5)) == [(10, 1, 0)]
        assert complete_rows(server, "children", at=hour(2)) == []


def test_a_parent_is_not_taken_for_the_table_that_later_gets_its_name(db, lake):
    with_family(db).create("others", "id")
    found = [event for event in db.events if "ddl" in event]
    for event in found:
        event["source"] |= {"snapshot": "true", "pos": 50}
    rows = {"children": {"id": 10, "parent": 1, "v": 0}, "others": {"id": 1}, "parents": {"id": 1}}
    reads = [lake.event(1, table, None, row, pos=50, snapshot="last") | {"op": "r"} for table, row in rows.items()]
    later = [
        lake.event(2, "parents", {"id": 1}, None),
        lake.ddl(3, "RENAME TABLE parents TO elders", "elders", ["id INT"]),
        lake.ddl(4, "RENAME TABLE others TO parents", "parents", ["id INT"]),
    ]
    lake.write([*found, *reads, *later, lake.tick(20)])
    with lake.serve() as server:
        assert complete_rows(server, "children", at=hour(2)) == []


def test_a_late_event_of_the_parent_corrects_the_children(db):
    with_family(db).flush(20)
    with db.lake.serve() as server:
        assert len(server.rows("children")) == 4
        db.lake.write([db.lake.event(20, "parents", {"id": 1}, None), db.lake.tick(21)])
        eventually(lambda: server.rows("children") == [(12, 2, 0), (13, None, 0)])


def test_cli_an_erased_row_stays_hidden_when_a_cascade_moves_it(db):
    db.create("parents", "id")
    db.create("children", "parent,n,v", FOLLOWS, key="parent,n")
    db.insert(1, "parents", (1,))
    db.insert(1, "children", (1, 1, 77), (1, 2, 78))
    db.update(2, "parents", 1, id=5)
    db.flush(20)
    with db.lake.serve() as server:
        assert server.cli("erase", "children", "1", "1").returncode == 0
        assert server.rows("children") == [(5, 2, 78)]


def test_sql_a_stream_on_the_child_gives_what_cascaded(db):
    with_family(db).flush(2)
    with db.lake.serve() as server:
        sql = Database(server)
        sql("create stream s on table shop.children")
        db.insert(3, "parents", (3,))
        db.flush(4)
        eventually(lambda: (3,) in server.rows("parents"))
        assert sql("select system$stream_has_data('s')") == [(False,)]
        db.update(5, "parents", 2, id=7)
        db.flush(6)
        eventually(lambda: sql.changes("s") == [(12, 2, 0, "DELETE", True), (12, 7, 0, "INSERT", True)])
        assert sql("select system$stream_has_data('s')") == [(True,)]
        sql.consume("s")
        assert sql.changes("s") == []


def test_sql_an_append_only_stream_at_an_instant_is_cut_by_effective_time(lake):
    lake.write([lake.event(1, "t", None, {"id": 1}), lake.event(2.2, "t", None, {"id": 2})])
    lake.write([lake.event(2, "t", None, {"id": 3}), lake.tick(9)])
    with lake.serve() as server:
        sql = Database(server)
        sql("create stream a on table shop.t at(timestamp => '2025-10-01 02:06') append_only = true")
        assert server.rows("t", at=hour(2.1)) == [(1,)]
        assert sql.changes("a") == [(2, "INSERT", False), (3, "INSERT", False)]
