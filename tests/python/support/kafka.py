"""librdkafka's mock cluster, which speaks Kafka's protocol, with a schema registry beside it."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from confluent_kafka import Producer


class Kafka:
    """A topic is made, with four partitions, when it is first written. A partition keeps its last 5 MB."""

    def __init__(self) -> None:
        self.producer: Any = Producer({"test.mock.num.brokers": 1, "log_level": 0, "linger.ms": 1})
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.schemas: dict[int, str] = {}
        # A schema's subject is its id.
        self.references: dict[int, list[int]] = {}
        references = self.references
        schemas, credentials = self.schemas, "Basic " + base64.b64encode(b"user:p@ss").decode()

        class Registry(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                asked = self.path.split("/")[2 if self.path.startswith("/subjects/") else -1]
                schema = "[]" if asked == "types" else schemas.get(int(asked))
                self.send_response(401 if self.headers["Authorization"] != credentials else 200 if schema else 404)
                self.end_headers()
                if self.headers["Authorization"] == credentials:
                    others = [] if asked == "types" else references.get(int(asked), [])
                    found = {"schema": schema, "references": [{"subject": str(id), "version": 1} for id in others]}
                    self.wfile.write(json.dumps(found if schema else {"error_code": 40403}).encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._registry = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
        threading.Thread(target=self._registry.serve_forever, daemon=True).start()
        registry = f"http://user:p%40ss@127.0.0.1:{self._registry.server_port}"
        self.flags = [
            f"--kafka-brokers=127.0.0.1:{broker.port}",
            r"--kafka-topics=main(\..*)?",
            f"--schema-registry={registry}",
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._registry.shutdown()
        self._registry.server_close()
        del self.producer

    def send(self, topic: str, value: Any, key: bytes | None = None, partition: int = 0) -> None:
        """An event is stamped with its connector's time."""
        stamp = value["ts_ms"] if isinstance(value, dict) else 0
        self.producer.produce(
            topic, json.dumps(value) if isinstance(value, dict) else value, key, partition, timestamp=stamp
        )
        self.producer.flush()
