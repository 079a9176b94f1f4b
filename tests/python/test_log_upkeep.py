"""Packs, compaction, written bases and polls: each is checked by counting files and requests, and changes no answer."""

import itertools
import json
import random

import pyarrow as pa
import pytest

from support.lake import hour
from support.s3 import S3
from support.server import PUSH, Server, eventually
from support.stored_log import live_segments, written_bases

ROWS = 5000


def serve(lake, *flags):
    return Server("serve", "--state", lake.state, *PUSH, *flags)


def without_upkeep(lake):
    """A reader shows what the state holds, and does no work on it."""
    return Server("serve", "--state", lake.state, "--reader", *PUSH)


def test_compaction_leaves_few_segments_that_do_not_overlap_whatever_their_sizes(lake):
    sizes = random.Random(1).choices([1, 3, 20, 150], k=120)
    with serve(lake, "--poll-interval", "10ms") as server:
        key = 0
        for size in sizes:
            server.post([lake.event(own / 3600, "items", None, {"id": own}) for own in range(key, key + size)])
            key += size
        eventually(lambda: len(live_segments(lake)) < 25)
        assert len(server.rows("items")) == key
    spans = sorted((span["earliest"], span["latest"]) for own in live_segments(lake) for span in own["spans"])
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(spans))


def test_a_transaction_over_many_tables_writes_one_pack(lake):
    with serve(lake) as server:
        server.sql("; ".join(f"create table t{table} (id int primary key)" for table in range(10)))
        writes = "; ".join(f"insert into t{table} values (1); update t{table} set id = 2" for table in range(10))
        server.sql(f"begin; {writes}; commit")
    assert [path.suffix for path in lake.state.glob("managed/segments/*")] == [".pack"]
    with serve(lake) as server:
        assert server.rows("t9") == [(2,)]


def test_an_erasure_and_a_cleanup_leave_nothing_of_a_row_in_a_pack(lake):
    def is_stored(value):
        return any(value.encode() in path.read_bytes() for path in lake.state.glob("sources/main/segments/*"))

    def post_both(server, key, secret):
        busy = lake.event(key / 60, "busy", None, {"id": key, "v": secret})
        server.post([busy, lake.event(key / 60, f"quiet{key}", None, {"id": key, "v": f"kept-{key}"})])

    secrets = ["Zq81xWm3Lk", "Hy47pRt9Vb"]
    with serve(lake, "--poll-interval", "10ms") as server:
        post_both(server, 0, secrets[0])
        server.cli("pin", "create", "first")
        assert is_stored(secrets[0])
        server.cli("erase", "busy", 0)
        eventually(lambda: server.get(erasures=True)["purged"].to_pylist() == [True])
        assert not is_stored(secrets[0])
        assert server.rows("quiet0", pin="first") == [(0, "kept-0")]
        assert server.rows("busy", pin="first") == []
    with serve(lake, "--poll-interval", "10ms", "--ticket-lifetime", "0s") as server:
        post_both(server, 1, secrets[1])
        (pack,) = (path for path in lake.state.glob("sources/main/segments/*.pack") if b"kept-1" in path.read_bytes())
        # The pack goes once its other segment has been joined, and a checkpoint has followed.
        last_key = 1
        while pack.exists():
            last_key += 1
            assert last_key < 2000, "the pack was never deleted"
            server.post(lake.event(last_key / 60, "busy", None, {"id": last_key, "v": ""}))
        server.cli("erase", "busy", 1)
        eventually(lambda: server.get(erasures=True)["purged"].to_pylist() == [True, True])
        assert not is_stored(secrets[1])
    with serve(lake) as server:
        assert server.rows("quiet1") == [(1, "kept-1")]
        assert server.rows("quiet0", pin="first") == [(0, "kept-0")]
        assert len(server.rows("busy")) == last_key - 1


@pytest.mark.parametrize("key", ["primary key", ""], ids=["with a key", "without"])
def test_a_managed_table_that_is_rewritten_often_is_read_from_a_written_base(lake, key):
    def values(**request):
        return sorted(server.rows("t", **request))

    with serve(lake, "--poll-interval", "10ms") as server:
        server.sql(f"create table t (id int {key}, v int)")
        server.sql(f"insert into t select value, 0 from generate_series(1, {ROWS})")
        server.sql("create stream net on table t; create stream inserts on table t append_only = true")
        instants = []
        for number in range(1, 7):
            server.sql(f"update t set v = v + 1 where id > 1; insert into t values ({-number}, 0)")
            server.sql(f"delete from t where id = {ROWS + 1 - number}")
            instants.append(server.get(table="t")["snapshot_timestamp"][0].as_py().isoformat())
        eventually(lambda: written_bases(lake))

        for number, instant in enumerate(instants, 1):
            untouched = [(own, 0) for own in (*range(-number, 0), 1)]
            expected = untouched + [(own, number) for own in range(2, ROWS + 1 - number)]
            assert values(at=instant, require_complete=True) == expected
        assert values(require_complete=True) == expected
        counted = "select metadata$action, metadata$isupdate, count(*) from net group by 1, 2 order by 1, 2"
        assert server.sql(counted) == [
            ("DELETE", False, 6),
            ("DELETE", True, ROWS - 7),
            ("INSERT", False, 6),
            ("INSERT", True, ROWS - 7),
        ]
        assert server.sql("select id from inserts order by id") == [(own,) for own in range(-6, 0)]
        every_event = server.get(changes="t", mode="all", **{"from": instants[0]})
        assert len(every_event) == sum(2 * (ROWS - number) + 2 for number in range(2, 7))
        if key:
            assert server.get(history="t", key=2)["v"].to_pylist() == list(range(7))
            assert server.get(history="t", key=1)["_operation"].to_pylist() == ["insert"]

        def newest_slice_is_short():
            with without_upkeep(lake) as cold:
                return cold.statistics(table="t")["storage_requests"] <= 6

        eventually(newest_slice_is_short)
        server.sql("create or replace table t (id int); insert into t values (7)")
        assert values() == [(7,)]
        assert values(at=instants[-1]) == expected


