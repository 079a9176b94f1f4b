"""Runs a real MySQL on loopback. scripts/database-tools.sh installs it."""

import getpass
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .server import await_port, free_port

SETTINGS = (
    "--gtid-mode=on",
    "--enforce-gtid-consistency",
    "--default-time-zone=+00:00",
    "--character-set-server=utf8mb4",
    "--collation-server=utf8mb4_0900_ai_ci",
)
# The data is thrown away, so nothing waits for the disk.
NO_DURABILITY = (
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=off",
)


@contextmanager
def mysql_server(folder: Path) -> Iterator[int]:
    """Yields the port of an empty server with GTIDs on, whose user `root` has no password."""
    port = free_port()
    files = [f"--datadir={folder}/mysql", f"--log-error={folder}/mysql.log"]
    command = ["mysqld", "--no-defaults", f"--user={getpass.getuser()}", *files, *NO_DURABILITY]
    subprocess.run([*command, "--initialize-insecure"], check=True)
    network = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket", "--mysqlx=off"]
    with subprocess.Popen([*command, *network, *SETTINGS]) as server:
        try:
            await_port(port)
            yield port
        finally:
            server.kill()
