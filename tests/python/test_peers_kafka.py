"""Real MySQL, Debezium, Kafka Connect and Apache Kafka, read with SCRAM over TLS. `scripts/peers` runs this file."""

import os
from contextlib import contextmanager

import pyarrow as pa
import pytest
from confluent_kafka import Consumer, TopicPartition

from support.apache_kafka import Broker, Connect
from support.captured import Captured
from support.schema_registry import SchemaRegistry
from support.server import Server, eventually, run

pytestmark = pytest.mark.skipif("KAFKA_JARS" not in os.environ, reason="scripts/peers runs these")

CHANGES = [
    "begin; update orders set total = total + 1; insert orders (id, total) values (3, 3); commit",
    "alter table orders add rank_of int not null default 7; update orders set id = 4, note = null where id = 1",
    "delete from orders where id = 2",
]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="module")
def connect(broker, tmp_path_factory):
    with Connect(tmp_path_factory.mktemp("connect"), broker, "plain", is_exactly_once=False) as running:
        yield running


@pytest.fixture
def database(mysql):
    return Captured(mysql)


@pytest.fixture
def serve(database, broker, tmp_path):
    topics = rf"--kafka-topics={database.name}(\..*)?"
    return lambda *flags: Server("serve", "--state", tmp_path / "state", *broker.flags(), topics, *flags)


@contextmanager
def capturing(connect, broker, database, settings=None):
    history = {
        "schema.history.internal.kafka.bootstrap.servers": broker.address,
        "schema.history.internal.kafka.topic": f"history-{database.name}",
        "value.converter.replace.null.with.default": "false",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "provide.transaction.metadata": "true",
    }
    connect.add(database.name, database.connector(history | (settings or {})))
    yield f"--connector={connect.url}/connectors/{database.name}"
    connect.remove(database.name)


def offsets_held(broker, topic, isolation="read_committed"):
    settings = {"group.id": "test", "enable.partition.eof": True, "isolation.level": isolation, "log_level": 0}
    consumer = Consumer({"bootstrap.servers": broker.address, **settings})
    consumer.assign([TopicPartition(topic, 0, 0)])
    offsets = []
    while (message := consumer.poll(30)) is not None and not message.error():
        offsets.append(message.offset())
    consumer.close()
    return offsets


def avro(registry):
    converter = {
        "": "io.apicurio.registry.utils.converter.AvroConverter",
        ".apicurio.registry.url": f"http://127.0.0.1:{registry.server_port}/apis/registry/v2",
        ".apicurio.registry.auto-register": "true",
        ".apicurio.registry.as-confluent": "true",
        ".apicurio.registry.headers.enabled": "false",
    }
    settings = {f"{side}.converter{name}": value for side in ("key", "value") for name, value in converter.items()}
    return settings | {"schema.name.adjustment.mode": "avro"}


@pytest.mark.parametrize("form", ["json", "json with no schemas", "avro"])
def test_every_state_is_mysqls(connect, broker, database, serve, form):
    if form == "avro":
        database.run("alter table orders modify note varchar(20)")
    with SchemaRegistry() as registry:
        settings = {
            "json": {},
            "json with no schemas": {"value.converter.schemas.enable": "false"},
            "avro": avro(registry),
        }
        with (
            capturing(connect, broker, database, settings[form]) as connector,
            serve(connector, registry.flag) as server,
        ):
            database.await_present(server)
            for script in CHANGES:
                database.change(script)
            database.await_present(server)
            assert database.vouched_states(server) == database.states
            assert len(server.get(rejects=True)) == 0


def test_avro_schemas_may_refer_to_others(connect, broker, database, serve):
    database.run("alter table orders modify note varchar(20)")
    with_references = {"value.converter.apicurio.registry.dereference-schema": "false"}
    with (
        SchemaRegistry() as registry,
        capturing(connect, broker, database, avro(registry) | with_references) as connector,
        serve(connector, registry.flag) as server,
    ):
        database.await_present(server)
        before = database.change(CHANGES[0])
        # The converter goes on with the envelope that it has, and so leaves the new column out.
        database.change(CHANGES[1])
        database.await_present(server)
        assert database.vouched_states(server) == {before: database.states[before]}
        assert any(registry.references.values())


