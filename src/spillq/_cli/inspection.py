"""Reading a store without changing it."""

import functools
import tempfile
from pathlib import Path
from typing import Literal

import msgspec

from spillq import CorruptionError, _core
from spillq._cli import running
from spillq._cli.exits import CommandError, Exit
from spillq._cli.routing import FullName, Routing, decode, full_name
from spillq._cli.terminal import Progress
from spillq._data import _facts
from spillq._routing.records import Deletions
from spillq._settings import _checks, _options
from spillq._settings._options import Definition

LOST_AND_FOUND = "lost+found"

Task = Literal["contents", "frames", "verify", "salvage"]


def check_definition(definition: Definition) -> None:
    """For what its types leave open, such as the length of a name."""
    _checks.queue_name(definition.name)
    _checks.namespace_name(definition.namespace)
    if definition.table and definition != Definition(
        definition.name, namespace=definition.namespace, table=True
    ):
        raise ValueError("a table has no options")
    options = definition.options()
    plain = (option for option in _options.CHECKS if option not in _options.DURATIONS)
    _options.revise(definition, {option: getattr(options, option) for option in plain})


def excess_over(definition: Definition, messages: int, body_bytes: int) -> str | None:
    """The limit for which an open would drop some of these ready messages."""
    if definition.overflow in ("drop-head", "drop-lowest"):
        for limit, found in (("max_length", messages), ("max_bytes", body_bytes)):
            if (most := getattr(definition, limit)) is not None and found > most:
                return f"{limit}={most}"
    return None


def decode_definition(stored: bytes) -> Definition | None:
    try:
        definition = msgspec.msgpack.decode(stored, type=Definition)
        check_definition(definition)
    except (msgspec.DecodeError, TypeError, ValueError, CorruptionError):
        return None
    return definition if definition.durable else None


def _contradicts(queue: _facts.Queue, definition: Definition) -> bool:
    return (queue.is_wide and definition.max_priority is not None) or (
        queue.has_rows and not definition.table
    )


def _stand_in_for(queue: _facts.Queue) -> Definition:
    """One that can hold what the queue has."""
    if queue.is_wide:
        return Definition("", max_priority=None)
    return Definition("", table=queue.has_rows)


class Inspection:
    """Collects the store's facts, queues and routing. Subclasses take in the rest."""

    store: _facts.Store
    reads_running = True

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.queues: dict[int, _facts.Queue] = {}
        self.definitions: dict[int, Definition] = {}
        self.renamed: set[int] = set()
        """The queues whose name was lost, or belongs to a newer queue."""
        self.ids: dict[FullName, int] = {}
        self.table_ids: dict[FullName, int] = {}
        self.deleted: set[int] = set()
        """The queues of deleted namespaces, which an open would remove. Only this lists them."""
        self._deletions = Deletions()
        self._declarations: list[_facts.Declaration] = []

    @functools.cached_property
    def routing(self) -> Routing:
        """Ask only once the declarations have come."""
        return Routing(self._declarations, self.definitions, self._deletions)

    def run(self, task: Task, path: Path, only: int = 0) -> None:
        def inspect(directory: Path) -> None:
            _core.inspect(task, str(directory), tempfile.gettempdir(), self, only)

        try:
            if self.reads_running and running.is_running(path):
                running.read(path, inspect)
            else:
                inspect(path)
        except FileNotFoundError as error:
            if error.errno is not None:  # from a callback
                raise
            raise CommandError(Exit.USAGE, str(error)) from None
        finally:
            self.progress.clear()

    def on_progress(self, stage: str, done: int, total: int) -> None:
        self.progress.update(stage, done, total)

    def on_store(self, store: _facts.Store) -> None:
        self.store = store

    def on_queue(self, queue: _facts.Queue) -> None:
        self._add_queue(queue)

    def _add_queue(self, queue: _facts.Queue) -> None:
        definition = decode_definition(queue.definition)
        if definition is not None and _contradicts(queue, definition):
            definition = None
        if definition is None or self.id_of(definition) is not None:
            definition = definition or _stand_in_for(queue)
            name = self.unused_name(definition.namespace, f"{LOST_AND_FOUND}.{queue.id}")
            definition = msgspec.structs.replace(definition, name=name)
            self.renamed.add(queue.id)
        self.queues[queue.id] = queue
        self.definitions[queue.id] = definition
        self._ids_like(definition)[full_name(definition)] = queue.id

    def _ids_like(self, definition: Definition) -> dict[FullName, int]:
        return self.table_ids if definition.table else self.ids

    def id_of(self, definition: Definition) -> int | None:
        """That of the queue, or else the table, with its name."""
        return self._ids_like(definition).get(full_name(definition))

    def sorted_out(self) -> tuple[list[int], list[int]]:
        """The ids of the queues, and those of the tables."""
        ids = sorted(self.definitions)
        tables = [id for id in ids if self.definitions[id].table]
        return [id for id in ids if not self.definitions[id].table], tables

    def on_declaration(self, declaration: _facts.Declaration) -> None:
        self._declarations.append(declaration)
        if declaration.unchecked:  # nothing is given up on the word of such a record
            return
        if self._deletions.add(declaration.number, decode(declaration.text)):
            self._forget_deleted()

    def _forget_deleted(self) -> None:
        """The others are named afresh, since one of these may have had the name of one of them."""
        queues, definitions = self.queues, self.definitions
        self.queues, self.definitions, self.renamed, self.ids = {}, {}, set(), {}
        self.table_ids = {}
        for id, queue in queues.items():
            if self._deletions.cover(definitions[id].namespace, id):
                self.deleted.add(id)
            else:
                self._add_queue(queue)

    def on_finding(self, finding: _facts.Finding) -> None:
        """Damage to one queue's entries does not concern a caller that wants only the catalog."""

    def unused_name(self, namespace: str, name: str) -> str:
        while (namespace, name) in self.ids or (namespace, name) in self.table_ids:
            name += "+"
        return name

    def definition_of(self, queue: int) -> Definition | None:
        return self.definitions.get(queue)


def catalog_of(path: Path) -> Inspection:
    """The store's facts and queues. It raises if there is no store, or one that would not open."""
    catalog = Inspection(Progress())
    catalog.run("contents", path)
    return catalog
