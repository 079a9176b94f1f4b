"""An erased key leaves every answer at once, and then the log."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import flight

import snapflight
from support.lake import hour
from support.pipelines import Database, refused
from support.server import eventually


def stored_text(lake):
    """All row images in every segment, whichever version of the log it belongs to."""
    texts = []
    for path in [*lake.state.rglob("segments/*.parquet"), *lake.state.rglob("segments/*.pack")]:
        for file in re.findall(rb"PAR1.+?PAR1", path.read_bytes(), re.DOTALL):
            texts.append(str(pq.read_table(pa.BufferReader(file), columns=["before", "after"]).to_pylist()))
    return "".join(texts)


def is_purged(server):
    return all(server.get(erasures=True)["purged"].to_pylist())


def person(key, name):
    return {"id": key, "name": name}


def test_a_key_leaves_every_route_every_version_and_the_log(lake):
    lake.export(4, people={"id": [1, 2], "name": ["secret 0", "kept"]})
    lake.write([lake.tick(0), lake.event(5, "people", person(2, "kept"), person(2, "kept still"))])
    with lake.serve("--poll-interval", "5ms") as server, lake.serve("--reader") as reader:
        db = snapflight.connect(server.location)
        db.execute("create stream s on table people at(timestamp => ?)", hour(4))
        for step in range(10):
            lake.write([lake.event(6 + step, "people", person(1, f"secret {step}"), person(1, f"secret {step + 1}"))])
            eventually(lambda step=step: (1, f"secret {step + 1}") in server.rows("people"))
            if step == 2:
                pinned = db.pin("before")
                ticket = server.flight.get_flight_info(flight.FlightDescriptor.for_path("people")).endpoints[0].ticket

        def answers():
            tables = [
                db.series("people", hour(4), hour(14), "1 hour", columns=["_raw"]),
                db.snapshot("people", where={"id": [1, 2]}),
                db.lookup("people", {"id": [1, 2], "as_of": [hour(4), hour(9)]}),
                db.history("people", 1),
                db.sql("select * from s"),
                *(db.changes("people", hour(4), mode=mode) for mode in ("net", "all")),
                pinned.snapshot("people"),
                server.flight.do_get(ticket).read_all(),
            ]
            assert all(snapflight.receipt(table).complete for table in tables)
            return [str(table.to_pylist()) for table in tables]

        assert all("secret" in answer for answer in answers()) and "secret" in stored_text(lake)
        assert server.cli("erase", "people", "1").returncode == 0
        at_once = answers()
        assert "secret" not in str(at_once) and sum("kept" in answer for answer in at_once) == len(at_once) - 1
        eventually(lambda: reader.rows("people") == [(2, "kept still")] and is_purged(server))
        assert "secret" not in stored_text(lake) and "kept still" in stored_text(lake)
        lake.write([lake.event(15, "people", person(1, "secret 10"), person(1, "secret again"))])
        eventually(lambda: len(server.get(ingested=True)) == 12 and "secret" not in stored_text(lake))
        assert answers() == at_once
    with lake.serve() as server:
        assert server.rows("people") == server.rows("people", pin="before") == [(2, "kept still")]
        assert "true" in server.cli("erase").stdout


def test_a_composite_key_is_erased_under_a_new_name_and_a_key_change_keeps_its_other_side(lake):
    columns, key = ["org BIGINT", "mail VARCHAR", "note VARCHAR"], ("org", "mail")

    def row(org, mail, note):
        return {"org": org, "mail": mail, "note": note}

    events = [
        lake.ddl(0, "CREATE TABLE users (org bigint)", "users", columns, key),
        lake.event(1, "users", None, row(1, "a", "secret")),
        lake.event(2, "users", None, row(2, "a", "other org")),
        lake.event(3, "users", row(1, "a", "secret"), row(1, "b", "moved")),
        lake.ddl(4, "RENAME TABLE users TO members", "members", columns, key),
        lake.tick(5),
    ]
    lake.write(events)
    with lake.serve() as server:
        snapflight.connect(server.location).erase("members", {"mail": "a", "org": 1})
        assert server.rows("users", at=hour(2)) == [(2, "a", "other org")]
        eventually(lambda: is_purged(server))
    with lake.serve() as server:
        assert server.rows("members") == [(1, "b", "moved"), (2, "a", "other org")] and "secret" not in stored_text(
            lake
        )


def test_a_managed_table_can_be_erased_from_even_once_it_is_dropped(lake):
    with lake.serve() as server:
        sql = Database(server)
        sql("create table t (id int primary key, v text); insert into t values (1, 'secret'), (2, 'kept')")
        ((then,),) = sql("create table plain (n int); select now()")
        sql("drop table t")
        sql.client.erase(f"{sql.name}.t", 1)
        assert sql.client.at(then).snapshot("t")["v"].to_pylist() == ["kept"]
        eventually(lambda: is_purged(server))
        assert "secret" not in stored_text(lake)
        with refused("no primary key"):
            sql.client.erase(f"{sql.name}.plain", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["invoices", "x"], "x"), (["invoices", "1", "2"], "one value"), (["none", "1"], "unknown table")],
)
def test_a_bad_erasure_erases_nothing(invoices, arguments, message):
    ended = invoices.cli("erase", *arguments)
    assert ended.returncode == 1 and message in ended.stderr and not invoices.get(erasures=True)
