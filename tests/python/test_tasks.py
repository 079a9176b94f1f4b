"""Tasks on the real binary. `tests/src/schedules.rs` has those that need a clock to be set."""

import http.server
import itertools
import json
import queue
import threading

import pytest

import snapflight
from support.pipelines import Database, refused
from support.server import eventually

FAIL = "insert into missing values (1)"
ENDLESS = "select count(*) from range(1000000000000) where value % 7 = 3"


def note(name):
    return f"insert into notes (name) values ('{name}')"


@pytest.fixture
def db(sql):
    sql("create table notes (name text, at timestamp default now())")
    return sql


def notes(db):
    return [name for (name,) in db("select name from notes order by `at`")]


def start(db, root="root"):
    db(f"select system$task_dependents_enable('{root}'); execute task {root}")


def state_of(db, task):
    return db.client.sql(f"describe task {task}")["state"][0].as_py()


def test_a_new_task_is_suspended_and_execute_runs_it_once(db):
    db(f"create task root schedule = '1 second' as {note('root')}; create task child after root as {note('child')}")
    assert state_of(db, "root") == "suspended"
    db("execute task root")
    assert db.await_runs(1) == [("root", "SUCCEEDED", 1)]
    db("alter task child resume; alter task root resume")
    eventually(lambda: notes(db)[:3] == ["root", "root", "child"])
    db("alter task root suspend")


def test_a_task_waits_for_all_parents_and_a_suspended_one_counts_if_another_ran(db):
    graph = {"a": "root", "b": "root", "off": "root", "both": "a, b", "either": "a, off", "never": "off"}
    db(f"create task root as {note('root')}; create task last finalize = root as {note('last')}")
    for name, parents in graph.items():
        db(f"create task {name} after {parents} as {note(name)}")
    db("select system$task_dependents_enable('root'); alter task off suspend; execute task root")
    db.await_runs(6)
    order = notes(db)
    assert sorted(order) == ["a", "b", "both", "either", "last", "root"] and (order[0], order[-1]) == ("root", "last")
    assert order.index("both") > max(order.index("a"), order.index("b"))


def test_siblings_run_side_by_side_and_a_run_can_be_cancelled(db):
    db(f"create task root as select 1; create task a after root as {ENDLESS}; create task b after root as {note('b')}")
    start(db)
    assert db.await_runs(2)[1][0] == "b"
    executing = "select state from table(information_schema.task_history(task_name => ?))"
    eventually(lambda: db(executing, f"{db.name}.a") == [("EXECUTING",)])
    db("select system$user_task_cancel_ongoing_executions('a')")
    assert db.await_runs(3)[2] == ("a", "CANCELLED", 1)


def test_a_false_when_skips_the_task_its_children_and_for_a_root_the_finalizer(db):
    db(f"""create task root when false as {note("root")}; create task child after root when 1 = 2 as {note("child")};
           create task below after child as {note("below")}; create task last finalize = root as {note("last")}""")
    start(db)
    db.await_runs(1)
    db("alter task root suspend; alter task root remove when; execute task root")
    assert [run[:2] for run in db.await_runs(4)] == [
        ("root", "SKIPPED"),
        ("root", "SUCCEEDED"),
        ("child", "SKIPPED"),
        ("last", "SUCCEEDED"),
    ]


def test_a_retry_resumes_from_the_failed_task_and_the_finalizer_runs_once(db):
    db(f"""create task root task_auto_retry_attempts = 2 as {note("root")}; create task bad after root as {FAIL};
           create task below after bad as {note("below")}; create task last finalize = root as {note("last")}""")
    start(db)
    failures = [("bad", "FAILED", attempt) for attempt in (1, 2, 3)]
    assert db.await_runs(5) == [("root", "SUCCEEDED", 1), *failures, ("last", "SUCCEEDED", 3)]
    history = db.client.sql("select * from information_schema.task_history where database_name = ?", db.name)
    assert len(set(history["graph_run_group_id"].to_pylist())) == 1 and "missing" in str(history["error_message"])
    db("create table missing (n int)")
    eventually(lambda: db.server.get(sql=f"execute task {db.name}.root retry last"))
    db.await_runs(8)
    assert notes(db) == ["root", "last", "below", "last"]


def test_a_timeout_is_a_failure_and_rolls_back(db):
    db(f"create task root user_task_timeout_ms = 300 as begin begin; {note('lost')}; {ENDLESS}; commit; end")
    start(db)
    assert db.await_runs(1) == [("root", "FAILED", 1)] and notes(db) == []


def test_a_triggered_task_starts_on_resume_and_on_each_commit_with_no_polling(lake):
    with lake.serve("--poll-interval", "1h") as server:
        db = Database(server)
        db("""create table t (id int); create table u (id int); create stream s on table t; insert into t values (0);
              create task copy when system$stream_has_data('s') as insert into u select id from s;
              alter task copy resume""")
        eventually(lambda: db.rows("u") == [(0,)])
        for number in range(1, 10):
            db("insert into t values (?)", number)
        eventually(lambda: db.rows("u") == db.rows("t"), patience=25)
        spans = db("select query_start_time, completed_time from information_schema.task_history order by 1")
        assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans) if later[0] and earlier[0])


