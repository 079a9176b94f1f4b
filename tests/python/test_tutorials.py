"""Each tutorial's code runs as it is written, with only addresses filled in."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import openpyxl

from support.server import ROOT, Server, binary, environment


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def output(command, server, folder):
    (folder / "snapflight").symlink_to(Path(binary()).absolute())
    variables = {"SNAPFLIGHT_SERVER": server.location, "PATH": f"{folder}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment(variables), capture_output=True, text=True)
    assert done.returncode == 0 and "incomplete" not in done.stderr, done.stderr
    return done.stdout


def test_your_own_mysql(new_mysql, tmp_path):
    starting, *asking = blocks("tutorials/own-mysql.md", "sh")
    with new_mysql() as mysql:
        mysql.run("create database shop; create table shop.invoices (id int primary key, status text)")
        mysql.run("insert shop.invoices values (1, 'paid')")
        (grants,) = blocks("mysql.md", "sql")
        mysql.run(grants.replace("...", "a password"))
        doctor, serve = (
            shlex.split(line)[1:] for line in starting.replace("db.internal", f"127.0.0.1:{mysql.port}").splitlines()
        )
        variables = {"MYSQL_PWD": "a password", "XDG_DATA_HOME": str(tmp_path / "data")}
        subprocess.run([binary(), *doctor], env=environment(variables), check=True)
        with Server(*serve, env=variables) as server:
            script = "".join(asking).replace("--host db.internal", f"--no-defaults -uroot -h127.0.0.1 -P{mysql.port}")
            printed = output(["bash", "-ec", script], server, tmp_path)
    assert re.search(r'\| paid .*\| void .*"paid" -> "void"', printed, re.DOTALL), printed


def test_a_backtest_with_a_sandbox(demo, new_mysql, tmp_path):
    (script,) = blocks("tutorials/backtest.md", "python")
    agreed, cases = map(int, re.findall(r"\d+", output([sys.executable, "-c", script], demo, tmp_path)))
    assert cases >= 10 and agreed >= 0.8 * cases


def test_a_month_end_report(demo, tmp_path):
    printed = output(["bash", "-ec", "".join(blocks("tutorials/month-end.md", "sh"))], demo, tmp_path)
    assert "2025-09-30T23:59:59.999999+09:00" in printed and "update shop.customers" in printed
    _header, *rows = openpyxl.load_workbook(tmp_path / "unpaid.xlsx").active.values
    assert len({row[0] for row in rows}) == 3 and all(row[3] == "approved" and row[4] > 1000 for row in rows)


def test_an_incident(demo, tmp_path):
    printed = output(["bash", "-ec", "".join(blocks("tutorials/incident.md", "sh"))], demo, tmp_path)
    (invoice,) = re.findall(r"insert shop.invoices \[(\d+)\]", printed)
    assert f"DELETE FROM `shop`.`invoices` WHERE `id` = {invoice};" in printed
    before = (tmp_path / "before.sql").read_text().rpartition("INSERT INTO `invoices`")[2]
    assert f"({int(invoice) - 1}," in before and f"({invoice}," not in before
