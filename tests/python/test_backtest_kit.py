"""Freezing at a transaction, cases, recordings, and the other ways to hold a client."""

import asyncio
import json
import multiprocessing
import pickle
import subprocess
import sys
from itertools import pairwise

import pandas as pd
import pytest

import snapflight
from support.lake import UUID, Lake, hour
from support.server import environment, free_port

TABLE = "shop.invoices"
STATUSES = ["first", "second", "third"]


@pytest.fixture
def db(invoices):
    with snapflight.connect(invoices.location) as client:
        yield client


@pytest.fixture(scope="module")
def one_second(tmp_path_factory):
    """Invoice 3 gets each of the statuses in one second, by a transaction each."""
    lake = Lake(tmp_path_factory.mktemp("second")).with_invoices()
    rows = [{"id": 3, "status": status} for status in ["draft", *STATUSES, "later"]]
    lake.write(
        [lake.event(at, "invoices", *pair) for at, pair in zip([50, 50, 50, 51], pairwise(rows), strict=True)], "z.json"
    )
    with lake.serve() as server:
        yield server


def status(table):
    return table["status"].to_pylist()


def test_every_read_of_a_view_stops_at_its_transaction(one_second):
    db = snapflight.connect(one_second.location)
    cases = db.cases(TABLE, hour(49), hour(50))
    assert [(case.key, case.before["status"], case.after["status"]) for case in cases] == [
        ((3,), "draft", "first"),
        ((3,), "first", "second"),
        ((3,), "second", "third"),
    ]
    for case in cases:
        then, expected = db.before(case.transaction), [case.before["status"]]
        assert status(then.snapshot(TABLE, where={"id": 3})) == expected
        assert status(then.lookup(TABLE, {"id": [3]})) == expected
        assert status(then.sql("select status from invoices where id = 3")) == expected
        assert status(then.changes(TABLE, hour(49)))[-1:] in ([], expected)
        assert case.after["status"] not in status(then.history(TABLE, 3)) + status(
            then.changes(TABLE, hour(49), mode="all")
        )
        assert status(case.actual_writes[TABLE]) == [*expected, case.after["status"]]
    then = db.before(transaction=cases[1].transaction)
    assert status(then.before(cases[0].transaction).snapshot(TABLE, where={"id": 3})) == ["draft"]
    assert status(then.at(hour(5)).snapshot(TABLE, where={"id": 1})) == ["draft"]
    for later in [
        lambda: then.snapshot(TABLE, hour(50)),
        lambda: then.at(hour(51)).snapshot(TABLE),
        lambda: then.before(cases[2].transaction),
        lambda: then.snapshot(TABLE, before_transaction=cases[2].transaction),
        lambda: then.writes(cases[1].transaction),
        lambda: then.sql("select * from invoices at(transaction => ?)", cases[1].transaction),
        lambda: db.at(hour(49)).before(cases[1].transaction),
    ]:
        with pytest.raises((snapflight.DeniedError, snapflight.NotFoundError)):
            later()


def test_each_case_of_a_lookup_can_name_its_transaction(one_second, tmp_path):
    db = snapflight.connect(one_second.location)
    frame = pd.DataFrame({"id": 3, "txn": [case.transaction for case in db.cases(TABLE, hour(49), hour(50))][::-1]})
    assert status(db.lookup(TABLE, frame, before_transaction="txn")) == ["second", "first", "draft"]
    frame.to_csv(tmp_path / "cases.csv", index=False)
    done = one_second.cli("lookup", TABLE, tmp_path / "cases.csv", "--transaction-column=txn", "--format=jsonl")
    assert [json.loads(line)["status"] for line in done.stdout.splitlines()] == ["second", "first", "draft"]


