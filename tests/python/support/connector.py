"""A connector's settings, and one table's answer with its receipt."""

import json
from dataclasses import dataclass
from typing import Any

from .lake import Json, Lake, hour

SOUND = {
    "connector.class": "io.debezium.connector.mysql.MySqlConnector",
    "database.password": "hush",
    "skipped.operations": "none",
    "enable.time.adjuster": "false",
    "value.converter.replace.null.with.default": "false",
    "provide.transaction.metadata": "true",
    "heartbeat.interval.ms": "1000",
}


def connector(lake: Lake, settings: dict[str, str]) -> str:
    """The flag for a file of settings that leave nothing in doubt, with `settings` laid over them."""
    path = lake.state.parent / "connector.json"
    path.write_text(json.dumps({"name": "shop", "config": SOUND | settings}))
    return f"--connector={path}"


def column(name: str, kind: str, **described: object) -> Json:
    return {"name": name, "typeName": kind, "optional": True} | described


def create(lake: Lake, definition: str, columns: list[Json], *rows: Json) -> None:
    """Creates `shop.t` at hour 1, with `id` and the columns, and inserts a row at each hour from 2 on."""
    statement = f"CREATE TABLE t (id int primary key, {definition})"
    created = lake.ddl(1, statement, "t", [column("id", "INT", optional=False), *columns])
    inserts = [lake.event(1 + key, "t", None, {"id": key} | row) for key, row in enumerate(rows, 1)]
    lake.write([created, *inserts, lake.tick(48)])


@dataclass
class Answer:
    rows: list[tuple[Any, ...]]
    reasons: str
    assumes: str


def answers(lake: Lake, hours: list[float], *flags: str, table: str = "t") -> list[Answer]:
    found = []
    with lake.serve(*flags) as server:
        for at in hours:
            receipt = json.loads((server.get(table=table, at=hour(at)).schema.metadata or {})[b"receipt"])
            assert receipt["complete"] == (not receipt["reasons"])
            texts = ["; ".join(receipt.get(field, [])) for field in ("reasons", "assumes")]
            found.append(Answer(server.rows(table, at=hour(at)), *texts))
    return found


def answer(lake: Lake, *flags: str, table: str = "t") -> Answer:
    """The answer at hour 24."""
    return answers(lake, [24], *flags, table=table)[0]
