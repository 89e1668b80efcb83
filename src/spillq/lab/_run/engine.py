"""What the lab asks of a store. Queues go by number."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from spillq.lab._run.model import Figures

UPKEEP_INTERVAL = 0.01  # seconds; spillq starts a group commit within as long


class Delivery(Protocol):
    @property
    def body(self) -> bytes: ...


class QueueState(NamedTuple):
    ready: int
    ready_bytes: int
    oldest_age: float
    stages: tuple[int, ...] | None


class Usage(NamedTuple):
    disk_bytes: int
    page_ins: int | None
    page_outs: int | None


class Engine(Protocol):
    wants_upkeep: bool

    def publish(self, queue: int, body: memoryview, ttl: float | None) -> int:
        """Returns the id. `queue` may be EVERY_QUEUE."""

    def fetch(self, queue: int, count: int) -> Sequence[Delivery]: ...
    def ack(self, queue: int, deliveries: Any) -> None: ...
    def requeue(self, queue: int, deliveries: Any) -> None: ...
    def length(self, queue: int) -> int: ...
    def set_ram_target(self, count: int | None) -> None: ...

    def confirmed(self) -> int:
        """The highest id that is on disk."""

    def upkeep(self) -> None:
        """Work that the store has no thread for."""

    def sync(self) -> None: ...

    def unmap(self) -> None:
        """Lets go of mapped pages, which the kernel would not otherwise drop from its cache."""

    def queue_state(self, queue: int) -> QueueState: ...
    def usage(self) -> Usage: ...

    def counters(self) -> Figures:
        """Since it was opened."""

    def census(self) -> tuple[int, int]:
        """The messages that it holds, ready or unacked, and those that have expired."""

    def check(self) -> None:
        """Raises `RunError` if the store has carried on after a failure."""
