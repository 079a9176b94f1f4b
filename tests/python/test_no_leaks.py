"""Ceilings and pins. Under a ceiling, two databases that differ only after it must be impossible to tell apart."""

import json
import re
from contextlib import ExitStack

import grpc
import pyarrow as pa
import pytest
from pyarrow import flight

from support.lake import UUID, Lake, hour
from support.server import eventually
from support.stubs import call, service

TABLE = "shop.invoices"
CEILING, EARLY, LATE = "2025-10-01T12:00:00Z", "2025-10-01T09:00:00Z", "2025-10-02T12:00:00Z"
HEADERS = {"snapflight-ceiling": CEILING}


def history(root, has_future):
    lake = Lake(root)
    lake.export(4, invoices={"id": [1, 2], "status": ["draft", "sent"]})
    events = [
        lake.ddl(0, "ALTER TABLE invoices ENGINE=InnoDB", "invoices", ["id BIGINT", "status VARCHAR"]),
        lake.event(6.0001, "invoices", {"id": 1, "status": "draft"}, {"id": 1, "status": "7"}),
        lake.tick(12.0001),
    ]
    if has_future:
        columns = ["id BIGINT", "status VARCHAR", "future_column VARCHAR"]
        events += [
            lake.event(13, "invoices", {"id": 1, "status": "7"}, {"id": 1, "status": "future"}),
            lake.event(14, "invoices", {"id": 2, "status": "sent"}, None),
            lake.ddl(15, "ALTER TABLE invoices ADD future_column varchar(9)", "invoices", columns),
            lake.event(16, "invoices", None, {"id": 3, "status": "future", "future_column": "future"}),
            lake.ddl(17, "CREATE TABLE future_table (id int)", "future_table", ["id INT"]),
            lake.event(18, "future_table", None, {"id": 1}),
            lake.tick(40),
        ]
        lake.export(28, invoices={"id": [1, 3], "status": ["future"] * 2, "future_column": [None, "future"]})
        lake.export(30, status="FAILED", future_table={"id": [1]})
    lake.write(events)
    return lake


@pytest.fixture(scope="module", params=["header", "flag"])
def twins(request, tmp_path_factory):
    """A server with a future and one without, and the headers that confine a caller."""
    flags, headers = ([], HEADERS) if request.param == "header" else (["--ceiling", CEILING], {})
    with ExitStack() as stack:
        lakes = [history(tmp_path_factory.mktemp("twin"), has_future) for has_future in (True, False)]
        yield [stack.enter_context(lake.serve(*flags)) for lake in lakes], headers


def assert_alike(twins, ask):
    def outcome(server):
        try:
            text = str(ask(server, twins[1]))
        except pa.ArrowException as error:
            text = "refused: " + str(error).split("gRPC client debug context")[0]
        except grpc.RpcError as error:
            text = "refused: " + error.details()
        # A log version counts commits, and says nothing of what is in them.
        return re.sub(r"log_versions\W+main\W+\d+", "", text)

    with_future, without = map(outcome, twins[0])
    assert with_future == without
    return with_future


def options(headers):
    return flight.FlightCallOptions(headers=[(name.encode(), value.encode()) for name, value in headers.items()])


def shown(table):
    return sorted(map(str, table.to_pylist())), table.column_names, table.schema.metadata


