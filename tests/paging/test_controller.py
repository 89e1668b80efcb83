"""The RAM-duration controller, against figures worked out from its rules."""

import contextlib
import math

import pytest
from paging_tools import stages
from store_tools import KIB, MIB, wait_until

import spillq

BUDGET = 16 * MIB


@pytest.fixture
def store(open_store):
    return open_store(memory_budget=BUDGET)


def fill(store, name, count, size):
    queue = store.declare_queue(name, paging="v1")
    queue.enqueue_many([bytes(size)] * count, persistent=False)
    return queue


def after(store, clock, seconds):
    clock.advance(seconds)
    store.sweep()


@pytest.mark.parametrize(("size", "extra"), [(10 * KIB, 1), (15_900, 0)])
def test_the_target_follows_the_reports_and_the_memory_in_use(store, clock, size, extra):
    queue = fill(store, "q", 1000, size)
    used = store.stats().cache_bytes / BUDGET
    assert (0.5 <= used < 0.95) == extra
    after(store, clock, 5)  # the first report, which the monitor then sees
    rate = 0.5 * 1000 / 5
    desired = (1000 / (4 * rate) + extra) / used
    assert queue.stats().ram_target is None, "a report below the desired duration is not sent one"
    after(store, clock, 1)  # going idle, it reports again and gets its answer
    rate *= 0.5 ** (1 / 5)
    target = math.floor(desired * rate)
    assert queue.stats().ram_target == target
    assert stages(queue) == (target, 1000 - target, 0, 0, 0)


def test_a_fall_goes_at_once_to_the_queues_above_it(store, clock):
    slow, fast = fill(store, "slow", 1000, 12 * KIB), fill(store, "fast", 0, 0)
    for _ in range(10):
        fast.enqueue_many([b""] * 100, persistent=False)
        fast.ack_many(fast.fetch_many(100))
    used = store.stats().cache_bytes / BUDGET
    after(store, clock, 5)
    desired = (1000 / (4 * 100) + 0 + 1) / 2 / used
    assert slow.stats().ram_target == math.floor(desired * 100)
    assert fast.stats().ram_target is None
    after(store, clock, 1)
    assert fast.stats().ram_target == math.floor(desired * 4 * 100 * 0.5 ** (1 / 5))


def test_there_is_no_target_below_half_of_the_budget(store, clock):
    queue = fill(store, "q", 1000, 7 * KIB)
    for _ in range(10):
        after(store, clock, 2.5)
        assert queue.stats().ram_target is None


def is_given_a_target(store, clock):
    queue = fill(store, "q", 1000, 12 * KIB)
    after(store, clock, 5)
    after(store, clock, 1)
    return queue.stats().ram_target is not None


@pytest.mark.parametrize("short", [True, False])
def test_there_is_no_target_below_min_free_disk(open_store, clock, short):
    with open_store() as store:
        store.declare_queue("q", paging="v1")
    store = open_store(memory_budget=BUDGET, min_free_disk=2**59 if short else 1)
    assert is_given_a_target(store, clock) != short


@pytest.mark.parametrize("short", [True, False])
def test_there_is_no_target_at_disk_limit(open_store, clock, short):
    store = open_store(memory_budget=BUDGET, disk_limit=8 * MIB, segment_size=256 * KIB)
    store.declare_queue("q", paging="v1")
    ballast = store.declare_queue("ballast")
    with contextlib.suppress(spillq.DiskFullError):
        while short:
            ballast.enqueue(bytes(20 * KIB))
    assert is_given_a_target(store, clock) != short


def test_the_target_is_lifted_once_memory_is_free(store, clock):
    queue = fill(store, "q", 1000, 12 * KIB)
    targets = []
    for _ in range(12):
        after(store, clock, 2.5)
        targets.append(queue.stats().ram_target)
        queue.ack_many(queue.fetch_many(50))
    assert any(targets)
    assert targets[-1] is None


def test_an_idle_queue_keeps_its_last_report(store, clock):
    fill(store, "idle", 1000, 1 * KIB)
    after(store, clock, 5)
    after(store, clock, 1)
    last_report = 1000 / (4 * 100 * 0.5 ** (1 / 5))
    for _ in range(10):
        after(store, clock, 5)

    growing = fill(store, "growing", 1000, 12 * KIB)
    used = store.stats().cache_bytes / BUDGET
    after(store, clock, 5)
    after(store, clock, 1)
    desired = (last_report + 1000 / (4 * 100) + 1) / 2 / used
    assert growing.stats().ram_target == math.floor(desired * 100 * 0.5 ** (1 / 5))


@pytest.mark.parametrize("way", ["expired", "dropped", "cancelled", "purged"])
def test_messages_that_leave_unfetched_count_as_out_unless_purged(store, clock, way):
    queue = store.declare_queue("q", paging="v1")
    extra = queue.enqueue_many([b""] * 500, ttl=0 if way == "expired" else None, persistent=False)
    match way:
        case "expired":
            queue.sweep()
        case "dropped":
            queue.configure(max_length=1000)
        case "cancelled":
            assert all(map(queue.cancel, extra))
        case "purged":
            queue.purge()
    queue.enqueue_many([bytes(12 * KIB)] * 1000, persistent=False)
    assert getattr(queue.stats(), way) == 500
    used = store.stats().cache_bytes / BUDGET
    after(store, clock, 5)
    after(store, clock, 1)
    rate = 0.5 * (1500 if way == "purged" else 2000) / 5
    desired = (1000 / (4 * rate) + 1) / used
    assert queue.stats().ram_target == math.floor(desired * rate * 0.5 ** (1 / 5))


@pytest.mark.parametrize("pinned", [None, 2000])
def test_a_pinned_target_is_left_alone(store, clock, pinned):
    queue = fill(store, "q", 1000, 12 * KIB)
    queue.set_ram_target(pinned)
    for _ in range(6):
        after(store, clock, 2.5)
        assert (queue.stats().ram_target, stages(queue)[0]) == (pinned, 1000)


def test_with_the_real_clock_it_runs_unasked(open_store):
    queue = fill(open_store(memory_budget=BUDGET, clock=None), "q", 1000, 12 * KIB)
    # Only a queue with traffic reports, and so gets an answer.
    wait_until(lambda: queue.enqueue(b"", persistent=False) and queue.stats().ram_target)
