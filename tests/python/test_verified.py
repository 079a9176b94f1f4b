"""What a receipt says is verified and assumed, and what verifying by default flags."""

import pyarrow as pa
import pytest

from support.lake import hour
from support.server import eventually
from support.snapshots import complete_rows, receipt, why_incomplete


def test_a_range_is_verified_once_the_next_export_confirms_it(lake):
    with lake.with_invoices().serve() as server:
        eventually(lambda: receipt(server, "invoices", 9)["verified"])
        confirmed, newest = receipt(server, "invoices", 9), receipt(server, "invoices", 31)
        assert newest["complete"] and not newest["verified"]
        assert any("verifying a later export" in text for text in set(newest["assumes"]) - set(confirmed["assumes"]))
        assert any("--primary-key" in text for text in confirmed["assumes"])


def test_a_ceiling_hides_that_a_later_export_confirmed_the_range(lake):
    with lake.with_invoices().serve() as server:
        eventually(lambda: receipt(server, "invoices", 9)["verified"])
        hidden = receipt(server, "invoices", 9, ceiling=hour(20))
        assert not hidden["verified"] and hidden["assumes"] == receipt(server, "invoices", 31)["assumes"]


def test_an_old_range_is_verified_when_it_is_read(lake):
    for day in range(6):
        lake.export(24 * day + 4, t={"id": [1]})
    lake.write([lake.tick(0), lake.tick(200)])
    with lake.serve() as server:
        eventually(lambda: receipt(server, "t", 5)["verified"])


def test_a_table_that_changes_with_no_events_is_flagged_up_to_the_present(lake):
    lake.export(4, left_out={"id": [1], "v": [1]}, quiet={"id": [1]})
    lake.export(28, left_out={"id": [1], "v": [2]}, quiet={"id": [1]})
    lake.write([lake.tick(0), lake.tick(60)])
    with lake.serve() as server:
        eventually(lambda: "with no events" in why_incomplete(server, "left_out"))
        assert why_incomplete(server, "left_out", 5) and complete_rows(server, "quiet", 50) == [(1,)]

        lake.export(76, left_out={"id": [1], "v": [3]})
        lake.write([lake.event(61, "left_out", {"id": 1, "v": 2}, {"id": 1, "v": 3}), lake.tick(80)])
        eventually(lambda: complete_rows(server, "left_out", 77) == [(1, 3)])


def test_an_export_is_not_compared_before_the_changes_reach_it(lake):
    lake.export(4, t={"id": [1]})
    lake.export(28, t={"id": [1, 2]})
    lake.write([lake.tick(0), lake.tick(10)])
    with lake.serve() as server:
        assert server.get(verify="t")["outcome"].to_pylist() == ["not compared"]
        assert complete_rows(server, "t", 9) == [(1,)]


def test_a_column_that_only_the_later_export_has_raises_no_alarm(lake):
    lake.export(4, t={"id": [1]})
    lake.export(28, t={"id": [1], "added": [5]})
    lake.write([lake.tick(0), lake.tick(40)])
    with lake.serve() as server:
        assert server.get(verify="t")["outcome"].to_pylist() == ["not compared"]
        assert complete_rows(server, "t", 30) == [(1, 5)]


def test_only_a_read_that_names_the_newest_instant_needs_its_transaction_proved_whole(lake):
    lake.export(4, t={"id": [1]})
    lake.write([lake.tick(0), lake.event(6, "t", None, {"id": 2})])
    with lake.serve() as server:
        latest = receipt(server, "t", require_complete=True)
        assert any("newest transaction" in text for text in latest["assumes"])
        assert len(server.get(changes="t", from_=hour(5), require_complete=True)) == 1
        for named in ({"at": hour(6)}, {"as_of": hour(6)}):
            with pytest.raises(pa.ArrowException, match="arrived whole"):
                server.get(table="t", require_complete=True, **named)
        lake.write([lake.tick(7)])
        eventually(lambda: complete_rows(server, "t", 6) == [(1,), (2,)])
