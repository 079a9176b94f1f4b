"""Seeded random statements on tables with foreign keys, compared with a simulation of InnoDB at every step."""

import collections
import contextlib
import copy
import os
import random

import pytest

from support.innodb import CASCADE, SET_NULL, ForeignKey, Innodb, RefusedError, values
from support.lake import hour

SEEDS = range(int(os.environ.get("SNAPFLIGHT_CASCADE_SEEDS", "4")))
STEPS, STEPS_PER_HOUR, STATEMENTS_PER_STEP = 40, 2, 12
WINDOW_STEPS = 3 * STEPS_PER_HOUR


def create_tables(db):
    db.create("accounts", "id,code,v", unique=["code"])
    to_account = ForeignKey("account", "accounts", "id", CASCADE, CASCADE)
    db.create("orders", "id,account,code,v", to_account, ForeignKey("code", "accounts", "code", SET_NULL, CASCADE))
    db.create("projects", "account,n,v", to_account, key="account,n")
    db.create("tasks", "id,account,n,v", ForeignKey("account,n", "projects", "account,n", SET_NULL, CASCADE))
    db.create("items", "id,of_order,v", ForeignKey("of_order", "orders", "id", CASCADE, SET_NULL))
    to_self = [ForeignKey("up", "nodes", on_delete=CASCADE), ForeignKey("twin", "nodes", on_delete=SET_NULL)]
    db.create("nodes", "id,up,twin,item,v", *to_self, ForeignKey("item", "items", "id", CASCADE, CASCADE))
    db.create("teams", "id,head,v", ForeignKey("head", "people", "id", CASCADE, CASCADE))
    db.create("people", "id,team,v", ForeignKey("team", "teams", "id", CASCADE, SET_NULL))


def random_row(db, name, rng, fresh):
    table = db.tables[name]
    row = {column: fresh() for column in table.types}
    for key in table.foreign_keys:
        parents = [values(parent, key.parent_columns) for parent in db.state[key.parent]]
        referred = rng.choice(parents) if parents and rng.random() < 0.85 else [None] * len(key.columns.split(","))
        row.update(zip(key.columns.split(","), referred, strict=True))
    return row


def run_random_statement(db, at, rng, fresh):
    name = rng.choice(list(db.tables))
    row, kind = random_row(db, name, rng, fresh), rng.random()
    with contextlib.suppress(RefusedError):
        if kind < 0.55 or not db.state[name]:
            db.run(at, name, None, row)
        elif kind < 0.87:
            target, column = rng.choice(db.state[name]), rng.choice(list(row))
            db.run(at, name, target, target | {column: row[column]})
        else:
            db.run(at, name, rng.choice(db.state[name]), None)


def play(lake, seed, *, reuses_keys, with_exports):
    """Returns the database, and its state after each step."""
    rng, db, states = random.Random(seed), Innodb(lake), {}
    create_tables(db)
    limit = 12 if reuses_keys else 10**9
    for step in range(1, STEPS + 1):
        for _ in range(STATEMENTS_PER_STEP):
            run_random_statement(db, step / STEPS_PER_HOUR, rng, lambda: rng.randrange(limit))
        states[step] = copy.deepcopy(db.state)
        if with_exports and step % 14 == 0:
            db.export((step + 0.5) / STEPS_PER_HOUR, states[step - rng.randrange(WINDOW_STEPS)])
        if rng.random() < 0.2:
            db.flush(step / STEPS_PER_HOUR)
    db.flush(STEPS)
    return db, states


def table_rows(answer, columns):
    return [tuple(row[column] for column in columns) for row in answer.to_pylist()]


def count_complete_answers(server, db, states):
    """Fails if a complete answer differs from the simulation."""
    complete = 0
    for name, table in db.tables.items():
        for step, state in states.items():
            answer = server.get(table=name, at=hour(step / STEPS_PER_HOUR))
            if answer.schema.metadata[b"complete"] == b"true":
                assert sorted(table_rows(answer, table.types), key=repr) == db.rows(name, state), (name, step)
                complete += 1
    return complete


def check_changes(server, db, states, first):
    """The changes of either mode lead from the state after one step to the last state."""
    for name, table in db.tables.items():
        for mode in ("net", "all"):
            answer = server.get(changes=name, from_=hour(first / STEPS_PER_HOUR), to=hour(STEPS - 1), mode=mode)
            rows = collections.Counter(db.rows(name, states[first]))
            for *row, action in table_rows(answer, [*table.types, "METADATA$ACTION"]):
                rows[tuple(row)] += 1 if action == "INSERT" else -1
                assert rows[tuple(row)] >= 0, (name, mode, row)
            assert sorted(rows.elements(), key=repr) == db.rows(name), (name, mode)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("reuses_keys", "with_exports"), [(True, False), (False, True)])
def test_every_state_is_right_and_nearly_all_are_complete(lake, seed, reuses_keys, with_exports):
    db, states = play(lake, seed, reuses_keys=reuses_keys, with_exports=with_exports)
    with lake.serve() as server:
        complete = count_complete_answers(server, db, states)
        if with_exports:
            # A parent whose key cascaded in an export's window can leave the one table below it in doubt.
            assert complete >= (len(db.tables) - 1) * STEPS
        else:
            assert complete == len(db.tables) * STEPS
            check_changes(server, db, states, first=STEPS // 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_keys_that_come_back_within_a_window_give_no_wrong_complete_answer(lake, seed):
    db, states = play(lake, seed, reuses_keys=True, with_exports=True)
    with lake.serve() as server:
        assert count_complete_answers(server, db, states) >= len(db.tables) * STEPS // 2
