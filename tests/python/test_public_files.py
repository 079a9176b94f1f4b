"""Real files of other projects give the values that those projects assert. They are not part of this repository."""

import datetime as dt
import json
import os
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from support.server import ROOT, Server, eventually

PUBLIC = Path(os.environ.get("PUBLIC_FILES", ROOT.parent / "shared/public"))
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="set PUBLIC_FILES to the folder of public samples")


def serve(lake, *names, flags=()):
    for name in names:
        shutil.copy(PUBLIC / "debezium" / name, lake.changes)
    return Server("serve", "--changes", lake.changes, "--state", lake.state, *flags)


def utc(text):
    return dt.datetime.fromisoformat(text + "Z")


def test_a_real_aurora_export(tmp_path):
    with Server("serve", "--exports", PUBLIC / "aurora", "--state", tmp_path) as server:
        counts = {name: len(server.get(table=name)) for name in server.get(tables=True)["table"].to_pylist()}
        assert [counts[name] for name in sorted(counts)] == [20, 10, 100, 100, 100, 100, 100, 50, 1]
        assert server.get(sql="select sum(c_id) from test.customer")[0][0].as_py() == 210
        assert server.rows("warehouse", columns=["w_name"]) == [("eLNEDIW",)]
        assert server.rows("customer", where={"c_id": 20}, columns=["c_discount", "c_since"]) == [
            (Decimal("0.0585"), utc("2020-09-10 12:17:16"))
        ]


def test_decimals_written_by_spark(lake):
    path = next(lake.export(4, numbers={"id": [0]}).rglob("*.parquet"))
    shutil.copy(PUBLIC / "aurora/tidb-decimals/test.parquet", path)
    with lake.serve() as server:
        (row,) = server.rows("numbers", where={"id": 3}, columns=[f"d{n}" for n in range(1, 7)])
    expected = ["123456", "9999.99", "0.1234", "9" * 20, "9" * 36, "9" * 20 + ".99999999"]
    assert row == tuple(Decimal("-" + digits) for digits in expected)


@pytest.mark.parametrize("name", ["flink-products-schema-exclude.txt", "flink-products-schema-include.txt"])
def test_flink_products(lake, name):
    with serve(lake, name) as server:
        rows = server.rows("inventory.products")
        assert [row[0] for row in rows] == list(range(101, 111))
        assert [round(row[3], 3) for row in rows] == [3.14, 8.1, 0.8, 0.75, 0.875, 1, 5.1, 0.1, 22.2, 0.5]
        assert (rows[5][2], rows[9][2]) == ("18oz carpenter hammer", "new water resistent white wind breaker")
        instants = [
            dt.datetime.fromtimestamp(at, dt.UTC) for at in (1589362242.999, 1589362243, 1589362343.999, 1589362344)
        ]
        assert [len(server.rows("products", at=at, where={"id": 111})) for at in instants] == [0, 1, 1, 0]


def test_paimon_evolution(lake):
    with serve(lake, *(f"paimon-evolution-{n}.txt" for n in (1, 2, 3))) as server:
        assert server.rows("test.product", columns=["id", "age", "address"]) == [
            (102, None, None),
            (103, 18, None),
            (104, 24, None),
            (105, None, "Beijing"),
            (107, None, None),
        ]


