"""Telling the core where each queue's dead letters go, and which exchanges they are to wait for.

A dead-letter exchange that an open does not find was transient, and the letters wait for it, unless
a note says that it was missing already. So a note that could not be written loses no letter.
The caller lets one thread in at a time. Nothing here holds the engine.
"""

import contextlib
import math
from dataclasses import dataclass

from spillq import _core
from spillq._data._errors import DiskFullError
from spillq._routing.letter_log import LetterLog
from spillq._routing.records import MissingExchangeRecord, Note, TransientExchangeRecord
from spillq._settings._options import Definition

TIME_TO_BIND = 5.0  # seconds after an exchange's first binding, for the program to make the rest


@dataclass(slots=True)
class _Stored:
    note: Note
    number: int = 0


@dataclass(slots=True)
class _Wait:
    """Every letter waits while a binding is missing, since it could miss that binding's queue.
    After that, only those wait that have no route."""

    missing: int
    until: float = math.inf


class DeadLetters:
    """Those of one namespace."""

    def __init__(self, router: _core.Router, log: LetterLog) -> None:
        self._router, self._log = router, log
        self._named: set[str] = set()  # by some queue, since the open
        self._waits: dict[str, _Wait] = {}
        self._notes: dict[str, _Stored] = {}
        self._bindings: dict[str, int] = {}  # of the transient exchanges that are worth a note

    def load(self, engine: _core.Engine, notes: list[tuple[Note, int]]) -> None:
        """`notes` are oldest first, each with its number."""
        origins = [
            origin
            for origin in self._router.queues.values()
            if origin.definition.dead_letter_exchange is not None
        ]
        absent = {
            name
            for origin in origins
            if (name := origin.definition.dead_letter_exchange)
            and name not in self._router.exchanges
        }
        found = [_Stored(*each) for each in notes]
        self._notes = {each.note.name: each for each in found if each.note.name in absent}
        for name in absent:
            if not isinstance(self._note_on(name), MissingExchangeRecord):
                self._waits[name] = _Wait(self._noted_bindings(name))
        stale = [each for each in found if self._notes.get(each.note.name) is not each]
        with contextlib.suppress(DiskFullError):
            _core.undeclare(engine, stale)
        for origin in origins:
            self.set_route(engine, origin, origin.definition)

    def adopt(self, engine: _core.Engine, notes: dict[int, Note]) -> None:
        """Works out afresh what it knows, after another process has changed the routing."""
        definitions = [origin.definition for origin in self._router.queues.values()]
        self._named = {each.dead_letter_exchange or "" for each in definitions} - {""}
        lasting = {each.dead_letter_exchange for each in definitions if each.durable}
        self._notes = {notes[each].name: _Stored(notes[each], each) for each in sorted(notes)}
        waits, self._waits, self._bindings = self._waits, {}, {}
        for name in self._named & lasting:
            exchange, bound = self._router.exchanges.get(name), 0
            if exchange and not exchange.durable:
                bound = self._bindings[name] = sum(1 for _ in self._router.bindings(name))
            missing = self._noted_bindings(name) - bound
            if exchange is None:
                is_awaited = not isinstance(self._note_on(name), MissingExchangeRecord)
            else:
                is_awaited = not exchange.durable and missing > 0
            if is_awaited:
                until = min(waits.get(name, _Wait(0)).until, engine.now() + TIME_TO_BIND)
                self._waits[name] = _Wait(missing, until if bound else math.inf)
        if self._named:
            self._log.start(engine)

    def set_route(self, engine: _core.Engine, origin: _core.Origin, definition: Definition) -> None:
        name = definition.dead_letter_exchange
        if name is not None:
            self._named.add(name)
            self._log.start(engine)
        wait = self._waits.get(name or "", _Wait(0, -math.inf))
        seconds = max(0, wait.until - engine.now())
        _core.route_dead_letters(
            engine, self._router, origin, definition, seconds, wait.missing > 0
        )
        if name and definition.durable:
            self._note(engine, name)

    def _set_routes_to(self, engine: _core.Engine, name: str) -> None:
        for origin in list(self._router.queues.values()):
            if origin.definition.dead_letter_exchange == name:
                self.set_route(engine, origin, origin.definition)

    # ---- Changes to the routing ----

    def before_declaring(self, engine: _core.Engine, name: str) -> None:
        if isinstance(self._note_on(name), MissingExchangeRecord):
            _core.undeclare(engine, [self._notes[name]])
            del self._notes[name]

    def after_declaring(self, engine: _core.Engine, name: str) -> None:
        if name in self._named:
            self._note(engine, name)
        if self._waits:
            _core.routes_changed(engine)

    def after_binding(self, engine: _core.Engine, name: str, added: int) -> None:
        """`added` is -1 for a binding that has been removed."""
        if name in self._bindings:
            self._bindings[name] += added
            # A program that is partway through binding again must not lower the count.
            if added < 0 or self._bindings[name] > self._noted_bindings(name):
                self._write(
                    engine,
                    TransientExchangeRecord(name, self._bindings[name], self._router.namespace),
                )
        if added > 0 and (wait := self._waits.get(name)):
            is_first = wait.until == math.inf
            wait.until = min(wait.until, engine.now() + TIME_TO_BIND)
            wait.missing -= 1
            if is_first or wait.missing == 0:
                self._set_routes_to(engine, name)
        if self._waits:
            _core.routes_changed(engine)

    def after_deleting(self, engine: _core.Engine, name: str) -> None:
        """Its letters are dropped from now on, even if they were waiting for it."""
        self._waits.pop(name, None)
        self._bindings.pop(name, None)
        if name in self._named:
            self._set_routes_to(engine, name)

    # ---- Notes for the next open ----

    def remove_notes(self, engine: _core.Engine) -> None:
        _core.undeclare(engine, [each for each in self._notes.values() if each.number])
        self._notes.clear()

    def _note_on(self, name: str) -> Note | None:
        return self._notes[name].note if name in self._notes else None

    def _noted_bindings(self, name: str) -> int:
        note = self._note_on(name)
        return note.bindings if isinstance(note, TransientExchangeRecord) else 0

    def _note(self, engine: _core.Engine, name: str) -> None:
        exchange = self._router.exchanges.get(name)
        if exchange is None and name not in self._waits:
            self._write(engine, MissingExchangeRecord(name, self._router.namespace))
        elif exchange and not exchange.durable and name not in self._bindings:
            count = self._bindings[name] = sum(1 for _ in self._router.bindings(name))
            if count > self._noted_bindings(name):
                self._write(engine, TransientExchangeRecord(name, count, self._router.namespace))

    def _write(self, engine: _core.Engine, note: Note) -> None:
        old, new = self._notes.get(note.name), _Stored(note)
        if old and old.note == note:
            return
        try:
            with contextlib.suppress(DiskFullError):
                _core.declare(engine, new, note.encode())
                _core.undeclare(engine, [old] if old else [])
        finally:
            if new.number:
                self._notes[note.name] = new