ANSWERED = [
    {"table": TABLE},
    {"table": TABLE, "at": CEILING, "provenance": True},
    {"table": TABLE, "columns": ["_raw"]},
    {"table": TABLE, "where": {"status": "future"}},
    {"table": TABLE, "where": {"id": [1, 2, 3]}},
    {"table": TABLE, "ceiling": LATE},
    {"table": TABLE, "ceiling": "2025-10-01 12:00", "time_zone": "-12:00"},
    {"changes": TABLE, "from": "2025-10-01 05:00"},
    {"changes": TABLE, "from": "2025-10-01 05:00", "mode": "all"},
    {"history": TABLE, "key": 1},
    {"history": TABLE, "key": 2},
    {"history": TABLE, "key": 3},
    {"tables": True},
    {"describe": TABLE},
    {"coverage": "*"},
    {"verify": "*", "from": EARLY, "to": LATE},
    {"check": "*", "at": [EARLY, LATE]},
    {"sql": "select *, now() from invoices"},
    {"sql": "select cast(status as int) from invoices where id = 1"},
    {"sql": "select id from invoices where id != 2 and cast(status as int) = 7"},
    {"sql": "select * from history('invoices', 1)"},
    {"sql": "select * from information_schema.columns"},
    {"sql": "show tables"},
    {"sql": "explain analyze select * from invoices"},
    {"sql": "select * from invoices changes(information => default) at(timestamp => '2025-10-01 05:00')"},
    {"sql": f"select count(*) from table(invoices('{EARLY}', '{CEILING}', '1 hour')) group by snapshot_timestamp"},
]
REFUSED = [
    {"table": TABLE, "at": "2025-10-01T12:00:00.000001Z"},
    {"table": TABLE, "at": [EARLY, LATE]},
    {"table": TABLE, "from": EARLY, "to": LATE, "interval": "1 hour"},
    {"table": TABLE, "at": "2025-10-01 12:00", "time_zone": "-12:00"},
    {"table": TABLE, "before": LATE},
    {"table": TABLE, "before_transaction": f"{UUID}:5"},
    {"table": TABLE, "as_of": LATE, "ceiling": LATE},
    {"table": TABLE, "at": "2025-09-01"},
    {"table": TABLE, "columns": ["future_column"]},
    {"table": TABLE, "columns": ["future_colum"]},
    {"table": TABLE, "statistics": True},
    {"table": "future_table"},
    {"table": "future_tabl"},
    {"changes": TABLE, "from": EARLY, "to": LATE},
    {"changes": TABLE, "from": LATE},
    {"history": TABLE, "key": 1, "to": LATE},
    {"describe": TABLE, "at": LATE},
    {"coverage": "future_table"},
    {"ingested": True},
    {"rejects": True},
    {"sql": "select * from invoices", "as_of": LATE},
    {"sql": f"select * from table(invoices('{LATE}'))"},
    {"sql": "select * from invoices at(offset => 3600)"},
    {"sql": f"select * from invoices at(statement => '{UUID}:4')"},
    {"sql": f"select * from history('invoices', 1, until => '{LATE}')"},
    {"sql": f"select * from invoices changes(information => 'all') at(offset => -60) end(timestamp => '{LATE}')"},
    {"sql": "select future_column from invoices"},
]


@pytest.mark.parametrize("request_", ANSWERED + REFUSED, ids=json.dumps)
def test_no_json_request_sees_past_a_ceiling(twins, request_):
    outcome = assert_alike(twins, lambda server, headers: shown(server.get(headers, **request_)))
    assert outcome.startswith("refused") == (request_ in REFUSED), outcome


@pytest.mark.parametrize("at", [CEILING, LATE])
def test_no_exchange_sees_past_a_ceiling(twins, at):
    def ask(server, headers):
        descriptor = flight.FlightDescriptor.for_command(json.dumps({"lookup": TABLE}))
        writer, reader = server.flight.do_exchange(descriptor, options(headers))
        writer.begin((probes := pa.table({"id": [1, 2, 3], "as_of": [at] * 3})).schema)
        writer.write_table(probes)
        writer.done_writing()
        return shown(reader.read_all())

    assert assert_alike(twins, ask).startswith("refused") == (at == LATE)


def test_no_flight_metadata_sees_past_a_ceiling(twins):
    def ask(server, headers):
        path, own = flight.FlightDescriptor.for_path(TABLE), options(headers)
        infos = [*server.flight.list_flights(options=own), server.flight.get_flight_info(path, own)]
        described = [(info.schema.names, info.endpoints[0].ticket.ticket, info.total_records) for info in infos]
        return described, server.flight.get_schema(path, own).schema.names

    assert "status" in assert_alike(twins, ask)


