"""Debezium Server's HTTP sink, on a real MySQL. `scripts/peers` runs this file."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.captured import Captured
from support.debezium import JAVA_OPTIONS, write_properties
from support.followed import numbers
from support.server import Server, free_port

pytestmark = pytest.mark.skipif("DEBEZIUM_SERVER" not in os.environ, reason="scripts/peers runs these")


@contextmanager
def debezium_server(folder, database, address, settings):
    source = {
        "offset.storage.file.filename": folder / "offsets",
        "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
        "schema.history.internal.file.filename": folder / "history",
    }
    properties = {f"debezium.source.{name}": value for name, value in database.connector(source).items()} | {
        "debezium.sink.type": "http",
        "debezium.sink.http.url": f"http://{address}/changes",
        "debezium.sink.http.retries": 60,
        "debezium.format.value": "json",
        "debezium.format.value.replace.null.with.default": "false",
        "quarkus.http.host": "127.0.0.1",
        "quarkus.http.port": 0,
    }
    (folder / "config").mkdir()
    write_properties(folder / "config/application.properties", properties | settings)
    home = Path(os.environ["DEBEZIUM_SERVER"])
    java = Path(os.environ["DEBEZIUM_SERVER_JAVA"])
    command = [
        java,
        *JAVA_OPTIONS,
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        "-cp",
        f"{home}/*:{home}/lib/*",
        "io.debezium.server.Main",
    ]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize("way", ["single events through a spool", "batches"])
def test_every_state_is_mysqls_across_a_kill(mysql, tmp_path, way):
    database = Captured(mysql)
    address = f"127.0.0.1:{free_port()}"
    flags = ["serve", "--state", tmp_path / "state", "--push", "--http-listen", address]
    flags += [] if way == "batches" else ["--push-spool", tmp_path / "spool"]
    settings = {"debezium.sink.http.batch.enabled": "true"} if way == "batches" else {}
    with debezium_server(tmp_path, database, address, settings):
        with Server(*flags) as server:
            database.await_present(server)
            database.change("update orders set note = null, total = total + 1; delete from orders where id = 2")
            database.run(f"insert orders (id, total) {numbers(1000)} select 10 + i, i from n")
            server.get(table=f"{database.name}.orders", wait=1)
        database.change("alter table orders add rank_of int not null default 7")
        with Server(*flags) as server:
            database.change("delete from orders where id > 500")
            database.await_present(server)
            assert database.vouched_states(server) == database.states
            assert len(server.get(rejects=True)) == 0
