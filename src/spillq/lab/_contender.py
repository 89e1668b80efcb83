"""What the lab and the benchmarks ask of a queue engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import spillq


@dataclass(frozen=True)
class Setup:
    """What an engine is opened for. With sync="asked" it syncs only in `Contender.sync`."""

    directory: Path
    queues: int = 1
    sync: Literal["background", "always", "asked"] = "background"
    persistent: bool = True
    budget: int | None = None
    expires: bool = False
    max_priority: int = 0
    clock: spillq.ManualClock | None = None


class Contender(ABC):
    """A set of numbered queues in `setup.directory`, which may hold what a killed process left.

    Its methods are called one at a time.
    """

    takes_budget: ClassVar[bool] = False
    has_ttl: ClassVar[bool] = False
    has_priorities: ClassVar[bool] = False

    wants_upkeep = False
    """Whether `upkeep` is to be called."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def enqueue(self, queue: int, body: memoryview, ttl: float | None, priority: int) -> int:
        """Returns an id that is higher than all before it. `body` is reused after the call."""

    @abstractmethod
    def fetch(self, queue: int, count: int) -> Sequence[Any]:
        """Up to `count` deliveries, each with a `body`. Fewer means that the queue is empty."""

    @abstractmethod
    def ack(self, queue: int, deliveries: Sequence[Any]) -> None: ...

    @abstractmethod
    def requeue(self, queue: int, deliveries: Sequence[Any]) -> None: ...

    @abstractmethod
    def length(self, queue: int) -> int:
        """The number of ready messages."""

    @abstractmethod
    def sync(self) -> None:
        """Returns once all that was enqueued is on disk."""

    def fanout(self, body: memoryview, ttl: float | None, priority: int) -> int:
        """Puts the message on every queue."""
        return max(self.enqueue(queue, body, ttl, priority) for queue in range(self.setup.queues))

    def confirmed(self) -> int:
        """The highest id that is on disk, or 0 if the engine cannot tell."""
        return 0

    def expired(self) -> int:
        """How many messages have expired since the open."""
        return 0

    def upkeep(self) -> None:  # noqa: B027
        """Does the work that the engine has no thread for, every few milliseconds."""

    def close(self) -> None:  # noqa: B027
        """The lab never calls this, since it ends each run with a kill."""
