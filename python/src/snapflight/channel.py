"""The connection that a client and its views share."""

import threading
from typing import Any

from pyarrow import flight

from .credentials import Credentials
from .forks import require_usable_grpc


class Channel:
    """It can be pickled, and then holds the credentials. The copy opens a connection of its own."""

    def __init__(self, location: str, credentials: Credentials) -> None:
        self._location, self._credentials = location, credentials
        self._lock = threading.Lock()
        self._connection: flight.FlightClient | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Channel, (self._location, self._credentials)

    def open(self) -> flight.FlightClient:
        require_usable_grpc()
        with self._lock:
            if self._connection is None:
                self._connection = self._credentials.connect(self._location)
            return self._connection

    def close(self) -> None:
        self.open().close()
