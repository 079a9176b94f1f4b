"""`--connector`: what Debezium's settings mean for answers, where they are read from, and what `doctor` says."""

import base64
import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.connector import SOUND, answer, answers, column, connector, create
from support.lake import hour
from support.server import Server, run

FLATTEN = {"transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"}
REWRITE = FLATTEN | {"transforms.flat.delete.tombstone.handling.mode": "rewrite"}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, ""),
        ({"table.include.list": r"SHOP\.INV.*,shop.ticks"}, ""),
        ({"table.include.list": "shop.invoice,shop.ticks"}, "table.include.list leaves it out"),
        ({"table.exclude.list": ".*voices"}, "table.exclude.list leaves it out"),
        ({"database.include.list": "bank"}, "database.include.list leaves it out"),
        ({"skipped.operations": "d"}, "skipped.operations leaves out deletes"),
        ({"column.mask.with.3.chars": "shop.invoices.status"}, 'column "status" is masked'),
        ({"column.mask.hash.SHA-256.with.salt.hush": "shop.invoices.status"}, 'column "status" is masked'),
        ({"column.mask.with.3.chars": "shop.users.status"}, ""),
        ({"column.truncate.to.5.chars": "shop.invoices.status"}, 'column "status" may have been cut'),
        ({"column.truncate.to.6.chars": "shop.invoices.status"}, ""),
        ({"snapshot.mode": "no_data"}, ""),
        (FLATTEN, "transforms.flat leaves out deletes"),
        (REWRITE, ""),
        ({"transforms": "f", "transforms.f.type": "io.debezium.transforms.Filter"}, "which events transforms.f drops"),
    ],
)
def test_a_setting_flags_what_it_touches_and_no_more(lake, settings, reason):
    found = answer(lake.with_invoices(), connector(lake, settings), table="invoices")
    assert found.rows == [(1, "sent"), (3, "draft")]
    assert reason in found.reasons and bool(reason) == bool(found.reasons) and "hush" not in found.reasons


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"skipped.operations": ""}, "skipped.operations=none"),
        ({"enable.time.adjuster": ""}, "enable.time.adjuster=false"),
        (REWRITE, "no TRUNCATE ran, whose event transforms.flat drops"),
        ({"converters": "b", "b.type": "io.debezium.converters.TinyIntOneToBooleanConverter"}, "TINYINT(1)"),
    ],
)
def test_what_cannot_be_checked_is_assumed_and_not_flagged(lake, settings, remedy):
    create(lake, "v int", [column("v", "INT")], {"v": 1})
    found = answer(lake, connector(lake, settings))
    assert not found.reasons and remedy in found.assumes
    assert remedy not in answer(lake, connector(lake, {})).assumes


def test_a_default_that_may_stand_for_null_is_flagged(lake):
    described = column("v", "INT", defaultValueExpression="5")
    create(lake, "v int default 5", [described], {"v": 1}, {"v": 5})
    before, after = answers(lake, [2.5, 24], connector(lake, REWRITE))
    assert not before.reasons and "transforms.flat.replace.null.with.default=false" in after.reasons
    assert not answer(lake, connector(lake, {})).reasons


def test_modes_come_from_the_connector_and_a_flag_wins(lake):
    columns = [column("d", "DECIMAL", length=6, scale=0), column("b", "VARBINARY", length=4), column("k", "TIME")]
    create(lake, "d decimal(6,0), b varbinary(4), k time", columns, {"d": "1234", "b": "1234", "k": 60_000})
    modes = {"decimal.handling.mode": "string", "binary.handling.mode": "hex", "time.precision.mode": "nanoseconds"}
    found = answer(lake, connector(lake, modes), "--time-precision-mode=connect")
    assert (found.rows, found.reasons) == ([(1, Decimal(1234), b"\x12\x34", hour(1 / 60) - hour(0))], "")


def test_a_decimal_that_a_double_cannot_hold_is_flagged(lake):
    create(lake, "v decimal(20,2)", [column("v", "DECIMAL", length=20, scale=2)], {"v": 1.25}, {"v": 1e17})
    before, after = answers(lake, [2.5, 24], connector(lake, {"decimal.handling.mode": "double"}))
    assert not before.reasons and "more digits than a double keeps" in after.reasons


