"""What a consumer is made of, whether it waits in a thread or in a task."""

import collections
import contextlib
import dataclasses
import functools
import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from spillq import _core
from spillq._data._errors import (
    NotFoundError,
    SpillqError,
    StaleDeliveryError,
    StoreClosedError,
    StoreFailedError,
)
from spillq._flow._wake_up import WakeUpPipe
from spillq._settings import _checks

MAX_PREFETCH = 1 << 24
MAX_RATE = 1e9
# So that a late wake-up costs no rate, the bucket holds this many seconds' worth, or else one.
DEFAULT_BURST = 0.01
# Nothing rings when a manual clock moves, or when the queue of a held delivery is deleted.
MANUAL_CLOCK_PAUSE, LONGEST_PAUSE = 0.01, 1.0


class Pacer:
    """A token bucket, on the store's clock. It starts with one token."""

    def __init__(self, engine: _core.Engine, rate: object, burst: object) -> None:
        self._engine = engine
        self._rate = _checks.number(rate, "rate", 1e-9, MAX_RATE)
        wanted = max(1, self._rate * DEFAULT_BURST) if burst is None else burst
        self._burst = _checks.number(wanted, "burst", 1, MAX_RATE)
        self._tokens, self._at = 1.0, engine.now()

    def pause(self) -> float:
        now = self._engine.now()
        gained = round(max(0.0, now - self._at), 6) * self._rate
        self._tokens, self._at = min(self._burst, self._tokens + gained), now
        lacking = (1 - self._tokens) / self._rate
        return lacking if lacking > 1e-7 else 0.0

    @property
    def tokens(self) -> int:
        """As of the last `pause`, which has found one."""
        return max(1, int(self._tokens))

    def spend(self) -> None:
        self._tokens -= 1


@dataclasses.dataclass(slots=True)
class Held:
    queue: _core.Queue
    delivery: _core.Delivery
    lease_end: float = math.inf


class Orphan:
    """Goes with a delivery that has outlived its consumer, and requeues it when that is dropped."""

    def __init__(self, queue: _core.Queue, delivery: _core.Delivery) -> None:
        self._queue, self._twin = weakref.ref(queue), _core.without_payload(delivery)

    def __call__(self) -> None:
        """In place of the reference to a window."""

    def __del__(self) -> None:
        if (queue := self._queue()) is not None:
            with contextlib.suppress(SpillqError):  # it has been settled, or a reopen does as much
                queue.requeue(self._twin)


