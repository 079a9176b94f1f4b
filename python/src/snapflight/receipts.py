"""What an answer was made from, and how far it can be trusted."""

import dataclasses
import json
from typing import Protocol, Self

import pyarrow as pa

from .errors import InvalidError


@dataclasses.dataclass(frozen=True)
class Receipt:
    complete: bool = True
    reasons: list[str] = dataclasses.field(default_factory=list)
    exports: list[str] = dataclasses.field(default_factory=list)
    log_versions: dict[str, int] = dataclasses.field(default_factory=dict)
    watermarks: dict[str, str] = dataclasses.field(default_factory=dict)
    gaps: list[str] = dataclasses.field(default_factory=list)
    skipped: list[str] = dataclasses.field(default_factory=list)
    pin: str | None = None
    ceiling: str | None = None
    token: str | None = None
    transaction: str | None = None
    verified: bool = False
    assumes: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def parse(cls, text: bytes) -> Self:
        """Passes over the fields that a later server may add."""
        given = json.loads(text)
        return cls(**{field.name: given[field.name] for field in dataclasses.fields(cls) if field.name in given})

    @classmethod
    def of_nothing(cls) -> Self:
        """The receipt that changes no other when it is followed by it."""
        return cls(verified=True)

    def followed_by(self, other: Self) -> Self:
        """The receipt for two batches of one lookup."""
        return dataclasses.replace(
            other,
            complete=self.complete and other.complete,
            reasons=list(dict.fromkeys(self.reasons + other.reasons)),
            exports=sorted({*self.exports, *other.exports}),
            verified=self.verified and other.verified,
            assumes=sorted({*self.assumes, *other.assumes}),
        )

    def metadata(self) -> dict[str, str]:
        return {"complete": json.dumps(self.complete), "receipt": json.dumps(dataclasses.asdict(self))}


class _HasSchema(Protocol):
    @property
    def schema(self) -> pa.Schema: ...


def receipt(answer: _HasSchema) -> Receipt:
    """The receipt of a table, a reader or a plan that the client returned."""
    text = (answer.schema.metadata or {}).get(b"receipt")
    if text is None:
        raise InvalidError("this has no receipt; pass the answer as it was returned, and a lookup's as a table")
    return Receipt.parse(text)
