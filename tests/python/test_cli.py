"""The command line."""

import json
import os
import pty
import shlex
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.lake import hour
from support.server import Server, binary, environment, run


def printed(server, command, stdin=""):
    ended = server.cli(*shlex.split(command), stdin=stdin)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_the_requests_that_the_demo_prints_work_and_it_stops_cleanly():
    with Server("demo") as demo:
        lines = iter(demo.process.stdout.readline, "Ctrl-C stops the demo.\n")
        commands = [shlex.split(line)[1:] for line in lines if line.strip().startswith(binary())]
        answers = [run(*command) for command in commands]
        assert len(answers) == 5 and all(
            a.returncode == 0 and a.stdout.count("\n") > 4 and not a.stderr for a in answers
        )
        demo.process.send_signal(signal.SIGTERM)
        assert demo.process.wait(30) == 0


def test_get_writes_every_format(invoices, tmp_path):
    get = "get shop.invoices --at '2025-10-01 09:00' --where id=2"
    assert "| 2025-10-01T09:00:00Z | 2  | sent   |" in printed(invoices, get)
    assert printed(invoices, f"{get} --format csv") == "snapshot_timestamp,id,status\n2025-10-01T09:00:00Z,2,sent\n"
    assert json.loads(printed(invoices, f"{get} --format jsonl"))["id"] == 2
    printed(invoices, f"{get} -o {tmp_path}/out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [
        {"snapshot_timestamp": hour(9), "id": 2, "status": "sent"}
    ]


def test_users_text_stays_text_in_csv_and_on_the_terminal(lake):
    lake.export(4, notes={"id": [1, 2, 3, 4], "text": ["=1+1", 'a,"b"', "\x1b[2J", ""]})
    with lake.serve() as server:
        assert printed(server, "get notes --columns text --format csv --where id=1 --where id=2").splitlines()[1:] == [
            "2025-10-01T04:00:00Z,'=1+1",
            '2025-10-01T04:00:00Z,"a,""b"""',
        ]
        assert "\x1b" not in printed(server, "get notes")


def test_a_failure_leaves_no_file_and_says_why(invoices, tmp_path):
    ended = invoices.cli("get", "nothing", "-o", tmp_path / "out.csv")
    assert ended.returncode == 1 and "unknown table" in ended.stderr and not list(tmp_path.iterdir())
    assert "no server answers" in run("tables", "--server", "127.0.0.1:9").stderr
    assert "warning: the answer is incomplete" in invoices.cli("get", "invoices", "--at", "2026-01-01").stderr


def test_history_reads_as_a_diff(invoices):
    assert 'status  "sent" -> "paid"' in printed(invoices, "history shop.invoices 1")


def test_coverage_and_instants(invoices):
    assert "2025-10-01T04:00:00Z,2025-10-03T00:00:00Z,true" in printed(invoices, "coverage invoices --format csv")
    series = "instants --from 2025-01-31 --to 2025-03-31 --interval '1 month, the last day of month'"
    assert [line[:10] for line in printed(invoices, series).splitlines()] == ["2025-01-31", "2025-02-28", "2025-03-31"]
    checked = invoices.cli(
        "instants", "--from", "2025-10-01", "--to", "2025-10-02 12:00", "--interval", "18 hours", "--check", "invoices"
    )
    assert checked.returncode == 1 and "1 of 3 reads" in checked.stderr


def test_sql_runs_one_query_or_a_script(invoices):
    assert (
        printed(invoices, "sql 'select count(*) n from invoices' --as-of '2025-10-01 09:00' --format csv") == "n\n3\n"
    )
    assert printed(invoices, "sql --format jsonl", stdin="select ';' a;\nselect 2 b") == '{"a":";"}\n{"b":2}\n'


def test_the_sql_shell_survives_an_error_and_moves_in_time(invoices):
    ours, theirs = pty.openpty()
    command, env = [binary(), "sql", "--format", "jsonl", "--server", invoices.location], environment({"TERM": "dumb"})
    shell = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env)
    os.write(ours, b"selec;\n\\at 2025-10-01 09:00\nselect count(*) n\nfrom invoices;\n\\q\n")
    out, errors = shell.communicate(timeout=60)
    assert '{"n":3}' in out and "the SQL cannot be read" in errors and shell.returncode == 0


@pytest.mark.parametrize(
    "content",
    [
        b"case,id,as_of\na,2,2025-10-01 09:00\nb,2,2025-10-13T00:00:00+09:00\n",
        b"\xef\xbb\xbfCases for October;;\r\n;;\r\n"
        b"case;ID;As Of\r\na;2;01.10.2025 09:00\r\n\r\nb;2,0;13.10.2025 00:00\r\n",
        "case\tid\tas_of\na\t2\t10/1/2025 9:00 AM\nb\t2\t10/13/2025 12:00:00 AM\n".encode("utf-16"),
        b'sep=,\n"case","id","as_of"\n"a"," 2","2025/10/1 9:00"\n"b","2.0","Oct 13, 2025"\n',
    ],
)
def test_lookup_reads_case_files_as_spreadsheets_save_them(invoices, tmp_path, content):
    (tmp_path / "cases.csv").write_bytes(content)
    rows = map(json.loads, printed(invoices, f"lookup invoices {tmp_path}/cases.csv --format jsonl").splitlines())
    assert [(row["case"], row["status"], row["_found"]) for row in rows] == [("a", "sent", True), ("b", None, False)]


def test_lookup_reads_parquet_and_refuses_an_ambiguous_date(invoices, tmp_path):
    pq.write_table(pa.table({"invoice": [1], "as_of": [hour(6)]}), tmp_path / "cases.parquet")
    assert ",draft,true" in printed(
        invoices, f"lookup invoices {tmp_path}/cases.parquet --key invoice --before --format csv"
    )
    (tmp_path / "cases.csv").write_text("id,as_of\n1,02/10/2025\n")
    assert (
        'line 2, column "as_of": "02/10/2025" is ambiguous'
        in invoices.cli("lookup", "invoices", tmp_path / "cases.csv").stderr
    )


def test_flags_variables_and_a_config_file_say_the_same(lake):
    lake.with_invoices()
    (config := lake.state.with_name("snapflight.toml")).write_text(f"""
        state = "{lake.state}"
        [[sources]]
        name = "main"
        exports = "{lake.exports}"
        changes = "file://{lake.changes}"
        source_alias = ["src"]
        database_alias.mysql_shop = "shop"
        [[sources]]
        name = "archive"
        exports = "{lake.exports}"
    """)
    with Server("serve", "--config", config, env={"SNAPFLIGHT_TIME_ZONE": "+09:00"}) as server:
        assert len(server.rows("SRC.mysql_shop.Invoices", at="2025-10-01 18:00")) == 3
        assert len(server.rows("archive.shop.invoices", at="2025-10-01 18:00")) == 2
        assert "main.shop.invoices or archive.shop.invoices" in server.cli("get", "shop.invoices").stderr
