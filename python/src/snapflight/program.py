"""Runs the `snapflight` program, which the wheel with the server installs beside Python."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import IO, cast

from .errors import NotFoundError, from_text

_STOP_SECONDS = 60


def _path() -> str:
    path = os.environ.get("SNAPFLIGHT_BINARY") or shutil.which("snapflight", path=sysconfig.get_path("scripts"))
    if path := path or shutil.which("snapflight"):
        return path
    raise NotFoundError("the snapflight program is not installed; install the wheel that holds the server")


def flags(options: Mapping[str, object]) -> list[str]:
    """`a_b=1` is `--a-b=1`. True is a bare flag, a list repeats its flag, and a dict gives `NAME=VALUE` for each."""
    spelled = []
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        values = [f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else given
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is not None and value is not False:
                spelled.append(flag if value is True else f"{flag}={value}")
    return spelled


def _stop(process: "subprocess.Popen[str]", parent: int) -> None:
    if os.getpid() != parent:
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()


class Program:
    """It is stopped by `stop`, when nothing refers to it any more, or when Python ends."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the program)
        self._process = subprocess.Popen(
            [_path(), *arguments],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            encoding="utf-8",
        )
        self.stop = weakref.finalize(self, _stop, self._process, os.getpid())

    def write_line(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def read_line(self) -> str:
        """If the program ends instead, its last words are raised."""
        if line := cast(IO[str], self._process.stdout).readline():
            return line
        status = self._process.wait()
        self._log.seek(0)
        _, found, message = self._log.read().decode(errors="replace").rpartition("error: ")
        raise from_text(message.strip() if found else f"snapflight has ended with status {status}")
