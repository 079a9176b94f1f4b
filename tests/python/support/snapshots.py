"""Writes the events of Debezium's snapshots, and reads an answer's receipt."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from .lake import Json, Lake, hour
from .server import Server

Rows = Sequence[Json]


def rows(**values: int) -> list[Json]:
    """Rows of the columns `id` and `v`, written as `rows(_1=10, _2=20)`."""
    return [{"id": int(key[1:]), "v": value} for key, value in values.items()]


def read_events(lake: Lake, at: float, table: str, content: Rows, closing: str, **source: object) -> list[Json]:
    """A snapshot's rows of one table. `closing` is the marker of the last."""
    markers = ["first_in_data_collection", *["true"] * (len(content) - 1)]
    markers[-1] = closing
    events = [lake.event(at, table, None, row, **source) | {"op": "r"} for row in content]
    return [event | {"source": event["source"] | {"snapshot": markers[n]}} for n, event in enumerate(events)]


def start(lake: Lake, at: float, tables: Mapping[str, Rows], key: Sequence[str] = ("id",)) -> list[Json]:
    """A connector that starts with no offset. With no row in any table, these are the events of `no_data`."""
    place = {"pos": lake.source(at, None)["pos"], "server_id": 0, "gtid": None, "snapshot": "true"}
    events = [lake.ddl(at, "DROP DATABASE IF EXISTS `shop`"), lake.ddl(at, "USE `shop`")]
    for name in tables:
        statement = f"CREATE TABLE `{name}` (`id` int NOT NULL, `v` int NOT NULL, PRIMARY KEY ({', '.join(key)}))"
        events.append(lake.ddl(at, statement, name, ["id INT", "v INT"], key))
    for event in events:
        event["source"] |= place
    for name, content in tables.items():
        events += read_events(lake, at, name, content, "last_in_data_collection", **place)
    events[-1]["source"]["snapshot"] = "last"
    return events


def blocking(lake: Lake, at: float, table: str, content: Rows, signal: Json | None = None) -> list[Json]:
    """A blocking snapshot, with the row of the signal table if that is captured. `signal` adds to the row's data."""
    data = {"type": "BLOCKING", "data-collections": [f"shop.{table}"]} | (signal or {})
    asking = lake.event(at, "signals", None, {"id": f"s{at}", "type": "execute-snapshot", "data": json.dumps(data)})
    sent = read_events(lake, at, table, content, "last", pos=asking["source"]["pos"])
    return sent if signal is None else [asking, *sent]


def receipt(server: Server, table: str, at: float | None = None, **request: object) -> Any:
    instant = {} if at is None else {"at": hour(at)}
    return json.loads(server.get(table=table, **instant, **request).schema.metadata[b"receipt"])


def why_incomplete(server: Server, table: str, at: float | None = None) -> str:
    return "; ".join(receipt(server, table, at)["reasons"])


def complete_rows(server: Server, table: str, at: float) -> list[Any]:
    return server.rows(table, at=hour(at), require_complete=True)
