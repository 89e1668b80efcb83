"""Keys, windows and transactions where the soak has found faults, each set up on purpose."""

import pytest

from crash import keys, model
from crash.model import Policy
from crash.operations import Driver
from crash.producer import Cancel, Posting, row
from crash.simulator import lib
from crash.test_known_faults import EVERY_CALL, both_rings, start


def named(queue, **options):
    return Posting([queue], [b""], key=1, key_use=lib.SQ_KEY_NAMES, **options)


def start_with_a_table(driver):
    driver.open()
    driver.create(model.TABLE)
    driver.take_up(driver.tables[0])
    return driver.tables[0]


@both_rings
@pytest.mark.parametrize("fault", [lib.SIM_KILL, lib.SIM_POWER_CUT])
def test_a_key_that_a_transient_message_took_over_does_not_go_back(fault, map_ring):
    with Driver(1, plan=EVERY_CALL, map_ring=map_ring, sync_always=True) as driver:
        (queue,) = start(driver)
        driver.post(named(queue))
        driver.post(named(queue, persistent=False))
        driver.crash(fault)
        driver.open()
        assert [message.tag for message in driver.queues[0].ready()] == [0]


def test_a_message_that_its_transaction_cancels_still_takes_its_key_over():
    with Driver(1, plan=EVERY_CALL) as driver:
        (queue,) = start(driver)
        driver.post(named(queue))
        assert driver.transact([named(queue), Cancel([queue], key=1)], [])
        assert driver.peek(queue, key=1)
        assert [message.tag for message in queue.ready()] == [0]


@pytest.mark.parametrize("dead_letters", [False, True])
@pytest.mark.parametrize(("step", "posts"), [("CANCEL", 2), ("CANCEL_IF_THERE", 3)])
def test_a_transaction_does_not_cancel_what_expires_as_it_is_judged(step, posts, dead_letters):
    with Driver(1, plan=EVERY_CALL) as driver:
        (queue,) = start(driver)
        driver.enqueue([queue], [b""] * 200)  # so the index need not grow, which means a new try
        driver.purge(queue)
        driver.configure(queue, Policy(dead_letters=dead_letters))
        driver.post(named(queue, ttl=1))
        driver.post(Posting([queue], [b""], ttl=1))
        driver.configure(queue, queue.policy._replace(overflow=model.REFUSE, max_length=2))
        driver.clock[0] += 1
        cancel = Cancel([queue], key=1, step=getattr(lib, f"SQ_{step}"))
        steps = [cancel, *[Posting([queue], [b""])] * posts]
        assert not driver.transact(steps, [])
        assert (queue.messages, len(driver.model.letters)) == ({}, 2 * dead_letters)


def test_a_transaction_takes_an_expired_row_to_be_absent():
    with Driver(1) as driver:
        table = start_with_a_table(driver)
        expired, cancel = row(table, b"key", ttl=0), Cancel([table], key=keys.key_of(b"key"))
        assert not driver.transact([expired, cancel], [])
        assert driver.post(expired)
        assert not driver.transact([cancel], [])
        assert driver.transact([expired, row(table, b"key", key_use=lib.SQ_KEY_IF_ABSENT)], [])


def test_a_window_without_a_message_may_not_use_the_reserve():
    with Driver(1) as driver:
        (queue,) = start(driver)
        driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)
        while driver.enqueue([queue], [bytes(1000)]):
            pass
        for key in range(1, 1000):
            steps = [named(queue, window=9)._replace(key=key), Cancel([queue], key=key)]
            if not driver.transact(steps, []):
                break
        assert len(queue.windows) < 20
