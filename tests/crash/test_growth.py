"""The log's files grow and shrink, and a closed store reopens, with a crash at every I/O call."""

import pytest

from crash.operations import Driver
from crash.simulator import lib
from crash.test_known_faults import EVERY_CALL, both_rings, compact, drain, start

LEAST, FULL = 4096, 32768
SIZES = {"initial_size": LEAST, "segment_size": FULL, "ring_size": FULL}


def fill_to_full_size(driver):
    """Returns the sizes that the ring has had."""
    sizes = {driver.ring_size()}
    while driver.ring_size() < FULL:
        assert driver.enqueue(driver.queues, [driver.random.randbytes(1300)])
        sizes.add(driver.ring_size())
    return sizes


@both_rings
@pytest.mark.parametrize("shrink", [compact, Driver.reopen], ids=["compact", "reopen"])
def test_no_crash_in_growing_or_shrinking_loses_anything(map_ring, shrink):
    with Driver(1, plan=EVERY_CALL, map_ring=map_ring, **SIZES) as driver:
        (queue,) = start(driver)
        assert len(fill_to_full_size(driver)) >= 3
        driver.enqueue([queue], [b"kept"])
        *others, _ = driver.fetch(queue, 99)
        driver.settle(queue, [message.id for message in others])

        shrink(driver)

        assert driver.ring_size() == LEAST
        assert max(fill_to_full_size(driver)) == FULL
        assert min(driver.tally["kills"], driver.tally["power cuts"]) > 100


@both_rings
@pytest.mark.parametrize("room", range(0, 12 * FULL, 3 * FULL // 2))
def test_a_disk_that_fills_at_any_size_drains(map_ring, room):
    with Driver(2, map_ring=map_ring, **SIZES) as driver:
        (queue,) = start(driver)
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk) + room
        stored = 0
        while driver.enqueue([queue], [b"m" * 1300]):
            stored += 1
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        driver.crash(lib.SIM_KILL)
        driver.open()

        assert len(drain(driver, *driver.queues, batch=1)) == stored > 0
        assert driver.enqueue(driver.queues, [b"later"])


@pytest.mark.parametrize("seed", range(8))
def test_calls_that_fail_amid_growth_lose_nothing(seed):
    with Driver(seed, **SIZES) as driver:
        start(driver)
        driver.disk.plan = {"crash_odds": 4, "failure_odds": 8}
        for _ in range(60):
            driver.enqueue(driver.queues, [driver.random.randbytes(1300)])
        driver.disk.plan = {"crash_odds": 0}
        driver.reopen()
        assert driver.tally["failed calls"] > 0
        assert driver.ring_size() > LEAST
