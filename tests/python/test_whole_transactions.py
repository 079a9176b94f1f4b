"""What END markers, heartbeats and the names of a sink's files show about the events that have arrived."""

import pyarrow as pa
import pytest

from support.binlog import create, doubt, heartbeat, row, transaction
from support.lake import hour
from support.server import eventually

MINUTE = 1 / 60


def insert(table, key):
    return (table, None, row(key))


def test_the_newest_transaction_is_not_known_to_be_whole_until_a_later_event(lake):
    create(lake, "t")
    lake.write([lake.event(1, *insert("t", 1))])
    with lake.serve() as server:
        assert doubt(server, at=hour(1))
        assert server.rows("t", require_complete=True) == [(1, "a")]
    lake.write([lake.tick(2)])
    with lake.serve() as server:
        assert not doubt(server, at=hour(1))


@pytest.mark.parametrize("has_gtid", [True, False])
def test_an_end_marker_closes_its_instant_unless_another_transaction_can_share_it(lake, has_gtid):
    create(lake, "t")
    events, end = transaction(lake, 1, insert("t", 1), insert("t", 2), has_gtid=has_gtid)
    lake.write([*events, end])
    with lake.serve() as server:
        assert bool(doubt(server, at=hour(1))) != has_gtid
    lake.write([lake.event(1, *insert("t", 3))])
    with lake.serve() as server:
        assert doubt(server, at=hour(1))


@pytest.mark.parametrize("has_gtid", [True, False])
@pytest.mark.parametrize("second_table", ["t", "u"])
def test_a_partial_transaction_is_left_out_of_the_latest_state(lake, second_table, has_gtid):
    create(lake, "t", "u")
    lake.write([lake.event(1, *insert("t", 1))])
    (first, second), end = transaction(lake, 2, insert("t", 2), insert(second_table, 3), has_gtid=has_gtid)
    lake.write([first, first, end])
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(1, "a")]
        assert "END marker" in doubt(server, at=hour(2))
    for events in [second], [end, first]:
        lake.write(events)
        with lake.serve() as server:
            rows = server.rows("t", require_complete=True) + server.rows("u", require_complete=True)
            assert rows == [(1, "a"), (2, "a"), (3, "a")]


def test_a_late_topic_flags_its_table_alone_and_its_notes_stay_few(lake):
    create(lake, "t", "u")
    made = [transaction(lake, 1 + key * MINUTE, insert("t", key), insert("u", key)) for key in range(300)]
    lake.write(events[0] for events, _ in made)
    lake.write(end for _, end in made)
    with lake.serve() as server:
        assert not doubt(server, "t", at=hour(3))
        assert not doubt(server, "u", at=hour(0.5))
        assert "END marker" in doubt(server, "u", at=hour(3))
    assert all(path.read_text().count('"expected"') <= 32 for path in lake.state.glob("sources/main/commits/*"))
    for part in made[:100], made[100:]:
        lake.write(events[1] for events, _ in part)
        with lake.serve() as server:
            assert not doubt(server, "u", at=hour(1.5))
            assert bool(doubt(server, "u", at=hour(5))) == (part[-1] != made[-1])


def test_a_lost_transaction_is_flagged_until_the_next_export(lake):
    create(lake, "t")
    made = [transaction(lake, at, insert("t", at)) for at in (1, 2, 3)]
    lake.write([*made[0][0], *made[2][0], *(end for _, end in made), lake.tick(20)])
    lake.export(10, t={"id": [1, 2, 3], "v": ["a"] * 3})
    with lake.serve() as server:
        assert "END marker" not in doubt(server, at=hour(1.5))
        assert "END marker" in doubt(server, at=hour(4))
        assert len(server.rows("t", require_complete=True)) == 3


def test_markers_are_not_held_against_events_that_do_not_name_their_transactions(lake):
    create(lake, "t")
    (event,), end = transaction(lake, 1, insert("t", 1), has_gtid=False)
    lake.write([end])
    lake.serve().kill()
    lake.write([event | {"transaction": None}, lake.tick(2)])
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(1, "a")]


def test_only_a_heartbeat_with_a_position_moves_the_watermark(lake):
    create(lake, "t")
    lake.write([lake.event(1, *insert("t", 1)), {"ts_ms": int(hour(9).timestamp()) * 1000}])
    with lake.serve() as server:
        assert doubt(server, at=hour(1))
    lake.write([heartbeat(lake, 9)])
    with lake.serve() as server:
        assert server.rows("t", at=hour(9), require_complete=True) == [(1, "a")]
        assert doubt(server, at=hour(10))


