"""One fault stops only what it concerns."""

import json
import resource
import socket
import subprocess

from support.lake import hour
from support.s3 import S3
from support.server import PUSH, Server, binary, environment, eventually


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


def test_a_restart_on_a_full_disk_serves_what_the_log_has(lake):
    with lake.with_invoices().serve():
        pass
    lake.write([lake.event(49, "invoices", None, {"id": 4, "status": "draft"}), lake.tick(60)])

    # The server inherits a limit on the size of files, which makes its writes fail as a full disk does.
    usual_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual_limit[1]))
    try:
        server = lake.serve()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual_limit)
    with server:
        assert server.rows("invoices", at=hour(40), require_complete=True) == [(1, "paid"), (3, "draft")]
        assert server.get(table="invoices", at=hour(50)).schema.metadata[b"complete"] == b"false"
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual_limit)
        eventually(lambda: len(server.rows("invoices", at=hour(50), require_complete=True)) == 3)


def test_a_conflict_with_a_write_that_never_lands_asks_for_another_try(lake, s3):
    event = lake.event(1, "items", None, {"id": 1})
    with Server("serve", "--state", "s3://lake/state", *PUSH, env=s3.env) as server:
        s3.relay.fault = lambda method, path: "conflict" if method == "PUT" and "/commits/" in path else None
        status, answer = server.post(event)
        assert status == 503 and "another write of it was under way" in str(answer)
        s3.relay.fault = lambda *_: None
        assert server.post(event)[0] == 200 and server.rows("items") == [(1,)]


def test_doctor_makes_its_iam_token_and_calls_the_broker(lake):
    # Under IAM, a Kafka client opens no connection before it has a token.
    with socket.create_server(("127.0.0.1", 0)) as broker:
        broker.settimeout(8)
        kafka = [f"--kafka-brokers=127.0.0.1:{broker.getsockname()[1]}", "--kafka-topics=main", "--kafka-iam"]
        with subprocess.Popen([binary(), "doctor", "--state", lake.state, *kafka], env=environment()) as doctor:
            try:
                with broker.accept()[0] as connection:
                    tls_handshake = b"\x16\x03"
                    assert connection.recv(2) == tls_handshake
            finally:
                doctor.kill()
