"""The same events give the same rows in every shape that a sink stores them in."""

import datetime as dt
import io
import json
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import avro
from support.lake import hour

NOON = dt.datetime(2025, 10, 1, 12, tzinfo=dt.UTC)
MILLIS = int(NOON.timestamp()) * 1000
TYPES = {
    "id": "bigint",
    "price": "decimal",
    "due": "datetime",
    "tag": "varbinary",
    "value": "varchar",
    "source": "varchar",
}


def row(key, price="BOI=", **own):
    """12.50, at noon, with the bytes FF 01. Two columns have the names of an envelope's members."""
    return {"id": key, "price": price, "due": MILLIS, "tag": "/wE=", "value": "{}", "source": "web"} | own


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def parquet(records, schema=None):
    pq.write_table(pa.Table.from_pylist(records, schema), out := io.BytesIO())
    return out.getvalue()


def native(event, **own):
    def typed(image):
        return (
            image
            and image | {"price": Decimal("12.50" if image["price"] == "BOI=" else "-0.01"), "tag": b"\xff\x01"} | own
        )

    return event | {"before": typed(event["before"]), "after": typed(event["after"])}


def as_avro(events, codec):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
    due = {"type": "long", "connect.name": "io.debezium.time.Timestamp"}
    schema = avro.envelope(
        {"id": "long", "price": price, "due": due, "tag": "bytes", "value": "string", "source": "string"}
    )
    fastavro.writer(out := io.BytesIO(), schema, map(native, events), codec=codec)
    return out.getvalue()


def flat(event):
    source = event["source"]
    added = {"__op": event["op"], "__deleted": str(event["op"] == "d").lower(), "__source_ts_ms": source["ts_ms"]}
    return (event["after"] or event["before"]) | added


def upper(event, text=lambda value: value):
    return {name.upper(): text(value) if isinstance(value, dict) else value for name, value in event.items()}


def old(event):
    source = {name: value for name, value in event["source"].items() if name not in ("ts_ms", "ts_us", "gtid")}
    return event | {"source": source | {"ts_sec": event["source"]["ts_ms"] // 1000, "snapshot": None}}


SHAPES = {
    "payload alone": lambda events: lines({"payload": event} for event in events),
    "windows": lambda events: b"\xef\xbb\xbf" + lines(events).replace(b"\n", b"\r\n\r\n"),
    "pretty array": lambda events: json.dumps(events, indent=2).encode(),
    "markers": lambda events: lines([{"ts_ms": 1}, None, *events, {"status": "END", "id": "x", "ts_ms": 1}]),
    "debezium 0.9": lambda events: lines(map(old, events)),
    "kcat": lambda events: lines({"offset": n, "key": None, "payload": json.dumps(e)} for n, e in enumerate(events)),
    "aiven": lambda events: lines({"key": {"id": 1}, "value": e, "offset": n} for n, e in enumerate(events)),
    "snowflake": lambda events: lines({"RECORD_METADATA": {"offset": 1}, "RECORD_CONTENT": e} for e in events[::-1]),
    "snowflake columns": lambda events: lines(map(upper, events)),
    "snowflake parquet": lambda events: parquet([{"RECORD_CONTENT": json.dumps(event)} for event in events]),
    "snowflake parquet columns": lambda events: parquet([upper(event, json.dumps) for event in events]),
    "parquet": lambda events: parquet([native(event, due=NOON) for event in events]),
    "avro": lambda events: as_avro(events, "null"),
    "avro deflate": lambda events: as_avro(events, "deflate"),
    "flattened": lambda events: lines(map(flat, events)),
    "flattened in kcat": lambda events: lines({"payload": json.dumps(flat(event))} for event in events),
    "flattened parquet": lambda events: parquet([flat(native(event)) for event in events]),
}


def exported(lake):
    columns = {"id": [1, 2], "price": pa.array([Decimal("12.50")] * 2, pa.decimal128(12, 2)), "due": [NOON] * 2}
    lake.export(4, types=TYPES, items=columns | {"tag": [b"\xff\x01"] * 2, "value": ["{}"] * 2, "source": ["web"] * 2})
    lake.write([lake.tick(0)])


def served(key, price):
    return (key, Decimal(price), NOON, b"\xff\x01", "{}", "web")


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_rows(lake, shape):
    exported(lake)
    changes = [(6, row(1), row(1, "/w==")), (7, None, row(3)), (8, row(2), None)]
    lake.write_bytes(
        "main.shop.items+0+0", SHAPES[shape]([lake.event(at, "items", *images) for at, *images in changes])
    )
    with lake.serve() as server:
        assert server.rows("items", require_complete=True) == [served(1, "-0.01"), served(3, "12.50")]
        assert server.rows("items", at=hour(6)) == [served(1, "-0.01"), served(2, "12.50")]
        actions = server.get(changes="items", from_=hour(5), to=hour(6), mode="all")["METADATA$ACTION"].to_pylist()
        assert actions == (["INSERT"] if "flattened" in shape else ["DELETE", "INSERT"])


@pytest.mark.parametrize(
    "spelling",
    [
        {"price": "12.50"},
        {"price": 12.5},
        {"due": MILLIS * 1000},
        {"due": MILLIS * 10**6},
        {"due": "2025-10-01T12:00:00Z"},
        {"tag": "ff01"},
        {"tag": "_wE="},
    ],
    ids=str,
)
def test_each_decimal_time_and_binary_mode_is_settled_by_the_export(lake, spelling):
    exported(lake)
    lake.write([lake.event(6, "items", row(2) | spelling, row(3) | spelling)])
    with lake.serve() as server:
        assert server.rows("items", require_complete=True) == [served(1, "12.50"), served(3, "12.50")]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda events: as_avro(events, "deflate")[:-30], "Avro data is damaged"),
        (lambda events: (whole := as_avro(events, "deflate"))[:-60] + bytes(30) + whole[-30:], "damaged"),
        (lambda events: SHAPES["parquet"](events)[:-9], "Parquet data is damaged"),
        (lambda events: lines([row(1, status="paid") | {"__op": "u"}]), "add.fields"),
        (lambda events: lines([{"id": 1, "status": "paid"}]), "no Debezium event"),
    ],
)
def test_what_cannot_be_read_is_set_aside_with_its_reason(lake, content, reason):
    lake.write_bytes("events", content([lake.event(6, "items", None, row(3))]))
    with lake.serve() as server:
        (reject,) = server.get(rejects=True).to_pylist()
    assert reject["file"].endswith("changes/events") and reason in reject["reason"]
