"""Inputs and state on a real S3 server."""

import pytest

from support.lake import hour
from support.server import Server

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