CALLS = {
    "ListTables": [{}],
    "DescribeTable": [{"table": TABLE}, {"table": TABLE, "at": {"text": LATE}}],
    "GetCoverage": [{}],
    "CheckInstants": [{"instants": [{"text": LATE}]}],
    "StreamSnapshots": [{"table": TABLE, "scope": {"ceiling": {"text": LATE}}}, {"table": TABLE, "at": {"text": LATE}}],
    "GetRows": [
        {"table": TABLE, "probes": [{"key": [{"integer": 1}], **when}]} for when in ({}, {"at": {"text": LATE}})
    ],
    "Lookup": [
        {"table": TABLE, "probes": [{"key": [{"integer": 3}], **when}]} for when in ({}, {"at": {"text": LATE}})
    ],
    "StreamChanges": [{"table": TABLE, "from": {"text": EARLY}}],
    "StreamHistory": [{"table": TABLE, "key": [{"integer": 1}]}],
    "Query": [{"sql": "select * from invoices"}, {"sql": "select * from invoices", "scope": {"as_of": {"text": LATE}}}],
    "ReadStream": [{"stream": "none"}],
    "CommitStream": [{"token": "none"}],
    "CreatePin": [{"name": "not a name"}],
    "ListPins": [{}],
    "DropPin": [{"name": "none"}],
    "GetHotTier": [{}],
    "UpdateHotTier": [{"table": TABLE, "keep_newest_days": 1}],
}


@pytest.mark.parametrize("method", [method.name for method in service().methods])
def test_no_typed_call_sees_past_a_ceiling(twins, method):
    for request in CALLS[method]:
        assert_alike(twins, lambda server, headers, request=request: call(server, method, request, headers=headers))


def test_a_ticket_or_a_pin_from_outside_does_not_lift_a_ceiling(tmp_path):
    with history(tmp_path, has_future=True).serve() as server:
        assert server.rows(TABLE, columns=["status"]) == [("future",), ("future",)]
        ticket = server.flight.get_flight_info(flight.FlightDescriptor.for_path(TABLE)).endpoints[0].ticket
        assert sorted(server.flight.do_get(ticket, options(HEADERS)).read_all()["status"].to_pylist()) == ["7", "sent"]
        server.cli("pin", "create", "free")
        server.cli("pin", "create", "confined", "--ceiling", CEILING)
        for request in ({"pin": "free", "headers": HEADERS}, {"pin": "confined", "ceiling": LATE}):
            assert server.rows(TABLE, **request) == [(1, "7"), (2, "sent")]
        with pytest.raises(pa.ArrowInvalid, match="snapflight-ceiling"):
            server.get({"snapflight-cieling": CEILING}, table=TABLE)


def test_a_pin_gives_equal_rows_after_late_events_a_new_export_and_a_restart(lake):
    def backtest(server, **scope):
        series = server.get(table=TABLE, from_=hour(5), to=hour(47), interval="1 hour", **scope)
        return series.to_pylist(), server.get(sql="select *, now() from invoices", **scope).to_pylist()

    with lake.with_invoices().serve() as server:
        assert server.cli("pin", "create", "october").returncode == 0
        first = backtest(server, pin="october")
        lake.write([lake.event(9, "invoices", None, {"id": 9, "status": "late"}, pos=350)])
        lake.export(40, invoices={"id": [1], "status": ["paid"]})
        eventually(lambda: (9, "late") in server.rows(TABLE, at=hour(9)) and len(server.rows(TABLE, at=hour(41))) == 1)
        assert backtest(server, pin="october") == first != backtest(server)
    with lake.serve() as server:
        assert backtest(server, pin="october") == first
        with pytest.raises(pa.ArrowException, match=r"incomplete: .*a pinned read"):
            server.get(table=TABLE, at=hour(49), pin="october")


def test_before_a_transaction_hides_it_in_every_table_and_keeps_what_shares_its_second(lake):
    lake.export(4, invoices={"id": [1, 2], "status": ["sent"] * 2}, balances={"id": [1], "owed": [0]})
    events = [
        lake.tick(0),
        lake.event(6, "invoices", {"id": 2, "status": "sent"}, {"id": 2, "status": "void"}),
        lake.event(6, "invoices", {"id": 1, "status": "sent"}, {"id": 1, "status": "approved"}, gtid=f"{UUID}:90"),
        lake.event(6, "balances", {"id": 1, "owed": 0}, {"id": 1, "owed": 5}, gtid=f"{UUID}:90"),
    ]
    lake.write(events)
    with lake.serve() as server:
        query = "select status, owed from invoices i, balances order by i.id"
        assert server.get(sql=query, before_transaction=f"{UUID}:90").to_pylist() == [
            {"status": "sent", "owed": 0},
            {"status": "void", "owed": 0},
        ]
