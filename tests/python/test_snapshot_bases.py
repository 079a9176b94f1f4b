"""A whole snapshot is a base. The others only add rows, and a connector that begins anew leaves a gap."""

import pyarrow as pa
import pytest

from support.lake import hour
from support.server import Server, eventually
from support.snapshots import blocking, complete_rows, read_events, receipt, rows, start, why_incomplete


def serve(lake):
    """The source has no exports."""
    return Server("serve", "--changes", lake.changes, "--state", lake.state, env={"SNAPFLIGHT_POLL_INTERVAL": "50ms"})


def update(lake, at, key, old, new):
    return lake.event(at, "t", {"id": key, "v": old}, {"id": key, "v": new})


def with_reset(lake):
    """Row 2 is deleted and row 3 changed between hours 3 and 10, while the connector is away."""
    events = [*start(lake, 1, {"t": rows(_1=1, _2=2, _3=3)}), update(lake, 2, 1, 1, 10), lake.tick(3)]
    events += [*start(lake, 10, {"t": rows(_1=10, _3=30)}), lake.event(11, "t", None, {"id": 4, "v": 4}), lake.tick(20)]
    lake.write(events)
    return events


def test_a_second_snapshot_replaces_the_rows_and_marks_the_gap_before_it(lake):
    with_reset(lake)
    with serve(lake) as server:
        assert complete_rows(server, "t", 3) == [(1, 10), (2, 2), (3, 3)]
        assert "lost its place" in why_incomplete(server, "t", 4)
        assert complete_rows(server, "t", 10) == [(1, 10), (3, 30)]
        assert complete_rows(server, "t", 12) == [(1, 10), (3, 30), (4, 4)]
        assert len(receipt(server, "t", 12)["gaps"]) == 1
        assert server.get(coverage="t")["complete"].to_pylist() == [True, False, True]


