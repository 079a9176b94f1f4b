"""Inputs and state on a real S3 server."""

import pytest

from support.lake import hour
from support.server import Server, eventually

AT_NINE = [(1, "sent"), (2, "sent"), (3, "draft")]


@pytest.fixture
def serve(lake, s3):
    lake.with_invoices()
    inputs = ["--exports", s3.upload(lake.exports), "--changes", s3.upload(lake.changes), "--state", "s3://lake/state"]
    # Verifying would fetch files of its own.
    return lambda *flags: Server("serve", *inputs, "--no-verify", *flags, env=s3.env)


def fetched(s3, prefix, suffix=""):
    """The files read since the last call."""
    requests, s3.relay.requests = s3.relay.requests, []
    paths = [path for method, path in requests if method == "GET"]
    return [path for path in paths if path.startswith(f"/lake/{prefix}/") and path.endswith(suffix)]


def test_a_warm_read_makes_no_get_of_export_data(s3, serve):
    with serve() as server:
        assert fetched(s3, "exports", ".parquet") == []
        assert server.rows("invoices", at=hour(9)) == AT_NINE
        assert {path.split("/")[5] for path in fetched(s3, "exports", ".parquet")} == {"task-4"}
        assert server.rows("invoices", at=hour(11)) == [(1, "sent"), (3, "draft")]
        assert fetched(s3, "exports", ".parquet") == []


def test_a_restart_reads_no_change_file_twice(s3, serve):
    with serve():
        assert len(fetched(s3, "changes")) == 3
    with serve() as server:
        assert server.rows("invoices", at=hour(9)) == AT_NINE
        assert fetched(s3, "changes") == []


def test_no_cache_gives_the_same_rows_by_reading_again(s3, serve):
    with serve("--memory", "0") as server:
        for _ in range(2):
            assert server.rows("invoices", at=hour(9)) == AT_NINE
            assert fetched(s3, "exports", ".parquet")


def test_the_disk_tier_outlives_a_restart_and_notices_damage(s3, serve, tmp_path):
    def reads():
        with serve("--disk-cache", tmp_path / "disk") as server:
            assert server.rows("invoices", at=hour(9)) == AT_NINE
        return len(fetched(s3, "exports", ".parquet"))

    first = reads()
    assert first > 0 == reads()
    for path in (tmp_path / "disk").iterdir():
        path.write_bytes(b"x" + path.read_bytes()[1:])
    assert reads() == first


def test_a_hot_export_is_loaded_ahead_of_its_first_reader(s3, serve):
    with serve() as server:
        assert "held     shop.invoices: task-28" in server.cli("hot", "keep", "invoices", 1).stdout
        assert "task-4" in server.cli("hot", "pin", "invoices", "2025-10-01").stdout
        assert fetched(s3, "exports", ".parquet")
        assert server.rows("invoices", at=hour(9)) == AT_NINE and len(server.rows("invoices")) == 2
        assert fetched(s3, "exports", ".parquet") == []
        assert "task-4" not in server.cli("hot", "unpin", "invoices", "2025-10-01").stdout
    with serve() as server:
        assert "the newest 1 days" in server.cli("hot").stdout


def test_an_idle_poll_lists_only_the_newest_days_and_finds_a_new_one(lake, s3):
    def listings_in_a_poll():
        """Each poll lists the changes once, so this is what lies between two of those listings."""
        s3.relay.requests = []
        eventually(lambda: sum("prefix=changes" in path for _, path in s3.relay.requests) > 2)
        listings = [path for _, path in s3.relay.requests if "prefix=" in path]
        first, second, *_ = (index for index, path in enumerate(listings) if "prefix=changes" in path)
        return [path for path in listings[first:second] if "prefix=exports" in path]

    for day in range(30):
        lake.export(24 * day + 4, items={"id": [day]})
    lake.write([lake.tick(0)])
    inputs = ["--exports", s3.upload(lake.exports), "--changes", s3.upload(lake.changes), "--state", lake.state]
    with Server("serve", *inputs, "--no-verify", "--poll-interval", "50ms", env=s3.env) as server:
        # The root, the cluster's folder, and the day's and the task's folder of the three newest exports.
        assert len(listings_in_a_poll()) == 8
        lake.export(24 * 30 + 4, items={"id": [30]})
        s3.upload(lake.exports)
        eventually(lambda: server.rows("items") == [(30,)])
        assert server.rows("items", at=hour(5)) == [(0,)]
