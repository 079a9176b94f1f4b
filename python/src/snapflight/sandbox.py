"""A real MySQL at an instant of the past, for an application that knows nothing of snapflight."""

import datetime as dt
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from .channel import Channel
from .credentials import Credentials
from .errors import InvalidError, from_text
from .program import Program, flags
from .transport import CEILING, PIN, Transport
from .values import Instant, is_transaction_id


def _variables(transport: Transport, pem_folder: Path) -> dict[str, str]:
    """Lets the program read as the client does."""
    credentials = transport.credentials
    settings = {
        "SERVER": transport.location,
        "TOKEN": credentials.headers().get("authorization", "").removeprefix("Bearer "),
        "PIN": transport.headers.get(PIN),
        "CEILING": transport.headers.get(CEILING),
        "TIME_ZONE": transport.fields.get("time_zone"),
    }
    for name, pem in {"CA": credentials.ca, "CLIENT_CERT": credentials.cert, "CLIENT_KEY": credentials.key}.items():
        if pem:
            (pem_folder / name).write_bytes(pem)
            settings[f"TLS_{name}"] = pem_folder / name
    return {f"SNAPFLIGHT_{name}": str(value) for name, value in settings.items() if value}


class Sandbox:
    """Made by `Client.sandbox`. It is empty until its first move, and all of it goes at the end of its `with` block."""

    def __init__(
        self,
        transport: Transport,
        exact: Callable[[Instant], dt.datetime],
        database: str,
        scratch: str | None,
        options: Mapping[str, object],
    ) -> None:
        self._exact = exact
        with tempfile.TemporaryDirectory() as pem_folder:
            variables = _variables(transport, Path(pem_folder)) | ({"SNAPFLIGHT_SCRATCH": scratch} if scratch else {})
            self._program = Program(["sandbox", "--json", *flags(options), database], variables)
            self.url: str = json.loads(self._program.read_line())["url"]
        self.now: dt.datetime | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._program.stop()

    def _ask(self, command: str) -> dict[str, Any]:
        self._program.write_line(command)
        answer: dict[str, Any] = json.loads(self._program.read_line())
        if "error" in answer:
            raise from_text(answer["error"])
        return answer

    def move(self, at: Instant | None = None, *, before: Instant | None = None) -> None:
        """Undoes what has been written, and goes to an instant, or to just before an instant or a transaction's id.

        The application's connections are closed, as each keeps the `NOW()` that it began with.
        """
        if at is not None and before is None:
            command = f"at {self._exact(at).isoformat()}"
        elif at is None and before is not None:
            is_id = is_transaction_id(before)
            command = f"before transaction {before}" if is_id else f"before {self._exact(before).isoformat()}"
        else:
            raise InvalidError("pass one of at= and before=")
        self.now = dt.datetime.fromisoformat(self._ask(command)["now"])

    def writes(self) -> dict[str, pa.Table]:
        """The net changes of each table that has been written since the last move, cascades included."""
        window = self._ask("writes")
        nobody = Credentials(None, None, None, None)
        witness = Transport(window["server"], Channel(window["server"], nobody), nobody, None, 0, {}, {})
        writes = {}
        for table in window["tables"]:
            mode = "net" if table["has_key"] else "all"
            request = {"changes": table["label"], "from": window["from"], "to": window["to"], "mode": mode}
            writes[table["name_in_source"]] = witness.get({**request, "require_complete": True}).table()
        witness.channel.close()
        return {table: changes for table, changes in writes.items() if changes.num_rows}
