"""Runs Apache Kafka and Kafka Connect on loopback. scripts/peers installs the jars."""

import json
import os
import subprocess
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from .access import Authority
from .debezium import JAVA_OPTIONS, write_properties
from .server import await_port, eventually, free_port

USER, PASSWORD = "reader", "dummy-password"
CLUSTER_ID = "c25hcGZsaWdodC10ZXN0cw"


class JavaProgram:
    def __init__(self, main_class: str, file: Path, settings: Mapping[str, object]) -> None:
        write_properties(file, settings)
        self._command = [*java(main_class), str(file)]
        self._log = file.with_suffix(".log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def java(main_class: str) -> list[str]:
    return ["java", *JAVA_OPTIONS, "-Xmx768m", "-cp", str(Path(os.environ["KAFKA_JARS"], "*")), main_class]


class Broker(JavaProgram):
    """One port is open to all. The other takes only SCRAM over TLS."""

    def __init__(self, folder: Path) -> None:
        self._port, self._secure_port, controller = free_port(), free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._authority = Authority(folder)
        certificate, key = self._authority.issue("broker")
        (keys := folder / "broker.pem").write_text(key.read_text() + certificate.read_text())
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://127.0.0.1:{self._secure_port}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keys,
            "log.dirs": folder / "data",
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "num.partitions": 2,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }
        super().__init__("kafka.Kafka", file := folder / "broker.properties", settings)
        user = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        formatting = ["format", "--config", str(file), "--cluster-id", CLUSTER_ID, "--add-scram", user]
        subprocess.run([*java("kafka.tools.StorageTool"), *formatting], check=True, capture_output=True, timeout=120)
        self._admin: Any = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def start(self) -> None:
        super().start()
        await_port(self._secure_port)

    def flags(self, password: str = PASSWORD) -> list[str]:
        properties = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": USER,
            "sasl.password": password,
            "ssl.ca.location": self._authority.path,
        }
        flags = [f"--kafka-property={name}={value}" for name, value in properties.items()]
        return [f"--kafka-brokers=127.0.0.1:{self._secure_port}", *flags]

    def create_topic(self, name: str, settings: Mapping[str, str]) -> None:
        """It has one partition."""
        self._admin.create_topics([NewTopic(name, 1, 1, config=dict(settings))])[name].result()

    def end_of(self, topic: str) -> int:
        (answer,) = self._admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.latest()}).values()
        return int(answer.result().offset)

    def delete_records(self, topic: str) -> None:
        """Does to the first partition what retention does."""
        (answer,) = self._admin.delete_records([TopicPartition(topic, 0, self.end_of(topic))]).values()
        answer.result()


class Connect(JavaProgram):
    """One worker in distributed mode. `name` sets its topics apart from those of other workers."""

    def __init__(self, folder: Path, broker: Broker, name: str, *, is_exactly_once: bool) -> None:
        self.url = f"http://127.0.0.1:{free_port()}"
        settings: dict[str, object] = {
            "bootstrap.servers": broker.address,
            "group.id": name,
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "exactly.once.source.support": "enabled" if is_exactly_once else "disabled",
            "offset.flush.interval.ms": 500,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 1000,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for kind in ("config", "offset", "status"):
            settings |= {f"{kind}.storage.topic": f"{name}-{kind}", f"{kind}.storage.replication.factor": 1}
        super().__init__("org.apache.kafka.connect.cli.ConnectDistributed", folder / f"{name}.properties", settings)

    def start(self) -> None:
        super().start()
        eventually(lambda: self._ask("GET", "/health"), patience=180)

    def add(self, name: str, settings: Mapping[str, object]) -> None:
        self._ask("PUT", f"/connectors/{name}/config", {key: str(value) for key, value in settings.items()})

    def remove(self, name: str) -> None:
        self._ask("DELETE", f"/connectors/{name}")

    def _ask(self, method: str, path: str, content: object = None) -> bytes:
        body = None if content is None else json.dumps(content).encode()
        request = urllib.request.Request(self.url + path, body, {"Content-Type": "application/json"}, method=method)
        with urllib.request.urlopen(request, timeout=120) as answer:
            return bytes(answer.read())
