"""Where output may go, and how it appears there whole or not at all."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from spillq._cli import ownership
from spillq._cli.exits import CommandError, Exit


def bytes_in(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.iterdir() if file.is_file())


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
    if _real(path).is_mount():
        raise CommandError(Exit.USAGE, f"{str(path)!r} is a mount point: name a directory in it.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CommandError(Exit.USAGE, f"{str(path)!r} exists, and is not an empty directory.")


def check_new_file(path: Path, *, replace: bool) -> None:
    _check_parent(path)
    if path.is_dir():
        raise CommandError(Exit.USAGE, f"{str(path)!r} is a directory.")
    if path.is_file() and not replace:
        raise CommandError(Exit.USAGE, f"{str(path)!r} exists. Add --force to replace it.")


@contextlib.contextmanager
def new_directory(path: Path, owned_like: Path) -> Iterator[Path]:
    """Gives a directory beside `path`, which takes its name only if all goes well."""
    path = _real(path)
    partial = Path(tempfile.mkdtemp(prefix="spillq-partial-", dir=path.parent))
    try:
        with ownership.kept(partial, owned_like):
            yield partial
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
            os.fsync(descriptor)
        _publish(Path(name), path)
    finally:
        Path(name).unlink(missing_ok=True)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it takes a loop of links


def _check_parent(path: Path) -> None:
    parent = _real(path).parent
    if not path.exists() and not parent.is_dir():
        raise CommandError(Exit.USAGE, f"There is no directory {str(parent)!r}.")


def _publish(partial: Path, path: Path) -> None:
    partial.replace(path)
    parent = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)
