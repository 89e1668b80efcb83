"""The store: its namespaces, and the calls that concern all of them."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Self

from spillq import _core, _loading
from spillq._configuring import Shared
from spillq._core import Engine
from spillq._data._reports import StoreStats
from spillq._declaring import Catalog
from spillq._flow._alarms import Alarm, Alarms, Kind
from spillq._flow._forks import renew_in_children
from spillq._namespace import Namespace
from spillq._routing import records
from spillq._settings import _checks

# A directory that holds only these is empty. A new volume comes with the second.
_NO_CONTENT = ("spillq.lock", "spillq.shared", "lost+found")


class Store(Namespace):
    """An open store, from `spillq.open`, and its default namespace. Any thread may use it."""

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise TypeError("a Store comes from spillq.open()")
        self._shared = Shared(engine)
        catalogs, alarms = _loading.load(engine, self._shared), Alarms(engine)
        super().__init__(catalogs.pop(""), alarms)
        self._namespaces = {name: Namespace(each, alarms) for name, each in catalogs.items()}
        # The namespaces that are being deleted, or whose deletion an error has cut short.
        self._deleting: dict[str, tuple[Catalog, records.Stored]] = {}
        self._backing_up = threading.RLock()
        engine.policies = self._shared
        renew_in_children(engine, self)
        self._refresh_namespaces()

    def _after_fork(self) -> None:
        self._backing_up = threading.RLock()

    def __enter__(self) -> Self:
        self._engine.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<spillq.Store {self._engine.path!r}>"

    # ---- Namespaces ----

    @property
    def namespaces(self) -> Mapping[str, Namespace]:
        """The namespaces by name, read-only. The default one is not listed."""
        return self._view(self._namespaces, self._refresh_namespaces)

    def _refresh_namespaces(self) -> None:
        """Has the handles follow what other processes have done."""
        if not (sharing := self._shared.sharing):
            return
        self._engine.refresh()
        with sharing.lock:
            for name in sharing.mirror.changed:
                contents, handle = self._shared.namespaces.get(name), self._namespaces.get(name)
                if contents is None or contents.router.deleted:
                    self._namespaces.pop(name, None)
                elif handle is None or handle._router is not contents.router:
                    catalog = Catalog(self._engine, self._shared, name, contents)
                    self._namespaces[name] = Namespace(catalog, self._alarms)
            sharing.mirror.changed.clear()

    @contextlib.contextmanager
    def _declaring(self) -> Iterator[None]:
        with self._catalog.declaring():
            self._refresh_namespaces()
            yield

    def namespace(self, name: str) -> Namespace:
        """Creates the namespace, or returns it if it exists. The empty name gives the store."""
        name = _checks.namespace_name(name)
        if self._engine.is_shared and (found := self.namespaces.get(name) if name else self):
            self._engine.check()
            return found
        with self._declaring():
            if not name:
                return self
            self._finish_deleting(name)
            if name not in self._namespaces:
                self._create(name)
            return self._namespaces[name]

    def _create(self, name: str) -> None:
        catalog = Catalog(self._engine, self._shared, name)
        namespace = Namespace(catalog, self._alarms)
        catalog.start()
        try:
            _core.declare(self._engine, catalog.record, records.NamespaceRecord(name).encode())
            self._namespaces[name] = namespace
        except BaseException:  # Ctrl-C may have come at any point
            if catalog.record.number:
                self._namespaces[name] = namespace
            else:
                catalog.clear()
            raise

    def delete_namespace(self, name: str) -> None:
        """Deletes the namespace, if there is one, with all that it holds."""
        if not (name := _checks.namespace_name(name)):
            raise ValueError("the default namespace '' cannot be deleted: name another")
        with self._declaring():
            self._finish_deleting(name)
            if (namespace := self._namespaces.get(name)) is None:
                return
            namespace._catalog.refresh()
            deletion, text = records.Stored(), records.DeletedNamespaceRecord(name).encode()
            self._deleting[name] = namespace._catalog, deletion
            try:
                _core.declare(self._engine, deletion, text, is_deletion=True)
                self._finish_deleting(name)
            except BaseException:  # Ctrl-C may have come at any point
                self._finish_deleting(name)
                raise

    def _finish_deleting(self, name: str) -> None:
        """Once the deletion is logged, an open would do the rest of this."""
        if name not in self._deleting:
            return
        catalog, deletion = self._deleting[name]
        if self._engine.is_shared:  # after an error, the next to take the lock does the rest
            del self._deleting[name]
        if deletion.number:
            catalog.is_being_deleted = catalog.router.deleted = True
            self._namespaces.pop(name, None)
            catalog.clear()
            stored = [record for record in (catalog.record, deletion) if record.number]
            _core.undeclare(self._engine, stored)
        self._deleting.pop(name, None)

    # ---- Alarms ----

    def add_alarm(
        self,
        kind: Kind,
        limit: int,
        *,
        clear: int | None = None,
        callback: Callable[[Alarm], object] | None = None,
    ) -> Alarm:
        """Holds producer handles back from when `limit` is passed until `clear` is reached."""
        alarm = Alarm(kind, limit, clear, callback)
        self._alarms.add(alarm)
        return alarm

    def remove_alarm(self, alarm: Alarm) -> None:
        self._alarms.remove(alarm)

    # ---- Durability and upkeep ----

    @property
    def confirmed(self) -> int:
        """Every persistent enqueue since this open whose id is at most this is on disk."""
        return self._engine.confirmed()

    def wait_confirmed(self, id: int, timeout: float | timedelta | None = None) -> bool:
        """Starts a commit at once, and waits until `confirmed` reaches `id`."""
        return self._engine.wait_confirmed(id, timeout)

    def sync(self) -> None:
        """Returns when everything done so far, acks too, is on disk."""
        self._engine.sync()

    def sweep(self, limit: int | None = None) -> int:
        """Expires up to `limit` due messages in all queues, and returns how many.

        It also ends the delays and leases that are over, and checks the alarms.
        """
        expired = self._engine.sweep(limit)
        self._alarms.check()
        return expired

    def compact(self) -> None:
        """Reclaims now the disk space that background work would reclaim later."""
        self._engine.compact()

    def backup(self, path: _checks.AnyPath) -> None:
        """Copies the store, as it is now, into a new or empty directory. It stays in use."""
        target = Path(_checks.directory(path))
        self._engine.check()
        if target.is_dir() and any(entry.name not in _NO_CONTENT for entry in target.iterdir()):
            raise ValueError(f"a backup needs a new or empty directory, not {str(target)!r}")
        with self._backing_up:
            self._engine.backup(str(target))

    def stats(self) -> StoreStats:
        return dataclasses.replace(self._engine.stats(), alarms=self._alarms.raised)

    def traffic(self) -> tuple[int, int, int, int, int, int]:
        """page_ins, page_outs, fsyncs, bytes_written, bytes_read and seeks, as in `stats()`.

        It is quick enough to call after every other call, to see what that one cost.
        """
        return self._engine.traffic()

    def close(self) -> None:
        """Confirms everything and closes the store. Closing it again does nothing."""
        try:
            self._engine.close()
        finally:
            self._alarms.wake_all()
