"""A store's files are private, so those that root makes would lock the store's own user out."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def kept(directory: Path, like: Path) -> Iterator[None]:
    """At the end, what root has in `directory` goes to the owner of `like`, if that exists."""
    owner = _owner_of(like) if os.geteuid() == 0 else None
    try:
        yield
    finally:
        if owner is not None and owner.st_uid != 0:
            _hand_over(directory, owner, itself=directory != like)


def _owner_of(store: Path) -> os.stat_result | None:
    """The directory may be a volume's, which the store's user can only write to."""
    for path in (store / "spillq.root", store / "spillq.index", store):
        with contextlib.suppress(FileNotFoundError):
            return path.stat()
    return None


def _hand_over(directory: Path, owner: os.stat_result, *, itself: bool) -> None:
    for file in [*directory.glob("spillq.*"), *directory.glob("*.seg")]:
        with contextlib.suppress(FileNotFoundError):  # the store may be in use again
            _give(file, owner)
    if itself:
        os.chown(directory, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _give(file: Path, owner: os.stat_result) -> None:
    """The owner can put links in the directory, and must not be given what they lead to."""
    if file.is_symlink():
        return
    descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_uid == 0:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
    finally:
        os.close(descriptor)
