"""A connection from its greeting to its end. One task carries out its commands in order."""

import asyncio
import contextlib
import functools
import time

from spillq import DiskFullError
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.error_policy import FATAL
from spillq.amqp._broker.flow import Credit
from spillq.amqp._codec import Command, Publishes
from spillq.amqp._session.channel import HANDLERS, Channel
from spillq.amqp._session.handshake import Addresses, Client, exchange_greetings, shake_hands
from spillq.amqp._session.leftovers import Leftovers
from spillq.amqp._wire.faults import ChannelFault, ConnectionFault, Reply
from spillq.amqp._wire.link import LINGER, Link, LinkLost, log
from spillq.amqp._wire.methods import Method

CONFIRM_GRACE = 1.0  # seconds that a shutdown waits for the confirms under way

# What a client may say in answer to the server, and the server need not hear.
_IGNORED = frozenset({Method.BASIC_CANCEL_OK, Method.CHANNEL_FLOW_OK})


class Connection:
    def __init__(self, broker: Broker, link: Link, addresses: Addresses) -> None:
        self.client: Client | None = None  # while it is served
        self._addresses = addresses
        self._overdue: set[Channel] = set()  # which may have passed a consumer timeout
        self._broker = broker
        self._link = link
        self.channels: dict[int, Channel] = {}
        self._closing: set[int] = set()  # channels that owe a close-ok
        self._halted: int | None = None  # a channel that owes one, and is served until it comes
        self._method = 0  # the one being carried out
        self._is_greeted = False
        self._publishes: Publishes | None = None  # taken from the input, and not yet stored
        self._leftovers: Leftovers | None = None

    async def run(self) -> None:
        """Raises only when the store can serve nobody any more."""
        try:
            if fault := await self._converse():
                self._link.send_last(Method.CONNECTION_CLOSE, *fault.close_arguments(self._method))
            if fault or self._leftovers:
                await self._read_to_end()
        finally:
            await self._link.close()

    async def _converse(self) -> ConnectionFault | None:
        name = self._link.name
        try:
            await self._serve(await self._open())
            self._link.send_last(Method.CONNECTION_CLOSE_OK)
            # As with RabbitMQ, the client is left to close the socket.
            self._leftovers = Leftovers(self._broker, self._link, {})
        except LinkLost:
            pass
        except ConnectionFault as fault:
            if fault.reply is not Reply.CONNECTION_FORCED:
                log.warning("closing %s: %s", name, fault)
            return fault if self._is_greeted else None
        except DiskFullError as error:
            log.error("closing %s: %r", name, error)
            return ConnectionFault(Reply.RESOURCE_ERROR, "the disk is full")
        except FATAL:
            failure = ConnectionFault(Reply.INTERNAL_ERROR, "the store has failed")
            self._link.send(0, Method.CONNECTION_CLOSE, *failure.close_arguments(self._method))
            raise
        except Exception:
            log.exception("closing %s after an error of the server's", name)
            return ConnectionFault(Reply.INTERNAL_ERROR, "see the server's log")
        return None

    async def _open(self) -> Client:
        settings, link = self._broker.settings, self._link
        try:
            async with asyncio.timeout(settings.handshake_timeout):
                await exchange_greetings(link)
                self._is_greeted = True
                client = await shake_hands(link, self._addresses, self._broker)
        except TimeoutError:
            log.warning("%s did not finish its handshake in time", link.name)
            raise LinkLost from None
        if self._broker.connection_count >= settings.max_connections:
            raise ConnectionFault(
                Reply.NOT_ALLOWED, f"the limit of {settings.max_connections} connections is reached"
            )
        link.send(0, Method.CONNECTION_OPEN_OK, b"")
        return client

    async def _serve(self, client: Client) -> None:
        """Returns when the client asks to close, with all that it held released."""
        broker = self._broker
        broker.connection_count += 1
        broker.opened_connections += 1
        self.client = client
        user, vhost = client.access.login.name, client.vhost.name
        log.info("%s is open: user %r, vhost %r", self._link.name, user, vhost)
        self._link.on_stall_change = self._report_demand
        try:
            await self._take_commands(client)
        except (LinkLost, DiskFullError):
            self._leftovers = Leftovers(broker, self._link, self.channels)
            raise
        except ConnectionFault as fault:
            if fault.reply is Reply.CONNECTION_FORCED:
                self._leftovers = Leftovers(broker, self._link, self.channels)
                await self._await_confirms()
            raise
        finally:
            broker.connection_count -= 1
            self.client = None
            log.info("%s has ended", self._link.name)
            self._link.stop_deliveries()
            while self.channels:
                await self.channels.popitem()[1].release()
            await client.vhost.queues.delete_owned(self._link)

    async def _take_commands(self, client: Client) -> None:
        link, backpressure, channels = self._link, self._broker.backpressure, self.channels
        credit = Credit(
            link,
            self._broker.commits,
            backpressure,
            tells_client=client.hears_blocked,
            halt=self._halt if client.cannot_stall else None,
        )
        take = link.reader.next
        while True:
            self._method, self._publishes = 0, self._publishes or None
            if link.is_clogged or link.interruption:
                await link.wait()
                continue
            if (command := self._publishes or take()) is None:
                await (self._time_out() if self._overdue else link.wait_for_input())
                continue
            channel = channels.get(command.channel)
            try:
                if isinstance(command, Publishes):
                    self._method = Method.BASIC_PUBLISH
                    if channel:
                        self._publishes = command
                        await self._publish(command, channel, credit)
                    else:
                        self._check_closing(command.channel)
                    continue
                method = self._method = command.method
                if channel and (handler := HANDLERS.get(method)):
                    await handler(channel, command.arguments)
                elif method is Method.CONNECTION_CLOSE and not command.channel:
                    return
                else:
                    await self._manage_channel(command, client, credit)
            except ChannelFault as fault:
                self._publishes = None
                await self._close_channel(command.channel, fault)

    async def _close_channel(self, number: int, fault: ChannelFault) -> None:
        log.warning("closing channel %d of %s: %s", number, self._link.name, fault)
        await self.channels.pop(number).release()
        self._closing.add(number)
        self._link.send(number, Method.CHANNEL_CLOSE, *fault.close_arguments(self._method))

    def note_overdue(self, channel: Channel) -> None:
        self._overdue.add(channel)
        self._link.wake()

    async def _time_out(self) -> None:
        """Only once all input is dealt with, since the ack may be in it."""
        channel = self._overdue.pop()
        is_open = self.channels.get(channel.number) is channel
        if is_open and (fault := channel.timeout_among(channel.ages.look(time.monotonic()))):
            await self._close_channel(channel.number, fault)

    async def _publish(self, publishes: Publishes, channel: Channel, credit: Credit) -> None:
        """Takes at least one of them."""
        if credit.owed or self._broker.backpressure.alarms:
            await credit.wait()
        if channel.transaction:
            channel.transaction.publish(publishes)
            return
        try:
            await channel.publisher.publish(publishes, credit.room)
        except DiskFullError:
            publish = functools.partial(channel.publisher.publish, publishes, 1)
            await credit.retry(self._broker.disk.retrying(publish, [publishes.peek()]))

    def _halt(self) -> bool:
        """Closes the channel of the message that is held up, if it has no confirms or transactions.

        py-amqp then opens it again and waits for the answer, which comes once all that it sent
        before is stored. Only then does it raise the error, which Kombu takes for one to retry.
        """
        channel = self.channels.get(self._publishes.channel) if self._publishes else None
        if not channel or channel.is_answered or self._halted:
            return False
        self._halted = channel.number
        fault = ChannelFault(Reply.RESOURCE_ERROR, "publishers were blocked: publish again")
        self._link.send(self._halted, Method.CHANNEL_CLOSE, *fault.close_arguments(self._method))
        return True

    def _check_closing(self, number: int) -> None:
        """A channel that the server has closed ignores what was on its way."""
        if number not in self._closing:
            raise ConnectionFault(Reply.CHANNEL_ERROR, f"channel {number} is not open")

    async def _manage_channel(self, command: Command, client: Client, credit: Credit) -> None:
        link, number, method = self._link, command.channel, command.method
        if method is Method.CONNECTION_UPDATE_SECRET and not number:
            # It renews a token. A login by password never expires, so there is nothing to do.
            link.send(0, Method.CONNECTION_UPDATE_SECRET_OK)
            return
        if method.is_for_connection:
            raise ConnectionFault(Reply.COMMAND_INVALID, f"unexpected {method} on channel {number}")
        if not number:
            raise ConnectionFault(Reply.CHANNEL_ERROR, f"{method} on channel 0")
        if method is Method.CHANNEL_CLOSE_OK:
            self._closing.discard(number)
            if number == self._halted:
                self._halted, credit.is_halting = None, False
                if channel := self.channels.pop(number, None):
                    await channel.release()
        elif method is Method.CHANNEL_OPEN:
            if number in self.channels:
                raise ConnectionFault(Reply.CHANNEL_ERROR, f"channel {number} is open already")
            # As in RabbitMQ, this limits how many there are, and not their numbers.
            if len(self.channels) >= (limit := link.reader.max_channels):
                raise ConnectionFault(
                    Reply.NOT_ALLOWED, f"the negotiated channel_max of {limit} is reached"
                )
            self._closing.discard(number)
            self.channels[number] = Channel(self._broker, client, number, credit)
            link.send(number, Method.CHANNEL_OPEN_OK, b"")
        elif number not in self.channels:
            self._check_closing(number)
            if method is Method.CHANNEL_CLOSE:
                link.send(number, Method.CHANNEL_CLOSE_OK)
        elif method is Method.CHANNEL_CLOSE:
            await self.channels.pop(number).release()
            link.send(number, Method.CHANNEL_CLOSE_OK)
        elif method not in _IGNORED:
            raise ConnectionFault(Reply.COMMAND_INVALID, f"only a server sends {method}")

    def _report_demand(self) -> None:
        for channel in self.channels.values():
            channel.consumers.demand.report_all()

    async def _await_confirms(self) -> None:
        confirms = [each.publisher.confirms for each in self.channels.values()]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CONFIRM_GRACE):
                if any(each.pending for each in confirms if each):
                    await self._broker.commits.catch_up()

    async def _read_to_end(self) -> None:
        """Until the client answers the server's close or hangs up, or for a while.

        It may have published before it heard, and a socket that is closed with unread input loses
        its last output.
        """
        link, loop = self._link, asyncio.get_running_loop()
        leftovers = self._leftovers or Leftovers(self._broker, link, {})
        if not leftovers.channels:
            link.reader.max_message_size = 0
        try:
            if self._publishes:
                await leftovers.take(self._publishes)
            has_answered = await self._take_input(leftovers)
            deadline = loop.time() + LINGER - leftovers.waited
            with contextlib.suppress(TimeoutError, LinkLost):
                while not has_answered:
                    async with asyncio.timeout_at(deadline + leftovers.waited):
                        with contextlib.suppress(ConnectionFault):  # the server is stopping
                            await link.wait_for_input()
                    has_answered = await self._take_input(leftovers)
        finally:
            await leftovers.finish()

    async def _take_input(self, leftovers: Leftovers) -> bool:
        """Whether it ended with the client's close or close-ok."""
        link = self._link
        while not link.reader.is_derailed:
            with contextlib.suppress(ConnectionFault):
                if (command := link.reader.next()) is None:
                    return False
                if isinstance(command, Command) and not command.channel:
                    if command.method is Method.CONNECTION_CLOSE:
                        link.send_last(Method.CONNECTION_CLOSE_OK)
                    if command.method in {Method.CONNECTION_CLOSE, Method.CONNECTION_CLOSE_OK}:
                        return True
                await leftovers.take(command)
        link.stop_sending()
        return False
