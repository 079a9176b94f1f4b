"""Pushed events, waiting for the watermark, and what is done with rejects."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyarrow import flight

from support.lake import hour
from support.server import PUSH, Server, eventually


def insert(lake, key, at=50):
    return lake.event(at, "invoices", None, {"id": key, "status": "new"})


def put(server, table, command=b'{"push": true}', headers=()):
    options = flight.FlightCallOptions(headers=list(headers))
    writer, acknowledgements = server.flight.do_put(flight.FlightDescriptor.for_command(command), table.schema, options)
    with writer:
        writer.write_table(table)
        return (answer := acknowledgements.read()) and json.loads(answer.to_pybytes())


def test_an_acknowledged_push_can_be_read_at_once_and_after_a_kill(lake):
    with lake.with_invoices().serve(*PUSH) as server:
        for body in (insert(lake, 4), [insert(lake, 5), insert(lake, 6)], b"", b"null"):
            assert server.post(body)[0] == 200
        put(server, pa.table({"event": [json.dumps(insert(lake, 7))]}))
        version = put(server, pa.Table.from_pylist([insert(lake, 8)]), b'{"push": "main"}')["log_version"]
        assert len(server.rows("invoices", log_versions={"main": version}, require_complete=True)) == 7
    with lake.serve() as server:
        assert len(server.rows("invoices")) == 7


def test_pushes_at_the_same_time_share_commits(lake):
    events = [insert(lake.with_invoices() if key == 4 else lake, key) for key in range(4, 304)]
    with lake.serve(*PUSH) as server, ThreadPoolExecutor(30) as pool:
        versions = {answer["log_version"] for _, answer in pool.map(server.post, events)}
        assert len(versions) < 200 and len(server.rows("invoices")) == 302


def test_a_push_that_is_not_allowed_is_refused(lake, invoices):
    table = pa.table({"event": [json.dumps(insert(lake, 4))]})
    with pytest.raises(pa.ArrowException, match="--push"):
        put(invoices, table)
    with lake.serve(*PUSH) as server:
        with pytest.raises(pa.ArrowException, match="under a ceiling"):
            put(server, table, headers=[(b"snapflight-ceiling", b"2025-10-01")])
        assert server.post(insert(lake, 4), headers={"Origin": "http://127.0.0.1"})[0] == 403
        assert server.post(insert(lake, 4), "/changes/other")[0] == server.post(insert(lake, 4), "/")[0] == 404
        assert len(server.get(tables=True)) == 0


def test_a_read_can_wait_for_its_instant(lake):
    with lake.with_invoices().serve(*PUSH) as server, ThreadPoolExecutor() as pool:
        request = {"table": "invoices", "at": hour(51), "require_complete": True}
        with pytest.raises(pa.ArrowException, match="incomplete"):
            server.get(**request, wait=0.05)
        waiting = [pool.submit(server.get, **request, wait=60)]
        waiting.append(pool.submit(server.get, sql="select * from invoices", as_of=hour(51), wait=60))
        server.post(insert(lake, 4))
        assert not any(answer.done() for answer in waiting)
        server.post(lake.tick(52))
        assert [len(answer.result()) for answer in waiting] == [3, 3]


def test_a_pushed_event_that_cannot_be_read_is_kept_whole_until_it_is_dismissed(lake):
    with lake.with_invoices().serve(*PUSH) as server:
        assert server.post([insert(lake, 4) | {"op": "x"}, insert(lake, 5, at=51)])[0] == 200
        assert server.cli("ingest", "retry").returncode == 0
        (reject,) = server.get(rejects=True).to_pylist()
        assert (reject["table"], reject["file"].split("/")[-2]) == ("shop.invoices", "rejected")
        with pytest.raises(pa.ArrowException, match=r'op "x".*ingest dismiss'):
            server.get(table="invoices", require_complete=True)
        assert "has no rejects" in server.cli("ingest", "dismiss", "other").stderr
        assert server.cli("ingest", "dismiss", reject["file"]).returncode == 0
        assert server.get(table="invoices", require_complete=True)["id"].to_pylist().count(5) == 1


def test_the_history_shows_each_file_and_its_outcome(lake):
    lake.with_invoices().write([insert(lake, 4), {"op": "x"}], "mixed.json")
    with lake.serve() as server:
        rows = map(json.loads, server.cli("ingest", "--format", "jsonl").stdout.splitlines())
        outcomes = {row["file"].split("/")[-1]: (row["events"], row["rejects"]) for row in rows}
    assert outcomes == {"0.json.gz": (4, 0), "first.json": (1, 0), "last.json": (1, 0), "mixed.json": (1, 1)}


def spooling(lake, s3, spool):
    flags = ["--exports", lake.exports, "--changes", lake.changes, "--state", f"s3://lake/{lake.state.parent.name}"]
    return Server("serve", *flags, *PUSH, *(["--push-spool", spool] if spool else []), env=s3.env)


def ids(server, **request):
    return sorted(server.get(table="invoices", require_complete=True, **request)["id"].to_pylist())


def kill_with_spooled_events(lake, s3, spool):
    """Rows 5 to 54 are acknowledged while the state cannot be written."""
    with spooling(lake.with_invoices(), s3, spool) as server:
        assert server.post(insert(lake, 4))[0] == 200
        s3.relay.fault = lambda method, _: "lost" if method == "PUT" else None
        assert {server.post(insert(lake, key, at=51))[0] for key in range(5, 55)} == {200}
    s3.relay.fault = lambda *_: None


def test_spooled_events_outlast_an_outage_and_a_kill(lake, s3, tmp_path):
    kill_with_spooled_events(lake, s3, spool := tmp_path / "spool")
    with max(spool.glob("*.jsonl"), key=lambda file: int(file.stem)).open("a") as last:
        last.write('{"offset": 0, "val')
    with spooling(lake, s3, spool) as server:
        with pytest.raises(RuntimeError, match="another source or server is using it"):
            spooling(lake, s3, spool)
        assert server.post(lake.tick(52))[0] == 200
        assert ids(server, at=hour(51.5), wait=60)[-51:] == list(range(4, 55))
        eventually(lambda: not list(spool.glob("*.jsonl")))


@pytest.mark.parametrize("next_spool", [None, "other"])
def test_a_lost_spool_is_a_gap(lake, s3, tmp_path, next_spool):
    kill_with_spooled_events(lake, s3, tmp_path / "spool")
    with spooling(lake, s3, next_spool and tmp_path / next_spool) as server:
        assert server.post(lake.tick(52))[0] == 200
        assert ids(server, at=hour(49))
        with pytest.raises(pa.ArrowException, match="the push spool lost events"):
            ids(server, at=hour(51.5))


def test_a_server_that_is_stopped_empties_its_spool(lake, s3, tmp_path):
    with spooling(lake.with_invoices(), s3, tmp_path / "spool") as server:
        assert {server.post(insert(lake, key))[0] for key in range(4, 50)} == {200}
        server.process.terminate()
        assert server.process.wait() == 0
    with spooling(lake, s3, None) as server:
        assert server.post(lake.tick(52))[0] == 200
        assert ids(server, at=hour(51))[-46:] == list(range(4, 50))
