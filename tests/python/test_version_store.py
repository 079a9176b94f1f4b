"""The version store gives the rows that the exports and events do, and holds nothing that it should not."""

import datetime as dt
import decimal
import hashlib
import json
import re
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import snapflight
from support.innodb import CASCADE, ForeignKey, Innodb
from support.lake import Lake, hour
from support.server import ROOT, eventually

DAYS = 8
STORED_DAYS = list(range(DAYS))


def stock(day):
    """On each day, the item with that number is counted anew."""
    counts = {item: item if 0 < item <= day else 0 for item in range(DAYS + 1)}
    return [{"id": item, "shelf": item % 2, "level": level, "note": f"item {item}"} for item, level in counts.items()]


@pytest.fixture
def lake(lake):
    """Day `n` is exported at hour `24n + 4`, and the next day's count comes at hour `24n + 12`."""
    lake.write([lake.tick(0)])
    for day in range(DAYS):
        lake.export(24 * day + 4, stock=pa.Table.from_pylist(stock(day)))
        lake.write([lake.event(24 * day + 12, "stock", stock(day)[day + 1], stock(day + 1)[day + 1])])
    lake.write([lake.tick(24 * DAYS + 4)])
    return lake


@pytest.fixture
def empty_lake(tmp_path):
    return Lake(tmp_path / "other")


def shelf_at(day, **request):
    return {"table": "stock", "at": hour(24 * day + 6), "where": {"shelf": 1}} | request


def read_every_day(server, without=None, **request):
    """Checks each day's rows, and says on which days they came from a run."""
    for day in range(DAYS):
        rows = server.get(**shelf_at(day, **request)).drop_columns("snapshot_timestamp").to_pylist()
        assert rows == [row for row in stock(day) if row["shelf"] == 1 and row["id"] != without]
    return [day for day in range(DAYS) if server.statistics(**shelf_at(day, **request))["runs_read"]]


def await_store(server, without=None):
    eventually(lambda: read_every_day(server, without) == STORED_DAYS)


def stored_files(lake, pattern="*"):
    return sorted(path for path in lake.state.glob(f"sources/main/versions/**/{pattern}") if path.is_file())


def stored_text(lake):
    return str([pq.read_table(path).to_pylist() for path in stored_files(lake, "*.parquet")])


def small_reads(server):
    """Every kind of read that a run can answer, with the receipt of each."""
    probes = pa.table({"id": [3] * DAYS + [99], "as_of": [hour(24 * day + 6) for day in [*range(DAYS), 0]]})
    tables = [
        server.get(history="stock", key=3),
        server.get(history="stock", key=3, from_=hour(60), to=hour(100)),
        server.get(history="stock", key=5, ceiling=hour(100)),
        server.get(**shelf_at(4, ceiling=hour(24 * 4 + 7))),
        server.get(**shelf_at(5, provenance=True)),
        server.get(sql="select level from stock where id = 2", as_of=hour(100)),
        snapflight.connect(server.location).lookup("stock", probes),
    ]
    return [(table.to_pylist(), snapflight.receipt(table)) for table in tables]


def test_a_restart_and_a_reader_use_the_store_and_give_what_a_server_without_it_does(lake):
    with lake.serve() as server, lake.serve("--reader") as reader:
        assert read_every_day(reader) == []
        await_store(server)
        await_store(reader)
    with lake.serve("--no-verify") as server:
        assert read_every_day(server) == STORED_DAYS
        through_store = small_reads(server)
    shutil.rmtree(lake.state / "sources/main/versions")
    with lake.serve("--no-verify") as server:
        assert read_every_day(server) == []
        assert small_reads(server) == through_store


def test_reads_that_are_scattered_over_months_have_the_days_between_them_stored(empty_lake):
    lake, days = empty_lake, 100
    lake.write([lake.tick(0), lake.tick(24 * days + 4)])
    for day in range(days):
        lake.export(24 * day + 4, stock=pa.Table.from_pylist(stock(0)))
    with lake.serve() as server:
        for day in range(0, days, 6):
            server.get(**shelf_at(day, where={"id": 1}))
        eventually(lambda: server.statistics(**shelf_at(0, where={"id": 1}))["runs_read"])
        assert server.statistics(**shelf_at(45, where={"id": 1}))["runs_read"]


