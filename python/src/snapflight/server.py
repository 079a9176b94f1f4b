"""A server that lasts as long as a script or a test."""

import tempfile
from typing import Self

from .client import Client, connect
from .program import Program, flags


class Server:
    """Made by `start`. In a `with` block it stops at the end."""

    def __init__(self, command: str, options: dict[str, object]) -> None:
        self._state = None
        if command == "serve" and not options.keys() & {"state", "config"}:
            self._state = tempfile.TemporaryDirectory(prefix="snapflight-state-")
            options = {**options, "state": self._state.name}
        # Other users can see a process's flags, and the URL may have a password.
        variables = {"SNAPFLIGHT_MYSQL": str(options.pop("mysql"))} if "mysql" in options else {}
        self._program = Program([command, *flags({"listen": "127.0.0.1:0", **options})], variables)
        addresses: list[str] = []
        while not addresses:
            addresses = [word for word in self._program.read_line().split() if word.startswith(("grpc:", "grpc+tls:"))]
        self.location = addresses[0].rstrip(".,")
        self.client: Client = connect(self.location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.client.close()
        self._program.stop()
        if self._state:
            self._state.cleanup()


def start(*, demo: bool = False, **options: object) -> Server:
    """Runs `snapflight serve` on a free port, and returns once it is ready. With `demo`, it serves the demo's shop.

    The options are its flags: `start(mysql="mysql://app@db", mysql_tables=["shop.*"])`. Without `state`, the past that
    it gathers goes when it stops.
    """
    return Server("demo" if demo else "serve", options)
