"""Changing a queue's options, which a Queue can do after its Store has gone."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping

from spillq import _core
from spillq._core import Engine, Queue
from spillq._data._errors import SpillqError
from spillq._flow._blocking import enqueue_in_turn
from spillq._mirror import Contents, Mirror
from spillq._routing.letter_log import LetterLog
from spillq._settings import _arguments, _options
from spillq._settings._strategy import Strategy
from spillq._sharing import Sharing


class Shared:
    """What a Store has in common with its queues, which may outlive it.

    The engine holds this. So that the engine closes as soon as they are all gone, nothing here may
    hold the engine or a Queue.
    """

    enqueue_in_turn = staticmethod(enqueue_in_turn)

    def __init__(self, engine: Engine) -> None:
        self.letter_log = LetterLog()
        self.namespaces: dict[str, Contents] = {}
        self.sharing = (
            Sharing(engine, Mirror(self.namespaces, self.letter_log)) if engine.is_shared else None
        )
        self._declaring = threading.RLock()
        self._switching: set[_core.Origin] = set()

    @contextlib.contextmanager
    def declaring(self, engine: Engine) -> Iterator[None]:
        engine.check()
        with self.sharing.changing(engine) if self.sharing else self._declaring:
            yield

    def refresh(self, engine: Engine) -> None:
        if self.sharing:
            self.sharing.refresh(engine)

    def configure(self, engine: Engine, queue: Queue, options: dict[str, object]) -> None:
        engine.refresh()
        arguments = options.pop("arguments", None)
        named = _arguments.merge(_core.origin_of(queue).definition, options, arguments)
        _check_lasting(_core.origin_of(queue).definition, named)
        with self.declaring(engine):
            len(queue)  # which raises if it has been deleted
            self.change(engine, queue, named)

    def change(self, engine: Engine, queue: Queue, named: Mapping[str, object]) -> None:
        origin = _core.origin_of(queue)
        before, definition = origin.definition, _options.revise(origin.definition, named)

        def set_route() -> None:
            if _route_of(definition) != _route_of(before):
                dead_letters = self.namespaces[origin.namespace].dead_letters
                dead_letters.set_route(engine, origin, definition)

        current, strategy = queue.options.paging, named.get("paging")
        wanted = (
            current
            if "paging" not in named
            else strategy
            if isinstance(strategy, Strategy)
            else definition.paging
        )
        switches = "paging" in named and not _is_running(queue, wanted)
        if switches:
            self._page_by(queue, wanted)
        try:
            _core.redefine_queue(
                queue,
                definition,
                dataclasses.replace(definition.options(), paging=wanted),
                set_route,
            )
        except SpillqError:
            if switches:
                with contextlib.suppress(SpillqError, ValueError):
                    self._page_by(queue, current)
            raise

    def _page_by(self, queue: Queue, paging: _options.Paging | Strategy) -> None:
        origin = _core.origin_of(queue)
        if origin in self._switching:
            raise RuntimeError("a hook cannot switch its queue while the queue is being declared")
        self._switching.add(origin)
        try:
            if isinstance(paging, Strategy):
                from spillq._settings import (
                    _plugins,  # cffi takes a while to load, and few programs need it
                )

                _core.page_by(queue, _plugins.plug_in(paging, origin))
            else:
                _core.page_by(queue, _options.settings_of(paging))
        finally:
            self._switching.discard(origin)


def _check_lasting(before: _options.Definition, named: Mapping[str, object]) -> None:
    """Refuses to change what a queue keeps for life."""
    after = _options.revise(before, named)
    for what, differs in (
        ("durable", after.durable != before.durable),
        ("order", after.order != before.order),
        (
            "whether max_priority is None",
            (after.max_priority is None) != (before.max_priority is None),
        ),
    ):
        if differs:
            raise ValueError(f"{what} cannot be changed: delete the queue and declare it again")


def _route_of(definition: _options.Definition) -> tuple[str | None, str | None]:
    return definition.dead_letter_exchange, definition.dead_letter_routing_key


def _is_running(queue: Queue, wanted: _options.Paging | Strategy) -> bool:
    current = queue.options.paging
    if isinstance(wanted, Strategy) or isinstance(current, Strategy):
        return current is wanted and queue.stats().paging_error is None
    return _options.settings_of(current) == _options.settings_of(wanted)