class Window:
    """The deliveries that a consumer holds. Each reports here when it is settled, by any means."""

    def __init__(
        self, engine: _core.Engine, pipe: WakeUpPipe, prefetch: object, lease: object
    ) -> None:
        self._engine, self._pipe = engine, pipe
        self._size = (
            math.inf if prefetch is None else _checks.count(prefetch, "prefetch", 1, MAX_PREFETCH)
        )
        micros = _checks.period(lease, "lease")
        self.lease = None if micros is None else micros / 1e6
        self._held: dict[object, Held] = {}  # by identity, since a message may be settled by its id
        self._next_look = math.inf  # no lease ends before this
        self._lowering = threading.RLock()  # for that, and for the count of what is held
        self._deletions = engine.deletions
        self._reference = weakref.ref(self)

    def __len__(self) -> int:
        self._forget_stale()
        return len(self._held)

    @property
    def room(self) -> int:
        return int(min(MAX_PREFETCH, self._size - len(self)))

    def hold(self, queue: _core.Queue, delivery: _core.Delivery) -> None:
        identity = _core.identity(delivery)
        if identity in self._held:  # its lease has ended
            self._drop(identity)
        self._held[identity] = Held(queue, delivery)
        _core.hold(delivery, self._reference)
        if self.lease is not None:
            self.extend(delivery, self.lease)

    def _drop(self, identity: object) -> Held | None:
        if held := self._held.pop(identity, None):
            _core.let_go(held.delivery)
        return held

    def release(self, delivery: _core.Delivery) -> None:
        with self._lowering:
            was_full = self._drop(_core.identity(delivery)) and len(self._held) + 1 >= self._size
        if was_full:
            self._pipe.notify()

    def extend(self, delivery: _core.Delivery, lease: float | None) -> None:
        if held := self._held.get(_core.identity(delivery)):
            held.lease_end = math.inf if lease is None else self._engine.now() + lease
            self._look_by(held.lease_end)

    def _look_by(self, when: float) -> None:
        with self._lowering:
            if when < self._next_look:  # a signal handler can run at a call of min
                self._next_look = when

    def find(self, given: _core.Delivery | int, origins: Iterable[_core.Origin]) -> Held:
        """An id is looked for in each of the queues."""
        if isinstance(given, _core.Delivery):
            if (held := self._held.get(_core.identity(given))) and held.delivery is given:
                return held
            id = given.id
        else:
            id = _core.to_id(given)
            self._forget_stale()
            found = [held for origin in origins if (held := self._held.get((origin, id)))]
            if len(found) > 1:
                raise ValueError(
                    f"the consumer holds message {id} from several queues: pass its Delivery"
                )
            if found:
                return found[0]
        raise StaleDeliveryError(
            f"The consumer does not hold message {id}. Settle each of its own deliveries "
            "once, within any lease."
        )

    def pause(self) -> float:
        """0 if it has room; or else how long it is until a lease ends."""
        if len(self) < self._size:
            return 0.0
        return max(1e-6, self._next_look - self._engine.now())

    def _forget_stale(self) -> None:
        now, deletions = self._engine.now(), self._engine.deletions
        if now < self._next_look and deletions == self._deletions:
            return
        self._next_look, self._deletions = math.inf, deletions
        for identity, held in self._held.copy().items():
            if held.lease_end <= now or _core.origin_of(held.queue).deleted:
                self._drop(identity)
            else:
                self._look_by(held.lease_end)

    def abandon(self) -> None:
        """The program may still settle a delivery on its queue, for as long as it has it."""
        for held in self._held.copy().values():
            _core.let_go(held.delivery, Orphan(held.queue, held.delivery))
        self._held.clear()

    def requeue_all(self) -> None:
        by_queue = collections.defaultdict(list)
        for held in self._held.copy().values():
            by_queue[held.queue].append(held.delivery)
        for queue, deliveries in by_queue.items():
            try:
                queue.requeue_many(deliveries)
            except StaleDeliveryError:
                for delivery in deliveries:
                    with contextlib.suppress(StaleDeliveryError):
                        queue.requeue(delivery)
        for identity in self._held.copy():
            self._drop(identity)


class Rotation:
    """Gives each queue a turn in order. An empty one rests until its watch is notified."""

    def __init__(
        self, engine: _core.Engine, pipe: WakeUpPipe, queues: Iterable[_core.Queue]
    ) -> None:
        self._engine, self._pipe = engine, pipe
        self._active = collections.deque(queues)
        self._resting: dict[_core.Watch, _core.Queue] = {}
        # A consumer of several may be busy with another when its turn comes.
        self._waits_in_line = engine.is_shared and len(self._active) == 1
        self._watches = {queue: self._new_watch(queue) for queue in self._active}

    def _new_watch(self, queue: _core.Queue) -> _core.Watch:
        event: Literal["turn", "ready"] = "turn" if self._waits_in_line else "ready"
        return _core.Watch(self._pipe, event, _core.origin_of(queue))

    def leave_line(self) -> None:
        """For a last look, since a message may be ready though it is another's turn."""
        if self._waits_in_line:
            self.wake_all()

    def next(self) -> _core.Queue | None:
        for watch in self._pipe.notified_among(self._resting):
            self.wake(watch)
        if not self._active:
            return None
        self._active.rotate(-1)
        return self._active[-1]

    def rest(self, queue: _core.Queue) -> _core.Watch:
        """For the queue whose turn it is. Start the watch, or else call `wake`."""
        self._resting[self._watches[queue]] = self._active.pop()
        return self._watches[queue]

    def wake(self, watch: _core.Watch) -> None:
        self._active.appendleft(self._resting.pop(watch))

    def wake_all(self) -> None:
        self._active.extendleft(reversed(self._resting.values()))
        self._resting.clear()

    def replace(self, watch: _core.Watch) -> None:
        """Wakes its queue, and leaves the watch to the caller."""
        queue = self._resting[watch]
        self._watches[queue] = self._new_watch(queue)
        self.wake(watch)

    def drop(self) -> None:
        """For the queue whose turn it is, which has been deleted."""
        if len(self._active) + len(self._resting) == 1:
            raise NotFoundError("All of the consumer's queues have been deleted. Start another.")
        self._active.pop()

    def stop(self) -> None:
        for watch in self._watches.values():
            watch.stop(self._engine)


