"""Flight calls, with headers, retries and typed errors."""

import dataclasses
import json
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import flight

from .channel import Channel
from .credentials import Credentials
from .errors import IncompleteWarning, UnavailableError, typed_errors
from .receipts import Receipt
from .recordings import Recording
from .values import to_json

T = TypeVar("T")
Request = Mapping[str, object]

CEILING, PIN = "snapflight-ceiling", "snapflight-pin"
_PROBES_PER_BATCH = 32_768
_FIRST_PAUSE_SECONDS = 0.25


def retrying(retries: int, call: Callable[[], T]) -> T:
    for attempt in range(retries):
        with suppress(UnavailableError):
            return call()
        time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
    return call()


def call_options(
    timeout: float | None, headers: Mapping[str, str], credentials: Credentials
) -> flight.FlightCallOptions:
    pairs: Any = [(name.encode(), value.encode()) for name, value in {**headers, **credentials.headers()}.items()]
    return flight.FlightCallOptions(timeout=timeout, headers=pairs)


class _Sender(threading.Thread):
    """Sends probes beside the reading of rows, so that neither side waits for the other.

    It must be kept until the rows have been read: pyarrow discards those that are left when it frees the writer.
    """

    def __init__(self, writer: Any, probes: pa.Table) -> None:
        super().__init__(daemon=True)
        self._writer, self._probes = writer, probes

    def run(self) -> None:
        # A write fails only when the call has, and the reader then says why.
        with suppress(pa.ArrowException, OSError):
            self._writer.begin(self._probes.schema)
            self._writer.write_table(self._probes, max_chunksize=_PROBES_PER_BATCH)
            self._writer.done_writing()


class Answer:
    """The batches of one call. Its receipt is whole once they have all been read."""

    def __init__(self, location: str, reader: Any, sender: _Sender | None = None) -> None:
        self._location, self._reader, self._sender = location, reader, sender
        self.schema: pa.Schema = reader.schema
        self._receipt = Receipt.of_nothing()
        self._note((self.schema.metadata or {}).get(b"receipt"))

    def _note(self, text: bytes | None) -> None:
        if text:
            known, self._receipt = self._receipt, self._receipt.followed_by(Receipt.parse(text))
            if new := [reason for reason in self._receipt.reasons if reason not in known.reasons]:
                warnings.warn("; ".join(new), IncompleteWarning, stacklevel=2)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            with typed_errors(self._location):
                for chunk in self._reader:
                    self._note(chunk.app_metadata and chunk.app_metadata.to_pybytes())
                    yield chunk.data
        finally:
            self._reader.cancel()
            if self._sender:
                self._sender.join()

    def table(self) -> pa.Table:
        table = pa.Table.from_batches(list(self._batches()), self.schema)
        return table if self.schema.metadata else table.replace_schema_metadata(self._receipt.metadata())

    def tables(self) -> Iterator[pa.Table]:
        """For a stream that is followed: each set of rows, with its own receipt."""
        batches = []
        for batch in self._batches():
            batches += [batch] if batch.num_rows else []
            if self._receipt.token:
                receipt, self._receipt = self._receipt, Receipt.of_nothing()
                yield pa.Table.from_batches(batches, self.schema).replace_schema_metadata(receipt.metadata())
                batches = []

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())


@dataclasses.dataclass(frozen=True)
class Transport:
    """Immutable, so that threads and views share one connection freely."""

    location: str
    channel: Channel
    credentials: Credentials
    timeout: float | None
    retries: int
    # These go into every request.
    fields: Request
    # These hold for actions too.
    headers: Mapping[str, str]
    recording: Recording | None = None

    def _options(self) -> flight.FlightCallOptions:
        return call_options(self.timeout, self.headers, self.credentials)

    def encode(self, request: Request) -> bytes:
        return to_json(
            {**self.fields, **{name: value for name, value in request.items() if value is not None}}
        ).encode()

    def retrying(self, call: Callable[[], T]) -> T:
        return retrying(self.retries, call)

    def get(self, request: Request) -> Answer:
        ticket, options = flight.Ticket(self.encode(request)), self._options()
        with typed_errors(self.location):
            return Answer(self.location, self.channel.open().do_get(ticket, options))

    def exchange(self, request: Request, probes: pa.Table) -> Answer:
        descriptor, options = flight.FlightDescriptor.for_command(self.encode(request)), self._options()
        with typed_errors(self.location):
            writer, reader = self.channel.open().do_exchange(descriptor, options)
            sender = _Sender(writer, probes)
            sender.start()
            return Answer(self.location, reader, sender)

    def act(self, name: str, body: Request) -> Any:
        action, options = flight.Action(name, to_json(body).encode()), self._options()
        with typed_errors(self.location):
            results = list(self.channel.open().do_action(action, options))
        return json.loads(results[0].body.to_pybytes()) if results else None
