"""Client libraries and workers, as they come."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import aio_pika
import amqp
import kombu
import pika
import pytest
from store_tools import PATIENCE, numbered, wait_until


@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_pika(server):
    with pika.BlockingConnection(pika.URLParameters(server.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare("logs", "topic", durable=True)
        limit = {"x-max-length": 2, "x-overflow": "reject-publish"}
        channel.queue_declare("q", durable=True, arguments=limit)
        channel.queue_bind("q", "logs", "*.error")
        headers = {"price": Decimal("1.25"), "list": [1, "é", None], "raw": b"\xff"}
        properties = pika.BasicProperties(delivery_mode=2, headers=headers, app_id="shop")
        for body in numbered(2):
            channel.basic_publish("logs", "db.error", body, properties, mandatory=True)
        with pytest.raises(pika.exceptions.NackError):
            channel.basic_publish("logs", "db.error", b"one too many")
        with pytest.raises(pika.exceptions.UnroutableError):
            channel.basic_publish("logs", "db.info", b"unwanted", mandatory=True)

        channel.basic_qos(prefetch_count=1)
        received = channel.consume("q", inactivity_timeout=PATIENCE)
        for sent in numbered(2):
            method, got, body = next(received)
            assert (body, got, method.routing_key) == (sent, properties, "db.error")
            channel.basic_ack(method.delivery_tag)
        assert connection.channel().queue_delete("q").method.message_count == 0
        assert list(received) == []  # the server has cancelled it
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="404"):
            channel.basic_get("q")


def test_aio_pika(server):
    async def talk():
        async with await aio_pika.connect(server.url) as connection:
            channel = await connection.channel(on_return_raises=True)
            exchange = await channel.declare_exchange("news", "fanout", auto_delete=True)
            queues = [await channel.declare_queue(exclusive=True) for _ in range(2)]
            for queue in queues:
                await queue.bind(exchange)
            messages = [aio_pika.Message(body, delivery_mode=2) for body in numbered(200)]
            await asyncio.gather(*(exchange.publish(each, "") for each in messages))
            with pytest.raises(aio_pika.exceptions.PublishError):
                await channel.default_exchange.publish(aio_pika.Message(b""), "nowhere")
            for queue in queues:
                async with queue.iterator() as deliveries:
                    for sent in numbered(200):
                        async with (delivery := await anext(deliveries)).process():
                            assert delivery.body == sent

    asyncio.run(talk())
    assert not server.store.queues
    assert "news" not in server.store.exchanges


def test_py_amqp_may_delete_the_queue_that_it_consumes(server):
    with amqp.Connection(f"127.0.0.1:{server.port}") as connection:
        channel = connection.channel()
        channel.queue_declare("z")
        channel.basic_consume("z")
        assert channel.queue_delete("z") == 0
        with pytest.raises(amqp.ConsumerCancelled):
            connection.drain_events(PATIENCE)


def test_kombu(server):
    queue = kombu.Queue("video", kombu.Exchange("media", "direct"), "video", max_priority=9)
    with kombu.Connection(server.url, transport_options={"confirm_publish": True}) as connection:
        producer = connection.Producer()
        for priority in (1, 7, 4):
            route = {"exchange": queue.exchange, "routing_key": "video", "declare": [queue]}
            producer.publish({"n": priority}, priority=priority, compression="zlib", **route)
        received = []

        def take(body, message):
            received.append(body["n"])
            message.ack()

        with connection.Consumer(queue, callbacks=[take]):
            while len(received) < 3:
                connection.drain_events(timeout=PATIENCE)
    assert received == [7, 4, 1]
    assert len(server.store.queues["video"]) == 0


@contextlib.contextmanager
def worker_and_caller(directory, arguments, **variables):
    """Runs a worker, and gives a function that runs a program beside it."""
    options = {"cwd": Path(__file__).parent, "env": os.environ | variables, "text": True}
    log = directory / "worker.log"

    def call(program):
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, timeout=2 * PATIENCE, **options
        )
        assert done.returncode == 0, done.stderr + log.read_text()

    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, "-m", *arguments.split()],
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        ) as worker,
    ):
        try:
            yield call
            assert worker.poll() is None, log.read_text()
        finally:
            os.killpg(worker.pid, signal.SIGKILL)


CELERY_CALLS = f"""
import time
from celery_app import add, app, fail_twice, tell_time

assert add.delay(2, 3).get({PATIENCE}) == 5

# The worker holds these unacked. It gets more only if its higher prefetch reaches its consumer.
for _ in range(20):
    add.apply_async((0, 0), countdown=1000)
assert add.delay(1, 1).get({PATIENCE}) == 2
start = time.time()
assert tell_time.apply_async(countdown=0.3).get({PATIENCE}) >= start + 0.3
assert fail_twice.delay().get({PATIENCE}) == 2
assert app.control.ping(timeout={PATIENCE}, limit=1) == [{{"test@localhost": {{"ok": "pong"}}}}]
"""


def test_a_celery_worker_in_a_virtual_host(server, tmp_path):
    arguments = "celery --app celery_app worker --concurrency 1 --hostname test@localhost"
    server.store.namespace("shop")
    server.restart()
    variables = {"CELERY_BROKER_URL": f"{server.url}shop", "C_FORCE_ROOT": "1"}
    with worker_and_caller(tmp_path, arguments, **variables) as call:
        call(CELERY_CALLS)
    wait_until(lambda: len(server.store.namespaces["shop"].queues["celery"]) == 20)
    assert "Traceback" not in (tmp_path / "worker.log").read_text()


DRAMATIQ_CALLS = """
from dramatiq_app import fail, touch, touch_at_second_try

touch.send("{0}/now")
touch.send_with_options(args=("{0}/later",), delay=100)
touch_at_second_try.send("{0}/retried")
fail.send()
"""


def test_a_dramatiq_worker(server, tmp_path):
    arguments = "dramatiq dramatiq_app --processes 1 --threads 2"
    variables = {"BROKER_URL": server.url, "dramatiq_prom_host": "127.0.0.1"}
    with worker_and_caller(tmp_path, arguments, **variables) as call:
        call(DRAMATIQ_CALLS.format(tmp_path))
        wait_until(lambda: all((tmp_path / each).exists() for each in ("now", "later", "retried")))
        wait_until(lambda: len(server.store.queues["default.XQ"]) == 1)
