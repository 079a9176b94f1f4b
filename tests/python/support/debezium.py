"""Runs real Debezium connectors through Sink.java. scripts/database-tools.sh installs the jars."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

JAVA_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


def write_properties(file: Path, settings: Mapping[str, object]) -> None:
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))


class ConnectorError(Exception):
    """Debezium stopped by itself. The message is the end of its log."""


class Debezium:
    """One JVM, which runs one connector at a time against the MySQL on a loopback port."""

    def __init__(self, folder: Path, mysql_port: int) -> None:
        self._folder = folder
        self._mysql_port = mysql_port
        self._log = folder / "debezium.log"
        self._process = self._launch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def start(self, destination: str | Path, settings: Mapping[str, str]) -> None:
        """Starts a connector that sends its events to a URL or a folder. It resumes from the last one's offsets."""
        common = {
            "name": "main",
            "topic.prefix": "main",
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self._mysql_port,
            "database.user": "root",
            "database.password": "",
            "database.server.id": 99,
            "offset.storage.file.filename": self._folder / "offsets",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": self._folder / "history",
            "converter.schemas.enable": "false",
            "converter.replace.null.with.default": "false",
            "enable.time.adjuster": "false",
            "poll.interval.ms": 20,
            "skipped.operations": "none",
            "sink.destination": destination,
        }
        file = self._folder / "debezium.properties"
        write_properties(file, {**common, **settings})
        self._send(str(file))

    def stop(self) -> None:
        self._send("stop")
        assert self._process.stdout
        self._process.stdout.readline()
        self.check_alive()

    def forget_offsets(self) -> None:
        """Makes the next connector start as a new one does."""
        (self._folder / "offsets").unlink(missing_ok=True)
        (self._folder / "history").unlink(missing_ok=True)

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise ConnectorError(self._log.read_text()[-20_000:])

    def relaunch(self) -> None:
        """Replaces the JVM that a failed connector took with it."""
        self._process = self._launch()

    def _launch(self) -> subprocess.Popen[str]:
        jars = Path(os.environ["DEBEZIUM_JARS"], "*")
        command = ["java", *JAVA_OPTIONS, "-cp", str(jars), str(Path(__file__).with_name("Sink.java"))]
        with self._log.open("w") as log:
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, cwd=self._folder
            )

    def _send(self, line: str) -> None:
        self.check_alive()
        print(line, file=self._process.stdin, flush=True)
