"""Snapshots through plain pyarrow."""

import json

import pyarrow as pa
import pytest
from pyarrow import flight

from support.lake import hour
from support.server import eventually

TABLE = "shop.invoices"


def receipt(table):
    return json.loads(table.schema.metadata[b"receipt"])


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"at": hour(4)}, [(1, "draft"), (2, "sent")]),
        ({"at": hour(6)}, [(1, "sent"), (2, "sent")]),
        ({"before": hour(6)}, [(1, "draft"), (2, "sent")]),
        ({"from_": "2025-10-01 17:00:00:000 +0900"}, [(1, "sent"), (2, "sent"), (3, "draft")]),
        ({"at": "2025-10-01 19:00", "time_zone": "Asia/Tokyo"}, [(1, "sent"), (3, "draft")]),
        ({}, [(1, "paid"), (3, "draft")]),
        ({"at": hour(9), "where": {"status": "draft"}}, [(3, "draft")]),
        ({"at": hour(9), "where": {"ID": [2, 3, 4]}, "columns": ["status"]}, [("draft",), ("sent",)]),
        ({"at": hour(6), "where": {"id": 1}, "columns": ["_raw"]}, [('{"id":1,"status":"sent"}',)]),
    ],
)
def test_a_request_gives_the_rows_of_its_instant(invoices, request_, expected):
    assert invoices.rows(TABLE, **request_) == expected


def test_provenance_tells_exported_rows_from_changed_ones(invoices):
    assert invoices.rows(TABLE, at=hour(7), columns=["id"], provenance=True) == [
        (1, hour(6), "cdc"),
        (2, hour(4), "aurora_cluster_export"),
    ]


def test_a_series_leaves_out_and_lists_the_instants_before_the_first_export(invoices):
    table = invoices.get(table=TABLE, from_=hour(0), to=hour(36), interval="12 hours", where={"id": 1})
    assert [(row["snapshot_timestamp"], row["status"]) for row in table.to_pylist()] == [
        (hour(12), "sent"),
        (hour(24), "sent"),
        (hour(36), "paid"),
    ]
    assert (receipt(table)["skipped"], receipt(table)["exports"]) == (["2025-10-01T00:00:00Z"], ["task-28", "task-4"])


def test_an_answer_past_the_watermark_is_flagged_or_refused(invoices):
    assert invoices.get(table=TABLE, at=hour(47.9)).schema.metadata[b"complete"] == b"true"
    late = invoices.get(table=TABLE, at=hour(49)).schema.metadata
    assert late[b"complete"] == b"false" and b"2025-10-03T00:00:00Z" in late[b"reason"]
    with pytest.raises(pa.ArrowException, match="incomplete: "):
        invoices.get(table=TABLE, at=hour(49), require_complete=True)


def test_listing_schema_info_and_stream_agree(invoices):
    listed = {info.descriptor.path[0].decode(): info for info in invoices.flight.list_flights()}
    descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": TABLE}))
    info = invoices.flight.get_flight_info(descriptor)
    table = invoices.flight.do_get(info.endpoints[0].ticket).read_all()
    assert table.schema == info.schema == listed[TABLE].schema == invoices.flight.get_schema(descriptor).schema
    assert table.column_names == ["snapshot_timestamp", "id", "status"]


def test_a_ticket_keeps_its_rows_while_polling_finds_new_files(lake):
    with lake.with_invoices().serve() as server:
        descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": TABLE, "where": {"id": [3, 4]}}))
        ticket = server.flight.get_flight_info(descriptor).endpoints[0].ticket
        lake.write([lake.event(50, "invoices", None, {"id": 4, "status": "draft"})])
        eventually(lambda: len(server.rows(TABLE)) == 3)
        assert server.flight.do_get(ticket).read_all()["id"].to_pylist() == [3]
        lake.export(52, invoices={"id": [4], "status": ["draft"]})
        eventually(lambda: server.rows(TABLE) == [(4, "draft")])


def test_a_large_snapshot_arrives_in_messages_that_any_client_takes(lake):
    lake.export(4, notes={"id": range(3000), "text": [f"{n:05}" * 1000 for n in range(3000)]})
    with lake.serve() as server:
        sizes = [(chunk.data.num_rows, chunk.data.nbytes) for chunk in server.stream({"table": "notes"})]
    assert sum(rows for rows, _ in sizes) == 3000 and max(size for _, size in sizes) < 4 << 20


def test_changes_come_net_as_inserts_or_as_every_event(invoices):
    def changes(**request):
        table = invoices.get(changes=TABLE, from_=hour(5), to=hour(31), **request)
        return [tuple(row.values())[:4] for row in table.to_pylist()]

    assert sorted(changes()) == [
        (1, "draft", "DELETE", True),
        (1, "paid", "INSERT", True),
        (2, "sent", "DELETE", False),
        (3, "draft", "INSERT", False),
    ]
    assert changes(mode="append_only") == [(3, "draft", "INSERT", False)]
    assert len(changes(mode="all")) == 6
    assert changes(mode="all", where_before={"status": "sent"}, where_after={"status": "paid"}) == [
        (1, "sent", "DELETE", True),
        (1, "paid", "INSERT", True),
    ]


def test_explain_and_statistics_say_what_a_request_reads(lake):
    lake.export(4, items={"id": range(50_000), "size": range(50_000)})
    with lake.serve() as server:
        (step,) = server.get(table="items", where={"id": 7}, explain=True)["step"].to_pylist()
        cold, warm = (server.statistics(table="items", where={"id": 7}) for _ in range(2))
    assert "lookup of 1 keys on export task-4, 1 of 5 row groups" in step
    assert (cold["row_groups_read"], cold["row_groups_skipped"], cold["rows_returned"]) == (1, 4, 1)
    assert cold["bytes_fetched"] > 0 == warm["bytes_fetched"]
