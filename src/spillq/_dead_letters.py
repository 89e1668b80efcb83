"""Routing the messages that the core has marked as dying.

A call routes those that it has doomed before it returns. A thread sees to the rest: those that the
timer dooms, and those that could not be moved at the time. Threads need no lock here, since all of
them work on the oldest letter, and the core lets only one move it.
"""

import collections
import logging
import threading
import weakref

from spillq import _core, _history
from spillq._bell import Bell
from spillq._errors import (
    NotFoundError,
    SpillqError,
    StoreClosedError,
    StoreFailedError,
    WouldBlockError,
)

ALL = 2**64 - 1
RETRY_AFTER = 1.0
# Of one queue's lost letters, these many are logged, and then one in so many.
FIRST_LOSSES, LATER_LOSSES = 10, 10_000

NOWHERE = _core.Route()

log = logging.getLogger("spillq")


class DeadLetters:
    def __init__(self, router: _core.Router) -> None:
        self._router = router
        self._bell: Bell | None = None  # of the thread
        self._stuck = False
        self._losses: collections.Counter[int] = collections.Counter()

    def route(self, engine: _core.Engine, doomed: int, hurry: _core.Hurry | None = None) -> None:
        """The call that doomed them has had its effect, so no error here is its caller's."""
        try:
            while letter := _core.next_letter(engine, doomed, hurry):
                self._move(engine, letter)
                doomed = max(doomed, letter.doomed)
        except (StoreClosedError, StoreFailedError):
            pass
        except WouldBlockError:
            assert hurry
            hurry.owes, hurry.doomed = True, max(hurry.doomed, doomed)
        except SpillqError as error:
            if not self._stuck:
                log.warning("Dead letters are kept until they can be moved: %s", str(error))
            self._leave_for_later()
        except BaseException:
            self._leave_for_later()
            raise
        else:
            self._stuck &= doomed != ALL

    def _leave_for_later(self) -> None:
        was_stuck, self._stuck = self._stuck, True
        if self._bell and not was_stuck:
            self._bell.ring()

    def _move(self, engine: _core.Engine, letter: _core.Letter) -> None:
        origin = letter.origin
        if origin is None or (exchange := origin.definition.dead_letter_exchange) is None:
            if letter.move(engine, NOWHERE, b"") and origin:
                self._note_loss(origin, letter, "the queue has no dead-letter exchange any more")
            return
        if letter.damaged:
            log.error(
                "Queue %r: dead letter %d is damaged, and is routed by what is left of it.",
                origin.name,
                letter.id,
            )
        before = letter.history()
        key = origin.definition.dead_letter_routing_key
        key = before.routing_key if key is None else key
        death = _history.Death(
            origin.name,
            letter.reason,
            1,
            before.exchange,
            before.routing_key,
            engine.now(),
            letter.ttl,
        )
        history = _history.History(exchange, key, _history.add_death(before.deaths, death))
        route, obstacle = self._find_route(engine, letter, history, death)
        outcome = letter.move(engine, route, _history.encode(history))
        if outcome and outcome.accepted == 0:
            full = f"queue {outcome.rejected[0]!r} is full" if outcome.rejected else obstacle
            if not letter.doomed:  # or else a queue that refused it has passed it on
                self._note_loss(origin, letter, full)

    def _find_route(
        self,
        engine: _core.Engine,
        letter: _core.Letter,
        history: _history.History,
        death: _history.Death,
    ) -> tuple[_core.Route, str]:
        """With it comes the cause to give if it turns out to lead nowhere."""
        try:
            route = letter.route(engine, self._router, history, death)
        except NotFoundError:
            return NOWHERE, f"there is no exchange {history.exchange!r}"
        onward = route.without(_history.cycle_of(history.deaths))
        if len(onward) < len(route):
            return onward, "it would go round in a cycle"
        return route, f"exchange {history.exchange!r} has no route for {history.routing_key!r}"

    def _note_loss(self, origin: _core.Origin, letter: _core.Letter, cause: str) -> None:
        self._losses[origin.number] += 1
        losses = self._losses[origin.number]
        if losses <= FIRST_LOSSES or losses % LATER_LOSSES == 0:
            log.warning(
                "Queue %r: dead letter %d (%s) is dropped, since %s. That makes %d.",
                origin.name,
                letter.id,
                letter.reason,
                cause,
                losses,
            )

    def forget(self, origin: _core.Origin) -> None:
        self._losses.pop(origin.number, None)

    def expect(self, engine: _core.Engine) -> None:
        """Call before a queue gets a dead-letter exchange."""
        if self._bell or not engine.has_timer:
            return
        bell = Bell()
        watch = _core.Watch(bell, "abandoned")
        watch.start(engine)
        threading.Thread(
            target=self._serve,
            args=(weakref.ref(engine), bell, watch),
            name="spillq-dead-letters",
            daemon=True,
        ).start()
        self._bell = bell

    def _serve(self, reference: weakref.ref[_core.Engine], bell: Bell, watch: _core.Watch) -> None:
        """It holds the store only while it works, so that dropping the store still closes it."""
        while True:
            bell.wait(RETRY_AFTER if self._stuck else None)
            if (engine := reference()) is None:
                return
            try:
                watch.start(engine)
                self.route(engine, ALL)
            except SpillqError:
                return
            except MemoryError:
                self._stuck = True
            del engine
