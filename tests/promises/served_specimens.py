"""Makes the stores that `spillq serve` writes.

Run `python -m promises.served_specimens` in tests/, once for each format.
"""

import datetime
import decimal
import shutil
import tempfile
from pathlib import Path

from pamqp.commands import Basic, Exchange, Tx
from promises import specimens
from serve.servers import InThread, in_process
from serve.wire_client import Client
from store_tools import PATIENCE

import spillq

DAY = 86_400_000  # milliseconds
WHEN = datetime.datetime(2020, 2, 29, tzinfo=datetime.UTC)
PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "utf-8",
    "headers": {
        "text": "é",
        "bytes": bytearray(b"\xff"),
        "numbers": [1, -300, 70_000, 2**40, 0.5, decimal.Decimal("1.25")],
        "nested": {"true": True, "void": None, "time": WHEN},
    },
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "correlation",
    "reply_to": "replies",
    "expiration": str(DAY),
    "message_id": "message",
    "timestamp": WHEN,
    "message_type": "type",
    "user_id": "guest",
    "app_id": "app",
}
QUEUES = {
    "plain": {},
    "dead": {"arguments": {"x-queue-mode": "lazy"}},
    "auto-delete": {"auto_delete": True, "arguments": {"x-queue-version": 1}},
    "expiring": {"arguments": {"x-expires": DAY}},
    "ruled": {
        "arguments": {
            "x-message-ttl": 2 * DAY,
            "x-max-length": 10,
            "x-max-length-bytes": 1000,
            "x-overflow": "reject-publish",
            "x-max-priority": 5,
            "x-dead-letter-exchange": "internal",
            "x-dead-letter-routing-key": "died",
            "x-delivery-limit": 9,
        }
    },
}
EXCHANGES = {
    "events": {"kind": "topic", "arguments": {"alternate-exchange": "amq.fanout"}},
    "internal": {"kind": "direct", "internal": True},
    "auto-delete": {"kind": "headers", "auto_delete": True},
}


def declare(channel):
    for name, options in QUEUES.items():
        channel.declare(name, durable=True, **options)
    for name, options in EXCHANGES.items():
        channel.declare_exchange(name, durable=True, **options)


def use(client):
    channel = client.channel()
    declare(channel)
    channel.declare("exclusive", durable=True, exclusive=True)
    channel.bind("ruled", "events", "job.*")
    channel.bind("expiring", "amq.fanout")
    channel.bind("dead", "internal", "died")
    channel.bind("auto-delete", "auto-delete", arguments={"x-match": "any", "text": "é"})
    channel.call(Exchange.Bind(0, "auto-delete", "events", "job.#"))

    channel.call(Tx.Select())
    for body in (b"rejected", b"with every property"):
        channel.publish("job.a", body, exchange="events", **PROPERTIES)
    channel.publish("other", b"by the alternate", exchange="events", delivery_mode=2)
    channel.fill("plain", [b"acked", b"unacked", b""], delivery_mode=2)
    channel.publish("plain", b"transient")
    channel.publish("exclusive", b"goes with its connection", delivery_mode=2)
    channel.call(Tx.Commit())

    channel = client.channel(confirms=True)
    channel.send(Basic.Reject(channel.get("ruled").tag, requeue=False))
    channel.ack(channel.get("plain").tag)
    channel.get("plain")
    channel.publish("plain", b"confirmed last", delivery_mode=2)
    assert channel.confirms(1) == [True]


def write(path, killed):
    with in_process(path) as server, Client(server.port) as client:
        use(client.open())
        if killed:
            server.kill()
        else:
            server.terminate()
        server.wait(PATIENCE)


def deliveries(path):
    """What a client gets, once the server has agreed to the declarations that made the store."""
    options = {"clock": spillq.ManualClock(specimens.START)}
    with InThread(path, options) as server, Client(server.port) as client:
        channel = client.open().channel()
        declare(channel)
        for name in QUEUES:
            for message in channel.drain(name):
                route = specimens.show(message.method, ("exchange", "routing_key", "redelivered"))
                yield f"a client gets from {name}: {route} body={message.body!r}"
                yield f"    properties: {message.raw_properties!r}"


def contents(path):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path, Path(scratch) / "copy")
        return [*specimens.contents(path), *deliveries(copy)]


if __name__ == "__main__":
    specimens.make_both("served-", write, contents)
