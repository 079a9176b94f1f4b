"""How a client proves who it is, and whom it trusts."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pyarrow import flight

from .errors import InvalidError, typed_errors
from .forks import require_usable_grpc

Token = str | Callable[[], str]
File = str | os.PathLike[str]

_TLS_SCHEME = "grpc+tls://"
_PRINTABLE = re.compile(r"[ -~]+")


def _pem(option: str, given: File | None, variable: str, location: str) -> bytes | None:
    """The variables may be meant for another server, so a plain location passes over them."""
    if not location.startswith(_TLS_SCHEME):
        if given:
            address = location.partition("://")[2]
            raise InvalidError(f"{option} is given, but {location} has no TLS; connect to {_TLS_SCHEME}{address}")
        return None
    source, path = (option, given) if given else (f"${variable}", os.environ.get(variable))
    if not path:
        return None
    # The path is left out of these messages, as a key may have been given in its place.
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidError(f"{source} must be the path of a PEM file: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise InvalidError(f"the file that {source} names is not PEM")
    return content


@dataclasses.dataclass(frozen=True, repr=False)
class Credentials:
    """Holds the files' contents, so that it also works on a machine that lacks the files."""

    token: Token | None
    ca: bytes | None
    cert: bytes | None
    key: bytes | None

    @classmethod
    def load(cls, location: str, token: Token | None, ca: File | None, cert: File | None, key: File | None) -> Self:
        """What is not given comes from the environment."""
        own = cls(
            os.environ.get("SNAPFLIGHT_TOKEN") if token is None else token,
            _pem("tls_ca", ca, "SNAPFLIGHT_TLS_CA", location),
            _pem("tls_cert", cert, "SNAPFLIGHT_TLS_CLIENT_CERT", location),
            _pem("tls_key", key, "SNAPFLIGHT_TLS_CLIENT_KEY", location),
        )
        if (own.cert is None) != (own.key is None):
            raise InvalidError("a client certificate needs both tls_cert and tls_key")
        return own

    def connect(self, location: str, *settings: tuple[str, int]) -> flight.FlightClient:
        """`settings` are gRPC's channel arguments."""
        require_usable_grpc()
        tls: dict[str, Any] = {"tls_root_certs": self.ca, "cert_chain": self.cert, "private_key": self.key}
        # gRPC waits up to two minutes before it tries a lost server again, which would outlast the retries.
        options: dict[str, Any] = {"generic_options": [("grpc.max_reconnect_backoff_ms", 1000), *settings]}
        with typed_errors(location):
            return flight.connect(location, **options, **{name: pem for name, pem in tls.items() if pem})

    def headers(self) -> dict[str, str]:
        """For one call."""
        if not self.token:
            return {}
        token = self.token() if callable(self.token) else self.token
        # gRPC would log a value that it cannot send, or abort the process.
        if not isinstance(token, str) or not _PRINTABLE.fullmatch(token.strip()):
            raise InvalidError("the token must be a text of printable ASCII, or a function that returns one")
        return {"authorization": f"Bearer {token.strip()}"}
