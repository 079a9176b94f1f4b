"""Runs a real MySQL on loopback. scripts/mysql-tools.sh installs it."""

import getpass
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pymysql
from pymysql.constants import CLIENT

from .server import await_port, free_port

SETTINGS = (
    "--gtid-mode=on",
    "--enforce-gtid-consistency",
    "--default-time-zone=+00:00",
    "--character-set-server=utf8mb4",
    "--collation-server=utf8mb4_0900_ai_ci",
)
NO_GTIDS = ("--gtid-mode=off",)
FULL_METADATA = ("--binlog-row-metadata=full",)
# The data is thrown away, so nothing waits for the disk.
NO_DURABILITY = (
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=off",
)


class Mysql:
    """An empty server with GTIDs on, whose user `root` has no password. `flags` win over its other settings."""

    def __init__(self, folder: Path, *flags: str, port: int = 0) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = port or free_port()
        self._flags = flags
        files = [f"--datadir={folder}/mysql", f"--log-error={folder}/mysql.log"]
        self._command = ["mysqld", "--no-defaults", f"--user={getpass.getuser()}", *files, *NO_DURABILITY]
        folds_names = [flag for flag in flags if flag.startswith("--lower-case-table-names")]
        subprocess.run([*self._command, *folds_names, "--initialize-insecure"], check=True)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    @property
    def url(self) -> str:
        return f"mysql://root@127.0.0.1:{self.port}"

    def start(self) -> None:
        network = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket", "--mysqlx=off"]
        self._process = subprocess.Popen([*self._command, *network, *SETTINGS, *self._flags])
        await_port(self.port)
        self._session = self.session()

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def session(self, database: str | None = None) -> "Session":
        return Session(self.port, database)

    def run(self, script: str) -> list[tuple[Any, ...]]:
        return self._session.run(script)


class Session:
    def __init__(self, port: int, database: str | None) -> None:
        self._connection = pymysql.connect(
            host="127.0.0.1",
            port=port,
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def run(self, script: str) -> list[tuple[Any, ...]]:
        """Returns the rows of the last statement."""
        with self._connection.cursor() as cursor:
            cursor.execute(script)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def close(self) -> None:
        self._connection.close()


@contextmanager
def mysql_server(folder: Path) -> Iterator[int]:
    """Yields the port of an empty server."""
    with Mysql(folder) as server:
        yield server.port