def test_duckdb_reads_the_store_as_the_docs_show(lake, monkeypatch):
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/version-store.md").read_text(), re.DOTALL)
    with lake.serve() as server:
        await_store(server)
        expected = server.rows("stock", at="2025-10-04 09:00Z")
    monkeypatch.chdir(lake.state.parent)
    assert duckdb.sql(query).fetchall() == expected


def test_a_late_event_takes_its_day_out_of_a_run_and_a_pin_keeps_it(lake):
    with lake.serve() as server:
        await_store(server)
        snapflight.connect(server.location).pin("early")
    item = stock(3)[1]
    lake.write([lake.event(24 * 3 + 7, "stock", item, item | {"level": 99}, pos=450)])
    with lake.serve("--no-verify") as server:
        request = {"at": hour(24 * 3 + 8), "where": {"id": 1}}
        assert server.rows("stock", **request) == [(1, 1, 99, "item 1")]
        assert server.rows("stock", **request, pin="early") == [(1, 1, 1, "item 1")]
        assert server.get(history="stock", key=1)["level"].to_pylist() == [0, 1, 99, 1]
        assert 3 not in read_every_day(server)
        assert read_every_day(server, pin="early") == STORED_DAYS


def test_a_longer_run_takes_the_place_of_the_one_before(lake):
    with lake.serve() as server:
        await_store(server)
        before = stored_files(lake, "*.parquet")
        lake.export(24 * DAYS + 4, stock=pa.Table.from_pylist(stock(DAYS)))
        lake.write([lake.tick(24 * DAYS + 8)])

        def is_replaced():
            read_every_day(server)
            after = stored_files(lake, "*.parquet")
            return len(after) == len(before) and not set(after) & set(before)

        eventually(is_replaced)
        eventually(lambda: server.statistics(**shelf_at(DAYS))["runs_read"])
        assert read_every_day(server) == STORED_DAYS


@pytest.mark.parametrize("pattern", ["*.parquet", "directory.arrow", "runs.json"])
@pytest.mark.parametrize("harm", ["delete", "change"])
def test_a_file_that_is_lost_or_damaged_changes_no_answer_and_is_built_anew(lake, pattern, harm):
    with lake.serve() as server:
        await_store(server)
    for path in stored_files(lake, pattern):
        content = bytearray(path.read_bytes())
        content[4] ^= 1
        path.unlink() if harm == "delete" else path.write_bytes(content)
    with lake.serve() as server:
        assert server.statistics(**shelf_at(2))["runs_read"] == 0
        await_store(server)


def test_an_erased_row_leaves_the_store(lake):
    with lake.serve() as server:
        await_store(server)
        assert "item 3" in stored_text(lake)
        snapflight.connect(server.location).erase("stock", 3)
        assert not server.get(history="stock", key=3)
        read_every_day(server, without=3)
        eventually(lambda: all(server.get(erasures=True)["purged"].to_pylist()))
        assert "item 3" not in stored_text(lake)
        await_store(server, without=3)
    assert "item 3" not in stored_text(lake) and "item 5" in stored_text(lake)


def test_masks_and_row_scopes_hold_for_rows_from_the_store(lake, tmp_path):
    with lake.serve() as server:
        await_store(server)
    token = "scoped-token-0123456789"
    rules = f'name = "scoped"\ntoken = "{token}"\nrights = ["read"]\nrows = {{ level = 0 }}\nmasked = ["note"]'
    (tmp_path / "access.toml").write_text(f"[[principals]]\n{rules}\n")
    with lake.serve("--access", tmp_path / "access.toml") as server:
        headers = {"authorization": f"Bearer {token}"}
        on_shelf = server.get(headers, **shelf_at(4))
        by_key = server.get(headers, **shelf_at(4, where={"id": [3, 5]}))
        history = server.get(headers, history="stock", key=3)
    assert on_shelf.select(["id", "note"]).to_pylist() == [{"id": 5, "note": None}, {"id": 7, "note": None}]
    assert by_key.select(["id", "note"]).to_pylist() == [{"id": 5, "note": None}]
    assert history["_operation"].to_pylist() == ["initial", "delete"] and history["note"].null_count == 2


