"""A paging strategy in Python, and what its hooks are given."""

from __future__ import annotations

import enum
import threading
from dataclasses import dataclass
from typing import Any, Literal

from spillq._settings import _checks

MOST_LISTED = 1 << 20
UNLIMITED = 2**64 - 1
BODIES = ("embedded", "all", "none")
OUTCOMES: tuple[Literal["moved", "no room", "failed"], ...] = ("moved", "no room", "failed")


class Stage(enum.IntEnum):
    """Where a message is. Every stage is in order of id, which is the order of delivery."""

    DISK = 0
    ARRIVED = 1
    REQUEUED = 2
    HELD = 3
    Q1 = 4
    Q2 = 5
    Q3 = 6
    Q4 = 7


@dataclass(frozen=True, slots=True)
class StageSize:
    messages: int
    bodies: int
    embedded: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Activity:
    """What has happened since the last `rebalance`, in messages."""

    arrived: int
    requeued: int
    fetched: int
    settled: int
    dropped: int
    missed: int
    evicted: int
    target_lowered: bool


@dataclass(frozen=True, slots=True)
class Message:
    id: int
    seq: int
    size: int
    has_body: bool


@dataclass(frozen=True, slots=True)
class Moved:
    """A move may have got some way, whatever its outcome."""

    outcome: Literal["moved", "no room", "failed"]
    messages: int
    released: int
    freed: int


class Strategy:
    """Subclass this, override any of the hooks, and pass an instance as `paging=`.

    A hook that raises, or returns anything but None, is logged and never called again for that
    queue, which goes on as under v2.
    """

    batch: int = 256
    """`rebalance` waits until so many messages have come or gone."""

    keep_arrivals: bool = True
    """Whether new messages start in `Stage.ARRIVED`, with their bodies, or on disk."""

    embed_below: int = 0
    """The size under which a body counts as embedded."""

    def rebalance(self, pager: Pager, activity: Activity) -> None:
        """Runs at the start, and then by batch; sooner after an eviction or a lowered target."""

    def prefetch(self, pager: Pager, count: int) -> None:
        """A fetch of `count` messages is about to start, and may find some of them on disk."""

    def shed(self, pager: Pager, size: int) -> None:
        """Memory is short: free about `size` bytes, or the engine will soon evict the newest."""

    def settle(self, pager: Pager) -> None:
        """The program has called `page_out`."""


class Pager:
    """One queue, as a strategy sees it. It works only inside the hook that it was given to."""

    __slots__ = ("_ffi", "_native", "_thread", "queue")

    def __init__(self, ffi: Any, native: Any, queue: str) -> None:
        self._ffi = ffi
        self._native = native
        self._thread: int | None = threading.get_ident()
        self.queue = queue

    @property
    def _live(self) -> Any:
        if self._thread != threading.get_ident():
            raise RuntimeError("a Pager works only inside its hook, and in that hook's thread")
        return self._native

    @property
    def priority(self) -> int:
        """Each has its own stages, and a hook is for one of them."""
        return int(self._live.view.priority)

    @property
    def ram_target(self) -> int | None:
        """In bodies, from the controller or `set_ram_target`. A strategy may ignore it."""
        target: int = self._live.view.ram_target
        return None if target == UNLIMITED else target

    @property
    def memory_used(self) -> int:
        """By the stages of all queues."""
        return int(self._live.view.memory_used)

    @property
    def memory_limit(self) -> int:
        return int(self._live.view.memory_limit)

    def size(self, stage: Stage) -> StageSize:
        size = self._live.view.stages[Stage(stage)]
        return StageSize(size.messages, size.bodies, size.embedded, size.bytes)

    def list(
        self, stage: Stage, count: int = 1, *, newest_first: bool = False, ids: range | None = None
    ) -> tuple[Message, ...]:
        """Up to `count` messages from one end of the stage. Empty if the disk cannot be read."""
        count = min(_checks.count(count, "count", 0, MOST_LISTED), self.size(stage).messages)
        choice = self._ffi.new("sq_choice *", _choice(stage, count, newest_first, ids, 0))
        found = self._ffi.new("sq_message[]", count + 1)
        listed = max(0, self._live.list(self._live, choice, found))
        return tuple(Message(m.id, m.seq, m.size, m.has_body) for m in found[0:listed])

    def move(
        self,
        source: Stage,
        target: Stage,
        count: int | None = None,
        *,
        newest_first: bool = False,
        ids: range | None = None,
        min_size: int = 0,
        bodies: Literal["all", "embedded", "none"] = "all",
        until_freed: int | None = None,
    ) -> Moved:
        """Moves up to `count` messages, oldest first, to the disk or to one of Q1 to Q4.

        `bodies` says which of their bodies are in RAM afterwards.
        """
        request = {
            "from": _choice(source, count, newest_first, ids, min_size),
            "to": Stage(target),
            "bodies": BODIES.index(_checks.choice(bodies, "bodies", BODIES)),
        }
        if until_freed is not None:
            request["most_freed"] = _checks.size(until_freed, "until_freed", 1, UNLIMITED)
        moved = self._live.move(self._live, self._ffi.new("sq_move *", request))
        if moved.outcome >= len(OUTCOMES):
            raise ValueError(f"no move goes from {Stage(source).name} to {Stage(target).name}")
        return Moved(OUTCOMES[moved.outcome], moved.messages, moved.released, moved.freed)


def _choice(
    stage: Stage, count: int | None, newest_first: bool, ids: range | None, min_size: int
) -> dict[str, int]:
    choice = {
        "stage": Stage(stage),
        "newest_first": _checks.flag(newest_first, "newest_first"),
        "most": UNLIMITED if count is None else _checks.count(count, "count", 0, UNLIMITED),
        "min_size": _checks.size(min_size, "min_size", 0, 2**32 - 1),
    }
    if stage == Stage.DISK and (newest_first or min_size):
        raise ValueError("the disk is read oldest first, and with no min_size")
    if ids is None:
        return choice
    if not isinstance(ids, range) or ids.step != 1:
        raise TypeError("ids must be a range with a step of 1")
    first, end = (min(max(id, 1), UNLIMITED) for id in (ids.start, ids.stop))
    return choice | {"first_id": first, "end_id": end}
