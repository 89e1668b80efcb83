"""Receiving a copy of the leader's store. It takes the place of the node's own only once it has
been checked, so damage does not spread."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

from spillq import _core
from spillq._data import _facts
from spillq._data._errors import ClusterError, CorruptionError, DamagedSourceError
from spillq.cluster._directory import Directory, new_disk_id

INCOMING = "spillq.incoming"
SYNC_EVERY = 32 << 20  # bytes, so that no one sync keeps the leader waiting for long


class _Verification:
    def __init__(self, report: Callable[[], None]) -> None:
        self._report, self._reported_at = report, time.monotonic()

    def on_progress(self, *_: object) -> None:
        if time.monotonic() > self._reported_at + 1:
            self._report()
            self._reported_at = time.monotonic()

    on_store = on_queue = on_declaration = on_progress

    def on_finding(self, finding: _facts.Finding) -> None:
        if finding.harm != _facts.Harm.NONE:
            raise DamagedSourceError(f"in {finding.file}, {finding.what}")


def remove_copy(directory: Directory) -> None:
    if (path := directory.path / INCOMING).exists():
        shutil.rmtree(path)


@contextlib.contextmanager
def _on_own_disk() -> Iterator[None]:
    """An OSError would pass for the end of the link, which is not worth a word."""
    try:
        yield
    except OSError as error:
        raise ClusterError(f"it cannot keep a copy of the store: {error}") from None


class IncomingCopy:
    @_on_own_disk()
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self.path = directory.path / INCOMING
        self._file: BinaryIO | None = None
        self._unsynced = 0
        remove_copy(directory)
        self.path.mkdir(0o700)

    def __enter__(self) -> Self:
        return self

    @_on_own_disk()
    def __exit__(self, *exception: object) -> None:
        try:
            if self._file:
                self._file.close()
        finally:
            remove_copy(self._directory)

    def _sync(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        self._unsynced = 0

    @_on_own_disk()
    def write(self, name: str, data: bytes) -> None:
        if self._file is None or Path(self._file.name).name != name:
            self._sync()
            if self._file:
                self._file.close()
            (self.path / name).touch(0o600, exist_ok=False)
            self._file = (self.path / name).open("wb")
        self._file.write(data)
        self._unsynced += len(data)
        if self._unsynced >= SYNC_EVERY:
            self._sync()

    def finish(self, root: bytes, report: Callable[[], None]) -> None:
        """Calls `report` about once a second."""
        with _on_own_disk():
            self._sync()
        _core.finish_copy(str(self.path), root)
        try:
            _core.inspect("verify", str(self.path), str(self.path), _Verification(report))
        except CorruptionError as error:
            raise DamagedSourceError(str(error)) from None
        self._directory.follow(new_disk_id(), at=self.path).close()
