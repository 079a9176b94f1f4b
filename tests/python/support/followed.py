"""A database of its own in a real MySQL, and a snapflight that follows it."""

import datetime as dt
import itertools
import json
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from .mysql import Mysql
from .server import Server, eventually

NUMBERS = itertools.count()


def now() -> str:
    return dt.datetime.now(dt.UTC).isoformat()


def numbers(count: int) -> str:
    """The start of a query with a table `n` of the numbers `i` from 1."""
    return f"with recursive n (i) as (select 1 union all select i + 1 from n where i < {count})"


class Followed:
    def __init__(self, mysql: Mysql, state: Path) -> None:
        self.mysql = mysql
        self.state = state
        self.name = f"db{next(NUMBERS)}"
        mysql.run(f"create database {self.name}")
        self._session = mysql.session(self.name)
        self.run("set cte_max_recursion_depth = 10000000")
        self._server: Server | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def server(self) -> Server:
        assert self._server
        return self._server

    def arguments(self, *flags: object) -> tuple[object, ...]:
        return ("serve", "--mysql", f"{self.mysql.url}/{self.name}", "--state", self.state, *flags)

    def start(self, *flags: object) -> None:
        self.kill()
        self._server = Server(*self.arguments(*flags))

    def kill(self) -> None:
        if self._server:
            self._server.__exit__()

    def run(self, script: str) -> list[tuple[Any, ...]]:
        return self._session.run(script)

    def reconnect(self) -> None:
        self._session = self.mysql.session(self.name)

    def answer(self, table: str, at: str | None = None, **request: Any) -> pa.Table:
        """The table at an instant, by default the present one, once the binlog has been followed up to it."""
        at = at or now()
        label = f"{self.name}.{table}"
        eventually(lambda: label in self.server.get(tables=True)["table"].to_pylist())
        self.server.get(check=label, at=at, wait=60)
        return self.server.get(table=label, at=at, wait=60, **request).drop_columns("snapshot_timestamp")

    def rows(self, table: str, at: str | None = None) -> list[tuple[Any, ...]]:
        """Fails unless the answer is complete."""
        answer = self.answer(table, at, require_complete=True)
        return sorted(zip(*(column.to_pylist() for column in answer.columns), strict=True), key=repr)

    def await_rows(self, table: str) -> None:
        """Waits until the present state is complete, and has MySQL's rows."""
        eventually(lambda: self.rows(table) == sorted(self.run(f"select * from {table}"), key=repr))

    def commits(self) -> list[dict[str, Any]]:
        files = sorted(self.state.glob("sources/main/commits/*.json"))
        return [json.loads(file.read_text())["content"] for file in files]

    def base_count(self, table: str) -> int:
        """How often the table has been read, or written down."""
        bases = [base for commit in self.commits() for base in commit.get("written_bases", [])]
        return sum(base["table"] == [self.name, table] for base in bases)

    def never_vouches_for_other_rows(self, table: str, at: str, rows: list[tuple[Any, ...]]) -> bool:
        try:
            return self.rows(table, at) == rows
        except pa.ArrowException:
            return True
