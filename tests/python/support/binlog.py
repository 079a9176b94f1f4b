"""Transactions, markers and heartbeats as Debezium writes them."""

from collections import Counter
from typing import Any

import pyarrow as pa

from .lake import Json, Lake
from .server import Server

Change = tuple[str, Json | None, Json | None]


def row(key: int, value: str = "a") -> Json:
    return {"id": key, "v": value}


def create(lake: Lake, *tables: str) -> None:
    """Creates tables of `row`s at hour 0."""
    lake.write(lake.ddl(0, f"CREATE TABLE {name} (id int, v text)", name, ["id INT", "v TEXT"]) for name in tables)


def transaction(lake: Lake, at: float, *changes: Change, has_gtid: bool = True) -> tuple[list[Json], Json]:
    """The events of one transaction, and its END marker."""
    events = [lake.event(at, *change) for change in changes]
    first = events[0]["source"]
    name = first["gtid"] if has_gtid else f"file={first['file']},pos={first['pos']}"
    counts: Counter[str] = Counter()
    for order, event in enumerate(events, 1):
        table = f"shop.{event['source']['table']}"
        counts[table] += 1
        event["source"]["gtid"] = name if has_gtid else None
        event["transaction"] = {"id": name, "total_order": order, "data_collection_order": counts[table]}
    tables = [{"data_collection": table, "event_count": count} for table, count in counts.items()]
    end = {"status": "END", "id": name, "event_count": len(events), "data_collections": tables}
    return events, end | {"ts_ms": first["ts_ms"]}


def compressed(lake: Lake, at: float, *statements: list[tuple[Json | None, Json | None]]) -> list[Json]:
    """The events of a compressed transaction on `t`, in which each statement numbers its rows from zero."""
    shared = {name: value for name, value in lake.source(at, "t").items() if name in ("pos", "gtid")}
    return [
        lake.event(at, "t", *images, row=number, **shared)
        for statement in statements
        for number, images in enumerate(statement)
    ]


def heartbeat(lake: Lake, at: float, **source: object) -> Json:
    block = lake.source(at, None, **source)
    return {"source": block, "ts_ms": block["ts_ms"] + 50}


def doubt(server: Server, table: str = "t", **request: Any) -> str:
    """Why an answer is incomplete, or nothing if it is complete."""
    answer: pa.Table = server.get(table=table, **request)
    notes = answer.schema.metadata or {}
    return "" if notes[b"complete"] == b"true" else str(notes[b"reason"].decode())
