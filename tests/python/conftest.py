import os
import shutil
import tomllib
from pathlib import Path

import pytest

from support.followed import Followed
from support.kafka import Kafka
from support.lake import Lake
from support.mysql import Mysql
from support.pipelines import Database
from support.s3 import S3
from support.server import OFFLINE, Server, binary

ALLOWED_SKIPS = tomllib.loads((Path(__file__).parents[1] / "allowed_skips.toml").read_text())["python"]


def fail_if_skipped(report, node):
    """Where skips are forbidden, turns one into a failure unless its file or its test is on the list."""
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if not is_skipped or not os.environ.get("SNAPFLIGHT_FORBID_SKIPS"):
        return report
    name = node.name.partition("[")[0]
    if node.path.name in ALLOWED_SKIPS or f"{node.path.name}::{name}" in ALLOWED_SKIPS:
        return report
    _file, _line, reason = report.longrepr
    report.outcome = "failed"
    report.longrepr = f"{reason} (and tests/allowed_skips.toml does not list it)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector)


@pytest.fixture(scope="session", autouse=True)
def program_of_the_package():
    """The Python package starts the binary that is under test, with dummy keys."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (OFFLINE | {"SNAPFLIGHT_BINARY": binary()}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture(scope="session")
def invoices(tmp_path_factory):
    """A server that no test changes."""
    with Lake(tmp_path_factory.mktemp("invoices")).with_invoices().serve() as server:
        yield server


@pytest.fixture(scope="session")
def stage_root(tmp_path_factory):
    return tmp_path_factory.mktemp("stages")


@pytest.fixture(scope="module")
def writable(tmp_path_factory, stage_root):
    flags = ["--stage-locations", stage_root, "--warehouse", "small=1,64MiB"]
    with Lake(tmp_path_factory.mktemp("writable")).with_invoices().serve(*flags) as server:
        yield server


@pytest.fixture
def sql(writable):
    return Database(writable)


@pytest.fixture(scope="session")
def demo():
    with Server("demo") as server:
        yield server


@pytest.fixture(scope="session")
def new_mysql(tmp_path_factory):
    """Starts a MySQL with some flags."""
    if not shutil.which("mysqld"):
        pytest.skip("MySQL is not installed")
    return lambda *flags, **more: Mysql(tmp_path_factory.mktemp("mysql"), *flags, **more)


@pytest.fixture(scope="session")
def mysql(new_mysql):
    """A server with MySQL's default settings but for GTIDs. Each test keeps to a database of its own."""
    with new_mysql() as server:
        yield server


@pytest.fixture
def followed(mysql, tmp_path):
    with Followed(mysql, tmp_path / "state") as database:
        yield database


@pytest.fixture
def kafka():
    with Kafka() as cluster:
        yield cluster


@pytest.fixture
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server
