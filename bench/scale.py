"""How large the work is, and the messages that it is made of."""

import random
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")

KIB = 1 << 10
MIB = 1 << 20
BODY_SIZE = 256
BATCH = 1000


@dataclass(frozen=True)
class Scale:
    rounds: int
    few_rounds: int  # for work that is slow to set up, or that has no target
    round_seconds: float
    standing_backlog: int
    burst: int
    backlogs: tuple[int, int]
    kills: int
    most_cycles_before_kill: int
    sweep_backlog: int
    pinning_batches: int
    settle_seconds: float
    bindings: int
    broker_seconds: float
    shared_bodies: int
    timed_enqueues: int
    deepest_backlog: int
    idle_queues: int
    pending_requests: tuple[int, int]
    stall_rounds: int
    bytes_paged: int
    largest_body: int
    largest_batch: int
    widest_fanout: int
    expiry_seconds: float


FULL = Scale(
    rounds=9,
    few_rounds=3,
    round_seconds=0.6,
    standing_backlog=100_000,
    burst=300_000,
    backlogs=(1_000_000, 10_000_000),
    kills=7,
    most_cycles_before_kill=400_000,
    sweep_backlog=3_000_000,
    pinning_batches=250,
    settle_seconds=2,
    bindings=100_000,
    broker_seconds=4,
    shared_bodies=200,
    timed_enqueues=200_000,
    deepest_backlog=100_000_000,
    idle_queues=100_000,
    pending_requests=(1_000_000, 10_000_000),
    stall_rounds=5,
    bytes_paged=128 * MIB,
    largest_body=64 * MIB,
    largest_batch=1_000_000,
    widest_fanout=100_000,
    expiry_seconds=2,
)

# A comparison with another commit repeats this many times over, so its backlogs are smaller.
ONE_ROUND = replace(
    FULL,
    rounds=1,
    few_rounds=1,
    stall_rounds=1,
    kills=2,
    backlogs=(1_000_000, 2_000_000),
    deepest_backlog=5_000_000,
    pending_requests=(20_000, 200_000),
    broker_seconds=2,
)

QUICK = Scale(
    rounds=2,
    few_rounds=1,
    round_seconds=0.01,
    standing_backlog=2_000,
    burst=3_000,
    backlogs=(2_000, 20_000),
    kills=2,
    most_cycles_before_kill=4_000,
    sweep_backlog=100_000,
    pinning_batches=5,
    settle_seconds=0.1,
    bindings=1_000,
    broker_seconds=0.02,
    shared_bodies=4,
    timed_enqueues=2_000,
    deepest_backlog=100_000,
    idle_queues=1_000,
    pending_requests=(200, 2_000),
    stall_rounds=1,
    bytes_paged=4 * MIB,
    largest_body=4 * MIB,
    largest_batch=10_000,
    widest_fanout=1_000,
    expiry_seconds=1,
)


def in_order(choices: Iterable[T], turn: int) -> list[T]:
    """In each round a different one goes first."""
    order = list(choices)
    first = turn % len(order)
    return order[first:] + order[:first]


def in_turns(choices: Collection[T], rounds: int) -> Iterator[tuple[int, T]]:
    return ((turn, choice) for turn in range(rounds) for choice in in_order(choices, turn))


def make_bodies(count: int = BATCH, size: int = BODY_SIZE) -> list[bytes]:
    """Distinct and incompressible, and the same in every process."""
    generator = random.Random(size)
    return [generator.randbytes(size) for _ in range(count)]
