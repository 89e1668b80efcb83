"""Sorting the queues and records of a store that has just been opened into their namespaces."""

import contextlib
from collections import defaultdict

from spillq import _core
from spillq._configuring import Shared
from spillq._data._errors import DiskFullError
from spillq._declaring import Catalog, Registry
from spillq._routing import records
from spillq._routing.topology import undeclare_all
from spillq._settings import _options


def load(engine: _core.Engine, shared: Shared) -> dict[str, Catalog]:
    """Each namespace by name, the default one too."""
    if engine.is_first:
        return _Loader(engine, shared).run()
    catalog = Catalog(engine, shared, "")
    catalog.start()
    return {"": catalog}  # the rest comes as any change by another process does


class _Loader:
    def __init__(self, engine: _core.Engine, shared: Shared) -> None:
        self._engine, self._shared = engine, shared
        self._records = [
            (number, records.decode(text)) for number, text in _core.declarations(engine).items()
        ]
        self._deletions = records.Deletions()
        for number, record in self._records:
            self._deletions.add(number, record)
        self._catalogs = {"": Catalog(engine, shared, "")}
        self._routing: dict[str, list[tuple[int, records.RoutingRecord]]] = defaultdict(list)
        self._exchanges: dict[int, str] = {}  # the namespace of each
        self._dead_queues: list[Registry] = []
        self._dead_records: list[int] = []  # oldest first, so a deletion follows what it covers

    def run(self) -> dict[str, Catalog]:
        for number, record in self._records:
            if not self._place_record(number, record):
                self._dead_records.append(number)
        _core.load_queues(self._engine, self._place_queue)
        with contextlib.suppress(DiskFullError):  # they can wait for the next open
            for registry in self._dead_queues:
                (queue,) = registry.values()
                _core.delete_queue(registry, queue, False)
            undeclare_all(self._engine, self._dead_records)
        for name, catalog in self._catalogs.items():
            catalog.start(self._routing[name])
        if self._engine.is_shared:
            self._engine.start_sharing()
        else:
            _core.move_dead_letters(self._engine, True)
        return self._catalogs

    def _catalog(self, name: str) -> Catalog:
        if name not in self._catalogs:
            self._catalogs[name] = Catalog(self._engine, self._shared, name)
        return self._catalogs[name]

    def _place_record(self, number: int, record: records.Record) -> bool:
        """Returns whether it is still needed."""
        match record:
            case records.NamespaceRecord(name):
                if self._deletions.cover(name, number) or self._catalog(name).record.number:
                    return False
                self._catalog(name).record.number = number
                return True
            case records.DeletedNamespaceRecord():
                return False
            case records.ExchangeRecord(namespace=namespace):
                if self._deletions.cover(namespace, number):
                    return False
                self._exchanges[number] = self._catalog(namespace).name
            case records.BindingRecord(source):
                if source not in self._exchanges:
                    return False
                namespace = self._exchanges[source]
            case _:
                if (namespace := record.namespace) not in self._catalogs:
                    return False
        self._routing[namespace].append((number, record))
        return True

    def _place_queue(self, number: int, stored: bytes) -> tuple[_options.Definition, Registry]:
        definition = _options.decode(stored)
        if not self._deletions.cover(definition.namespace, number):
            catalog = self._catalog(definition.namespace)
            return definition, catalog.tables if definition.table else catalog.queues
        self._dead_queues.append({})
        # Without its rules, so that none of its messages dies meanwhile.
        return _options.Definition(definition.name), self._dead_queues[-1]
