"""A schema registry that is read as Confluent's is, and that Apicurio's converter can register schemas with."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

CREDENTIALS = "Basic " + base64.b64encode(b"user:p@ss").decode()


class Handler(BaseHTTPRequestHandler):
    server: "SchemaRegistry"

    def do_GET(self) -> None:
        if self.headers["Authorization"] != CREDENTIALS:
            return self._answer(401, {})
        asked = self.path.split("/")[2 if self.path.startswith("/subjects/") else -1]
        if asked == "types":
            return self._answer(200, ["AVRO"])
        if int(asked) not in self.server.schemas:
            return self._answer(404, {"error_code": 40403})
        references = [{"subject": str(id), "version": 1} for id in self.server.references.get(int(asked), [])]
        return self._answer(200, {"schema": self.server.schemas[int(asked)], "references": references})

    def do_POST(self) -> None:
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        else:
            body = b"".join(iter(self._read_chunk, b""))
        sent = json.loads(body)
        references = [int(reference["artifactId"]) for reference in sent.get("references") or []]
        id = self.server.register(sent.get("content", body.decode()), references)
        self._answer(200, {"id": str(id), "version": "1", "globalId": id, "contentId": id, "type": "AVRO"})

    def _read_chunk(self) -> bytes:
        return self.rfile.read(int(self.rfile.readline(), 16) + len(b"\r\n"))[:-2]

    def _answer(self, status: int, content: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_: Any) -> None:
        pass


class SchemaRegistry(ThreadingHTTPServer):
    """A schema's subject is its id."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas: dict[int, str] = {}
        self.references: dict[int, list[int]] = {}
        self.flag = f"--schema-registry=http://user:p%40ss@127.0.0.1:{self.server_port}"
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def register(self, schema: str, references: list[int]) -> int:
        with self._lock:
            id = len(self.schemas) + 1
            self.schemas[id], self.references[id] = schema, references
            return id