def test_a_column_that_was_dropped_before_a_snapshot_stays_gone(lake):
    events = [
        lake.ddl(0, "create table t (id int primary key, v int, old int)", "t", ["id INT", "v INT", "old INT"]),
        lake.event(1, "t", None, {"id": 1, "v": 1, "old": 1}),
        lake.ddl(2, "alter table t drop old", "t", ["id INT", "v INT"]),
    ]
    lake.write([*events, *start(lake, 10, {"t": rows(_1=1)}), lake.tick(20)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 12) == [(1, 1)]


def test_changes_and_history_cross_a_snapshot(lake):
    with_reset(lake)
    with serve(lake) as server:
        net = server.get(changes="t", from_=hour(3), to=hour(12), require_complete=True).to_pylist()
        assert sorted((row["id"], row["v"], row["METADATA$ACTION"]) for row in net) == [
            (2, 2, "DELETE"),
            (3, 3, "DELETE"),
            (3, 30, "INSERT"),
            (4, 4, "INSERT"),
        ]
        every = server.get(changes="t", from_=hour(1), to=hour(12), mode="append_only")
        assert every["id"].to_pylist() == [4] and every.schema.metadata[b"complete"] == b"false"
        versions = server.get(history="t", key=2).to_pylist()
        assert [(row["v"], row["_valid_from"]) for row in versions] == [(2, hour(1)), (None, hour(10))]


def test_redelivered_snapshots_change_nothing(lake):
    lake.write(reversed(with_reset(lake)))
    with serve(lake) as server:
        assert complete_rows(server, "t", 3) == [(1, 10), (2, 2), (3, 3)]
        assert complete_rows(server, "t", 12) == [(1, 10), (3, 30), (4, 4)]


def test_an_event_that_is_dated_before_the_snapshot_ahead_of_it_still_counts(lake):
    events = [*start(lake, 1, {"t": rows(_1=1, _2=2)}), lake.tick(2), *start(lake, 10, {"t": rows(_1=1, _3=3)})]
    lake.write([*events, update(lake, 9.999, 1, 1, 10), lake.tick(20)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 11) == [(1, 10), (3, 3)]


@pytest.mark.parametrize("delay_of_definitions", [0, 200_000])
def test_a_snapshot_may_find_another_key(lake, delay_of_definitions):
    events = [*start(lake, 1, {"t": rows(_1=1)}), lake.tick(2)]
    twins = [{"id": 1, "v": 1}, {"id": 1, "v": 2}]
    second = start(lake, 10, {"t": twins}, key=("id", "v"))
    for event in second:
        event["source"]["ts_us"] += delay_of_definitions if "ddl" in event else 0
    lake.write([*events, *second, lake.tick(20)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 11) == [(1, 1), (1, 2)]


def test_a_restart_with_no_data_is_flagged_until_an_export_that_is_clear_of_it(lake):
    lake.export(5, t={"id": [1, 2], "v": [1, 2]})
    lake.export(12, t={"id": [1], "v": [1]})
    lake.export(28, t={"id": [1], "v": [1]})
    lake.write([*start(lake, 1, {"t": []}), lake.tick(6), *start(lake, 10, {"t": []}), lake.tick(30)])
    with lake.serve() as server:
        assert complete_rows(server, "t", 6) == [(1, 1), (2, 2)]
        assert all("lost its place" in why_incomplete(server, "t", at) for at in (7, 11, 13))
        assert complete_rows(server, "t", 29) == [(1, 1)]
        assert set(server.get(verify="t", from_=hour(0))["outcome"].to_pylist()) == {"not compared"}


def test_an_export_whose_window_holds_a_gap_gives_way_to_the_snapshot_after_it(lake):
    lake.export(12, t={"id": [1, 3, 4], "v": [10, 30, 4]})
    with_reset(lake)
    with lake.serve() as server:
        assert complete_rows(server, "t", 13) == [(1, 10), (3, 30), (4, 4)]


def test_a_table_that_was_only_found_is_unknown_until_it_is_truncated(lake):
    events = [*start(lake, 1, {"t": []}), update(lake, 2, 1, 1, 10), lake.ddl(5, "TRUNCATE TABLE t")]
    lake.write([*events, lake.event(6, "t", None, {"id": 2, "v": 2}), lake.tick(9)])
    with serve(lake) as server:
        assert "may have had rows" in why_incomplete(server, "t", 3)
        assert complete_rows(server, "t", 7) == [(2, 2)]


def test_a_table_that_a_whole_snapshot_found_empty_is_empty(lake):
    events = [*start(lake, 1, {"t": [], "u": rows(_1=1)}), lake.event(3, "t", None, {"id": 1, "v": 1})]
    lake.write([*events, lake.tick(9)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 2) == [] and complete_rows(server, "t", 4) == [(1, 1)]
        assert any("sent no row" in assumed for assumed in receipt(server, "t", 2)["assumes"])


def test_an_incremental_snapshot_shows_no_start(lake):
    events = [lake.tick(0), lake.event(2, "t", None, {"id": 1, "v": 1}, snapshot="incremental") | {"op": "r"}]
    lake.write([*events, lake.tick(9)])
    with serve(lake) as server:
        assert server.rows("t", at=hour(5)) == [(1, 1)] and "may have had rows" in why_incomplete(server, "t", 5)


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (None, [(1, 1), (2, 2), (3, 30)]),
        ({"additional-conditions": [{"data-collection": "shop.t", "filter": "id <> 2"}]}, [(1, 1), (2, 2), (3, 30)]),
        ({}, [(1, 1), (3, 30)]),
    ],
)
def test_a_blocking_snapshot_is_a_base_only_if_its_signal_shows_no_filter(lake, signal, expected):
    events = [*start(lake, 1, {"t": rows(_1=1, _2=2, _3=3)}), lake.tick(2)]
    lake.write([*events, *blocking(lake, 5, "t", rows(_1=1, _3=30), signal), lake.tick(9)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 4) == [(1, 1), (2, 2), (3, 3)]
        assert complete_rows(server, "t", 6) == expected


def test_a_blocking_snapshot_ends_the_doubt_about_a_found_table_only_if_it_is_whole(lake):
    events = [*start(lake, 1, {"t": []}), *blocking(lake, 3, "t", rows(_1=1))]
    lake.write([*events, *blocking(lake, 5, "t", rows(_1=1, _2=2), {}), lake.tick(9)])
    with serve(lake) as server:
        assert "may have had rows" in why_incomplete(server, "t", 4)
        assert complete_rows(server, "t", 6) == [(1, 1), (2, 2)]


def test_a_snapshot_is_no_base_until_its_last_row_has_come(lake):
    lake.write([*start(lake, 1, {"t": rows(_1=1, _2=2)}), lake.tick(2)])
    *most, last = start(lake, 10, {"t": rows(_1=1, _3=3, _4=4)})
    lake.write([*most, lake.tick(20)])
    with serve(lake) as server:
        with pytest.raises(pa.ArrowException, match="lost its place"):
            complete_rows(server, "t", 11)
        lake.write([last])
        eventually(lambda: complete_rows(server, "t", 11) == [(1, 1), (3, 3), (4, 4)])


def test_an_older_connector_marks_only_the_last_row_of_all(lake):
    def snapshot(at, t, u):
        place = {"pos": lake.source(at, None)["pos"], "server_id": 0}
        events = read_events(lake, at, "t", t, "true", **place) + read_events(lake, at, "u", u, "true", **place)
        for event in events:
            event["source"]["snapshot"] = "last" if event is events[-1] else "true"
        return events

    events = [*snapshot(1, rows(_1=1, _2=2), rows(_1=1)), lake.tick(2)]
    lake.write([*events, *snapshot(10, rows(_2=2, _3=3), rows(_1=1)), lake.tick(20)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 1.5) == [(1, 1), (2, 2)]
        assert complete_rows(server, "t", 11) == [(2, 2), (3, 3)]


def test_rows_of_an_earlier_table_are_no_proof_that_a_shadow_table_was_captured(lake):
    def swap(at):
        return lake.ddl(at, f"RENAME TABLE t TO old{at}, shadow TO t", "t", ["id INT", "v INT"])

    def create(at, name):
        return lake.ddl(at, f"CREATE TABLE {name} (id int primary key, v int)", name, ["id INT", "v INT"])

    events = [create(1, "t"), create(2, "shadow"), lake.event(3, "shadow", None, {"id": 1, "v": 1}), swap(4)]
    lake.write([*events, create(5, "shadow"), swap(6), lake.tick(9)])
    with serve(lake) as server:
        assert complete_rows(server, "t", 5) == [(1, 1)]
        with pytest.raises(pa.ArrowException, match="rows are not known"):
            complete_rows(server, "t", 7)


def test_a_history_starts_where_a_schema_snapshot_first_defines_its_table(lake):
    found = [
        lake.ddl(1, "DROP TABLE IF EXISTS `shop`.`tags`", "tags"),
        lake.ddl(1.01, "DROP DATABASE IF EXISTS `shop`"),
        lake.ddl(1.02, "CREATE DATABASE `shop`"),
        lake.ddl(1.1, "CREATE TABLE `tags` (id bigint primary key, name text)", "tags", ["id BIGINT", "name TEXT"]),
    ]
    for change in found:
        change["source"] |= {"snapshot": "true", "pos": 50, "gtid": None}
    lake.write([*found, lake.event(2, "tags", None, {"id": 1, "name": "new"}), lake.tick(3)])
    with lake.serve() as server:
        history = server.get(history="tags", key=1)
        assert history.select(["name", "_operation"]).to_pylist() == [{"name": "new", "_operation": "insert"}]
