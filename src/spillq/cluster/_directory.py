"""A node's directory: its store, and a small file that says which node of which cluster it is."""

import contextlib
import errno
import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from spillq import _core
from spillq._data._errors import ClusterError, DiskFullError, StoreLockedError

IDENTITY, ROOT = "spillq.node", "spillq.root"
STORE_FILE = re.compile(r"spillq\.(index|ring|root\.new|(spare|staged)\.\d+)|[0-9a-f]{16}\.seg")


class Identity(Struct, frozen=True):
    cluster: str
    cluster_id: str
    node: str
    lineage: str = ""  # of its log. It is empty if that must not be used, as after damage.
    term: int = 0  # the highest that it has heard of. It refuses the leaders of earlier ones.
    serial: int = 0  # of the latest record that it has heard of. An earlier one was restored.
    founding_disk_id: int = 0  # while it is founding the cluster
    etcd: tuple[str, ...] = ()  # the addresses with which it last joined


def new_disk_id() -> int:
    return secrets.randbits(52) + 1  # which any reader of JSON keeps exact


def is_for_want_of_room(error: Exception) -> bool:
    return isinstance(error, DiskFullError) or (
        isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    )


@contextlib.contextmanager
def suppress_want_of_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_for_want_of_room(error):
            raise


def _overwrite(path: Path, text: bytes) -> None:
    """In the room that the file has already, if it exists."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(text)
        file.truncate()
        os.fsync(file.fileno())


class Directory:
    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.path, self.options = path, options
        self.role: str | None = None  # in which a leader shares the store with other processes
        self.identity: Identity | None = None
        self._handle = -1
        if path.exists():
            self._lock()

    def _lock(self) -> None:
        self._handle = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (file := self.path / IDENTITY).exists():
                self.identity = msgspec.json.decode(file.read_bytes(), type=Identity)
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise StoreLockedError(f"A node is running in {str(self.path)!r}.") from None
            if isinstance(error, msgspec.DecodeError):
                raise ClusterError(f"{str(file)!r} cannot be read: {error}") from None
            raise

    def close(self) -> None:
        if self._handle >= 0:
            os.close(self._handle)
            self._handle = -1

    def sync(self) -> None:
        os.fsync(self._handle)

    @property
    def has_store(self) -> bool:
        return (self.path / ROOT).exists()

    @property
    def known(self) -> Identity:
        assert self.identity
        return self.identity

    def set_identity(self, identity: Identity) -> None:
        if self._handle < 0:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock()
            parent = os.open(self.path.absolute().parent, os.O_RDONLY)
            try:
                os.fsync(parent)
            finally:
                os.close(parent)
        self._write_identity(msgspec.json.encode(identity))
        self.identity = identity

    def _write_identity(self, text: bytes) -> None:
        """The file that is replaced is the next draft, so a full disk can record a new term."""
        current, draft, old = (self.path / f"{IDENTITY}{end}" for end in ("", ".new", ".old"))
        old.unlink(missing_ok=True)
        _overwrite(draft, text)
        if current.exists():
            old.hardlink_to(current)
        else:
            _overwrite(old, text)
        draft.replace(current)
        self.sync()  # or a power cut could leave one file as both the draft and the identity
        old.replace(draft)

    def update(self, **changes: object) -> None:
        self.set_identity(structs.replace(self.known, **changes))

    def forget_identity(self) -> None:
        for file in self.path.glob(f"{IDENTITY}*"):
            file.unlink()
        self.sync()
        self.identity = None

    def follow(self, disk_id: int = 0, at: Path | None = None) -> _core.FollowerReplica:
        budget, segment_size = self.options["memory_budget"], self.options["segment_size"]
        return _core.FollowerReplica(str(at or self.path), budget, segment_size, disk_id)

    def recover_store(self) -> None:
        """Opens and closes it as any program would, which also makes one where there is none."""
        _core.Engine(str(self.path), **self.options).close()

    def adopt_store(self, disk_id: int) -> None:
        """Makes a replica of whatever is here, all of which then counts as confirmed."""
        self.recover_store()
        self.follow(disk_id).close()

    def replace_store(self, source: Path) -> None:
        """A crash partway leaves no root, and so a node with no store."""
        (self.path / ROOT).unlink(missing_ok=True)
        self.sync()
        for file in self.path.iterdir():
            if STORE_FILE.fullmatch(file.name):
                file.unlink()
        for file in source.iterdir():
            if STORE_FILE.fullmatch(file.name):
                file.rename(self.path / file.name)
        self.sync()
        (source / ROOT).rename(self.path / ROOT)
        self.sync()
