"""Where output may go, and how it appears there whole or not at all."""

import contextlib
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from spillq._cli import ownership
from spillq._cli.exits import CommandError, Exit
from spillq._store import _NO_CONTENT

_LOCK, _ROOT = "spillq.lock", "spillq.root"


def bytes_in(directory: Path) -> int:
    total = 0
    for file in directory.iterdir():
        with contextlib.suppress(FileNotFoundError):  # a running store has deleted it
            total += file.stat().st_size if file.is_file() else 0
    return total


def is_stdout(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False


def check_outside(target: Path, store: Path) -> None:
    if _real(target).is_relative_to(_real(store)):
        raise CommandError(Exit.USAGE, f"{str(target)!r} must be outside the store's directory.")


def check_new_directory(path: Path) -> None:
    _check_parent(path)
    if path.is_dir():
        _check_empty(path)
    elif path.exists():
        raise CommandError(Exit.USAGE, f"{str(path)!r} exists, and is not an empty directory.")


def check_new_file(path: Path, *, replace: bool) -> None:
    _check_parent(path)
    if path.is_dir():
        raise CommandError(Exit.USAGE, f"{str(path)!r} is a directory.")
    if path.is_file() and not replace:
        raise CommandError(Exit.USAGE, f"{str(path)!r} exists. Add --force to replace it.")


@contextlib.contextmanager
def new_directory(path: Path, owned_like: Path) -> Iterator[Path]:
    """Gives a directory for a store, which appears at `path` only if all goes well."""
    path = _real(path)
    # A rename can replace neither a mount point nor a directory that holds lost+found.
    stays = path.is_dir() and (path.is_mount() or any(path.iterdir()))
    partial = Path(tempfile.mkdtemp(prefix="spillq-partial-", dir=path if stays else path.parent))
    try:
        with ownership.kept(partial, owned_like):
            yield partial
        if stays:
            with _locked(path):
                _check_empty(path, but=partial.name)
                with ownership.kept(path, _real(owned_like)):
                    _move_store(partial, path)
        else:
            _publish(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[TextIO]:
    """The same for a file, which only its owner may read. A pipe or a device is just written."""
    if path.exists() and not path.is_file():
        with path.open("w", encoding="ascii") as stream:
            yield stream
        return
    path = _real(path)
    descriptor, name = tempfile.mkstemp(prefix="spillq-partial-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as stream:
            yield stream
            stream.flush()
            _sync(descriptor)
        _publish(Path(name), path)
    finally:
        Path(name).unlink(missing_ok=True)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it takes a loop of links


def _check_parent(path: Path) -> None:
    parent = _real(path).parent
    if not path.exists() and not parent.is_dir():
        raise CommandError(Exit.USAGE, f"There is no directory {str(parent)!r}.")


def _check_empty(directory: Path, but: str = "") -> None:
    if names := {entry.name for entry in directory.iterdir()} - {*_NO_CONTENT, but}:
        raise CommandError(
            Exit.USAGE, f"{str(directory)!r} is not an empty directory: it holds {min(names)!r}."
        )


@contextlib.contextmanager
def _locked(store: Path) -> Iterator[None]:
    """Takes the lock that an open takes, so that nobody makes a store here meanwhile."""
    lock = os.open(store / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(Exit.IN_USE, f"{str(store)!r} is in use.") from None
        yield
    finally:
        os.close(lock)


def _move_store(partial: Path, path: Path) -> None:
    """The root goes last: an open refuses the other files without it, so no part passes for all."""
    names = [file.name for file in partial.iterdir() if file.name not in (_LOCK, _ROOT)]
    try:
        for name in names:
            (partial / name).replace(path / name)
        _sync_directory(path)
        _publish(partial / _ROOT, path / _ROOT)
    except BaseException:
        for name in (_ROOT, *names):
            (path / name).unlink(missing_ok=True)
        raise


def _publish(partial: Path, path: Path) -> None:
    partial.replace(path)
    _sync_directory(path.parent)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)