class Parts:
    def __init__(
        self,
        engine: _core.Engine,
        queues: object,
        prefetch: object,
        rate: object,
        burst: object,
        lease: object,
    ) -> None:
        single = isinstance(queues, _core.Queue | _core.FastPathQueue)
        chosen: Sequence[Any] = (queues,) if single else _core.batch(queues, "queues")
        for queue in chosen:
            _checks.own_queue(engine, queue)
        if not chosen:
            raise ValueError("a consumer needs at least one queue")
        if rate is None and burst is not None:
            raise ValueError("burst needs a rate")
        engine.check_owner()
        self._engine = engine
        self._looked_at = engine.now()
        self._pacer = None if rate is None else Pacer(engine, rate, burst)
        self.pipe = WakeUpPipe()
        self.window = Window(engine, self.pipe, prefetch, lease)
        distinct = dict.fromkeys(chosen)
        self.rotation = Rotation(engine, self.pipe, distinct)
        self._origins = tuple(map(_core.origin_of, distinct))
        self._demand: _core.Demand | None = None  # from its first wait on
        self._waiters = 0
        self.afresh = functools.partial(Parts, engine, chosen, prefetch, rate, burst, lease)

    def pause(self) -> float:
        """0 if a message may be taken now; or else how long to wait for the pipe, at most."""
        if not self._engine.has_timer and self._looked_at != (now := self._engine.now()):
            self._looked_at = now
            self.rotation.wake_all()  # for a fetch to end the delays and leases that are over
        self._engine.refresh()  # for the window to learn of a deleted queue
        pause = self.window.pause() or (self._pacer.pause() if self._pacer else 0.0)
        return min(pause, LONGEST_PAUSE if self._engine.has_timer else MANUAL_CLOCK_PAUSE)

    def subscribe(self, non_blocking: _core.NonBlocking | None = None) -> None:
        """Call before `offer_room`."""
        if self._demand is None:
            self._demand = _core.open_demand(self._engine, self._origins, 0, non_blocking)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Around the waits of a fetch. Between fetches it has no room, whatever its prefetch."""
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._set_room(0)

    def offer_room(self) -> None:
        """Call inside `waiting`, before each wait."""
        room = 0 if self.pause() else self.window.room
        self._set_room(min(room, self._pacer.tokens) if self._pacer else room)

    def _set_room(self, room: int) -> None:
        if self._demand:
            self._demand.room = room

    def took(self, queue: _core.Queue, delivery: _core.Delivery) -> None:
        self.window.hold(queue, delivery)
        if self._pacer:
            self._pacer.spend()
        if self._waiters:
            self.offer_room()

    def held(self, delivery: _core.Delivery | int) -> Held:
        return self.window.find(delivery, self._origins)

    def _stop(self) -> None:
        self.rotation.stop()
        if self._demand:
            self._demand.close()

    def close(self) -> None:
        self._stop()
        with contextlib.suppress(StoreClosedError, StoreFailedError):  # a reopen does as much
            self.window.requeue_all()

    def abandon(self) -> None:
        """For a consumer that has been dropped without a close."""
        self._stop()
        self.window.abandon()