def test_a_heartbeat_within_a_transaction_does_not_close_it(lake):
    create(lake, "t")
    event = lake.event(1, *insert("t", 1))
    lake.write([event, heartbeat(lake, 1, pos=event["source"]["pos"])])
    with lake.serve() as server:
        assert doubt(server, at=hour(1))
    lake.write([heartbeat(lake, 1)])
    with lake.serve() as server:
        assert not doubt(server, at=hour(1))


@pytest.mark.parametrize("name", ["main.shop.t+0+{:010}.json", "main.shop.t-0-{}"])
def test_a_missing_file_shows_by_the_offsets_until_it_comes(lake, name):
    create(lake, "t", "u")
    events = [lake.event(key, *insert("t", key)) for key in range(1, 7)]
    for offset in 0, 4:
        lake.write(events[offset : offset + 2], name.format(offset))
    with lake.serve() as server:
        assert "main.shop.t+0 is missing" in doubt(server, at=hour(5))
        assert doubt(server, at=hour(1)) == doubt(server, "u", at=hour(5)) == ""
    lake.write(events[2:4], name.format(2))
    with lake.serve() as server:
        assert len(server.rows("t", require_complete=True)) == 6


def test_tombstones_that_a_sink_leaves_out_are_no_missing_file(lake):
    create(lake, "t")
    lake.write([lake.event(1, *insert("t", 1)), lake.event(2, "t", row(1), None)], "main.shop.t+0+0.json")
    lake.write([lake.event(3, *insert("t", 2))], "main.shop.t+0+3.json")
    with lake.serve() as server:
        assert server.rows("t", require_complete=True) == [(2, "a")]


@pytest.mark.parametrize(
    "query",
    [
        "select * from invoices",
        "select * from history('invoices', 1)",
        "select * from invoices changes(information => default) at(timestamp => '2025-10-01 05:00')",
        "create stream s on table invoices at(timestamp => '2025-10-01 05:00'); select * from s",
    ],
)
def test_sql_that_names_no_end_shows_all_that_has_arrived(lake, query):
    with lake.with_invoices().serve() as server:
        assert server.sql(query, require_complete=True)


@pytest.mark.parametrize("in_own_file", [False, True])
@pytest.mark.parametrize("table", ["t", "other"])
@pytest.mark.parametrize(("overtaken_at", "is_served"), [(28.1, True), (28, False)])
def test_a_read_before_a_transaction_that_outlasts_an_export_has_what_overtook_it(
    lake, overtaken_at, is_served, table, in_own_file
):
    lake.export(4, t={"id": [1]})
    lake.export(28, t={"id": [1, 2]})
    earlier = [lake.tick(0), lake.event(5, "t", None, {"id": 2})]
    overtaking = lake.event(overtaken_at, "t", None, {"id": 3})
    slow = lake.event(27.9, table, None, {"id": 4})
    lake.write(earlier if in_own_file else [*earlier, overtaking])
    with lake.serve("--no-verify") as server:
        lake.write([*([overtaking] if in_own_file else []), slow, lake.tick(29)])
        eventually(lambda: not doubt(server, at=hour(28.5)))
        request = {"before_transaction": slow["source"]["gtid"]}
        if is_served:
            assert server.rows("t", require_complete=True, **request) == [(1,), (2,), (3,)]
        else:
            assert "still open" in doubt(server, **request)


def test_events_of_an_earlier_day_lack_a_column_that_their_file_brings_later(lake):
    lake.export(4, t={"id": [1]})
    lake.export(28, t={"id": [1, 2]})
    lake.export(52, t={"id": [1, 2, 3], "size": pa.array([None, None, 7], pa.int32())}, types={"size": "int"})
    first = [lake.tick(0), lake.event(5, "t", None, {"id": 2})]
    added = lake.ddl(30, "ALTER TABLE t ADD COLUMN size int", "t", ["id BIGINT", "size INT"])
    lake.write([*first, added, lake.event(31, "t", None, {"id": 3, "size": 7}), lake.tick(53)])
    with lake.serve() as server:
        events = server.get(changes="t", from_=hour(4), to=hour(52), mode="all")
    assert events.select(["id", "size"]).to_pylist() == [{"id": 2, "size": None}, {"id": 3, "size": 7}]
