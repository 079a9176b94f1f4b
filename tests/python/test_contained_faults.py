"""One fault stops only what it concerns."""

import json

from support.lake import hour
from support.s3 import S3
from support.server import PUSH, Server, eventually


def test_keys_that_are_no_valid_path_stop_neither_the_start_nor_the_other_files(lake, tmp_path):
    lake.with_invoices()
    with S3(tmp_path / "s3", takes_any_key=True) as s3:
        inputs = ["--exports", s3.upload(lake.exports), "--changes", s3.upload(lake.changes), "--state", lake.state]
        for key in ("changes/invoices//", "exports//notes.txt", "exports/cluster//a/b.txt", "changes//README.md"):
            s3.client.put_object(Bucket="lake", Key=key, Body=b"")
        with Server("serve", *inputs, env=s3.env | {"SNAPFLIGHT_POLL_INTERVAL": "50ms"}) as server:
            assert server.rows("invoices", at=hour(40), require_complete=True) == [(1, "paid"), (3, "draft")]

            event = lake.event(35, "invoices", None, {"id": 4, "status": "draft"})
            s3.client.put_object(Bucket="lake", Key="changes/shop.invoices//1.json", Body=json.dumps(event).encode())
            eventually(lambda: server.get(rejects=True))
            assert b"has an empty part" in server.get(table="invoices", at=hour(40)).schema.metadata[b"reason"]


def test_a_damaged_segment_stops_neither_checkpoints_nor_the_purge_of_another_log(lake):
    with lake.serve(*PUSH) as server:
        server.post(lake.event(0, "counters", None, {"id": 0}))
        (segment,) = lake.state.glob("sources/main/segments/*")
        segment.write_bytes(b"\0" * segment.stat().st_size)
        for minute in range(1, 140):
            server.post(lake.event(minute / 60, "counters", None, {"id": minute}))
        server.sql("create table notes (id int primary key, v text); insert into notes values (1, 'a')")
        server.cli("erase", "notes", 1)
        eventually(lambda: list(lake.state.glob("sources/main/checkpoints/*")))
        eventually(lambda: server.get(erasures=True)["purged"].to_pylist() == [True])
        eventually(lambda: f"{segment.name} is damaged" in server.log())
