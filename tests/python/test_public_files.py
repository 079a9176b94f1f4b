"""Real files of other projects give the values that those projects assert. They are not part of this repository."""

import datetime as dt
import os
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from support.server import ROOT, Server

PUBLIC = Path(os.environ.get("PUBLIC_FILES", ROOT.parent / "shared/public"))
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="set PUBLIC_FILES to the folder of public samples")


def serve(lake, *names):
    for name in names:
        shutil.copy(PUBLIC / "debezium" / name, lake.changes)
    return Server("serve", "--changes", lake.changes, "--state", lake.state)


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
