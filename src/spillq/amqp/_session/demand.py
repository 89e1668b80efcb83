"""How much room a channel's consumers have, as their queues are told it."""

from dataclasses import dataclass

from spillq.amqp._broker.dispatch import Dispatcher
from spillq.amqp._wire.link import Link

MAX_ROOM = 1 << 16  # a queue reserves no more than this
# A fast reader's socket is full now and then too. RabbitMQ also lets this many wait for a channel.
STALLED_ROOM = 200


@dataclass(slots=True)
class _Share:
    """What the channel's consumers of one queue add up to."""

    consumers: int = 0
    acking_room: int = 0  # which the channel's shared prefetch may cut
    no_ack_room: int = 0
    reported: int = 0


class ChannelDemand:
    """Nobody knows which queue will use a shared prefetch, so each is told of all that is free."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._shares: dict[Dispatcher, _Share] = {}
        self._shared_room = MAX_ROOM

    def add_consumer(self, dispatcher: Dispatcher) -> None:
        self._shares.setdefault(dispatcher, _Share()).consumers += 1

    def remove_consumer(self, dispatcher: Dispatcher) -> None:
        """Its room must be 0 by now."""
        share = self._shares[dispatcher]
        share.consumers -= 1
        if not share.consumers:
            del self._shares[dispatcher]

    def add_room(self, dispatcher: Dispatcher, count: int, *, no_ack: bool) -> None:
        share = self._shares[dispatcher]
        if no_ack:
            share.no_ack_room += count
        else:
            share.acking_room += count
        self._report(dispatcher, share)

    def set_shared_room(self, room: int) -> None:
        room = MAX_ROOM if room > MAX_ROOM else max(room, 0)
        if room != self._shared_room:
            self._shared_room = room
            self.report_all()

    def report_all(self) -> None:
        for dispatcher, share in self._shares.items():
            self._report(dispatcher, share)

    def _report(self, dispatcher: Dispatcher, share: _Share) -> None:
        room = share.no_ack_room + min(share.acking_room, self._shared_room)
        if not self._link.takes_deliveries:
            room = min(room, STALLED_ROOM)
        if room != share.reported:
            dispatcher.add_room(room - share.reported)
            share.reported = room
