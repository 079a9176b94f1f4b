"""Kafka topics that lose messages in other ways than by retention."""

import pyarrow as pa
import pytest

from support.kafka import Kafka
from support.lake import hour
from support.server import Server, eventually

TOPIC = "main.shop.items"


def follow(lake, kafka, until):
    server = Server("serve", "--exports", lake.exports, "--state", lake.state, *kafka.flags)
    eventually(lambda: server.get(table="items", at=hour(until)).schema.metadata[b"complete"] == b"true")
    return server


def test_a_topic_that_was_made_again_and_has_outgrown_the_old_one_is_a_gap(lake, kafka):
    lake.export(4, items={"id": [1]})
    for key, at in ((0, 0), (2, 5), (3, 6)):
        kafka.send(TOPIC, lake.event(at, "items", None, {"id": key}))
    with follow(lake, kafka, 5.5):
        pass
    lake.export(28, items={"id": range(10)})
    with Kafka() as other:
        for key, at in ((6, 9), (7, 10), (8, 11), (9, 12), (10, 30), (11, 31)):
            other.send(TOPIC, lake.event(at, "items", None, {"id": key}))
        with follow(lake, other, 30) as server:
            assert len(server.rows("items", at=hour(30))) == 11
            with pytest.raises(pa.ArrowException, match=r"main.shop.items\+0 lost events"):
                server.get(table="items", at=hour(20))
