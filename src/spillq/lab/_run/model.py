"""What passes between the lab's processes, and into results.json."""

from typing import Literal

from msgspec import Struct

from spillq.lab._disk import Disk
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay, TraceFacts

BASELINE = "lmdb"
OPTIMAL = "optimal"
STAGES = ("q1", "q2", "delta", "q3", "q4")

Figures = dict[str, int | float | None]  # With `int` named, a count is not decoded as a float.
Value = bool | int | float | str


class Variant(Struct, frozen=True):
    """One of the strategies that a sweep has made of another."""

    of: str
    parameters: dict[str, Value]


class Settings(Struct, frozen=True):
    strategies: dict[str, str]  # label: what was asked for
    budgets: tuple[int, ...]
    repeats: int
    seed: int
    sync: Literal["background", "always"]
    cold: bool
    virtual: bool
    trace: TraceFacts | None
    disk: Disk | None = None
    variants: dict[str, Variant] = {}
    without_budget: tuple[str, ...] = ()  # The labels of engines that take none.
    chosen_budgets: dict[str, tuple[int, ...]] = {}  # By workload, if none were asked for.

    def budgets_of(self, workload: str) -> tuple[int, ...]:
        return self.chosen_budgets.get(workload, self.budgets)

    @property
    def times_calls(self) -> bool:
        return self.disk is not None or not self.virtual


class Provenance(Struct, frozen=True):
    """All but the commit are SHA-256 hashes."""

    commit: str | None
    spillq: str
    strategies: dict[str, str]
    workloads: dict[str, str]
    trace: str | None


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
    disk: Disk | None = None
    keeps_history: bool = False  # for the optimum


class Sample(Struct):
    """The state of the store at one time, summed over its queues."""

    seconds: float
    ready: int
    backlog_bytes: int | None
    oldest_age: float | None
    stages: tuple[int, ...] | None
    ram_target: int | None
    page_ins: int | None
    page_outs: int | None
    disk_bytes: int
    memory_bytes: int | None
    rss_bytes: int | None
    anonymous_bytes: int | None


class Observed(Struct):
    """What one run's process hands back, apart from its journal of calls."""

    origin: int
    figures: Figures
    samples: list[Sample]
    refilled: int  # Put on the queues after the run, with no time to live.
    is_timed: bool  # Whether its calls took time.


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
    provenance: Provenance
    settings: Settings
    workloads: list[Workload]
    planned_runs: int  # More than there are, if it was interrupted.
    runs: list[Run]

    @property
    def interrupted(self) -> bool:
        return len(self.runs) < self.planned_runs
