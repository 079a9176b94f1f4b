"""A real S3 server with 30 ms added to each request: cold reads, the disk tier in front of it, and single pushes."""

import statistics
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from measure import Figures, Setup, drain, seconds
from support.lake import Lake, hour
from support.s3 import S3
from support.server import PUSH, Server
from workload import orders

ROUNDS = 5


def cold_s3(setup: Setup) -> Figures:
    rows = 10_000_000 // setup.shrink
    lake = orders(setup.data, rows, rows // 100)
    whole = {"table": "shop.orders", "at": hour(20)}
    table_bytes = sum(path.stat().st_size for path in lake.exports.glob("*/shop/shop.orders/*/*"))
    with tempfile.TemporaryDirectory(dir=setup.data) as scratch, S3(Path(scratch, "s3")) as s3:
        local = ["--exports", lake.exports, "--changes", lake.changes, "--state", lake.state]
        remote = [
            "--exports",
            s3.upload(lake.exports),
            "--changes",
            s3.upload(lake.changes),
            "--state",
            "s3://lake/state",
        ]
        s3.relay.delay = 0.03

        def cold(flags: list[object], request: Mapping[str, object], expected: int) -> tuple[float, int, int]:
            """Seconds, requests and bytes for the first read of a new server."""
            with Server("serve", *flags, "--poll-interval", "1h", env=s3.env) as server:
                s3.relay.requests, s3.relay.bytes_returned = [], Counter()
                return (
                    seconds(lambda: drain(server, request, expected)),
                    len(s3.relay.requests),
                    s3.relay.bytes_returned.total(),
                )

        rounds = [(cold([*local], whole, rows), cold([*remote], whole, rows)) for _ in range(ROUNDS)]
        on_disk, on_s3 = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
        lookup = cold([*remote], whole | {"where": {"id": rows // 3}}, 1)
        of_export = sum(size for path, size in s3.relay.bytes_returned.items() if path.startswith("/lake/exports"))
        _, tiered = (cold([*remote, "--disk-cache", Path(scratch, "tier")], whole, rows) for _ in range(2))
    return {
        "snapshot from local disk, seconds": on_disk,
        "snapshot from S3, seconds": on_s3,
        "snapshot from S3 / from local disk": on_s3 / on_disk,
        "snapshot from S3, requests": rounds[-1][1][1],
        "snapshot from S3, MB": rounds[-1][1][2] / 1e6,
        "key lookup, seconds": lookup[0],
        "key lookup, requests": lookup[1],
        "key lookup, MB": lookup[2] / 1e6,
        "key lookup, % of the export's bytes": 100 * of_export / table_bytes,
        "key lookup, the same with the day's log": 100 * lookup[2] / table_bytes,
        "snapshot through the disk tier after a restart, seconds": tiered[0],
        "snapshot through the disk tier after a restart, requests": tiered[1],
        "snapshot through the disk tier after a restart, MB": tiered[2] / 1e6,
    }


def single_pushes(setup: Setup) -> Figures:
    """One sender waits for each answer, as Debezium Server does without batches. The time includes the last commit."""

    def rate(s3: S3, lake: Lake, count: int, *flags: object) -> float:
        events = [lake.event(1 + key / count, "orders", None, {"id": key}) for key in range(count)]
        with Server("serve", "--state", f"s3://lake/state-{count}", *PUSH, *flags, env=s3.env) as server:

            def send() -> None:
                statuses = {server.post(event)[0] for event in [*events, lake.tick(3)]}
                if statuses != {200} or len(server.get(table="orders", at=hour(2.5), wait=60)) != count:
                    raise SystemExit("a pushed event is missing")

            return count / seconds(send)

    with tempfile.TemporaryDirectory(dir=setup.data) as scratch, S3(Path(scratch, "s3")) as s3:
        s3.relay.delay = 0.03
        direct = rate(s3, Lake(Path(scratch)), 100)
        spooled = rate(s3, Lake(Path(scratch)), 10_000, "--push-spool", Path(scratch, "spool"))
    return {"events a second": direct, "events a second through a spool": spooled, "spool / no spool": spooled / direct}
