"""Telling the core where each queue's dead letters go, and which exchanges they are to wait for.

A dead-letter exchange that an open does not find was transient, and the letters wait for it, unless
a record says that it was missing already. So a record that could not be written loses no letter.
The caller lets one thread in at a time. Nothing here holds the engine.
"""

import contextlib
import threading
import weakref
from dataclasses import dataclass

from spillq import _core
from spillq._data._errors import DiskFullError, SpillqError
from spillq._flow._wake_up import WakeUpPipe
from spillq._routing.records import MissingExchangeRecord
from spillq._settings._options import Definition


@dataclass(slots=True)
class _Stored:
    number: int = 0


class DeadLetters:
    def __init__(self) -> None:
        self._named: set[str] = set()  # by some queue, since the open
        self._awaited: set[str] = set()
        self._missing: dict[str, _Stored] = {}
        self._has_logger = False

    def load(self, engine: _core.Engine, missing: list[tuple[str, int]]) -> None:
        """`missing` has the name and the number of each record."""
        origins = [
            origin
            for origin in engine.router.queues.values()
            if origin.definition.dead_letter_exchange is not None
        ]
        absent = {
            name
            for origin in origins
            if (name := origin.definition.dead_letter_exchange)
            and name not in engine.router.exchanges
        }
        self._missing = {name: _Stored(number) for name, number in missing if name in absent}
        self._awaited = absent - self._missing.keys()
        kept = {stored.number for stored in self._missing.values()}
        with contextlib.suppress(DiskFullError):
            _core.undeclare(engine, [_Stored(n) for _, n in missing if n not in kept])
        for origin in origins:
            self.set_route(engine, origin, origin.definition)
        _core.move_dead_letters(engine, True)

    def set_route(self, engine: _core.Engine, origin: _core.Origin, definition: Definition) -> None:
        name = definition.dead_letter_exchange
        if name is not None:
            self._named.add(name)
            self._start_logger(engine)
        _core.route_dead_letters(engine, origin, definition, name in self._awaited)
        if name and definition.durable and name not in self._awaited:
            self._note_if_missing(engine, name)

    def _note_if_missing(self, engine: _core.Engine, name: str) -> None:
        if name in engine.router.exchanges or name in self._missing:
            return
        stored = _Stored()
        try:
            with contextlib.suppress(DiskFullError):
                _core.declare(engine, stored, MissingExchangeRecord(name).encode())
        finally:
            if stored.number:
                self._missing[name] = stored

    def before_declaring(self, engine: _core.Engine, name: str) -> None:
        if name in self._missing:
            _core.undeclare(engine, [self._missing[name]])
            del self._missing[name]

    def routes_changed(self, engine: _core.Engine) -> None:
        if self._awaited:
            _core.routes_changed(engine)

    def after_deleting(self, engine: _core.Engine, name: str) -> None:
        """Its letters are dropped from now on, even if they were waiting for it."""
        self._awaited.discard(name)
        if name in self._named:
            for origin in list(engine.router.queues.values()):
                if origin.definition.dead_letter_exchange == name:
                    self.set_route(engine, origin, origin.definition)

    def _start_logger(self, engine: _core.Engine) -> None:
        if self._has_logger or not engine.has_timer:
            return
        pipe = WakeUpPipe()
        watch = _core.Watch(pipe, "notices")
        watch.start(engine)
        threading.Thread(
            target=_log_notices,
            args=(weakref.ref(engine), pipe, watch),
            name="spillq-dead-letters",
            daemon=True,
        ).start()
        self._has_logger = True


def _log_notices(
    reference: weakref.ref[_core.Engine], pipe: WakeUpPipe, watch: _core.Watch
) -> None:
    """Logs the losses that the timer causes. It holds the store only while it works, so that
    dropping the store still closes it."""
    while True:
        pipe.wait(None)
        if (engine := reference()) is None:
            return
        try:
            with contextlib.suppress(MemoryError):
                engine.log_notices()
            watch.start(engine)
        except SpillqError:
            return
        del engine
