"""The command line for those who work in spreadsheets and local time."""

import datetime as dt
import json

import openpyxl
import pytest

from support.followed import now
from support.lake import hour


def objects(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_times_are_shown_in_the_asked_zone(invoices):
    flags = ["get", "invoices", "--at", "2025-10-01 14:00", "--where", "id=1", "--format=jsonl", "--time-zone"]
    for zone in "Asia/Tokyo", "+09:00":
        (row,) = objects(invoices.cli(*flags, zone))
        assert row == {"snapshot_timestamp": "2025-10-01T14:00:00+09:00", "id": 1, "status": "draft"}


@pytest.mark.parametrize(
    ("conditions", "ids"),
    [(["id > 1"], [2, 3]), (["id>=2", "status != sent"], [3]), (["id <> 2", "id<3"], [1]), (["status = draft"], [3])],
)
def test_where_compares(invoices, conditions, ids):
    flags = [f"--where={condition}" for condition in conditions]
    rows = objects(invoices.cli("get", "invoices", "--at", hour(9), "--format=jsonl", *flags))
    assert sorted(row["id"] for row in rows) == ids


def test_a_comparison_that_cannot_be_made_names_its_column(invoices):
    for condition in "id > 1.5", "id > many", "number > 1":
        assert f'"{condition.split()[0]}"' in invoices.cli("get", "invoices", "--where", condition).stderr


def test_instants_can_be_relative(invoices):
    def instant(text):
        asked = invoices.cli("get", "invoices", "--at", text, "--limit=1", "--format=jsonl", "--time-zone=Asia/Tokyo")
        return dt.datetime.fromisoformat(objects(asked)[0]["snapshot_timestamp"])

    earliest = dt.datetime.fromisoformat(now())
    two_hours_ago, yesterday = instant("2 hours ago"), instant("yesterday 18:00")
    latest = dt.datetime.fromisoformat(now())
    assert earliest <= two_hours_ago + dt.timedelta(hours=2) <= latest
    days = {moment.astimezone(yesterday.tzinfo).date() - dt.timedelta(days=1) for moment in (earliest, latest)}
    assert yesterday.date() in days and yesterday.time() == dt.time(18)


def test_a_workbook_has_numbers_times_and_no_formula(invoices, tmp_path):
    query = """select '=1+1' as `=a`, 12.50 as amount, 12345678901234567890 as long_id, date '2025-10-01' as day,
        date '1000-01-01' as early, null as nothing from invoices limit 1"""
    assert invoices.cli("sql", query, "-o", tmp_path / "a.xlsx").returncode == 0
    header, row = openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows
    assert [cell.value for cell in row] == [
        "=1+1",
        12.5,
        "12345678901234567890",
        hour(0).replace(tzinfo=None),
        "1000-01-01",
        None,
    ]
    assert header[0].data_type == row[0].data_type == "s"
    invoices.cli("get", "invoices", "--at", hour(5), "--time-zone=Asia/Tokyo", "-o", tmp_path / "b.xlsx")
    assert openpyxl.load_workbook(tmp_path / "b.xlsx").active["A2"].value == hour(14).replace(tzinfo=None)