@pytest.mark.parametrize(
    "settings",
    [
        {"snapshot.mode": "no_data"},
        {"snapshot.select.statement.overrides": "shop.t"},
        {"column.exclude.list": "shop.t.secret"},
        {"message.key.columns": "shop.t:tenant"},
    ],
)
def test_with_events_alone_only_the_settings_show_what_is_missing(lake, settings):
    events = [lake.tick(0), lake.event(1, "t", None, {"id": 1, "tenant": 7}), lake.tick(48)]
    lake.write({"key": {"tenant": 7}, "value": event} if event["after"].get("tenant") else event for event in events)
    inputs = ["--changes", lake.changes, "--state", lake.state]
    with Server("serve", *inputs, connector(lake, settings)) as server:
        assert next(iter(settings)).encode() in server.get(table="t", at=hour(24)).schema.metadata[b"reason"]


def test_debezium_servers_own_file_is_read(lake, tmp_path):
    lines = ["debezium.sink.type=http", "debezium.source.table.include.list = shop\\\\.ticks,\\", "  shop.other"]
    (tmp_path / "application.properties").write_text("\n".join(lines))
    found = answer(lake.with_invoices(), f"--connector={tmp_path / 'application.properties'}", table="invoices")
    assert "table.include.list leaves it out" in found.reasons


@pytest.fixture
def connect():
    """The address of a Kafka Connect worker with a sink, and a MySQL connector that leaves out `shop.invoices`."""
    settings = SOUND | {"table.exclude.list": "shop.invoices"}
    pages = {
        "/": {"version": "3.9.0", "commit": "0", "kafka_cluster_id": "a"},
        "/connectors": ["sink", "shop"],
        "/connectors/sink/config": {"connector.class": "io.confluent.connect.s3.S3SinkConnector"},
        "/connectors/shop": {"name": "shop", "config": settings, "tasks": []},
        "/connectors/shop/config": settings,
    }

    class Worker(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"user:hush").decode()
            self.send_response(401 if not is_known else 200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(json.dumps(pages.get(self.path) if is_known else None).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Worker) as worker:
        threading.Thread(target=worker.serve_forever, daemon=True).start()
        yield f"http://user:hush@127.0.0.1:{worker.server_port}"
        worker.shutdown()


@pytest.mark.parametrize("path", ["", "/connectors", "/connectors/shop", "/connectors/shop/config"])
def test_binary_asks_kafka_connect(lake, connect, path):
    found = answer(lake.with_invoices(), f"--connector={connect}{path}", table="invoices")
    assert "table.exclude.list leaves it out" in found.reasons


def test_binary_does_not_start_without_the_settings_and_shows_no_secret(lake, connect, tmp_path):
    (tmp_path / "broken.json").write_text('{"database.password": "hush", ')
    for given, message in (
        (f"{connect}/connectors/none", "404"),
        (f"{connect}/connectors/sink/config", "Debezium's MySQL connector"),
        (tmp_path / "broken.json", "not valid JSON"),
    ):
        ended = run("serve", "--push", "--state", lake.state, "--listen=127.0.0.1:0", "--connector", given)
        assert ended.returncode == 1 and message in ended.stderr and "hush" not in ended.stderr


def test_binary_takes_a_connector_for_each_source(lake, tmp_path):
    path = connector(lake.with_invoices(), {"table.exclude.list": "shop.invoices"}).split("=", 1)[1]
    inputs = f"exports = '{lake.exports}'\nchanges = '{lake.changes}'"
    sources = f"[[sources]]\nname = 'a'\n{inputs}\nconnector = '{path}'\n[[sources]]\nname = 'b'\n{inputs}"
    (tmp_path / "config.toml").write_text(sources)
    with Server("serve", "--config", tmp_path / "config.toml", "--state", lake.state, "--no-verify") as server:
        found = [server.get(table=f"{name}.shop.invoices", at=hour(24)).schema.metadata for name in "ab"]
        assert [metadata[b"complete"] for metadata in found] == [b"false", b"true"]


def test_binary_doctor_names_each_setting_in_doubt_with_its_fix(lake):
    def doctor(settings):
        path = connector(lake, settings).split("=", 1)[1]
        ended = run("doctor", "--push", "--state", lake.state, env={"SNAPFLIGHT_CONNECTOR": path})
        assert "hush" not in ended.stdout + ended.stderr
        return ended.returncode, [line for line in ended.stdout.splitlines() if "connector.json" in line]

    code, (line,) = doctor({})
    assert code == 0 and line.startswith("ok")
    code, lines = doctor({"skipped.operations": "", "column.mask.hash.MD5.with.salt.hush": "shop.users.email"})
    assert code == 0 and "set skipped.operations=none" in lines[0] and "column.mask.hash" in lines[1]
    code, (line,) = doctor({"skipped.operations": "u"})
    assert code == 1 and line.startswith("FIX") and "set it to none" in line
