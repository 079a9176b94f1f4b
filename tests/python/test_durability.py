"""Seeded faults. Every acknowledged event must be there exactly once, and maintenance must keep what is in use."""

import http.client
import random
import resource
import threading
from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pytest
from pyarrow import flight

from support.lake import hour
from support.server import PUSH, Server, eventually


def insert(lake, key):
    return lake.event(1 + key / 1000, "items", None, {"id": key})


def assert_once(server, keys):
    counts = Counter(server.get(changes="items", from_=hour(0), mode="all")["id"].to_pylist())
    assert set(counts.values()) == {1} and set(keys) <= set(counts)
    assert set(counts) == {key for (key,) in server.rows("items")}


def acknowledged(server, event):
    with suppress(OSError, http.client.HTTPException, ValueError):
        return server.post(event)[0] == 200
    return False


@pytest.mark.parametrize("seed", range(2))
def test_kills_during_pushes_and_file_ingest(lake, seed):
    chance, events, done = random.Random(seed), [insert(lake, key) for key in range(400)], 0
    flags = [
        "serve",
        "--changes",
        lake.changes,
        "--state",
        lake.state,
        "--poll-interval",
        "5ms",
        "--ticket-lifetime",
        "0s",
        *PUSH,
    ]
    while done < 200:
        lake.write(events[200 + done : 200 + done + 50])
        with Server(*flags) as server:
            (killer := threading.Timer(chance.uniform(0, 0.3), server.process.kill)).start()
            while done < 200 and acknowledged(server, events[done]):
                done += 1
            killer.join()
    lake.write(events[200:])
    with Server(*flags) as server:
        assert_once(server, range(400))


@pytest.mark.parametrize("seed", range(2))
def test_failed_and_unclear_puts(lake, s3, seed):
    chance, events = random.Random(seed), [insert(lake, key) for key in range(25)]
    with Server("serve", "--state", "s3://lake/state", *PUSH, env=s3.env) as server:
        s3.relay.fault = lambda method, _: chance.choice(["lost", "unclear", *[None] * 5]) if method == "PUT" else None
        for event in events:
            eventually(lambda event=event: acknowledged(server, event))
    s3.relay.fault = lambda *_: None
    with Server("serve", "--state", "s3://lake/state", *PUSH, env=s3.env) as server:
        assert_once(server, range(25))


def test_a_full_disk_refuses_pushes_and_goes_on_serving(lake):
    # A limit on the size of files makes writes fail part-way, as a full disk does.
    # The server inherits from Python that the signal for it is ignored.
    with Server("serve", "--state", lake.state, *PUSH) as server:
        first, second = insert(lake, 1), insert(lake, 2)
        assert acknowledged(server, first)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
        assert server.post(second)[0] == 503 and server.rows("items") == [(1,)]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert acknowledged(server, second)
    with Server("serve", "--state", lake.state, *PUSH) as server:
        assert_once(server, [1, 2])


def test_two_writers_on_one_store(lake, s3):
    flags, events = (
        ["serve", "--state", "s3://lake/state", "--poll-interval", "20ms", *PUSH],
        [insert(lake, key) for key in range(80)],
    )
    with Server(*flags, env=s3.env) as first, Server(*flags, env=s3.env) as second:

        def send(server, own):
            for event in own:
                eventually(lambda event=event: acknowledged(server, event))

        (other := threading.Thread(target=send, args=(second, events[1::2]))).start()
        send(first, events[::2])
        other.join()
        for server in (first, second):
            eventually(lambda server=server: len(server.rows("items")) == 80)
            assert_once(server, range(80))


def test_maintenance_bounds_the_state_and_keeps_pins_and_open_tickets(lake):
    def files(folder):
        return len(list(lake.state.glob(f"sources/main/{folder}/*")))

    def push(server, keys):
        assert all(acknowledged(server, insert(lake, key)) for key in keys)

    def is_compacted():
        with Server(*flags) as cold:
            return cold.statistics(table="items")["storage_requests"] < 30

    flags = ["serve", "--state", lake.state, "--poll-interval", "10ms", *PUSH]
    with Server(*flags) as server:
        push(server, range(5))
        server.cli("pin", "create", "five")
        push(server, range(5, 7))
        ticket = server.flight.get_flight_info(flight.FlightDescriptor.for_path("items")).endpoints[0].ticket
        push(server, range(7, 200))
        eventually(lambda: files("checkpoints"))
        eventually(is_compacted)
    with Server(*flags) as server:
        assert server.statistics(table="items")["storage_requests"] < 30
        assert len(server.flight.do_get(ticket).read_all()) == 7
    with Server(*flags, "--ticket-lifetime", "0s") as server:
        push(server, range(200, 400))
        eventually(lambda: files("commits") < 140 and files("segments") < 180)
    with Server(*flags) as server:
        assert_once(server, range(400))
        assert len(server.rows("items", pin="five")) == 5
        with pytest.raises(pa.ArrowException, match="cleaned up"):
            server.flight.do_get(ticket).read_all()
