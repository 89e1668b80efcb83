"""Opening a store, and what happens to one that is still open at exit."""

import atexit
import contextlib
import enum
import logging
import weakref
from typing import Any, Literal

from spillq._core import Engine, ManualClock
from spillq._data._errors import SpillqError, StoreClosedError
from spillq._settings import _checks
from spillq._store import Store

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
MAX_SIZE = 1 << 60

DEFAULT_MEMORY_BUDGET = 64 * MIB
DEFAULT_SEGMENT_SIZE = 8 * MIB
MIN_SEGMENT_SIZE = 4 * KIB
MIN_RING_SIZE = 64 * KIB
MAX_RING_SIZE = 8 * MIB
MIN_DISK_LIMIT = MIB
SEGMENTS_PER_DISK_LIMIT = 16

_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


class Role(enum.Enum):
    """Within spillq, what `shared` may be besides a flag. See sq_role."""

    GUEST = "guest"
    SERVER = "server"


def open(
    path: _checks.AnyPath,
    *,
    shared: bool = False,
    sync: Literal["background", "always"] = "background",
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    segment_size: int | None = None,
    clock: ManualClock | None = None,
    ring: bool = True,
    ring_size: int | None = None,
    background: bool = True,
    disk_limit: int | None = None,
    min_free_disk: int | None = None,
) -> Store:
    """Opens the store in the directory `path`, creating or recovering it as needed.

    With `shared`, any number of processes may have it open at once.
    """
    directory = _checks.directory(path)
    if clock is not None and not isinstance(clock, ManualClock):
        raise TypeError(f"clock must be a ManualClock or None, not {type(clock).__name__}")
    role = (
        shared.value
        if isinstance(shared, Role)
        else "member"
        if _checks.flag(shared, "shared")
        else None
    )
    if role and (clock is not None or background is False):
        raise ValueError("a store with shared=True needs the real clock, and background=True")
    options = engine_options(
        sync=sync,
        memory_budget=memory_budget,
        segment_size=segment_size,
        ring=ring,
        ring_size=ring_size,
        disk_limit=disk_limit,
        min_free_disk=min_free_disk,
    )
    options |= {"clock": clock, "background": _checks.flag(background, "background")}
    engine = Engine(directory, **options, role=role)
    try:
        store = Store(engine)
    except BaseException:
        # The traceback would keep the engine, and so its lock, for as long as the error is kept.
        with contextlib.suppress(SpillqError):
            engine.close()
        raise
    _engines.add(engine)
    return store


def engine_options(
    *,
    sync: str = "background",
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    segment_size: int | None = None,
    ring: bool = True,
    ring_size: int | None = None,
    disk_limit: int | None = None,
    min_free_disk: int | None = None,
) -> dict[str, Any]:
    """Those options of `open` that a cluster's node takes too, as an Engine wants them."""
    limit = _optional_size(disk_limit, "disk_limit", MIN_DISK_LIMIT)
    segment = _segment_size(segment_size, limit)
    return {
        "sync_always": _checks.choice(sync, "sync", ("background", "always")) == "always",
        "map_ring": _checks.flag(ring, "ring"),
        "memory_budget": _checks.size(memory_budget, "memory_budget", 1, MAX_SIZE),
        "segment_size": segment,
        "ring_size": _ring_size(ring_size, segment),
        "disk_limit": limit,
        "min_free_disk": _optional_size(min_free_disk, "min_free_disk", 0),
        "clock": None,
        "background": True,
    }


def ring_size_for(segment_size: int) -> int:
    return min(MAX_RING_SIZE, max(MIN_RING_SIZE, 1 << (segment_size.bit_length() - 1)))


def _ring_size(asked: int | None, segment_size: int) -> int:
    most = ring_size_for(segment_size)
    size = most if asked is None else _checks.size(asked, "ring_size", MIN_SEGMENT_SIZE, MAX_SIZE)
    return min(most, 1 << (size.bit_length() - 1))


def _optional_size(value: int | None, name: str, least: int) -> int:
    return 0 if value is None else _checks.size(value, name, least, MAX_SIZE)


def _segment_size(asked: int | None, disk_limit: int) -> int:
    if asked is None:
        return min(DEFAULT_SEGMENT_SIZE, disk_limit // SEGMENTS_PER_DISK_LIMIT or MAX_SIZE)
    size = _checks.size(asked, "segment_size", MIN_SEGMENT_SIZE, GIB)
    # The ring, the reserve, the segment being filled, one for acks, and the index.
    if 0 < disk_limit < 4 * size + MIN_DISK_LIMIT * 3 // 4:
        raise ValueError("disk_limit must be at least 4 times segment_size, and 768 KiB more")
    return size


@atexit.register
def _confirm_at_exit() -> None:
    """Syncs rather than closes, since other exit handlers and daemon threads may still run."""
    for engine in list(_engines):
        try:
            engine.sync()
        except StoreClosedError:
            pass
        except SpillqError as error:
            logging.getLogger("spillq").error("At exit: %s", error)