def test_what_foreign_keys_did_is_stored(empty_lake):
    db = Innodb(empty_lake)
    db.create("parents", "id")
    db.create("children", "id,parent", ForeignKey("parent", "parents", "id", CASCADE, CASCADE))
    db.insert(0.5, "parents", (1,), (2,))
    db.insert(0.5, "children", (10, 1), (11, 2))
    for day in range(6):
        db.export(24 * day + 4)
        db.insert(24 * day + 10, "children", (20 + day, 2))
        if day == 3:
            db.delete(24 * day + 12, "parents", 1)
    db.flush(200)
    request = {"table": "children", "at": hour(24 * 3 + 13), "where": {"id": [10, 11]}}
    with empty_lake.serve() as server:
        history = server.get(history="children", key=10).to_pylist()
        eventually(lambda: server.statistics(**request)["runs_read"])
        assert server.rows(**request) == [(11, 2)]
        assert server.get(history="children", key=10).to_pylist() == history and history[-1]["_derived"]


def test_every_type_comes_back_as_it_went_in(empty_lake):
    columns = {
        "id": pa.array([2**63 + 5], pa.uint64()),
        "amount": pa.array([decimal.Decimal("-12.50")], pa.decimal128(12, 2)),
        "wide": ["1" * 45 + ".500"],
        "ratio": pa.array([0.1], pa.float32()),
        "day": [dt.date(1999, 12, 31)],
        "at": pa.array([hour(1)], pa.timestamp("us", "UTC")),
        "span": ["-30:00:01"],
        "bytes": [b"\xff\x00"],
        "nothing": pa.array([None], pa.string()),
    }
    types = {"id": "bigint unsigned", "wide": "decimal", "span": "time"}
    for day in range(5):
        empty_lake.export(24 * day + 4, types=types, things=columns)
    empty_lake.write([empty_lake.tick(0), empty_lake.tick(200)])
    request = {"table": "things", "at": [hour(24 * day + 6) for day in range(5)]}
    by_key = request | {"where": {"id": str(2**63 + 5)}}
    with empty_lake.serve() as server:
        eventually(lambda: server.statistics(**by_key)["runs_read"] == 5)
        assert server.get(**by_key).to_pylist() == server.get(**request).to_pylist() != []


def test_a_random_key_costs_a_small_part_of_its_export(empty_lake):
    keys = [hashlib.sha256(str(row).encode()).hexdigest()[:32] for row in range(100_000)]
    empty_lake.export(4, tokens={"id": keys, "owner": [row // 2 for row in range(len(keys))]})
    moved = empty_lake.event(5, "tokens", {"id": keys[14], "owner": 7}, {"id": keys[14], "owner": 8})
    empty_lake.write([empty_lake.tick(0, pos=1), moved, empty_lake.tick(9)])
    by_key, by_owner = ({"table": "tokens", "where": where} for where in ({"id": keys[15]}, {"owner": [7, 8]}))
    with empty_lake.serve("--memory", "8MiB") as server:
        unsorted = server.statistics(**by_key)

        def is_stored():
            server.get(**by_key), server.get(**by_owner)
            (listed,) = stored_files(empty_lake, "runs.json") or [None]
            return listed and json.loads(listed.read_text())["content"][0]["by_column"]

        eventually(is_stored)
    with empty_lake.serve("--memory", "8MiB") as server:
        for request in (by_key, by_owner):
            assert server.statistics(**request)["bytes_fetched"] < unsorted["bytes_fetched"] / 10
        assert server.rows(**by_key) == [(keys[15], 7)]
        assert server.rows(**by_owner) == sorted([(keys[14], 8), (keys[15], 7), (keys[16], 8), (keys[17], 8)])
        assert server.rows("tokens", where={"id": keys[14]}) == [(keys[14], 8)]
