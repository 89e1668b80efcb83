"""Reading a store without changing it."""

import tempfile
from pathlib import Path
from typing import Literal

import msgspec

from spillq import CorruptionError, _checks, _core, _facts
from spillq._cli.exits import CommandError, Exit
from spillq._cli.terminal import Progress
from spillq._options import Definition

LOST_AND_FOUND = "lost+found"

Task = Literal["contents", "frames", "verify", "salvage"]


def decode_definition(stored: bytes) -> Definition | None:
    try:
        definition = msgspec.msgpack.decode(stored, type=Definition)
        _checks.queue_name(definition.name)
        definition.options()
    except (msgspec.DecodeError, ValueError, CorruptionError):
        return None
    return definition if definition.durable else None


class Inspection:
    """Collects the store's facts, queues and findings. Subclasses take in the rest."""

    store: _facts.Store

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.queues: dict[int, _facts.Queue] = {}
        self.definitions: dict[int, Definition] = {}
        self.renamed: set[int] = set()
        """The queues whose name was lost, or belongs to a newer queue."""
        self.ids: dict[str, int] = {}

    def run(self, task: Task, path: Path, only: int = 0) -> None:
        try:
            _core.inspect(task, str(path), tempfile.gettempdir(), self, only)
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
        definition = decode_definition(queue.definition)
        if definition is None or definition.name in self.ids:
            name = self.unused_name(f"{LOST_AND_FOUND}.{queue.id}")
            definition = msgspec.structs.replace(definition or Definition(name), name=name)
            self.renamed.add(queue.id)
        self.queues[queue.id] = queue
        self.definitions[queue.id] = definition
        self.ids[definition.name] = queue.id

    def on_finding(self, finding: _facts.Finding) -> None:
        """Damage to one queue's entries does not concern a caller that wants only the catalog."""

    def unused_name(self, name: str) -> str:
        while name in self.ids:
            name += "+"
        return name

    def name_of(self, queue: int) -> str | None:
        definition = self.definitions.get(queue)
        return None if definition is None else definition.name


def catalog_of(path: Path) -> Inspection:
    """The store's facts and queues. It raises if there is no store, or one that would not open."""
    catalog = Inspection(Progress())
    catalog.run("contents", path)
    return catalog
