"""What passes between the lab's processes, and into results.json."""

from typing import Literal

from msgspec import Struct

from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay, TraceFacts

BASELINE = "lmdb"
STAGES = ("q1", "q2", "delta", "q3", "q4")

Figures = dict[str, float | None]


class Settings(Struct, frozen=True):
    strategies: dict[str, str]  # label: what was asked for
    budgets: tuple[int, ...]
    repeats: int
    seed: int
    sync: Literal["background", "always"]
    cold: bool
    virtual: bool
    trace: TraceFacts | None


class Job(Struct, frozen=True):
    """All that one run's process is told."""

    workload: Workload
    replay: Replay | None
    strategy: str
    budget: int | None
    seed: int
    sync: Literal["background", "always"]
    cold: bool
    virtual: bool
    directory: bytes


class Sample(Struct):
    """The state of the store at one time, summed over its queues."""

    seconds: float
    ready: int
    backlog_bytes: int
    oldest_age: float
    stages: tuple[int, ...] | None
    disk_bytes: int
    page_ins: int | None
    page_outs: int | None
    rss_bytes: int | None
    anonymous_bytes: int | None


class Observed(Struct):
    """What one run's process hands back, apart from its journal of calls."""

    origin: int
    figures: Figures
    samples: list[Sample]
    refilled: int  # Put on the queues after the run, with no time to live.


class Latency(Struct):
    histogram: str  # HdrHistogram's V2 encoding, of nanoseconds
    # By window of intended time. Windows in which nothing was due are left out.
    seconds: list[float]
    p99: list[float]
    max: list[float]


class Run(Struct):
    workload: str
    strategy: str
    budget: int | None
    repeat: int
    seed: int
    error: str | None = None
    warnings: list[str] = []
    dismissed: bool = False  # The strategy was, in this run or in another.
    figures: Figures = {}
    latency: dict[str, Latency] = {}
    samples: list[Sample] = []


class Results(Struct):
    format: int
    started: str
    command: str
    machine: dict[str, str | int | float | None]
    settings: Settings
    workloads: list[Workload]
    planned_runs: int  # More than there are, if it was interrupted.
    runs: list[Run]

    @property
    def interrupted(self) -> bool:
        return len(self.runs) < self.planned_runs
