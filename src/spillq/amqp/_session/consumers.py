"""A channel's consumers, and the prefetch limits on what they are sent."""

import asyncio
from collections import OrderedDict
from collections.abc import Sized

from spillq.amqp._broker.dispatch import Dispatcher
from spillq.amqp._broker.error_policy import FATAL
from spillq.amqp._broker.queues import Queue
from spillq.amqp._codec import Unacked
from spillq.amqp._session.demand import MAX_ROOM, ChannelDemand
from spillq.amqp._session.handshake import Client
from spillq.amqp._session.settling import MAX_UNACKED
from spillq.amqp._wire.link import log
from spillq.amqp._wire.methods import Method


class Consumers:
    def __init__(self, client: Client, channel: int, unacked: Unacked) -> None:
        self.client = client
        self.link = client.link
        self.channel = channel
        self.unacked = unacked
        self.by_tag: dict[str, Consumer] = {}
        self.demand = ChannelDemand(client.link)
        self.consumer_limit = self.shared_limit = MAX_UNACKED
        self.unsettled = 0  # deliveries that count against the shared limit
        self.reserved = 0  # room in it for the fetches under way
        self.parked: OrderedDict[Consumer, None] = OrderedDict()  # for want of room in it
        self.reply_consumer: Consumer | None = None
        self._looks_again = False

    @property
    def reply_to(self) -> str | None:
        """The queue that takes the channel's direct replies."""
        consumer = self.reply_consumer
        is_live = consumer and self.by_tag.get(consumer.tag) is consumer
        return consumer.stored.name if consumer and is_live else None

    @property
    def shared_room(self) -> int:
        return self.shared_limit - self.unsettled - self.reserved

    def limit(self, count: int, *, shared: bool) -> None:
        """As in RabbitMQ, a limit for each consumer lifts the shared one, but not the reverse."""
        if shared:
            self.shared_limit = count or MAX_UNACKED
        else:
            self.consumer_limit, self.shared_limit = count or MAX_UNACKED, MAX_UNACKED
        self.count_unsettled(0)
        for consumer in self.by_tag.values():
            if self.client.qos_reaches_consumers:
                consumer.limit = self.consumer_limit
                consumer.update_demand()
            consumer.resume()

    def count_unsettled(self, change: int) -> None:
        self.unsettled += change
        self.demand.set_shared_room(self.shared_limit - self.unsettled)

    def resume_parked(self, count: int) -> None:
        """No more than there is room for, or each ack would wake every queue of the channel."""
        parked = self.parked
        for _ in range(min(count, len(parked))):
            parked.popitem(last=False)[0].resume()
        if parked and not self._looks_again:
            self._looks_again = True
            asyncio.get_running_loop().call_soon(self._pass_on_unused_room)

    def _pass_on_unused_room(self) -> None:
        """Those that were woken may have found their queues empty."""
        self._looks_again = False
        if (room := self.shared_room) > 0:
            self.resume_parked(room)


class Consumer:
    def __init__(
        self,
        siblings: Consumers,
        tag: str,
        queue: Queue,
        dispatcher: Dispatcher,
        *,
        no_ack: bool,
        priority: int,
    ) -> None:
        self.tag = tag
        self.queue = queue
        self.stored = queue.stored
        self.channel: object = siblings
        self.dispatcher = dispatcher
        self.no_ack = no_ack
        self.priority = priority
        self._is_counted = queue.type == "quorum"
        self.limit = siblings.consumer_limit
        self._siblings = siblings
        self._unsettled = self._reserved = 0
        self._room = 0  # that the channel's demand counts for it
        self._is_full = False
        self._has_ended = False

    def start(self) -> None:
        self._siblings.by_tag[self.tag] = self
        self._siblings.demand.add_consumer(self.dispatcher)
        self.update_demand()
        self.dispatcher.add(self)

    def end(self) -> None:
        """After its last delivery. A cancel and its queue's deletion may both call this."""
        if not self._has_ended:
            self._has_ended = True
            self.update_demand()
            self._siblings.demand.remove_consumer(self.dispatcher)
            self._siblings.parked.pop(self, None)
            self._siblings.link.stalled.pop(self.resume, None)
            self._siblings.link.last_served.pop(self.resume, None)

    def resume(self) -> None:
        self.dispatcher.resume(self)

    def update_demand(self) -> None:
        dispatcher = self.dispatcher
        if self._has_ended or (dispatcher.serves_one and not dispatcher.is_active(self)):
            room = 0
        else:
            room = MAX_ROOM if self.no_ack else max(self.limit - self._unsettled, 0)
        if room != self._room:
            self._siblings.demand.add_room(self.dispatcher, room - self._room, no_ack=self.no_ack)
            self._room = room

    def reserve(self, wanted: int) -> int:
        siblings = self._siblings
        if not siblings.link.takes_deliveries:
            siblings.link.stalled[self.resume] = None
            return 0
        if self.no_ack:
            return wanted
        own = self.limit - self._unsettled - self._reserved
        granted = max(min(wanted, own, siblings.shared_room), 0)
        self._reserved += granted
        siblings.reserved += granted
        if granted < wanted:
            if granted >= own:
                self._is_full = True
            else:
                siblings.parked[self] = None
        return granted

    def end_reservation(self, used: int) -> None:
        if self.no_ack:
            return
        unused = self._reserved - used
        self._siblings.reserved -= self._reserved
        self._reserved = 0
        if used:
            self._count_unsettled(used)
        if unused:
            self._note_room(unused)

    def note_settled(self, count: int) -> None:
        self._count_unsettled(-count)
        self._note_room(count)

    def _count_unsettled(self, change: int) -> None:
        self._unsettled += change
        self._siblings.count_unsettled(change)
        self.update_demand()

    def _note_room(self, count: int) -> None:
        if self._siblings.parked:
            self._siblings.resume_parked(count)
        if self._is_full:
            self._is_full = False
            self.resume()

    def deliver(self, batch: Sized, part: range, stream_from: int) -> int | None:
        siblings = self._siblings
        link = siblings.link
        tag = siblings.unacked.add(batch, part, None if self.no_ack else self)
        properties_size = None
        try:
            properties_size = link.send_deliveries(
                siblings.channel,
                self.tag,
                tag,
                batch,
                part,
                self.stored,
                stream_from,
                self._is_counted,
            )
        except FATAL:
            raise
        except Exception as error:
            # Half a message may be written. The close puts it back, and the batch goes on.
            cause = "out of memory" if isinstance(error, MemoryError) else repr(error)
            log.error("dropping %s: %s", link.name, cause)
            link.abort()
        if not link.takes_deliveries:
            self.dispatcher.suspend(self)
            link.last_served[self.resume] = None
        return properties_size

    def notice_deletion(self) -> None:
        siblings = self._siblings
        self.end()
        if siblings.by_tag.get(self.tag) is self:
            del siblings.by_tag[self.tag]
            if siblings.client.hears_cancel:
                siblings.link.send(siblings.channel, Method.BASIC_CANCEL, self.tag, True)
