"""Debezium's envelope in Avro, as Confluent's converter writes it."""

from typing import Any


def optional(name: str, kind: Any) -> dict[str, Any]:
    return {"name": name, "type": ["null", kind], "default": None}


def envelope(columns: dict[str, Any]) -> dict[str, Any]:
    row = {"type": "record", "name": "Value", "fields": [optional(*column) for column in columns.items()]}
    texts, numbers = ("db", "table", "snapshot", "gtid", "file"), ("pos", "row", "server_id", "ts_ms", "ts_us")
    source = [optional(name, "string") for name in texts] + [optional(name, "long") for name in numbers]
    fields = [
        optional("before", row),
        optional("after", "Value"),
        {"name": "source", "type": {"type": "record", "name": "Source", "fields": source}},
        {"name": "op", "type": "string"},
        optional("ts_ms", "long"),
    ]
    return {"type": "record", "name": "Envelope", "fields": fields}
