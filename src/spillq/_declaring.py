"""Declaring, configuring and deleting queues."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping

from spillq import _core
from spillq._core import Engine, Queue
from spillq._data._errors import ConflictError, SpillqError
from spillq._flow._blocking import enqueue_in_turn
from spillq._routing import Topology
from spillq._routing.dead_letters import DeadLetters
from spillq._settings import _arguments, _checks, _options
from spillq._settings._strategy import Strategy

Registry = dict[str, Queue]


class Shared:
    """What a Store has in common with its queues, which may outlive it.

    The engine holds this. So that the engine closes as soon as they are all gone, nothing here may
    hold the engine or a Queue.
    """

    enqueue_in_turn = staticmethod(enqueue_in_turn)

    def __init__(self) -> None:
        self.dead_letters = DeadLetters()
        self._declaring = threading.RLock()
        self._switching: set[str] = set()

    @contextlib.contextmanager
    def declaring(self, engine: Engine) -> Iterator[None]:
        engine.check()
        with self._declaring:
            yield

    def load(self, engine: Engine, registry: Registry) -> None:
        _core.load_queues(engine, registry, _options.decode)
        for queue in registry.values():
            engine.router.add_queue(_core.origin_of(queue))
            if settings := _options.settings_of(_core.origin_of(queue).definition.paging):
                _core.page_by(queue, settings)
        Topology(engine, self.dead_letters).load()
        engine.policies = self

    def _begin(self, engine: Engine, queue: Queue) -> None:
        origin = _core.origin_of(queue)
        if origin.definition.dead_letter_exchange is not None:
            self.dead_letters.set_route(engine, origin, origin.definition)
        engine.router.add_queue(origin)

    def declare(
        self,
        engine: Engine,
        registry: Registry,
        name: object,
        named: Mapping[str, object],
        arguments: object,
    ) -> Queue:
        name = _checks.queue_name(name)
        named = _arguments.merge(name, named, arguments)
        wanted = _options.revise(_options.Definition(name), named)
        with self.declaring(engine):
            if (queue := registry.get(name)) is None:
                return self._create(engine, registry, wanted, named.get("paging"))
            declared = _core.origin_of(queue).definition.options()  # which no caller has changed
            if differences := _options.differences(declared, wanted.options()):
                raise ConflictError(
                    f"Queue {name!r} exists with {'; '.join(differences)}. Declare it with the "
                    "same options, take it from store.queues, or change it with configure()."
                )
            if "paging" in named:
                self._change(engine, queue, {"paging": named["paging"]})
            return queue

    def _create(
        self, engine: Engine, registry: Registry, definition: _options.Definition, paging: object
    ) -> Queue:
        try:
            queue = _core.create_queue(engine, registry, definition, definition.encode())
            self._begin(engine, queue)
        except BaseException:  # Ctrl-C may have come at any point
            if definition.name in registry:
                self._begin(engine, registry[definition.name])
            raise
        try:
            if isinstance(paging, Strategy):
                self._change(engine, queue, {"paging": paging})
            elif settings := _options.settings_of(definition.paging):
                _core.page_by(queue, settings)
        except (ValueError, TypeError):  # the strategy has been refused
            self.delete(engine, registry, definition.name)
            raise
        return queue

    def configure(self, engine: Engine, queue: Queue, options: dict[str, object]) -> None:
        arguments = options.pop("arguments", None)
        named = _arguments.merge(queue.name, options, arguments)
        if (
            _checks.flag(named.get("durable", queue.options.durable), "durable")
            != queue.options.durable
        ):
            raise ValueError("durable cannot be changed: delete the queue and declare it again")
        with self.declaring(engine):
            len(queue)  # which raises if it has been deleted
            self._change(engine, queue, named)

    def _change(self, engine: Engine, queue: Queue, named: Mapping[str, object]) -> None:
        origin = _core.origin_of(queue)
        before, definition = origin.definition, _options.revise(origin.definition, named)

        def set_route() -> None:
            if _route_of(definition) != _route_of(before):
                self.dead_letters.set_route(engine, origin, definition)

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
        if queue.name in self._switching:
            raise RuntimeError("a hook cannot switch its queue while the queue is being declared")
        self._switching.add(queue.name)
        try:
            if isinstance(paging, Strategy):
                from spillq._settings import (
                    _plugins,  # cffi takes a while to load, and few programs need it
                )

                _core.page_by(queue, _plugins.plug_in(paging, queue.name))
            else:
                _core.page_by(queue, _options.settings_of(paging))
        finally:
            self._switching.discard(queue.name)

    def delete(
        self, engine: Engine, registry: Registry, name: object, if_empty: object = False
    ) -> int:
        name, if_empty = _checks.queue_name(name), _checks.flag(if_empty, "if_empty")
        with self.declaring(engine):
            if (queue := registry.get(name)) is None:
                return 0
            try:
                removed = _core.delete_queue(registry, queue, if_empty)
                self._forget(engine, queue)
            except BaseException:  # Ctrl-C may have come at any point
                if name not in registry:
                    self._forget(engine, queue)
                raise
            return removed

    def _forget(self, engine: Engine, queue: Queue) -> None:
        Topology(engine, self.dead_letters).forget_queue(_core.origin_of(queue))


def _route_of(definition: _options.Definition) -> tuple[str | None, str | None]:
    return definition.dead_letter_exchange, definition.dead_letter_routing_key


def _is_running(queue: Queue, wanted: _options.Paging | Strategy) -> bool:
    current = queue.options.paging
    if isinstance(wanted, Strategy) or isinstance(current, Strategy):
        return current is wanted and queue.stats().paging_error is None
    return _options.settings_of(current) == _options.settings_of(wanted)
