"""A file of every read of a run, with its answer and its receipt, and the differences between two such files."""

import collections
import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from .errors import InvalidError, SnapflightError
from .receipts import receipt


@dataclasses.dataclass(frozen=True)
class Recording:
    """Each read is one line of JSON. Threads and processes may share the file."""

    path: Path

    def keep(self, request: dict[str, Any], read: Callable[[], pa.Table]) -> pa.Table:
        try:
            answer = read()
        except SnapflightError as error:
            self._append({"request": request, "error": str(error)})
            raise
        self._append({"request": request, "answer": answer.to_pylist(), "receipt": dataclasses.asdict(receipt(answer))})
        return answer

    def _append(self, line: dict[str, Any]) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(line, default=str).encode() + b"\n")


@dataclasses.dataclass(frozen=True)
class Difference:
    """A read that differs between two runs. A side is its line of the file, or None if that run never asked."""

    request: dict[str, Any]
    first: dict[str, Any] | None
    second: dict[str, Any] | None


def _reads(path: str | os.PathLike[str]) -> dict[tuple[str, int], dict[str, Any]]:
    """The lines by their request, and by how often that had been made before."""
    reads = {}
    repeats: collections.Counter[str] = collections.Counter()
    with open(path, "rb") as file:
        for number, text in enumerate(file, 1):
            try:
                line = json.loads(text)
                request = json.dumps(line["request"], sort_keys=True)
            except (ValueError, KeyError, TypeError):
                raise InvalidError(f"line {number} of {path} is not a recorded read") from None
            reads[request, repeats[request]] = line
            repeats[request] += 1
    return reads


def _outcome(line: dict[str, Any] | None) -> object:
    return line and (line.get("answer"), line.get("error"), (line.get("receipt") or {}).get("complete"))


def compare(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> list[Difference]:
    """The reads of two recordings that differ in their rows, their error or whether they were complete."""
    ours, theirs = _reads(first), _reads(second)
    return [
        Difference(json.loads(key[0]), ours.get(key), theirs.get(key))
        for key in ours | theirs
        if _outcome(ours.get(key)) != _outcome(theirs.get(key))
    ]
