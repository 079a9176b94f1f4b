import pytest

from support.kafka import Kafka
from support.lake import Lake
from support.s3 import S3
from support.server import Server


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture(scope="session")
def invoices(tmp_path_factory):
    """A server that no test changes."""
    with Lake(tmp_path_factory.mktemp("invoices")).with_invoices().serve() as server:
        yield server


@pytest.fixture(scope="session")
def demo():
    with Server("demo") as server:
        yield server


@pytest.fixture
def kafka():
    with Kafka() as cluster:
        yield cluster


@pytest.fixture
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server