def test_a_lookup_goes_by_any_column_and_can_skip(db):
    cases = {"wanted": ["sent", "lost", "draft"], "as_of": [hour(9), hour(9), hour(1)]}
    with pytest.raises(snapflight.InvalidError, match="for other columns, pass by="):
        db.lookup(TABLE, cases, key={"status": "wanted"})
    with pytest.raises(snapflight.OutOfRangeError):
        db.lookup(TABLE, cases, by={"status": "wanted"})
    found = db.lookup(TABLE, cases, by={"status": "wanted"}, skip=True)
    rows = sorted((row["_case"], row["id"], row["_found"]) for row in found.to_pylist())
    assert rows == [(0, 1, True), (0, 2, True), (1, None, False)]
    assert [reason.partition(":")[0] for reason in snapflight.receipt(found).skipped] == ["case 2"]


def test_two_recorded_runs_are_compared(db, tmp_path):
    for name, instants in {"a": (5, 9), "b": (5, 9), "c": (5, 31)}.items():
        for at in instants:
            view = db.record(tmp_path / name).at(hour(at))
            view.streaming.snapshot(TABLE, where={"id": 1}).read_all()
            with pytest.raises(snapflight.NotFoundError):
                view.sql("select * from nothing")
    assert snapflight.compare(tmp_path / "a", tmp_path / "b") == []
    (tmp_path / "b").write_text((tmp_path / "a").read_text().replace('"sent"', '"lost"'))
    (changed,) = snapflight.compare(tmp_path / "a", tmp_path / "b")
    assert changed.second["answer"][0]["status"] == "lost" and changed.first["receipt"]["complete"]
    sides = [(bool(one.first), bool(one.second)) for one in snapflight.compare(tmp_path / "a", tmp_path / "c")]
    assert sides == [(True, False), (True, False), (False, True), (False, True)]


def test_a_pickled_view_keeps_its_ceiling(db):
    view = pickle.loads(pickle.dumps(db.before(f"{UUID}:2")))
    assert status(view.snapshot(TABLE, where={"id": 1})) == ["draft"]
    with pytest.raises(snapflight.DeniedError):
        view.snapshot(TABLE, hour(31))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_is_told_why_it_cannot_read_and_a_spawned_one_can(db):
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(snapflight.SnapflightError, match="spawn"):
        pool.apply_async(db.tables).get(60)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert status(pool.apply_async(db.at(hour(5)).snapshot, [TABLE]).get(60)) == ["draft", "sent"]


def test_the_asyncio_client_reads_side_by_side(db):
    async def at(client, instant):
        return status(await (await client.at(instant)).snapshot(TABLE, where={"id": 1}))

    async def both():
        client = snapflight.AsyncClient(db)
        return await asyncio.gather(at(client, hour(5)), at(client, hour(31)))

    assert asyncio.run(both()) == [["draft"], ["paid"]]


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_the_dbapi_connection_serves_pandas(db):
    connection = snapflight.dbapi.connect(db.at(hour(5)))
    assert pd.read_sql("select status from invoices where id = ?", connection, params=[1])["status"][0] == "draft"
    cursor = connection.cursor().execute("select id, status from invoices order by id")
    assert cursor.description[0][:2] == ("id", snapflight.dbapi.NUMBER) and cursor.rowcount == 2
    assert (cursor.fetchone(), cursor.fetchmany(5), cursor.fetchone()) == ((1, "draft"), [(2, "sent")], None)
    with pytest.raises(snapflight.dbapi.ProgrammingError, match="unknown table"):
        cursor.execute("select * from nothing")


def test_start_runs_a_server_for_a_script(lake):
    lake.with_invoices()
    with snapflight.start(exports=lake.exports, changes=lake.changes, primary_key={TABLE: "id"}) as server:
        assert status(server.client.snapshot(TABLE, hour(5), where={"id": 1})) == ["draft"]
    with pytest.raises(snapflight.UnavailableError):
        snapflight.connect(server.location, retries=0).tables()
    with pytest.raises(snapflight.SnapflightError, match="--no-such-flag"):
        snapflight.start(no_such_flag=1)


def test_a_wrong_address_is_named_with_the_way_to_start_a_server():
    address = f"127.0.0.1:{free_port()}"
    script = f"import snapflight; snapflight.connect('{address}', retries=0).tables()"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment()).stderr
    assert address in said.splitlines()[-1] and "snapflight.start()" in said.splitlines()[-1]
