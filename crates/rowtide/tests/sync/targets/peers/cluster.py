"""librdkafka's mock cluster, and kafka-python to read it back."""

import ctypes
import functools
import json
from pathlib import Path

import confluent_kafka
import login_gateway
from calls import serve
from kafka import KafkaConsumer, TopicPartition
from kafka.partitioner.default import murmur2

PRODUCE = 0

libraries = Path(confluent_kafka.__file__).parent.with_suffix(".libs")
library = ctypes.CDLL(str(next(libraries.glob("librdkafka*"))))
for function in ("conf_new", "new", "mock_cluster_new"):
    getattr(library, f"rd_kafka_{function}").restype = ctypes.c_void_p
library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

state = {}


def control(function, *arguments):
    arguments = [it.encode() if isinstance(it, str) else it for it in arguments]
    return getattr(library, f"rd_kafka_mock_{function}")(state["cluster"], *arguments)


def start(brokers):
    settings = ctypes.c_void_p(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"log_level", b"3", None, 0)
    client = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, 0))
    state["cluster"] = ctypes.c_void_p(
        library.rd_kafka_mock_cluster_new(client, brokers)
    )
    return control("cluster_bootstraps").decode()


def fail_produce(codes):
    array = (ctypes.c_int * len(codes))(*codes)
    control("push_request_errors_array", PRODUCE, ctypes.c_size_t(len(codes)), array)


@functools.cache
def connect():
    servers = control("cluster_bootstraps").decode().split(",")
    return KafkaConsumer(
        bootstrap_servers=servers, api_version=(2, 1), fetch_max_wait_ms=10
    )


def partitions_of(topic):
    control("topic_create", topic, 4, 1)
    return [TopicPartition(topic, number) for number in range(4)]


def count(topic):
    return sum(connect().end_offsets(partitions_of(topic)).values())


def read(topic):
    """All messages so far, in order within each partition."""
    consumer, partitions = connect(), partitions_of(topic)
    messages, positions = state.setdefault(topic, ([], {}))
    consumer.assign(partitions)
    for partition in partitions:
        consumer.seek(partition, positions.setdefault(partition, 0))
    ends = consumer.end_offsets(partitions)
    while any(positions[partition] < end for partition, end in ends.items()):
        for partition, records in consumer.poll(100, max_records=100_000).items():
            messages.extend(map(describe, records))
            positions[partition] = records[-1].offset + 1
    return messages


def describe(record):
    return {
        "partition": record.partition,
        "java_partition": (murmur2(record.key) & 0x7FFFFFFF) % 4,
        "id": dict(record.headers)["__rowtide.id"].decode(),
        "key": json.loads(record.key),
        "value": record.value and json.loads(record.value),
    }


serve(
    {
        "start": start,
        "control": control,
        "fail_produce": fail_produce,
        "count": count,
        "read": read,
        "guard": login_gateway.start,
    }
)
