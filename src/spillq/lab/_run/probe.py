"""What the lab looks at in an engine, beyond what a `Contender` must show."""

import contextlib
from typing import NamedTuple

from spillq.lab._contender import Contender
from spillq.lab._run.model import Figures

UPKEEP_INTERVAL = 0.005  # seconds; spillq starts a group commit within as long


class QueueState(NamedTuple):
    ready: int
    ready_bytes: int | None = None
    oldest_age: float | None = None
    stages: tuple[int, ...] | None = None
    ram_target: int | None = None
    page_ins: int | None = None
    page_outs: int | None = None


class Usage(NamedTuple):
    disk_bytes: int
    memory_bytes: int | None = None


class Probe:
    """As it is, it suits any contender. The lab's own engines show more."""

    def __init__(self, engine: Contender) -> None:
        self.engine = engine

    def queue_state(self, queue: int) -> QueueState:
        return QueueState(self.engine.length(queue))

    def usage(self) -> Usage:
        size = 0
        for path in self.engine.setup.directory.rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # The engine may have just deleted it.
                size += path.stat().st_blocks * 512
        return Usage(size)

    def counters(self) -> Figures:
        """Since the engine was opened."""
        return {}

    def set_ram_target(self, count: int | None) -> None:
        """Only a strategy of spillq's has one."""

    def unmap(self) -> None:
        """Lets go of mapped pages, which the kernel would not otherwise drop from its cache."""

    def check(self) -> None:
        """Raises `RunError` if the engine has carried on after a failure."""
