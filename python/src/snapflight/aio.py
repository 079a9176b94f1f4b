"""The client for asyncio. Each call runs in a thread, as pyarrow's calls block and let other threads run."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import ParamSpec, Self, TypeVar

from .client import Client

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(call: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    async def awaitable(*arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.to_thread(call, *arguments, **options)

    return awaitable


def _view(make: Callable[P, Client]) -> Callable[P, Awaitable["AsyncClient"]]:
    async def awaitable(*arguments: P.args, **options: P.kwargs) -> AsyncClient:
        return AsyncClient(await asyncio.to_thread(make, *arguments, **options))

    return awaitable


class AsyncClient:
    """`AsyncClient(snapflight.connect())` has the client's reads and views, to be awaited."""

    def __init__(self, client: Client) -> None:
        self.blocking = client
        self.at, self.before = _view(client.at), _view(client.before)
        self.pin, self.record = _view(client.pin), _view(client.record)
        self.request = _in_thread(client.request)
        self.snapshot = _in_thread(client.snapshot)
        self.series = _in_thread(client.series)
        self.lookup = _in_thread(client.lookup)
        self.history = _in_thread(client.history)
        self.changes = _in_thread(client.changes)
        self.sql = _in_thread(client.sql)
        self.execute = _in_thread(client.execute)
        self.cases = _in_thread(client.cases)
        self.writes = _in_thread(client.writes)
        self.transactions = _in_thread(client.transactions)
        self.tables = _in_thread(client.tables)
        self.describe = _in_thread(client.describe)
        self.coverage = _in_thread(client.coverage)
        self.gaps = _in_thread(client.gaps)

    def __reduce__(self) -> tuple[type["AsyncClient"], tuple[Client]]:
        return AsyncClient, (self.blocking,)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.blocking.close()
