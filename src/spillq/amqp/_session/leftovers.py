"""Stores what a client had sent when its connection ended through no fault of the protocol's."""

import asyncio
import contextlib
import functools
import math
import time

from spillq import DiskFullError
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.error_policy import FATAL, LOCAL
from spillq.amqp._codec import Command, Publishes
from spillq.amqp._session.channel import HANDLERS, Channel
from spillq.amqp._wire.faults import Fault
from spillq.amqp._wire.link import Link, log
from spillq.amqp._wire.methods import Method

MAX_BYTES = 128 << 20  # that wait in memory, of all connections
CONNECTION_OVERHEAD = 64 << 10
RETRY_DELAY = 0.25

# With no-wait, these may lie between publishes and decide where the later ones go.
_TOPOLOGY = frozenset(each for each in HANDLERS if each.name.startswith(("EXCHANGE_", "QUEUE_")))
_ENDINGS = frozenset({Method.CHANNEL_CLOSE, Method.CONFIRM_SELECT, Method.TX_SELECT})


class Leftovers:
    """Only of channels with no confirms or transactions: on others the client knows to resend."""

    def __init__(self, broker: Broker, link: Link, channels: dict[int, Channel]) -> None:
        self.channels = {
            number: channel for number, channel in channels.items() if not channel.is_answered
        }
        self._queues = {channel.consumers.client.vhost.queues for channel in channels.values()}
        self.waited = 0.0  # seconds, for room
        self._broker = broker
        self._link = link
        self._lost = 0
        self._refused_size = math.inf  # of the smallest body that was given up

    async def take(self, command: Command | Publishes) -> None:
        if not (channel := self.channels.get(command.channel)):
            return
        try:
            if isinstance(command, Publishes):
                while command:
                    await self._store(channel, command)
            elif command.method in _TOPOLOGY:
                await HANDLERS[command.method](channel, command.arguments)
            elif command.method in _ENDINGS:
                del self.channels[command.channel]
        except FATAL:
            raise
        except (Fault, *LOCAL) as error:
            log.error(
                "dropping the rest of channel %d of %s: %r", command.channel, self._link.name, error
            )
            del self.channels[command.channel]

    async def _store(self, channel: Channel, publishes: Publishes) -> None:
        """Takes one. An alarm gives way where the only other choice is to lose the message."""
        while self._broker.backpressure.alarms and await self._wait(publishes):
            pass
        message = publishes.peek()
        if message.size < self._refused_size:
            publish = functools.partial(channel.publisher.publish, publishes, 1)
            with contextlib.suppress(DiskFullError):
                return await publish()
            attempt = self._broker.disk.retrying(publish, [message])
            while await self._wait(publishes):
                with contextlib.suppress(DiskFullError):
                    return await attempt()
            self._refused_size = message.size
        publishes.skip()
        self._lost += 1
        return None

    async def _wait(self, publishes: Publishes) -> bool:
        """Returns False at once if the server cannot keep the input any longer."""
        broker, began = self._broker, time.monotonic()
        size = publishes.held + self._link.reader.buffered + CONNECTION_OVERHEAD
        if broker.is_stopping or (broker.ended and broker.leftover_bytes + size > MAX_BYTES):
            return False
        broker.ended += 1
        broker.leftover_bytes += size
        try:
            await asyncio.sleep(RETRY_DELAY)
        finally:
            broker.ended -= 1
            broker.leftover_bytes -= size
        self.waited += time.monotonic() - began
        return True

    async def finish(self) -> None:
        if self._lost:
            log.error(
                "the disk is full: %d messages that %s sent without confirms are lost",
                self._lost,
                self._link.name,
            )
        for queues in self._queues:
            await queues.delete_owned(self._link)