def test_a_written_base_keeps_when_each_row_was_written_and_is_purged_too(lake):
    def is_stored(value):
        return any(value in path.read_bytes() for path in lake.state.glob("managed/segments/*"))

    with serve(lake, "--poll-interval", "10ms") as server:
        server.sql("create table t (id int primary key, v text); insert into t values (0, 'Zq81xWm3Lk')")
        provenance = server.get(table="t", provenance=True)["_metadata_data_captured_at"]
        server.sql(f"insert into t select value, '' from generate_series(1, {ROWS}); delete from t where id > 0")
        eventually(lambda: written_bases(lake))
        assert [segment["rows"] for segment in written_bases(lake)[0]["segments"]] == [1]
        assert server.get(table="t", provenance=True)["_metadata_data_captured_at"] == provenance
        server.cli("erase", "t", 0)
        eventually(lambda: server.get(erasures=True)["purged"].to_pylist() == [True])
        assert server.rows("t") == []
        assert not is_stored(b"Zq81xWm3Lk")


def test_an_idle_poll_lists_only_the_newest_change_files_and_a_hole_brings_a_sweep(lake, tmp_path):
    def put(offset, folder="partition=0"):
        event = json.dumps(lake.event(offset / 60, "items", None, {"id": offset}))
        s3.client.put_object(Bucket="lake", Key=f"changes/{folder}/main.shop.items+0+{offset:010}.json", Body=event)

    def listings():
        return [path for _, path in s3.relay.requests if "prefix=changes" in path]

    with S3(tmp_path / "s3") as s3:
        for offset in range(1200):
            put(offset)
        inputs = ["--changes", "s3://lake/changes", "--state", lake.state, "--poll-interval", "20ms"]
        with Server("serve", *inputs, env=s3.env) as server:
            s3.relay.requests = []
            eventually(lambda: len(listings()) > 6)
            # One page at the start of the files, and one at their end.
            assert len(set(listings())) == 2
            assert all("max-keys=" in path for path in listings())

            put(1200)
            eventually(lambda: len(server.rows("items")) == 1201)
            assert all("max-keys=" in path for path in listings())
            put(1202)
            eventually(lambda: any("max-keys=" not in path for path in listings()))
            assert server.get(table="items", at=hour(20.02)).schema.metadata[b"complete"] == b"false"
            put(1201)
            eventually(lambda: server.get(table="items", at=hour(20.02)).schema.metadata[b"complete"] == b"true")


def test_an_idle_poll_passes_over_old_exports_that_failed_or_lack_a_table(lake, tmp_path):
    def listed_in_some_polls():
        s3.relay.requests = []
        eventually(lambda: sum("prefix=changes" in path for _, path in s3.relay.requests) > 3)
        return {path for _, path in s3.relay.requests if "exports" in path}

    for day in range(30):
        lake.export(24 * day + 4, items={"id": [day]}, skipped={"id": [day]})
    for manifest in lake.exports.rglob("export_tables_info_*.json"):
        content = json.loads(manifest.read_text())
        for table in content["perTableStatus"]:
            table["status"] = "SKIPPED" if table["target"].endswith("skipped") else table["status"]
        manifest.write_text(json.dumps(content))
    tasks = sorted(lake.exports.rglob("export_info_*.json"))
    for manifest in tasks[:5]:
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"status": "FAILED"}))
    for manifest in tasks[5:10]:
        manifest.unlink()
    lake.write([lake.tick(0)])
    with S3(tmp_path / "s3") as s3:
        inputs = ["--exports", s3.upload(lake.exports), "--changes", s3.upload(lake.changes), "--state", lake.state]
        with Server("serve", *inputs, "--no-verify", "--poll-interval", "50ms", env=s3.env) as server:
            assert len(listed_in_some_polls()) == 8
            with pytest.raises(pa.ArrowException, match="FAILED"):
                server.get(table="unknown")
            assert server.log().count("FAILED") == 5
