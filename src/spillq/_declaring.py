"""What one namespace holds, and declaring and deleting its queues and tables."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from spillq import _core
from spillq._configuring import Shared
from spillq._core import Engine, Queue
from spillq._data._errors import ConflictError
from spillq._routing import Topology, records
from spillq._routing.dead_letters import DeadLetters
from spillq._settings import _arguments, _checks, _options
from spillq._settings._strategy import Strategy

Registry = dict[str, Queue]


class Catalog:
    """All the state of one namespace. Make each change within `declaring`."""

    def __init__(self, engine: Engine, shared: Shared, name: str) -> None:
        self.engine, self._shared, self.name = engine, shared, name
        self.record = records.Stored()  # which the default namespace does not need
        self.router = _core.Router(name) if name else engine.router
        self.queues: Registry = {}
        self.tables: Registry = {}  # the queue that holds the rows of each
        self._dead_letters = DeadLetters(self.router, shared.letter_log)
        self.topology = Topology(engine, self.router, self._dead_letters)

    @contextlib.contextmanager
    def declaring(self) -> Iterator[None]:
        with self._shared.declaring(self.engine):
            self.router.check()
            yield

    # ---- The whole namespace ----

    def start(self, routing: Iterable[tuple[int, records.RoutingRecord]] = ()) -> None:
        """Call once its queues are loaded, with its records."""
        self._shared.dead_letters[self.name] = self._dead_letters
        for queue in self.queues.values():
            self.router.add_queue(_core.origin_of(queue))
            if settings := _options.settings_of(_core.origin_of(queue).definition.paging):
                _core.page_by(queue, settings)
        self.topology.load(routing)

    def clear(self) -> None:
        """Removes all that it holds, a step at a time. After an error it may be called again."""
        for queue in list(self.queues.values()):
            self._delete(queue, False)
        for rows in list(self.tables.values()):
            _core.delete_queue(self.tables, rows, False)
        self.topology.clear()
        self._shared.dead_letters.pop(self.name, None)

    # ---- Tables ----

    def table(self, name: object) -> Queue:
        name = _checks.table_name(name)
        with self.declaring():
            if (rows := self.tables.get(name)) is not None:
                return rows
            definition = _options.Definition(name, namespace=self.name, table=True)
            return _core.create_queue(self.engine, self.tables, definition, definition.encode())

    def delete_table(self, name: object) -> None:
        name = _checks.table_name(name)
        with self.declaring():
            if (rows := self.tables.get(name)) is not None:
                _core.delete_queue(self.tables, rows, False)

    # ---- Queues ----

    def declare_queue(self, name: object, named: Mapping[str, object], arguments: object) -> Queue:
        plain = _options.Definition(_checks.queue_name(name), namespace=self.name)
        named = _arguments.merge(plain, named, arguments)
        wanted = _options.revise(plain, named)
        with self.declaring():
            if (queue := self.queues.get(wanted.name)) is None:
                return self._create(wanted, named.get("paging"))
            declared = _core.origin_of(queue).definition.options()  # which no caller has changed
            if differences := _options.differences(declared, wanted.options()):
                owner = "namespace" if self.name else "store"
                raise ConflictError(
                    f"Queue {wanted.quoted} exists with {'; '.join(differences)}. Declare it with "
                    f"the same options, take it from {owner}.queues, or change it with configure()."
                )
            if "paging" in named:
                self._shared.change(self.engine, queue, {"paging": named["paging"]})
            return queue

    def _create(self, definition: _options.Definition, paging: object) -> Queue:
        try:
            queue = _core.create_queue(self.engine, self.queues, definition, definition.encode())
            self._begin(queue)
        except BaseException:  # Ctrl-C may have come at any point
            if definition.name in self.queues:
                self._begin(self.queues[definition.name])
            raise
        try:
            if isinstance(paging, Strategy):
                self._shared.change(self.engine, queue, {"paging": paging})
            elif settings := _options.settings_of(definition.paging):
                _core.page_by(queue, settings)
        except (ValueError, TypeError):  # the strategy has been refused
            self.delete_queue(definition.name)
            raise
        return queue

    def _begin(self, queue: Queue) -> None:
        origin = _core.origin_of(queue)
        if origin.definition.dead_letter_exchange is not None:
            self._dead_letters.set_route(self.engine, origin, origin.definition)
        self.router.add_queue(origin)

    def delete_queue(self, name: object, if_empty: object = False) -> int:
        name, if_empty = _checks.queue_name(name), _checks.flag(if_empty, "if_empty")
        with self.declaring():
            return 0 if (queue := self.queues.get(name)) is None else self._delete(queue, if_empty)

    def _delete(self, queue: Queue, if_empty: bool) -> int:
        origin = _core.origin_of(queue)
        try:
            removed = _core.delete_queue(self.queues, queue, if_empty)
            self.topology.forget_queue(origin)
        except BaseException:  # Ctrl-C may have come at any point
            if origin.deleted:
                self.topology.forget_queue(origin)
            raise
        return removed
