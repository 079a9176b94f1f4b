"""What a careful user would build for a backtest: row versions in indexed SQLite tables, behind a Flight server.

It runs as a process of its own. A ticket is a query with its parameters, and the client writes the conditions on time.
"""

import json
import sqlite3
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import flight

INDEXED_COLUMNS = {"accounts": ["id"], "tickets": ["id", "account_id"], "messages": ["ticket_id"]}


def load(folder: Path) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    for table, indexed in INDEXED_COLUMNS.items():
        versions = pq.ParquetFile(folder / f"{table}.parquet")
        names = versions.schema_arrow.names
        db.execute(f"create table {table} ({', '.join(names)})")
        insert = f"insert into {table} values ({', '.join('?' for _ in names)})"
        for batch in versions.iter_batches():
            db.executemany(insert, zip(*(column.to_pylist() for column in batch.columns), strict=True))
        for column in indexed:
            db.execute(f"create index {table}_by_{column} on {table} ({column}, since)")
    db.execute("analyze")
    return db


class SqliteServer(flight.FlightServerBase):
    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self._db = db

    def do_get(self, context: Any, ticket: flight.Ticket) -> flight.RecordBatchStream:
        request = json.loads(ticket.ticket)
        cursor = self._db.execute(request["sql"], request["parameters"])
        names = [described[0] for described in cursor.description]
        columns = list(zip(*cursor, strict=True)) or [() for _ in names]
        return flight.RecordBatchStream(pa.table([pa.array(column) for column in columns], names=names))


if __name__ == "__main__":
    server = SqliteServer(load(Path(sys.argv[1])))
    print(server.port, flush=True)
    server.serve()
