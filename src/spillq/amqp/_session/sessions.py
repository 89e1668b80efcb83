"""The connections that are open, for whoever watches or ends them."""

import asyncio
import time
from collections.abc import Callable, Iterator

from spillq import aio
from spillq.amqp._session.channel import Channel
from spillq.amqp._session.connection import Connection
from spillq.amqp._session.handshake import Client
from spillq.amqp._wire.faults import ConnectionFault, Reply
from spillq.amqp._wire.link import log

LOOK_INTERVAL = 1.0  # seconds


class Sessions:
    def __init__(self) -> None:
        self.connections: set[Connection] = set()  # with those that have yet to log in
        self.unacked_ages: dict[aio.Queue, float] = {}  # of the oldest, as of the last look

    def open(self) -> Iterator[tuple[Connection, Client]]:
        return ((each, each.client) for each in self.connections if each.client)

    def channels(self) -> Iterator[tuple[Client, Channel]]:
        for connection, client in self.open():
            for channel in connection.channels.values():
                yield client, channel

    def close(self, chosen: Callable[[Client], bool], reason: str) -> None:
        for _, client in self.open():
            if chosen(client):
                log.info("closing %s: %r", client.link.name, reason)
                client.link.stop_deliveries()
                client.link.interrupt(ConnectionFault(Reply.CONNECTION_FORCED, reason))

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            now = time.monotonic()
            ages: dict[aio.Queue, float] = {}
            for connection, _ in self.open():
                for channel in connection.channels.values():
                    held = channel.ages.look(now)
                    for holder, age in held.items():
                        ages[holder.stored] = max(age, ages.get(holder.stored, 0))
                    if held and channel.timeout_among(held):
                        connection.note_overdue(channel)
            self.unacked_ages = ages
