"""What one namespace holds, and declaring and deleting its queues and tables."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping

from spillq import _core
from spillq._configuring import Shared
from spillq._core import Engine, Queue
from spillq._data._errors import ConflictError
from spillq._mirror import Contents
from spillq._routing import Topology, records
from spillq._settings import _arguments, _checks, _options
from spillq._settings._strategy import Strategy

Registry = dict[str, Queue]


class Catalog:
    """All the state of one namespace. Make each change within `declaring`."""

    def __init__(
        self, engine: Engine, shared: Shared, name: str, contents: Contents | None = None
    ) -> None:
        """`contents` are those of one that another process has made."""
        self.engine, self._shared, self.name = engine, shared, name
        self.contents = contents or Contents(engine, name, shared.letter_log)
        self.record, self.router = self.contents.record, self.contents.router
        self.queues: Registry = {}
        self.tables: Registry = {}  # the queue that holds the rows of each
        self._dead_letters = self.contents.dead_letters
        self.is_being_deleted = False  # by this process
        sharing = shared.sharing
        share = functools.partial(sharing.mirror.share, engine, self.contents) if sharing else None
        self.topology = Topology(engine, self.router, self._dead_letters, share)

    @contextlib.contextmanager
    def declaring(self) -> Iterator[None]:
        with self._shared.declaring(self.engine):
            self.router.check()
            self.refresh()
            yield

    def refresh(self) -> None:
        """Has the handles follow what other processes have done."""
        if not (sharing := self._shared.sharing):
            return
        self.engine.refresh()
        if self.contents.changed or self.router.deleted:
            with sharing.lock:
                for origin in self.contents.changed:
                    self._follow(origin)
                self.contents.changed.clear()
                if self.router.deleted and not self.is_being_deleted:
                    self.queues.clear()
                    self.tables.clear()

    def _follow(self, origin: _core.Origin) -> None:
        registry = self.tables if origin.definition.table else self.queues
        if (queue := registry.get(origin.name)) is not None and _core.origin_of(queue) is origin:
            if origin.deleted:
                del registry[origin.name]
        elif (queue := _core.queue_of(self.engine, origin)) is not None:
            registry[origin.name] = queue

    def _at_hand(self, registry: Registry, name: str) -> Queue | None:
        """In a shared store, what is there already is found without the lock of other processes."""
        if not self._shared.sharing:
            return None
        self.engine.check()
        self.refresh()
        return None if self._shared.sharing.is_changing else registry.get(name)

    # ---- The whole namespace ----

    def start(self, routing: Iterable[tuple[int, records.RoutingRecord]] = ()) -> None:
        """Call once its queues are loaded, with its records."""
        self._shared.namespaces[self.name] = self.contents
        for queue in self.queues.values():
            self._add_to_routers(_core.origin_of(queue))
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
        self._shared.namespaces.pop(self.name, None)

    # ---- Tables ----

    def table(self, name: object) -> Queue:
        name = _checks.table_name(name)
        if (rows := self._at_hand(self.tables, name)) is not None:
            return rows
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
        queue = self._at_hand(self.queues, wanted.name)
        if (
            queue is not None
            and not isinstance(named.get("paging"), Strategy)
            and named.get("paging", queue.options.paging) == queue.options.paging
            and not _options.differences(queue.options, wanted.options())
        ):
            return queue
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
        self._add_to_routers(origin)

    def _add_to_routers(self, origin: _core.Origin) -> None:
        self.router.add_queue(origin)
        if self.engine.is_shared:
            _core.share_routing(self.engine, self.name, origin)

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