def test_a_warehouse_has_fixed_slots_and_memory_and_reads_go_on_beside_it(db):
    db(f"create task a warehouse = small as {ENDLESS}; create task b warehouse = SMALL as {note('b')}; execute task a")
    states = "select name, state from information_schema.task_history where database_name = ? order by name"
    eventually(lambda: db(states, db.name) == [("a", "EXECUTING")])
    db("execute task b")
    for _ in range(20):
        assert len(db.server.rows("shop.invoices")) == 2
    assert db(states, db.name) == [("a", "EXECUTING"), ("b", "SCHEDULED")]
    db("drop task a")
    assert db.await_runs(2) == [("a", "CANCELLED", 1), ("b", "SUCCEEDED", 1)]
    assert db("select memory_limit_bytes from information_schema.task_history(task_name => ?)", f"{db.name}.b") == [
        (2**26,)
    ]


def test_with_no_warehouse_a_task_is_sized_from_its_runs(lake):
    with lake.serve("--memory", "1GiB") as server:
        db = Database(server)
        keys = "(select concat('key', value) as k from range(300000))"
        db(f"create task t as select count(*) from {keys} a join {keys} b on a.k = b.k")
        for count in (1, 2):
            db("execute task t")
            db.await_runs(count)
        db("create task tiny as select 1; execute task tiny")
        assert [run[1] for run in db.await_runs(3)] == ["SUCCEEDED"] * 3
        sizes = (
            "select memory_limit_bytes, memory_peak_bytes from information_schema.task_history order by completed_time"
        )
        (_, peak), (limit, _), (least, _) = db(sizes)
        assert least < 2 * peak <= limit < 2 * peak + least


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("alter task root add after b", "cycle"),
        ("create or replace task a after b as select 1", "cycle"),
        ("create task c after c as select 1", "cycle"),
        ("create task c after rot as select 1", "the nearest is"),
        ("create task c after a, other as select 1", "one root"),
        ("create task c schedule = '1 minute' after a as select 1", "cannot have SCHEDULE"),
        ("create task c task_auto_retry_attempts = 31 as select 1", "from 0 to 30"),
        ("alter task a set task_auto_retry_attempts = 1", "not a root"),
        ("create task c finalize = root as select 1", "has a finalizer already"),
        ("create task c finalize = a as select 1", "cannot have a finalizer"),
        ("create task c after last as select 1", "is a finalizer"),
        ("create task c schedule = 'USING CRON 0 9 * * * Mars' as select 1", "Mars"),
        ("create task c warehouse = smal as select 1", 'the nearest is "small"'),
        ("create task c shedule = '1 minute' as select 1", 'unknown option "SHEDULE"; use SCHEDULE'),
        ("create task c as selec 1", "cannot be read"),
        ("create task c as begin begin; select 1; end", "no COMMIT"),
        ("create task c when nonsense(1) as select 1", "WHEN"),
        ("alter task other resume", "nothing would start"),
        ("execute task a", "not a root"),
    ],
)
def test_a_bad_task_is_refused_and_changes_nothing(sql, script, message):
    sql("""create task root as select 1; create task a after root as select 1; create task b after a as select 1;
           create task last finalize = root as select 1; create task other as select 1""")
    before = sql(f"show tasks in {sql.name}")
    with refused(message):
        sql(script)
    assert sql(f"show tasks in {sql.name}") == before


def test_dropping_a_parent_suspends_the_child_that_it_leaves(sql):
    sql("create task root as select 1; create task a after root as select 1; alter task a resume; drop task root")
    assert state_of(sql, "a") == "suspended"
    with pytest.raises(snapflight.NotFoundError):
        sql("execute task root")


def test_a_failure_calls_the_webhook_and_the_tree_survives_a_restart(lake):
    told, statuses = queue.Queue(), [200, 503]

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            told.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(statuses.pop())
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        with lake.serve("--task-webhook", f"http://127.0.0.1:{hook.server_port}/failed") as server:
            db = Database(server, "d")
            db(f"""create task root schedule = '24 hours' as select 1; create task a after root as {FAIL};
                   create task b after a, root as select 1; create task `z\u202e` finalize = root as select 1""")
            start(db)
            first, again = told.get(timeout=60), told.get(timeout=60)
            assert first == again and first["task"] == "d.a" and "missing" in first["error_message"]
            tree = server.cli("tasks").stdout
        hook.shutdown()
    assert [line.split("  started")[0] for line in tree.splitlines() if "d." in line and "Z  " not in line] == [
        "d.root",
        "├─ d.a",
        "│  └─ d.b",
        "├─ d.b (see above)",
        "└─ d.z\\u{202e}",
    ]
    assert all(word in tree for word in ("SCHEDULED", "SUCCEEDED", "FAILED", "unknown managed table"))
    with lake.serve() as server:
        assert server.cli("tasks", "b").stdout == tree and server.cli("tasks", "c").returncode == 1
