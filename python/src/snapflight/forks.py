"""gRPC's threads do not survive a fork, so a call from the child of a process that has used gRPC would never end."""

import functools
import os

from .errors import SnapflightError


@functools.cache
def _process_that_started_grpc() -> int:
    return os.getpid()


def require_usable_grpc() -> None:
    if _process_that_started_grpc() != os.getpid():
        raise SnapflightError(
            "this process was forked from one that had connected, and gRPC cannot go on after a fork; start workers "
            'with multiprocessing.get_context("spawn") and pass them the client, or connect only after the fork'
        )