def test_a_default_that_the_avro_converter_may_have_put_for_null_is_flagged(connect, broker, database, serve):
    with (
        SchemaRegistry() as registry,
        capturing(connect, broker, database, avro(registry)) as connector,
        serve(connector, registry.flag) as server,
    ):
        database.await_present(server)
        with pytest.raises(pa.ArrowException, match=r"note.*Confluent's AvroConverter"):
            server.get(table=f"{database.name}.orders", require_complete=True)


def test_a_wrong_password_is_named_and_not_shown(broker, tmp_path):
    doctor = run("doctor", "--state", tmp_path, *broker.flags("not-the-password"), "--kafka-topics=.*")
    printed = doctor.stdout + doctor.stderr
    assert doctor.returncode != 0 and "uthentication" in printed and "not-the-password" not in printed


def test_nothing_is_lost_when_the_broker_is_killed(connect, broker, database, serve):
    with capturing(connect, broker, database) as connector, serve(connector) as server:
        database.await_present(server)
        before = database.change(CHANGES[0])
        database.await_present(server)
        broker.kill()
        database.change(CHANGES[1])
        assert list(database.vouched_states(server)) == [before]
        broker.start()
        database.change(CHANGES[2])
        database.await_present(server)
        assert database.vouched_states(server) == database.states


def lose_to_retention(broker, database, topic):
    broker.delete_records(topic)
    database.run("update orders set note = 'after' where id = 2")


def lose_to_compaction(broker, database, topic):
    first_unread = broker.end_of(topic) - 2

    def is_compacted():
        # Only a later message closes a segment.
        database.run("update orders set total = total + 1 where id = 1")
        return first_unread not in offsets_held(broker, topic)

    eventually(is_compacted)


@pytest.mark.parametrize(
    ("lose", "settings"),
    [
        (lose_to_retention, {}),
        (lose_to_compaction, {"cleanup.policy": "compact", "segment.ms": "5000", "min.cleanable.dirty.ratio": "0"}),
    ],
)
def test_messages_that_went_while_the_server_was_away_are_a_gap(connect, broker, database, serve, lose, settings):
    broker.create_topic(topic := f"{database.name}.{database.name}.orders", settings)
    with capturing(connect, broker, database) as connector:
        with serve(connector) as server:
            database.await_present(server)
            before = database.change("update orders set total = 10 where id = 1")
            database.await_present(server)
        end = broker.end_of(topic)
        database.change("update orders set total = 20 where id = 1")
        database.change("update orders set total = 30 where id = 1")
        eventually(lambda: broker.end_of(topic) == end + 2)
        lose(broker, database, topic)
        with serve(connector) as server:
            database.await_present(server)
            assert database.vouched_states(server) == {before: database.states[before]}


def test_exactly_once_leaves_no_gap_and_no_aborted_event(broker, database, serve, tmp_path):
    broker.create_topic(topic := f"{database.name}.{database.name}.orders", {})
    # A transaction stays open long enough for the worker to be killed within it.
    settings = {"transaction.boundary": "interval", "transaction.boundary.interval.ms": 3000}
    with (
        Connect(tmp_path, broker, "exactly-once", is_exactly_once=True) as connect,
        capturing(connect, broker, database, settings) as connector,
        serve(connector) as server,
    ):
        database.await_present(server)
        database.change(CHANGES[0])
        database.await_present(server)

        def is_within_transaction():
            database.run("update orders set total = total + 1")
            return offsets_held(broker, topic, "read_uncommitted") != offsets_held(broker, topic)

        eventually(is_within_transaction)
        connect.kill()
        database.change(CHANGES[1])
        connect.start()
        database.change(CHANGES[2])
        database.await_present(server)
        assert database.vouched_states(server) == database.states
