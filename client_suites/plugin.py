"""The pytest plugin of the AMQP clients' suites: the fixtures that are missing."""

import sys
from collections.abc import Iterator

import docker_stand_in
import dramatiq
import dramatiq_common
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from servers import HOST, PORT
from yarl import URL

sys.modules["tests.docker_client"] = docker_stand_in
sys.modules["tests.common"] = dramatiq_common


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
