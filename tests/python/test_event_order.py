"""Events whose coordinates or times do not mean what they seem to, and input that is no event of MySQL's."""

import pyarrow as pa
import pytest

from support.binlog import compressed, create, doubt, row
from support.lake import hour

WRAP = 2**32
YEAR = 24 * 365

COMPRESSED = {
    "insert, update and delete": (
        [[(None, row(1)), (None, row(2)), (None, row(3))], [(row(3), row(3, "b"))], [(row(2), None)]],
        [(1, "a"), (3, "b")],
    ),
    "rows replaced in another order": (
        [
            [(None, row(1)), (None, row(2))],
            [(row(1), None), (row(2), None)],
            [(None, row(2, "b")), (None, row(1, "b"))],
        ],
        [(1, "b"), (2, "b")],
    ),
    "the same update twice": (
        [[(None, row(1))], [(row(1), row(1, "b"))], [(row(1, "b"), row(1))], [(row(1), row(1, "b"))]],
        [(1, "b")],
    ),
}


@pytest.mark.parametrize("delivery", ["once", "twice", "a file for each event"])
@pytest.mark.parametrize("name", COMPRESSED)
def test_a_compressed_transaction_keeps_the_order_of_its_statements(lake, name, delivery):
    statements, rows = COMPRESSED[name]
    create(lake, "t")
    events = compressed(lake, 1, *statements)
    files = {"once": [events], "twice": [events, events], "a file for each event": [[event] for event in events]}
    for file in files[delivery]:
        lake.write(file)
        lake.serve().kill()
    lake.write([lake.tick(2)])
    with lake.serve() as server:
        assert server.rows("t", at=hour(1), require_complete=True) == rows
        changes = server.get(changes="t", from_=hour(0.5), to=hour(1), mode="all")
        assert len(changes) == sum(bool(event["before"]) + bool(event["after"]) for event in events)


@pytest.mark.parametrize("later", [1, 1.5])
@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_position_that_wraps_keeps_its_order(lake, later, is_one_file):
    create(lake, "t")
    before = [lake.event(1, "t", None, row(1), pos=WRAP - 300)]
    after = [lake.event(later, "t", row(1), row(1, "b"), pos=50), lake.event(1.7, "t", row(1, "b"), row(1, "c"))]
    for events in [before + after] if is_one_file else [before, after]:
        lake.write(events)
        lake.serve().kill()
    lake.write([lake.tick(2, file="mysql-bin-changelog.000002")])
    with lake.serve() as server:
        assert server.rows("t", at=hour(1.6), require_complete=True) == [(1, "b")]
        assert server.rows("t", require_complete=True) == [(1, "c")]


def test_a_transaction_that_wraps_past_its_own_start_is_flagged(lake):
    create(lake, "t")
    lake.write(lake.event(1, "t", None, row(key), pos=pos) for key, pos in enumerate([500, WRAP - 300, 200, 900]))
    with lake.serve() as server:
        assert "4 GiB" in doubt(server)


@pytest.mark.parametrize("other", [{"server_id": 2, "name": "one"}, {"name": "two"}])
def test_the_events_of_two_servers_are_flagged_where_they_meet(lake, other):
    create(lake, "t", "own")
    lake.write([lake.event(1, "t", None, row(1), name="one"), lake.event(2, "t", None, row(2), **other)])
    lake.write([lake.event(3, "own", None, row(1), name="one")])
    with lake.serve() as server:
        assert "two servers" in doubt(server, at=hour(2))
        assert doubt(server, at=hour(1.5)) == doubt(server, "own") == ""


def test_a_switch_to_another_server_stays_complete(lake):
    create(lake, "t")
    green = {"name": "green", "server_id": 2, "file": "green.000001"}
    lake.write([lake.event(1, "t", None, row(1), name="blue", file="mysql-bin-changelog.000002")])
    lake.write([lake.event(2, "t", row(1), row(1, "b"), **green), lake.tick(3, **green)])
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(1, "b")]


@pytest.mark.parametrize(("at", "seen"), [(11, 2), (100 * YEAR, 2), (100 * YEAR, 100 * YEAR)])
def test_an_event_from_the_future_is_set_aside(lake, at, seen):
    create(lake, "t", "other")
    early = lake.event(at, "t", None, row(2)) | {"ts_ms": int(hour(seen).timestamp()) * 1000}
    lake.write([lake.event(1, "t", None, row(1)), early, lake.event(3, "t", row(1), None)])
    with lake.serve() as server:
        assert "in the future" in doubt(server)
        assert server.rows("t", at=hour(3)) == []
        assert "arrived only up to 2025-10-01T03" in doubt(server, "other", at=hour(4))


def test_a_snapshot_that_is_dated_in_another_zone_takes_the_connectors_time(lake):
    read = lake.event(10, "t", None, row(1), snapshot="last") | {"op": "r", "ts_ms": int(hour(1).timestamp()) * 1000}
    lake.write([read, lake.event(2, "t", row(1), row(1, "b")), lake.tick(3)])
    with lake.serve() as server:
        assert server.rows("t", at=hour(1.5), require_complete=True) == [(1, "a")]


@pytest.mark.parametrize(("time", "form"), [("2025-10-01T01:00:00Z", "text"), (1759280400000.0, "a float")])
def test_a_time_that_is_no_whole_number_is_named_as_the_cause(lake, time, form):
    create(lake, "t")
    for table in ("t", "new"):
        event = lake.event(1, table, None, row(1))
        lake.write([event | {"source": event["source"] | {"ts_ms": time}}, lake.tick(2)])
    with lake.serve() as server:
        assert f"source.ts_ms is {form}" in doubt(server)
        with pytest.raises(pa.ArrowException, match=f"shop.new was set aside.*source.ts_ms is {form}"):
            server.get(table="new")


def test_the_events_of_postgresql_are_refused_by_name(lake):
    lake.write(lake.event(1, "t", None, row(1), connector="postgresql", schema=name, lsn=7) for name in "ab")
    with lake.serve() as server, pytest.raises(pa.ArrowException, match="PostgreSQL"):
        server.get(table="t")


def test_a_notification_is_no_reject(lake):
    create(lake, "t")
    details = {"connector_name": "main"}
    notice = {"id": "7", "aggregate_type": "Initial Snapshot", "type": "STARTED", "additional_data": details}
    lake.write([notice | {"timestamp": 1759280400000}, {"payload": notice}], "notifications.json")
    lake.write([lake.event(1, "t", None, row(1))])
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(1, "a")]


def test_the_empty_object_that_snowflake_stores_for_a_tombstone_is_no_reject(lake):
    create(lake, "t")
    lake.write({"RECORD_CONTENT": content} for content in [lake.event(1, "t", None, row(1)), {}])
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(1, "a")]


def test_a_topic_of_unreadable_files_adds_one_reject_for_each(lake):
    for number in range(30):
        lake.write_bytes(f"noise+0+{number}.json", b"no event\n" * 50)
    with lake.serve() as server:
        assert len(server.get(rejects=True)) == 200 + 20
