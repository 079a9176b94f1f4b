"""Writes states of MySQL in the layout of Aurora's export to S3."""

import datetime as dt
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .tables import INTEGERS, Column, Raw, Table

# The default of the setting `export_margin`.
MARGIN = dt.timedelta(hours=3)
TIME_TO_EXTRACT = dt.timedelta(minutes=5)
MOST_DECIMAL_DIGITS = 38


def write_export(exports: Path, started: dt.datetime, databases: Mapping[str, Mapping[str, Table]]) -> None:
    task = exports / f"task-{started:%H%M}"
    task.mkdir(parents=True)
    entries = []
    for database, tables in databases.items():
        for name, table in tables.items():
            write_table(task / database / f"{database}.{name}" / "1", table)
            entries.append(table_entry(f"{database}.{database}.{name}", table, started + TIME_TO_EXTRACT))
    listing = task / f"export_tables_info_{task.name}_from_1_to_{len(entries)}.json"
    listing.write_text(json.dumps({"perTableStatus": entries}))
    info = {"exportTaskIdentifier": task.name, "taskStartTime": aws_time(started), "status": "COMPLETE"}
    (task / f"export_info_{task.name}.json").write_text(json.dumps(info))


def aws_time(instant: dt.datetime) -> str:
    return instant.strftime("%b %-d, %Y, %-I:%M:%S %p")


def table_entry(target: str, table: Table, extracted: dt.datetime) -> dict[str, Any]:
    types = [{"columnName": column.name, "originalType": column.base_type} for column in table.columns]
    return {
        "target": target,
        "status": "COMPLETE",
        "tableStatistics": {"extractionStartTime": aws_time(extracted)},
        "schemaMetadata": {"originalTypeMappings": types},
    }


def write_table(folder: Path, table: Table) -> None:
    folder.mkdir(parents=True)
    arrays = {own.name: array(own, [row[index] for row in table.rows]) for index, own in enumerate(table.columns)}
    # Without this key, a reader takes old timestamps to be on the Julian calendar.
    content = pa.table(arrays).replace_schema_metadata({"org.apache.spark.version": "3.3.0"})
    pq.write_table(content, folder / "part-00000.gz.parquet", compression="gzip")
    (folder / "_SUCCESS").touch()


def array(column: Column, values: list[Raw]) -> "pa.Array[Any]":
    type_ = exported_type(column)
    if type_ in (pa.string(), pa.binary()):
        return pa.array(values, type_)
    return pa.array([column.value(raw) for raw in values], type_)


def exported_type(column: Column) -> pa.DataType:
    if column.type == "bigint unsigned":
        return pa.decimal128(20, 0)
    if column.type in ("bigint", "int unsigned", "mediumint unsigned"):
        return pa.int64()
    if column.base_type in (*INTEGERS, "year"):
        return pa.int32()
    match column.base_type:
        case "decimal" if column.sizes[0] <= MOST_DECIMAL_DIGITS:
            return pa.decimal128(column.sizes[0], column.sizes[1])
        case "float" | "double":
            return pa.float64()
        case "datetime" | "timestamp":
            return pa.timestamp("us", "UTC")
        case "bit" | "binary" | "varbinary" | "blob":
            return pa.binary()
        case _:
            return pa.string()
