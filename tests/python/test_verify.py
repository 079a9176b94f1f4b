"""An export, with the changes after it, must equal the next."""

import pyarrow as pa
import pytest

from support.lake import hour
from support.server import eventually


@pytest.fixture
def lossy(lake):
    """Deleting order 1 cascades to its lines, carts are truncated, and an update of a user is lost."""
    users, lines = {"id": [1, 2], "city": ["Kobe", "Nara"]}, {"id": [10, 11, 20], "order_id": [1, 1, 2]}
    lake.export(4, orders={"id": [1, 2]}, lines=lines, carts={"id": [1, 2]}, users=users)
    users, lines = {"id": [1, 2], "city": ["Kobe", "Oita"]}, {"id": [20], "order_id": [2]}
    lake.export(28, orders={"id": [2, 3]}, lines=lines, carts={"id": [5]}, users=users)
    events = [lake.tick(0), lake.event(9, "orders", {"id": 1}, None), lake.event(12, "carts", None, {"id": 5})]
    lake.write([*events, lake.event(28, "orders", None, {"id": 3}), lake.tick(30)])
    return lake


def test_verify_names_the_keys_the_columns_and_the_likely_cause(lossy):
    with lossy.serve() as server:
        rows = server.get(verify="*").to_pylist()
        assert [(r["table"], r["outcome"], r["key"], r["columns"], (r["cause"] or "")[:7]) for r in rows] == [
            ("shop.carts", "missing delete", "[1]", None, "truncat"),
            ("shop.carts", "missing delete", "[2]", None, "truncat"),
            ("shop.lines", "missing delete", "[10]", None, "cascade"),
            ("shop.lines", "missing delete", "[11]", None, "cascade"),
            ("shop.orders", "equal", None, None, ""),
            ("shop.users", "missing update", "[2]", "city", "lost ev"),
        ]
        assert (server.cli("verify", "orders").returncode, server.cli("verify").returncode) == (0, 1)


def test_the_demo_verifies_on_every_day(demo):
    outcomes = demo.get(verify="*", from_="2025-10-01")["outcome"].to_pylist()
    assert len(outcomes) == 3 * 32 and set(outcomes) == {"equal"}


def test_a_day_that_differs_is_flagged_until_its_late_events_arrive(lossy):
    def complete(table, at):
        return server.get(table=table, at=hour(at)).schema.metadata[b"complete"] == b"true"

    with lossy.serve("--verify") as server:
        eventually(lambda: not complete("users", 20) and not complete("carts", 20))
        assert complete("carts", 29) and complete("orders", 20)
        with pytest.raises(pa.ArrowException, match="snapflight verify"):
            server.get(table="lines", at=hour(20), require_complete=True)
        lossy.write([lossy.event(15, "users", {"id": 2, "city": "Nara"}, {"id": 2, "city": "Oita"}, pos=350)])
        eventually(lambda: complete("users", 20))
