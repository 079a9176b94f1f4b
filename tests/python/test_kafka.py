"""Following Kafka."""

import io
import json
import uuid
import zlib

import boto3
import fastavro
import pyarrow as pa
import pytest
from moto.server import ThreadedMotoServer

from support import avro
from support.lake import hour
from support.server import Server, eventually, free_port, run

TOPIC = "main.shop.items"


def serve(lake, kafka):
    return Server("serve", "--state", lake.state, "--exports", lake.exports, *kafka.flags)


def insert(lake, at, key, table="items", **own):
    return lake.event(at, table, None, {"id": key} | own)


def ids(server, at, table="items"):
    return sorted(server.get(table=table, at=hour(at), wait=60, require_complete=True)["id"].to_pylist())


def test_new_topics_and_partitions_are_followed_and_a_restart_reads_on(lake, kafka):
    lake.export(4, items={"id": [1]}, quiet={"id": [7]})
    kafka.send("main.shop.ticks", lake.tick(0))
    kafka.send(TOPIC, insert(lake, 5, 2))
    kafka.send("other.shop.items", insert(lake, 5, 99))
    kafka.send("main.shop.ticks", lake.tick(5.5))
    with serve(lake, kafka) as server:
        assert ids(server, 5) == [1, 2]
        kafka.send(TOPIC, insert(lake, 6, 3), partition=3)
        kafka.send(TOPIC, None, key=b'{"id": 1}')
        kafka.send("main.shop.quiet", insert(lake, 7, 8, "quiet"))
        kafka.send("main.shop.ticks", lake.tick(7.5))
        assert (ids(server, 7), ids(server, 7, "quiet")) == ([1, 2, 3], [7, 8])
    kafka.send(TOPIC, insert(lake, 8, 4))
    kafka.send("main.shop.ticks", lake.tick(8.5))
    with serve(lake, kafka) as server:
        assert ids(server, 8) == [1, 2, 3, 4]
    commits = [json.loads(path.read_text())["content"] for path in lake.state.glob("sources/main/commits/*")]
    assert sum(segment["rows"] for commit in commits for segment in commit["segments"]) == 8


def test_avro_is_read_through_the_registry_and_the_key_comes_from_the_record(lake, kafka):
    def framed(number, schema, record):
        kafka.schemas[number] = json.dumps(schema)
        return b"\0" + number.to_bytes(4) + avro_record(schema, record)

    value = avro.envelope(
        {"code": "string", "due": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}}
    )
    key = framed(1, {"type": "record", "name": "Key", "fields": [{"name": "code", "type": "string"}]}, {"code": "a"})
    first, second = ({"code": "a", "due": int(hour(at).timestamp()) * 10**6} for at in (1, 2))
    messages = [framed(2, value, lake.event(5, "items", *images)) for images in [(None, first), (first, second)]]
    for message in [messages[0], messages[1][:20], b"\0\0\0\0\x09unknown", messages[1]]:
        kafka.send(TOPIC, message, key)
    with serve(lake, kafka) as server:
        eventually(lambda: server.rows("items") == [("a", hour(2))])
        cut, unknown = server.get(rejects=True)["reason"].to_pylist()
        assert "does not fit Avro schema 2" in cut and "has no schema 9" in unknown
        assert server.get(table="items").schema.metadata[b"complete"] == b"false"


def avro_record(schema, record):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
    return out.getvalue()


def test_a_schema_may_refer_to_others_in_the_registry(lake, kafka):
    whole = avro.envelope({"id": "long"})
    record = avro_record(whole, insert(lake, 5, 7))
    referring = json.loads(json.dumps(whole))
    (before,) = [field for field in referring["fields"] if field["name"] == "before"]
    kafka.schemas[1] = json.dumps(before["type"][1])
    before["type"][1] = before["type"][1]["name"]
    kafka.schemas[2], kafka.references[2] = json.dumps(referring), [1]
    kafka.send(TOPIC, b"\0\0\0\0\2" + record)
    with serve(lake, kafka) as server:
        eventually(lambda: server.rows("items") == [(7,)])


