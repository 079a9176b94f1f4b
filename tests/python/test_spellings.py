"""Values that Debezium spells otherwise than MySQL: each is given as MySQL has it, or flagged."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from support.connector import answer, answers, column, connector, create
from support.snapshots import blocking, rows

EPOCH = dt.date(1970, 1, 1)
NOON = dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)
SECONDS = int(NOON.timestamp())


@pytest.mark.parametrize(
    ("definition", "described", "sent", "stored"),
    [
        ("timestamp not null", column("v", "TIMESTAMP", optional=False), "1970-01-01T00:00:00Z", None),
        ("date", column("v", "DATE"), 0, EPOCH),
        ("date", column("v", "DATE"), "1970-01-01Z", EPOCH),
        ("year", column("v", "YEAR"), 1900, 0),
        ("year", column("v", "YEAR"), 1901, 1901),
        ("enum('a,b','c')", column("v", "ENUM", enumValues=["'a\\,b'", "'c'"]), "a\\,b", "a,b"),
        ("varchar(4) charset binary", column("v", "VARCHAR", length=4, charsetName="binary"), "ÿab", b"\xffab"),
        ("varchar(4) charset binary", column("v", "VARCHAR", length=4, charsetName="binary"), "abcd", b"abcd"),
        ("char(3) charset binary", column("v", "CHAR", length=3, charsetName="binary"), "a", b"a\0\0"),
        ("json", column("v", "JSON"), f'{{"a":{Decimal(1e-7):f},"b":1.50}}', '{"a": 0.0000001, "b": 1.50}'),  # noqa: RUF032
        ("json", column("v", "JSON"), f"[{int(1e30)},1704067200000]", "[1e30, 1704067200000]"),
    ],
)
def test_a_value_is_given_as_mysql_has_it(lake, definition, described, sent, stored):
    create(lake, f"v {definition}", [described], {"v": sent})
    found = answer(lake)
    assert (found.rows, found.reasons) == ([(1, stored)], "")


def test_a_decimal_inside_exported_json_keeps_its_scale(lake):
    lake.export(4, types={"v": "json"}, t={"id": [1], "v": ['{"sum": 1.50, "tiny": 0.0000001}']})
    lake.write([lake.tick(0), lake.tick(48)])
    assert answer(lake).rows == [(1, '{"sum": 1.50, "tiny": 0.0000001}')]


def test_the_epoch_in_a_not_null_date_is_flagged_until_a_setting_says_what_it_is(lake):
    create(lake, "v date not null", [column("v", "DATE", optional=False)], {"v": 1}, {"v": 0})
    before, after = answers(lake, [2.5, 24])
    assert not before.reasons and 'column "v" has 1970-01-01' in after.reasons and "epoch_dates" in after.reasons
    for meaning, value in (("real", EPOCH), ("zero", None)):
        found = answer(lake, f"--epoch-dates={meaning}")
        assert (found.rows[1], found.reasons) == ((2, value), "")


def test_the_year_2000_in_a_snapshot_is_flagged_until_a_setting_says_what_it_is(lake):
    events = [
        lake.ddl(0, "create table t (id int primary key, v year)", "t", [column("id", "INT"), column("v", "YEAR")])
    ]
    events += [lake.event(1, "t", None, {"id": 1, "v": 2000}), *blocking(lake, 3, "t", rows(_1=2000)), lake.tick(48)]
    lake.write(events)
    streamed, read = answers(lake, [2, 24])
    assert (streamed.rows, streamed.reasons) == ([(1, 2000)], "") and "year_2000" in read.reasons
    for meaning, value in (("real", 2000), ("zero", 0)):
        found = answer(lake, f"--year-2000={meaning}")
        assert (found.rows, found.reasons) == ([(1, value)], "")


@pytest.mark.parametrize(("sent", "is_flagged"), [(35.6895, True), (1.5, False)])
def test_a_float_that_fills_the_digits_of_a_snapshot_is_flagged(lake, sent, is_flagged):
    create_table = lake.ddl(0, "create table t (id int primary key, v float)", "t", ["id INT", "v FLOAT"])
    insert = lake.event(1, "t", None, {"id": 1, "v": sent})
    lake.write([create_table, insert, *blocking(lake, 3, "t", [insert["after"]]), lake.tick(48)])
    streamed, read = answers(lake, [2, 24])
    assert not streamed.reasons and ("six digits" in read.reasons) == is_flagged


def test_an_exported_column_of_nulls_needs_no_text_to_be_read(lake):
    lake.export(4, types={"v": "time"}, t={"id": [1], "v": pa.array([None], pa.string())})
    lake.write([lake.tick(0), lake.tick(48)])
    assert answer(lake).rows == [(1, None)]


@pytest.mark.parametrize(("charset", "is_flagged"), [("latin1", True), ("utf8mb4", False)])
def test_a_replacement_character_is_flagged_where_the_column_cannot_hold_it(lake, charset, is_flagged):
    described = column("v", "TEXT", charsetName=charset)
    create(lake, f"v text charset {charset}", [described], {"v": "é"}, {"v": "\N{REPLACEMENT CHARACTER}"})
    before, after = answers(lake, [2.5, 24])
    assert not before.reasons and ("could not decode" in after.reasons) == is_flagged


def test_a_time_inside_json_is_flagged_until_a_setting_says_what_it_is(lake):
    create(lake, "v json", [column("v", "JSON")], {"v": '["2024-01-02"]'}, {"v": '["2024-01-02 03:04:05"]'})
    before, after = answers(lake, [2.5, 24])
    assert not before.reasons and "json_times" in after.reasons
    for meaning, fraction in (("text", ""), ("typed", ".000000")):
        found = answer(lake, f"--json-times={meaning}")
        assert (found.rows[1], found.reasons) == ((2, f'["2024-01-02 03:04:05{fraction}"]'), "")


@pytest.mark.parametrize(
    ("definition", "described", "sent", "mode", "stored"),
    [
        ("datetime", column("v", "DATETIME"), SECONDS * 10**6, "microseconds", NOON),
        ("time", column("v", "TIME"), 3_723_000, "connect", dt.timedelta(seconds=3723)),
        ("time", column("v", "TIME"), 3723 * 10**9, "nanoseconds", dt.timedelta(seconds=3723)),
    ],
)
def test_a_unit_that_the_values_contradict_is_flagged_until_it_is_given(
    lake, definition, described, sent, mode, stored
):
    create(lake, f"v {definition}", [described], {"v": sent})
    with lake.serve() as server:
        assert b"time_precision_mode" in server.get(table="t", at="2025-10-02").schema.metadata[b"reason"]
    found = answer(lake, connector(lake, {"time.precision.mode": mode}))
    assert (found.rows, found.reasons) == ([(1, stored)], "")


def test_milliseconds_in_a_column_of_microseconds_are_never_complete(lake):
    create(lake, "v datetime(6)", [column("v", "DATETIME", length=6)], {"v": SECONDS * 1000})
    assert "may be in milliseconds" in answer(lake).reasons
    found = answer(lake, "--time-precision-mode=connect")
    assert found.rows == [(1, NOON)] and "has lost its microseconds" in found.reasons


def test_the_bytes_of_an_unsigned_number_say_nothing_of_decimals(lake):
    columns = [column("u", "BIGINT UNSIGNED"), column("d", "DECIMAL", length=6, scale=0)]
    create(lake, "u bigint unsigned, d decimal(6,0)", columns, {"u": "AQ==", "d": "1234"}, {"u": "Ag==", "d": "7"})
    found = answer(lake)
    assert (found.rows, found.reasons) == ([(1, 1, 1234), (2, 2, 7)], "")


def test_a_declared_column_that_events_lack_is_flagged(lake):
    create(lake, "secret text", [column("secret", "TEXT")], {})
    assert 'lacks column "secret"' in answer(lake).reasons