def test_paimon_all_types(lake):
    flags = ["--primary-key", "paimon_sync_table.all_types_table=pt,_id"]
    with serve(lake, "paimon-alltypes-schema.txt", "paimon-alltypes-key-value-gtid.txt", flags=flags) as server:
        (row,) = server.get(table="paimon_sync_table.all_types_table").to_pylist()
        first, second = server.get(sql="select * from workdb.all_types_table order by _id").to_pylist()
    times = {
        "_datetime": utc("2023-03-23 14:30:05"),
        "_datetime3": utc("2023-03-23 14:30:05.123"),
        "_datetime6": utc("2023-03-23 14:30:05.123456"),
    }
    expected = times | {
        "_id": 1,
        "pt": Decimal("1.1"),
        "_bit1": 1,
        "_bit": 0x7C7,
        "_serial": 40_000_000_000,
        "_numeric": Decimal("12345.110"),
        "_fixed": Decimal("123456789876543212345678987654321.11"),
        "_big_decimal": Decimal("2222222222222222300000001111.1234567890"),
        "_date": dt.date(2023, 3, 23),
        "_timestamp": utc("2023-03-23 22:00:10.123456"),
        "_time": dt.timedelta(milliseconds=36_803_000),
        "_bin": b"bytes" + bytes(5),
        "_json": '{"a": "b"}',
        "_enum": "value1",
        "_year": 2023,
        "_set": "a,b",
        "_point": bytes.fromhex("00000000 01 01000000 000000000000f03f 000000000000f03f"),
    }
    assert {name: row[name] for name in expected} == expected
    expected = times | {"_timestamp": utc("2023-03-23 07:00:10.123456"), "_timestamp0": utc("2023-03-22 16:10")}
    assert {name: first[name] for name in expected} == expected
    assert {name for name, value in second.items() if value is not None} == {"_id", "pt", "_serial"}
    assert (second["pt"], second["_serial"]) == (Decimal("2.2"), 50_000_000_000)


FULL_TYPES = {
    "id": ("serial", 1),
    "big_un_c": ("bigint unsigned", 2**64 - 1),
    "int_un_c": ("int unsigned", 2**32 - 1),
    "decimal_c": ("decimal(8,4)", Decimal("123.4567")),
    "numeric_c": ("numeric(6,0)", 346),
    "big_decimal_c": ("decimal(65,1)", Decimal("34567892.1")),
    "date_c": ("date", dt.date(2020, 7, 17)),
    "time_c": ("time(0)", dt.timedelta(hours=18, seconds=22)),
    "datetime3_c": ("datetime(3)", utc("2020-07-17 18:00:22.123")),
    "datetime6_c": ("datetime(6)", utc("2020-07-17 18:00:22.123456")),
    "file_uuid": ("binary(16)", bytes.fromhex("651aed08390f4893b2f136923e7b7400")),
    "bit_c": ("bit(64)", 0x0404040404040404),
    "set_c": ("set", "a,b"),
    "timestamp_c": ("timestamp", utc("2020-07-17 18:33:22")),
}


@pytest.mark.parametrize("name", ["flinkcdc-fulltypes-schema.json", "flinkcdc-fulltypes-no-schema.json"])
def test_flink_cdc_full_types(lake, name):
    """The events name different databases or none, so they get one source. Their schemas cannot give the scales."""
    events = json.loads((PUBLIC / "debezium" / name).read_text())
    for at, key in enumerate(["expected_snapshot", "expected_binlog"]):
        events[key].get("payload", events[key])["source"] = lake.source(at, "full_types")
        lake.write([events[key]])
    types = [f"--column-type=shop.full_types.{column}={kind}" for column, (kind, _) in FULL_TYPES.items()]
    with serve(lake, flags=types) as server:
        assert server.rows("full_types", columns=list(FULL_TYPES)) == [tuple(value for _, value in FULL_TYPES.values())]


def test_flink_avro_and_memiiso_through_kafka(lake, kafka):
    def read(name):
        return (PUBLIC / "debezium" / name).read_bytes()

    kafka.schemas[81] = read("flink-avro-schema.json").decode()
    for name in ("insert", "update", "delete"):
        kafka.send("main.test1.person", read(f"flink-avro-{name}.bin"))
    kafka.send(
        "main.inventory.customers", read("memiiso-v27-delete-value.json"), key=read("memiiso-v27-delete-key.json")
    )
    with Server("serve", "--state", lake.state, *kafka.flags) as server:
        since = {"from_": "2020-01-01", "to": "2030-01-01", "mode": "all"}
        eventually(
            lambda: len(server.get(changes="test1.person", **since)) == 4 and server.get(changes="customers", **since)
        )
        assert [tuple(row.values())[:5] for row in server.get(changes="test1.person", **since).to_pylist()] == [
            (1, name, "test debezium avro data", 21.799999237060547, action)
            for name, action in [("lisi", "INSERT"), ("lisi", "DELETE"), ("zhangsan", "INSERT"), ("zhangsan", "DELETE")]
        ]
        assert server.get(changes="customers", **since)["METADATA$ROW_ID"].to_pylist() == ["[1004]"]
