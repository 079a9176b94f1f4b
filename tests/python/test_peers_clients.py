"""Clients in other languages. `scripts/peers` installs them, and runs this file."""

import os
import shutil
import subprocess
import sys
from decimal import Decimal

import pytest

from support.lake import hour
from support.server import ROOT, environment

pytestmark = pytest.mark.skipif("JDBC_DRIVER" not in os.environ, reason="scripts/peers runs these")


@pytest.mark.parametrize(
    ("example", "command"),
    [
        ("go", ["go", "run", "."]),
        ("typescript", ["npx", "tsx", "main.ts"]),
        ("grpc_python", [sys.executable, "main.py"]),
    ],
)
def test_a_generated_client_gets_a_row_by_column_name(demo, tmp_path, example, command):
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / "examples" / example)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    subprocess.run([folder / "generate.sh"], check=True)
    printed = subprocess.check_output(
        command, cwd=folder, env=environment({"SNAPFLIGHT_SERVER": demo.location}), text=True
    )
    ((name, owed),) = demo.rows("shop.customers", at="2025-09-01", where={"id": 7}, columns=["name", "outstanding"])
    assert printed == f"{name} owed {owed}\n"


def test_the_jdbc_driver_lists_tables_and_binds_parameters(lake):
    prices = [Decimal("1.50"), Decimal("2.50")]
    lake.export(4, typed={"id": [1, 2], "name": ["a", "b"], "price": prices, "made": [hour(1), hour(2)]})
    with lake.serve("--primary-key", "shop.typed=id") as server:
        server.sql("create view shop.dear as select id, price from shop.typed where price > 2")
        java = [
            "java",
            "--add-opens=java.base/java.nio=ALL-UNNAMED",
            "-Duser.timezone=UTC",
            "-cp",
            os.environ["JDBC_DRIVER"],
        ]
        printed = subprocess.check_output(
            [*java, ROOT / "tests/python/support/Jdbc.java", server.address], text=True, timeout=120
        )
    answers = dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)
    assert {name: answer for name, answer in answers.items() if answer.startswith("FAILED")} == {}
    listed = {"tables": "[typed]", "columns": "[id, name, price, made]", "key": "[id]"}
    listed |= {"views": "[dear]", "view's columns": "[id, price]"}
    bound = ["text", "number", "time", "catalog", "integer", "decimal", "timestamp", "limit"]
    assert {name: answers[name] for name in [*listed, *bound]} == listed | dict.fromkeys(bound, "[2]")
