"""The bound on bytes read back, against a search of every choice and against real strategies."""

import functools
import itertools
import random

import numpy as np
import pytest
from lab_tools import run_here
from store_tools import KIB

from spillq.lab._run import optimum
from spillq.lab._run.journal import DELIVERED, LET_GO, SENT, TAKEN
from spillq.lab._workload import definition


def bound_of(events, sizes, room):
    rows = np.array([(kind, body, 0, 0, sizes[body]) for kind, body in events], np.int64)
    return optimum.bound(rows, room)["least_page_in_bytes"]


def best_by_search(events, sizes, room):
    """After each event, any set of the bodies in hand that fits may stay."""

    @functools.cache
    def best(at, kept):
        if at == len(events):
            return 0
        kind, body = events[at]
        in_hand = kept | {body}
        choices = (
            frozenset(choice)
            for count in range(len(in_hand) + 1)
            for choice in itertools.combinations(in_hand, count)
            if sum(sizes[each] for each in choice) <= room
        )
        cost = sizes[body] * (kind == DELIVERED and body not in kept)
        return cost + min(best(at + 1, choice) for choice in choices)

    return best(0, frozenset())


@pytest.mark.parametrize("equal", [True, False])
def test_it_is_the_optimum_for_equal_sizes_and_never_above_it(equal):
    chance, exact = random.Random(1), []
    for _ in range(60):
        bodies = chance.choices(range(5), k=14)
        events = [(DELIVERED if x in bodies[:at] else SENT, x) for at, x in enumerate(bodies)]
        sizes = [3 if equal else chance.randint(1, 6) for _ in range(5)]
        room = 3 * chance.randint(0, 3)
        bound, best = bound_of(events, sizes, room), best_by_search(events, sizes, room)
        assert bound <= best
        exact.append(bound == best)
    assert all(exact) == equal


def test_a_body_takes_no_room_while_a_consumer_holds_it():
    events = [(SENT, 0), (TAKEN, 0), (SENT, 1), (DELIVERED, 1), (DELIVERED, 0), (LET_GO, 0)]
    assert bound_of([*events, (DELIVERED, 0)], [10, 10], 10) == 0
    assert bound_of([*events, (DELIVERED, 0)], [10, 10], 0) == 30


@pytest.mark.parametrize("name", ["burst", "fanout", "requeue-storm", "mixed-ttl"])
def test_no_strategy_reads_less_or_takes_more_than_the_budget(tmp_path, name):
    workload = definition.scaled(definition.load(name), length=0.2, load=0.15)
    for strategy in ("v1", "trickle", "v2"):
        run = run_here(tmp_path, workload, strategy, budget=256 * KIB, keeps_history=True)
        least = optimum.bound(run.rows, 256 * KIB)
        assert 0 < least["least_page_in_bytes"] <= run.bytes_read
        assert least["least_misses"] <= run.misses <= run.page_ins
        assert run.peak_memory_bytes <= 256 * KIB
