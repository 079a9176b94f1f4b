"""A database in a real MySQL whose changes a Debezium connector sends, and the states that it has been in."""

import itertools
import json
import time
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .followed import NUMBERS, now
from .mysql import Mysql
from .server import Server, eventually

SCHEMA = """
    create table orders (
        id int primary key, total decimal(10, 2), note varchar(20) default 'none', due date, receipt varbinary(4)
    );
    create table ticks (id int primary key);
    insert orders values (1, 1.50, 'Zoë', '2024-02-29', x'00ff'), (2, -2.25, null, null, null)
"""
# The connector's times may be whole seconds, and so each state lasts for one.
SECONDS_PER_STATE = 1.05


class Captured:
    def __init__(self, mysql: Mysql) -> None:
        self._mysql = mysql
        self._number = next(NUMBERS)
        self.name = f"db{self._number}"
        mysql.run(f"create database {self.name}")
        self.run = mysql.session(self.name).run
        self.run(SCHEMA)
        self._ticks = itertools.count()
        self.states: dict[str, list[tuple[Any, ...]]] = {}

    def connector(self, settings: Mapping[str, object]) -> dict[str, object]:
        """The settings that the manual asks for, with `settings` laid over them."""
        return {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "topic.prefix": self.name,
            "database.hostname": "127.0.0.1",
            "database.port": self._mysql.port,
            "database.user": "root",
            "database.password": "",
            "database.server.id": 100 + self._number,
            "database.include.list": self.name,
            "enable.time.adjuster": "false",
            "skipped.operations": "none",
            "poll.interval.ms": 20,
            **settings,
        }

    def change(self, script: str) -> str:
        """Runs a script, and returns an instant at which `orders` was as it left it."""
        self.run(script)
        time.sleep(SECONDS_PER_STATE)
        self.states[at := now()] = sorted(self.run("select * from orders"), key=repr)
        time.sleep(SECONDS_PER_STATE)
        return at

    def await_present(self, server: Server) -> None:
        """Writes another table until the server vouches for the present."""

        def receipt(at: str) -> Any:
            self.run(f"insert ticks values ({next(self._ticks)})")
            time.sleep(0.2)
            return json.loads(server.get(table=f"{self.name}.ticks", at=at).schema.metadata[b"receipt"])

        # An instant before the connector's snapshot is never served.
        eventually(lambda: receipt(now()), patience=120)
        at = now()
        eventually(lambda: receipt(at)["complete"], patience=120)

    def vouched_states(self, server: Server) -> dict[str, list[tuple[Any, ...]]]:
        """The server's answers for the instants of `states`, where it calls them complete."""
        answers = {}
        for at in self.states:
            try:
                answers[at] = server.rows(f"{self.name}.orders", at=at, require_complete=True)
            except pa.ArrowException as refusal:
                print(at, refusal)
        return answers
