"""The typed API, through a client generated from the .proto files, and through grpcurl."""

import base64
import json
import shutil
import subprocess

import grpc
import pyarrow as pa
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from support.stubs import SERVICE, call

TABLE = "shop.invoices"
NINE = {"text": "2025-10-01 18:00 +0900"}


def rows(replies):
    plain = [row["values"] for reply in replies for row in reply["chunk"].get("rows", [])]
    return [[next(iter(value.values()), None) for value in row] for row in plain]


def probe(key, **when):
    return {"key": [{"integer": key}], **when}


def test_tables_are_listed_described_and_checked(invoices):
    (listed,) = call(invoices, "ListTables", {})
    assert (listed["tables"][0]["name"], listed["tables"][0]["first"]) == (TABLE, "2025-10-01T04:00:00Z")
    (described,) = call(invoices, "DescribeTable", {"table": TABLE})
    assert described["columns"] == [{"name": "id", "type": "Int64"}, {"name": "status", "type": "Utf8"}]
    assert call(invoices, "GetCoverage", {"table": TABLE})[0]["stretches"] == [
        {
            "table": TABLE,
            "from": "2025-10-01T04:00:00Z",
            "to": "2025-10-03T00:00:00Z",
            "complete": True,
            "servable": True,
        }
    ]
    instants = [{"text": "2025-10-01"}, NINE, {"text": "2026-01-01"}]
    (checked,) = call(invoices, "CheckInstants", {"tables": [TABLE], "instants": instants})
    assert [gap.get("servable", False) for gap in checked["gaps"]] == [False, True]


def test_a_receipt_says_complete_in_json_when_it_is_not(invoices):
    replies = call(invoices, "StreamSnapshots", {"table": TABLE, "at": {"text": "2026-01-01"}})
    assert replies[0]["chunk"]["receipt"]["complete"] is False


def test_snapshots_stream_as_rows_or_as_arrow(invoices):
    request = {"table": TABLE, "at": NINE, "where": [{"column": "status", "values": [{"text": "draft"}]}]}
    replies = call(invoices, "StreamSnapshots", request)
    assert rows(replies) == [["2025-10-01T09:00:00Z", "3", "draft"]]
    assert replies[0]["chunk"]["receipt"]["exports"] == ["task-4"]
    series = {"from": NINE, "to": {"timestamp": "2025-10-01T11:00:00Z"}, "interval": "1 hour"}
    replies = call(invoices, "StreamSnapshots", {"table": TABLE, "series": series, "encoding": "ENCODING_ARROW"})
    parts = [base64.b64decode(reply["chunk"]["arrow"]) for reply in replies if "arrow" in reply["chunk"]]
    assert sum(len(pa.ipc.open_stream(part).read_all()) for part in parts) == 7


def test_rows_come_by_key_in_the_order_asked(invoices):
    first, second = [probe(2, at=NINE), probe(2)], [probe(1, before={"text": "2025-10-01 06:00"})]
    expected = [["2", "sent", True], [None, None, False], ["1", "draft", True]]
    unary = call(invoices, "GetRows", {"table": TABLE, "probes": first + second})
    streamed = call(invoices, "Lookup", {"table": TABLE, "probes": first}, {"probes": second})
    assert [row[1:] for row in rows(unary)] == [row[1:] for row in rows(streamed)] == expected


def test_changes_history_and_sql(invoices):
    changes = call(invoices, "StreamChanges", {"table": TABLE, "from": NINE, "to": {"text": "2025-10-02"}})
    assert rows(changes) == [["2", "sent", "DELETE", False, "[2]"]]
    history = call(invoices, "StreamHistory", {"table": TABLE, "key": [{"integer": 2}]})
    assert [row[4] for row in rows(history)] == ["initial", "delete"]
    query = {"sql": "select count(*), 1.50 from invoices where id > ?", "parameters": [{"integer": 1}]}
    assert rows(call(invoices, "Query", query | {"scope": {"as_of": NINE}})) == [["2", "1.50"]]


@pytest.mark.parametrize(
    ("request_", "code", "kind"),
    [
        ({"table": "nothing"}, grpc.StatusCode.NOT_FOUND, "not_found"),
        ({"table": TABLE, "at": {"text": "soon"}}, grpc.StatusCode.INVALID_ARGUMENT, "invalid"),
        ({"table": TABLE, "at": {"text": "2020-01-01"}}, grpc.StatusCode.OUT_OF_RANGE, "out_of_range"),
    ],
)
def test_an_error_has_its_code_and_kind(invoices, request_, code, kind):
    with pytest.raises(grpc.RpcError) as caught:
        call(invoices, "StreamSnapshots", request_)
    assert (caught.value.code(), dict(caught.value.trailing_metadata())["snapflight-error"]) == (code, kind)


def test_health_and_reflection_share_the_port(invoices):
    with grpc.insecure_channel(invoices.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=SERVICE))
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        assert SERVICE in ProtoReflectionDescriptorDatabase(channel).get_services()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_needs_only_reflection(invoices):
    request = json.dumps({"table": TABLE, "probes": [probe(3, at=NINE)]})
    printed = subprocess.check_output(["grpcurl", "-plaintext", "-d", request, invoices.address, f"{SERVICE}/GetRows"])
    assert rows([json.loads(printed)]) == [["2025-10-01T09:00:00Z", "3", "draft", True]]
