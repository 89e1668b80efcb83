"""An ordinary Dramatiq application. Each actor leaves a file to show that it has run."""

import os
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER_URL"], confirm_delivery=True))


@dramatiq.actor
def touch(path):
    Path(path).touch()


@dramatiq.actor(min_backoff=10, max_backoff=20)
def touch_at_second_try(path):
    tried = Path(f"{path}.tried")
    if not tried.exists():
        tried.touch()
        raise RuntimeError("first try")
    Path(path).touch()


@dramatiq.actor(max_retries=0)
def fail():
    raise RuntimeError("always")