def test_glues_frames_are_read_plain_and_compressed(lake, kafka):
    schema = avro.envelope({"id": "long"})
    (moto := ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)).start()
    try:
        glue = boto3.client("glue", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1")
        made = glue.create_schema(
            SchemaName="items", DataFormat="AVRO", Compatibility="NONE", SchemaDefinition=json.dumps(schema)
        )
        version = uuid.UUID(made["SchemaVersionId"]).bytes
        kafka.send(TOPIC, b"\3\0" + version + avro_record(schema, insert(lake, 5, 1)))
        kafka.send(TOPIC, b"\3\5" + version + zlib.compress(avro_record(schema, insert(lake, 6, 2))))
        kafka.send(TOPIC, b"\3\0" + bytes(range(16)) + b"unknown")
        kafka.flags[-1] = f"--schema-registry=glue+http://127.0.0.1:{port}"
        with serve(lake, kafka) as server:
            eventually(lambda: server.rows("items") == [(1,), (2,)] and server.get(rejects=True))
            assert "has no schema 00010203-" in server.get(rejects=True)["reason"][0].as_py()
    finally:
        moto.stop()


def test_offsets_lost_to_retention_are_a_gap_until_the_next_export(lake, kafka):
    lake.export(4, items={"id": [1], "pad": [""]}, other={"id": [1]})
    kafka.send("main.shop.ticks", lake.tick(0))
    kafka.send(TOPIC, insert(lake, 5, 2, pad=""))
    kafka.send("main.shop.ticks", lake.tick(5.5))
    with serve(lake, kafka) as server:
        assert ids(server, 5) == [1, 2]
    for key in range(3, 13):
        kafka.send(TOPIC, insert(lake, 6 + key / 10, key, pad="x" * 900_000))
    kafka.send(TOPIC, insert(lake, 30, 13, pad=""))
    kafka.send("main.shop.ticks", lake.tick(31))
    lake.export(28, items={"id": range(1, 13), "pad": [""] * 12})
    with serve(lake, kafka) as server:
        assert (ids(server, 30), ids(server, 5), ids(server, 20, "other")) == (list(range(1, 14)), [1, 2], [1])
        with pytest.raises(pa.ArrowException, match=r"out_of_range: .*main.shop.items\+0 lost events"):
            server.get(table="items", at=hour(20))
        assert server.get(coverage="items")["servable"].to_pylist() == [True, False, True]
        (gap,) = json.loads(server.get(table="items").schema.metadata[b"receipt"])["gaps"]
        assert gap.startswith("shop.items: 2025-10-01T05:30:00.000001Z to 2025-10-01T06:")


@pytest.mark.parametrize(
    "flags",
    [
        ["--kafka-iam"],
        [
            f"--kafka-property={pair}"
            for pair in (
                "security.protocol=SASL_SSL",
                "sasl.mechanism=SCRAM-SHA-512",
                "sasl.username=u",
                "sasl.password=p",
            )
        ],
    ],
)
def test_with_tls_settings_and_no_broker_the_log_is_still_served(lake, flags):
    with lake.with_invoices().serve("--kafka-brokers=127.0.0.1:9", "--kafka-topics=main.*", *flags) as server:
        assert len(server.rows("invoices")) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "kafka_topics"),
        (["--kafka-topics=("], "kafka_topics"),
        (["--kafka-topics=a", "--kafka-property=sasl.pasword=hush"], "sasl.pasword"),
    ],
)
def test_wrong_settings_stop_the_start_and_show_no_secret(tmp_path, flags, message):
    ended = run("serve", "--state", tmp_path, "--listen", "127.0.0.1:0", "--kafka-brokers=127.0.0.1:9", *flags)
    assert ended.returncode == 1 and message in ended.stderr and "hush" not in ended.stderr
