"""A real S3 server behind a relay that counts its requests, and can delay or fail them."""

import dataclasses
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import boto3

from .server import KEYS, await_port, environment, eventually, free_port

_REQUEST = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) (\S+) HTTP/1\.1\r\n")
_CONFLICT = b"HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclasses.dataclass
class _Exchange:
    """The request that a connection is on."""

    path: str = ""
    is_muted: bool = False


class Relay:
    def __init__(self, port: int) -> None:
        self.requests: list[tuple[str, str]] = []
        self.bytes_returned: Counter[str] = Counter()
        self.delay = 0.0
        # Given a method and a path: "lost" drops the request, "unclear" drops its answer, and "conflict" answers 409.
        self.fault: Callable[[str, str], str | None] = lambda _method, _path: None
        self._listener, self._port = socket.create_server(("127.0.0.1", 0), backlog=512), port
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                exchange = _Exchange()
                for side, pump in ((client, self._ask), (server, self._answer)):
                    side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=pump, args=(client, server, exchange), daemon=True).start()

    def _ask(self, client: socket.socket, server: socket.socket, exchange: _Exchange) -> None:
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if found := _REQUEST.match(data):
                    self.requests.append(request := (found[1].decode(), urllib.parse.unquote(found[2].decode())))
                    time.sleep(self.delay)
                    if (fault := self.fault(*request)) == "lost":
                        break
                    if fault == "conflict":
                        client.sendall(_CONFLICT)
                        break
                    exchange.path, exchange.is_muted = request[1], fault == "unclear"
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _answer(self, client: socket.socket, server: socket.socket, exchange: _Exchange) -> None:
        buffer = memoryview(bytearray(1 << 20))
        with suppress(OSError):
            while (count := server.recv_into(buffer)) and not exchange.is_muted:
                self.bytes_returned[exchange.path] += count
                client.sendall(buffer[:count])
        with client, server, suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.close()


class S3:
    """MinIO where it is installed, else moto. It has one bucket, `lake`.

    With `takes_any_key` it is moto, as MinIO refuses some keys that S3 takes.
    """

    def __init__(self, folder: Path, takes_any_key: bool = False) -> None:
        port, key, secret = free_port(), KEYS["AWS_ACCESS_KEY_ID"], KEYS["AWS_SECRET_ACCESS_KEY"]
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
        if shutil.which("minio") and not takes_any_key:
            command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
        settings = {
            "MINIO_ROOT_USER": key,
            "MINIO_ROOT_PASSWORD": secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(command, env=environment(settings), stdout=quiet, stderr=quiet)
        await_port(port)
        self.client: Any = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
        )
        eventually(self._create_bucket)
        self.relay = Relay(port)
        self.env = {"AWS_ENDPOINT_URL": self.relay.url}

    def _create_bucket(self) -> bool:
        """MinIO opens its port some time before it takes requests."""
        try:
            self.client.create_bucket(Bucket="lake")
        except self.client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "XMinioServerNotInitialized":
                raise
            return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.relay.close()
        self._process.kill()
        self._process.wait()

    def upload(self, folder: Path) -> str:
        """Copies a folder to the bucket, under its own name, and returns its URL."""
        for path in filter(Path.is_file, folder.rglob("*")):
            self.client.put_object(Bucket="lake", Key=str(path.relative_to(folder.parent)), Body=path.read_bytes())
        return f"s3://lake/{folder.name}"
