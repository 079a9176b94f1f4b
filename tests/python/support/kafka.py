"""librdkafka's mock cluster, which speaks Kafka's protocol, with a schema registry beside it."""

import json
from typing import Any, Self

from confluent_kafka import Producer

from .schema_registry import SchemaRegistry


class Kafka:
    """A topic is made, with four partitions, when it is first written. A partition keeps its last 5 MB."""

    def __init__(self) -> None:
        self.producer: Any = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 1})
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self._registry = SchemaRegistry()
        self.schemas, self.references = self._registry.schemas, self._registry.references
        self.flags = [f"--kafka-brokers=127.0.0.1:{broker.port}", r"--kafka-topics=main(\..*)?", self._registry.flag]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._registry.__exit__()
        del self.producer

    def send(self, topic: str, value: Any, key: bytes | None = None, partition: int = 0) -> None:
        """An event is stamped with its connector's time."""
        stamp = value["ts_ms"] if isinstance(value, dict) else 0
        self.producer.produce(
            topic, json.dumps(value) if isinstance(value, dict) else value, key, partition, timestamp=stamp
        )
        self.producer.flush()
