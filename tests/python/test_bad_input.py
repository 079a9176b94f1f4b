"""Bad input gets an error that names it, and other tables keep serving."""

import gzip
import json
import random

import pyarrow as pa
import pytest
from pyarrow import flight

from support.lake import hour
from support.server import eventually, run

TABLE = "shop.invoices"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"table": "shop.invoice"}, 'not_found: unknown table "shop.invoice".*shop.invoices'),
        ({"table": TABLE, "columns": ["statsu"]}, 'not_found: .*"statsu".*"status"'),
        ({"table": TABLE, "colums": []}, 'invalid: .*"colums".*"columns"'),
        ({"table": TABLE, "at": hour(1)}, "out_of_range: .*2025-10-01T04:00:00Z"),
        ({"table": TABLE, "at": "03/04/2025"}, "invalid: .*ambiguous"),
        ({"table": TABLE, "at": 5}, 'invalid: field "at"'),
        ({"table": TABLE, "from": hour(5), "to": hour(9), "interval": "1 fortnite"}, "invalid: .*fortnite"),
        ({"table": TABLE, "from": hour(5), "to": hour(9), "interval": "0 days"}, "invalid: "),
        ({"table": TABLE, "from": hour(5), "to": hour(40), "interval": "1 ms"}, "too_large: "),
        ({"table": TABLE, "from": hour(5), "to": hour(9)}, "invalid: .*interval"),
        ({"table": TABLE, "where": {"id": "one"}}, 'invalid: .*"id".*"one"'),
        ({"table": TABLE, "time_zone": "Mars/Olympus"}, "invalid: .*Mars/Olympus"),
        ({"table": TABLE, "mode": "net"}, 'invalid: field "mode"'),
        ({"table": TABLE, "pin": "../hot"}, "invalid: .*cannot name a pin"),
        ({}, "invalid: the request asks for nothing"),
    ],
)
def test_a_wrong_request_is_told_what_is_wrong(invoices, request_, message):
    with pytest.raises(pa.ArrowException, match=message):
        invoices.get(**request_)


def test_random_tickets_are_refused(invoices):
    chance, sound = (
        random.Random(1),
        json.dumps({"table": TABLE, "at": "2025-10-01 09:00", "where": {"id": [1]}}).encode(),
    )
    for _ in range(300):
        ticket = sound[: chance.randrange(len(sound))] + chance.randbytes(chance.randrange(8)).replace(b"}", b"")
        with pytest.raises(pa.ArrowInvalid, match="invalid: "):
            invoices.flight.do_get(flight.Ticket(ticket)).read_all()


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:60] + bytes(40) + b[100:]])
def test_a_damaged_parquet_file_is_named_and_can_be_restored(lake, damage):
    path = next(lake.export(4, bad={"id": range(500)}, good={"id": [1]}).glob("shop/shop.bad/1/*"))
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    with lake.serve() as server:
        with pytest.raises(Exception, match=r"damaged: .*shop\.bad/1/part-00000\.gz\.parquet.*restore it"):
            server.get(table="bad")
        assert server.rows("good") == [(1,)]
        path.write_bytes(sound)
        assert len(server.rows("bad")) == 500


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:-40], "line 2.*cut short"),
        (lambda text: text.replace(b'"op": "c"', b'"op": "x"'), 'line 1.*op "x"'),
        (lambda text: gzip.compress(text)[:-20], "cut short"),
        (lambda text: gzip.compress(text)[:-8] + bytes(8), "gzip data is damaged"),
    ],
)
def test_a_damaged_change_file_flags_its_table_until_it_is_repaired(lake, damage, reason):
    lake.with_invoices()
    events = [lake.event(50 + n, "invoices", None, {"id": 4 + n, "status": "draft"}) for n in range(2)]
    sound = "".join(json.dumps(event) + "\n" for event in events).encode()
    lake.write_bytes("invoices/1.json", damage(sound))
    lake.write([lake.ddl(52, "CREATE TABLE tags (id int)", "tags", ["id INT"]), lake.tick(60)], "other/0.json")
    with lake.serve() as server:
        with pytest.raises(pa.ArrowException, match=rf"incomplete: .*invoices/1\.json.*{reason}.*repair the file"):
            server.get(table=TABLE, at=hour(55), require_complete=True)
        assert server.rows(TABLE, at=hour(20), require_complete=True) == [(1, "sent"), (3, "draft")]
        assert server.rows("tags", at=hour(55), require_complete=True) == []
        lake.write_bytes("invoices/1.json", sound)
        eventually(lambda: len(server.rows(TABLE, at=hour(55), require_complete=True)) == 4)


def test_an_unfinished_export_is_named_and_not_used(lake):
    lake.export(4, status="IN_PROGRESS", items={"id": [1]})
    with lake.serve() as server, pytest.raises(pa.ArrowException, match=r"export_info_task-4\.json.*IN_PROGRESS.*wait"):
        server.get(table="items")


def test_a_table_with_no_key_is_served_at_its_export_and_says_why(lake):
    lake.export(4, visits={"page": ["a"], "n": [1]})
    lake.write([lake.tick(0), lake.event(6, "visits", {"page": "a", "n": 1}, {"page": "a", "n": 2})])
    with lake.serve() as server:
        assert b"--primary-key shop.visits=" in server.get(table="visits").schema.metadata[b"reason"]
    with lake.serve("--primary-key", "shop.visits=page") as server:
        assert server.rows("visits", require_complete=True) == [("a", 2)]


def test_a_time_of_unknown_unit_is_refused_with_the_setting_that_settles_it(lake):
    lake.export(4, types={"at": "datetime"}, items={"id": [1], "at": pa.array([None], pa.timestamp("us", "UTC"))})
    lake.write([lake.event(6, "items", None, {"id": 2, "at": 1759276800000})])
    with lake.serve() as server, pytest.raises(pa.ArrowException, match=r'unsettled: .*column_type\."shop.items.at"'):
        server.get(table="items")
    config = lake.state.with_name("config.toml")
    config.write_text('column_type."shop.items.at" = "datetime(3)"')
    with lake.serve("--config", config) as server:
        assert server.rows("items") == [(1, None), (2, hour(0))]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--exports", "nowhere"], "there is no such folder"),
        (["--exports", "gs://bucket"], "file:// or s3://"),
        ([], "--exports, --changes, "),
        (["--exports", ".", "--memory", "lots"], '"lots" is not a size'),
        (["--exports", ".", "--primary-key", "id"], "NAME=VALUE"),
    ],
)
def test_wrong_flags_stop_the_start(tmp_path, flags, message):
    ended = run("serve", "--state", tmp_path, "--listen", "127.0.0.1:0", *flags)
    assert ended.returncode == 1 and message in ended.stderr
