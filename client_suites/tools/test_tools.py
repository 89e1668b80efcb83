"""Frameworks and operators' tools, with their defaults."""

import asyncio
import json
import subprocess

import pytest
from faststream.rabbit import RabbitBroker
from flower.utils.broker import Broker
from store_tools import PATIENCE
from taskiq import InMemoryBroker
from taskiq.api import run_receiver_task
from taskiq_aio_pika import AioPikaBroker


def test_faststream_publishes_consumes_and_replies(server):
    async def talk():
        broker, heard = RabbitBroker(server.url), asyncio.Queue()

        @broker.subscriber("numbers")
        async def double(number: int) -> int:
            heard.put_nowait(number)
            return 2 * number

        async with broker, asyncio.timeout(PATIENCE):
            await broker.start()
            await broker.publish(1, "numbers")
            assert await heard.get() == 1
            reply = await broker.request(21, "numbers", timeout=PATIENCE)
            assert await reply.decode() == 42

    asyncio.run(talk())


@pytest.mark.parametrize("delay", [None, 0.2])
def test_taskiq_runs_a_task(server, delay):
    async def talk():
        broker = AioPikaBroker(server.url, delayed_message_exchange_plugin=bool(delay))
        broker.with_result_backend(InMemoryBroker().result_backend)
        broker.is_worker_process = True

        @broker.task
        async def add(left: int, right: int) -> int:
            return left + right

        await broker.startup()
        worker = asyncio.create_task(run_receiver_task(broker))
        task = await add.kicker().with_labels(**{"delay": delay} if delay else {}).kiq(2, 3)
        assert (await task.wait_result(timeout=PATIENCE)).return_value == 5
        worker.cancel()
        await broker.shutdown()

    asyncio.run(talk())


@pytest.mark.parametrize("vhost", ["", "/"])
def test_flowers_broker_tab(server, channel, vhost):
    channel.publish(channel.declare("celery"))
    channel.sync()
    broker = Broker(server.url + vhost, http_api=f"{server.http_url}/api/")
    [queue] = asyncio.run(broker.queues(["celery"]))
    shown = ("messages", "messages_unacknowledged", "messages_ready", "consumers")
    assert [queue[name] for name in shown] == [1, 0, 1, 0]


def test_rabbitmqadmin(server, channel, tmp_path):
    def admin(line):
        command = ["rabbitmqadmin", "--base-uri", server.http_url, "-f", "raw_json", *line.split()]
        return subprocess.check_output(command, text=True, cwd=tmp_path)

    for line in (
        "declare vhost name=shop",
        "declare user name=ann password=secret tags=management",
        "declare permission vhost=shop user=ann configure=.* write=.* read=.*",
        'declare policy name=short pattern=^q definition={"max-length":9}',
        "declare exchange name=x type=topic",
        "declare queue name=q queue_type=quorum",
        "declare binding source=x destination=q routing_key=a.#",
        "export saved.json",
        "delete binding source=x destination_type=queue destination=q properties_key=a.%23",
        "delete queue name=q",
        "import saved.json",
        "publish exchange=x routing_key=a.b payload=hello",
    ):
        admin(line)
    assert json.loads(admin("get queue=q"))[0]["payload"] == "hello"
    channel.consume("q")
    lists = (
        "connections channels consumers exchanges queues bindings users vhosts permissions nodes"
    )
    for what in (*lists.split(), "policies"):
        assert json.loads(admin(f"list {what}")), what
    assert "3.13.0" in admin("show overview -f table")
    for line in ("purge queue name=q", "delete policy name=short", "delete user name=ann"):
        admin(line)
