"""Writes Aurora exports and Debezium events, with no code in common with the product."""

import datetime as dt
import gzip
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .server import Server

START = dt.datetime(2025, 10, 1, tzinfo=dt.UTC)
UUID = "7d1e2c90-55aa-4c3b-8e21-0242ac110002"
Json = dict[str, Any]


def hour(count: float) -> dt.datetime:
    return START + dt.timedelta(hours=count)


def write_manifests(folder: Path, at: float, types: Mapping[str, Mapping[str, str]], status: str = "COMPLETE") -> None:
    """For a task that starts at hour `at` and reads its tables at once. `types` has MySQL types by table and column."""
    time = hour(at).strftime("%b %-d, %Y, %-I:%M:%S %p")
    tables = [
        {
            "target": f"shop.shop.{table}",
            "status": "COMPLETE",
            "tableStatistics": {"extractionStartTime": time},
            "schemaMetadata": {"originalTypeMappings": [{"columnName": n, "originalType": t} for n, t in own.items()]},
        }
        for table, own in types.items()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    listing = folder / f"export_tables_info_{folder.name}_from_1_to_{len(tables)}.json"
    listing.write_text(json.dumps({"perTableStatus": tables}))
    info = {"exportTaskIdentifier": folder.name, "taskStartTime": time, "status": status}
    (folder / f"export_info_{folder.name}.json").write_text(json.dumps(info))


class Lake:
    """The inputs of one database, `shop`. Times are hours since `START`."""

    def __init__(self, root: Path) -> None:
        self.exports, self.changes, self.state = root / "exports", root / "changes", root / "state"
        self.exports.mkdir(parents=True, exist_ok=True)
        self.changes.mkdir(exist_ok=True)
        self._events = self._files = 0

    def export(
        self, at: float, status: str = "COMPLETE", types: Mapping[str, str] | None = None, **tables: Any
    ) -> Path:
        """Each table is whatever `pa.table` takes. `types` has MySQL types by column."""
        folder = self.exports / f"cluster/d={hour(at):%Y-%m-%d}/task-{at:g}"
        declared = {}
        for name, columns in tables.items():
            table, files = pa.table(columns), folder / f"shop/shop.{name}/1"
            files.mkdir(parents=True)
            pq.write_table(table, files / "part-00000.gz.parquet", compression="gzip", row_group_size=10_000)
            declared[name] = {column: kind for column, kind in (types or {}).items() if column in table.column_names}
        write_manifests(folder, at, declared, status)
        return folder

    def source(self, at: float, table: str | None, **own: object) -> Json:
        self._events += 1
        micros = (hour(at) - dt.datetime.fromtimestamp(0, dt.UTC)) // dt.timedelta(microseconds=1)
        place = {"file": "mysql-bin-changelog.000001", "pos": 100 * self._events, "row": 0, "server_id": 1}
        times = {"ts_ms": micros // 1000, "ts_us": micros}
        return (
            {"db": "shop", "table": table, "snapshot": "false", "gtid": f"{UUID}:{self._events}"} | place | times | own
        )

    def event(self, at: float, table: str, before: Json | None, after: Json | None, **source: object) -> Json:
        """The next event of the binlog. One with neither image is a truncate."""
        op = ("u" if before else "c") if after else ("d" if before else "t")
        block = self.source(at, table, **source)
        return {"before": before, "after": after, "source": block, "op": op, "ts_ms": block["ts_ms"] + 50}

    def ddl(
        self,
        at: float,
        statement: str,
        table: str = "",
        columns: Sequence[str | Json] = (),
        key: Sequence[str] = ("id",),
    ) -> Json:
        """A schema change. A column is `name TYPE`, or as Debezium describes one."""
        described = [
            dict(zip(("name", "typeName"), own.split(" ", 1), strict=True)) if isinstance(own, str) else own
            for own in columns
        ]
        kind = statement.split()[0].upper().replace("RENAME", "ALTER")
        shape = {"primaryKeyColumnNames": list(key), "columns": described}
        changes = [{"type": kind, "id": f'"shop"."{table}"', "table": shape}] if columns else []
        block = self.source(at, table or None)
        return {
            "source": block,
            "ts_ms": block["ts_ms"],
            "databaseName": "shop",
            "ddl": statement,
            "tableChanges": changes,
        }

    def tick(self, at: float, **source: object) -> Json:
        """An event of another table, which shows that the source was followed at that time."""
        return self.event(at, "ticks", None, {"id": self._events}, **source)

    def write(self, events: Iterable[Json | None], name: str | None = None) -> Path:
        self._files += 1
        text = "".join(json.dumps(event) + "\n" for event in events).encode()
        name = name or f"events+0+{self._files:010}.json.gz"
        return self.write_bytes(name, gzip.compress(text) if name.endswith(".gz") else text)

    def write_bytes(self, name: str, content: bytes) -> Path:
        """The file appears whole, as one on S3 does."""
        path, draft = self.changes / name, self.changes / ".draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        return draft.replace(path)

    def serve(self, *flags: object, port: int = 0) -> Server:
        inputs = ["--exports", self.exports, "--changes", self.changes, "--state", self.state]
        return Server("serve", *inputs, *flags, env={"SNAPFLIGHT_POLL_INTERVAL": "50ms"}, port=port)

    def with_invoices(self) -> "Lake":
        """Three invoices, exported at hours 4 and 28, and followed from hour 0 to hour 48."""
        self.export(4, invoices={"id": [1, 2], "status": ["draft", "sent"]})
        self.export(28, invoices={"id": [1, 3], "status": ["sent", "draft"]})
        self.write([self.tick(0)], "ticks/first.json")
        changes = [
            self.event(6, "invoices", {"id": 1, "status": "draft"}, {"id": 1, "status": "sent"}),
            self.event(8, "invoices", None, {"id": 3, "status": "draft"}),
            self.event(10, "invoices", {"id": 2, "status": "sent"}, None),
            self.event(30, "invoices", {"id": 1, "status": "sent"}, {"id": 1, "status": "paid"}),
        ]
        self.write(changes, "invoices/0.json.gz")
        self.write([self.tick(48)], "ticks/last.json")
        return self
