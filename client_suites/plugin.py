"""The pytest plugin of every suite: what `suites.toml` lists, and the fixtures that are missing."""

import os
import sys
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import docker_stand_in
import dramatiq
import dramatiq_common
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from servers import HOST, PORT
from yarl import URL

SUITES = tomllib.loads(Path(__file__).with_name("suites.toml").read_text("utf-8"))
SUITE = SUITES[os.environ["SPILLQ_SUITE"]]
MARKS = {
    "skipped": pytest.mark.skip,
    "failing": pytest.mark.xfail(strict=True),
    "racy": pytest.mark.xfail,
}

sys.modules["tests.docker_client"] = docker_stand_in
sys.modules["tests.common"] = dramatiq_common


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for table, mark in MARKS.items():
        for start, reason in SUITE.get(table, {}).items():
            if not (listed := [item for item in items if fnmatchcase(item.nodeid, f"{start}*")]):
                raise pytest.UsageError(f"suites.toml lists {start}, and there is no such test")
            for item in listed:
                item.add_marker(mark(reason=reason))


# ---- For aiormq ----


@pytest.fixture
def rabbitmq_container() -> docker_stand_in.ContainerInfo:
    return docker_stand_in.SHARED


@pytest.fixture
def amqp_direct_url() -> URL:
    return URL(f"amqp://guest:guest@{HOST}:{PORT}/")


# ---- For Dramatiq ----


@pytest.fixture
def rabbitmq_broker() -> Iterator[RabbitmqBroker]:
    broker = RabbitmqBroker(host=HOST, port=PORT, max_priority=10)
    broker.emit_after("process_boot")
    dramatiq.set_broker(broker)
    yield broker
    broker.flush_all()
    broker.close()


@pytest.fixture
def rabbitmq_worker(rabbitmq_broker: RabbitmqBroker) -> Iterator[dramatiq.Worker]:
    worker = dramatiq.Worker(rabbitmq_broker)
    worker.start()
    yield worker
    worker.stop()
