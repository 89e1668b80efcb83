"""Dead letters through repacks, and on a full or damaged disk, set up on purpose."""

from crash.model import Policy
from crash.operations import Driver
from crash.producer import Posting
from crash.simulator import ffi, lib
from crash.test_known_faults import EVERY_CALL, compact, drain, first_segment, start

DOOMING = Policy(dead_letters=True)


def fill_the_disk(driver):
    driver.disk.plan.capacity = lib.sim_disk_used(driver.disk)


def scatter(driver, queue, count):
    """No two have consecutive ids, so each needs an outbox entry of its own once it has expired."""
    for _ in range(count // 500):
        assert driver.transact([Posting([queue], [b""], ttl=1), Posting([], [b""])] * 500, [])


def sweep_unjudged(driver):
    """Returns how many expired. The model would take too long over each small step."""
    assert lib.sq_store_sweep(driver.store, 10**6, driver.number, driver.call) == lib.SQ_OK
    return driver.number[0]


def drop_letters(driver, count):
    letter, nowhere = ffi.new("sq_dead_letter *"), (ffi.NULL, 0, [ffi.NULL, 0], ffi.NULL)
    for _ in range(count + 1):
        assert lib.sq_dead_letter_next(driver.store, letter, driver.call) == lib.SQ_OK
        assert lib.sq_dead_letter_move(driver.store, letter, *nowhere, driver.call) == lib.SQ_OK
    assert not letter.queue


def test_a_letter_keeps_one_payload_and_its_history_through_a_repack_and_any_crash():
    sent = [bytes([number]) * 300 for number in range(6)]
    with Driver(5, segment_size=16384) as driver:
        source, passing, *targets = start(driver, queues=4)
        driver.configure(source, DOOMING)
        for body in sent:
            driver.enqueue([source], [body])
            driver.enqueue([passing], [b"w" * 12_000])
            driver.settle(source, [driver.fetch(source, 1)[0].id], lib.SQ_REJECT)
            driver.move_letter(targets, b"history")
        drain(driver, passing)

        driver.disk.plan = EVERY_CALL
        compact(driver)

        assert driver.stats().live_bytes == len(sent) * (300 + len(b"history"))
        assert driver.stats().segments <= 2
        assert driver.tally["during repack"] >= 10
        driver.crash(lib.SIM_POWER_CUT)
        driver.open()
        assert [drain(driver, queue) for queue in driver.queues] == [[], [], sent, sent]


def test_a_replay_needs_no_room_for_the_outbox_of_letters_that_have_moved():
    with Driver(1, segment_size=1 << 20, memory_budget=1 << 24) as driver:
        (queue,) = start(driver)
        driver.configure(queue, DOOMING)
        driver.enqueue([queue], [b"round and round"])
        driver.checkpoint()
        for _ in range(8000):
            driver.settle(queue, [driver.fetch(queue, 1)[0].id], lib.SQ_REJECT)
            assert driver.move_letter([queue], b"")
        fill_the_disk(driver)
        driver.crash(lib.SIM_KILL)

        driver.open()

        assert driver.stats().replayed_frames == 3 * 8000
        assert drain(driver, *driver.queues) == [b"round and round"]


def test_outbox_leave_a_full_disk_the_pages_that_a_drain_needs():
    with Driver(2, segment_size=1 << 20, memory_budget=1 << 24) as driver:
        source, other = start(driver, queues=2)
        driver.configure(source, DOOMING)
        scatter(driver, source, 12_000)
        driver.post(Posting([other], [b"other"] * 2000))
        driver.post(Posting([other], [b"due"], ttl=2))
        driver.checkpoint()
        fill_the_disk(driver)
        driver.clock[0] += 2

        assert 1 < sweep_unjudged(driver) < 12_000

        lengths = driver.number, ffi.new("uint64_t *")
        assert lib.sq_queue_length(driver.handles[other], *lengths, driver.call) == lib.SQ_OK
        assert driver.number[0] == 2000, "the queue that waits has held up the other's expiry"


def test_a_sweep_that_had_no_room_for_outbox_goes_on_once_the_letters_have_moved():
    with Driver(3, segment_size=1 << 20, memory_budget=1 << 24) as driver:
        (queue,) = start(driver)
        driver.configure(queue, DOOMING)
        scatter(driver, queue, 6000)
        driver.checkpoint()
        fill_the_disk(driver)
        driver.clock[0] += 2
        rounds = []

        while expired := sweep_unjudged(driver):
            drop_letters(driver, expired)
            rounds.append(expired)

        assert sum(rounds) == 6000 > rounds[0]


def test_a_key_replaces_a_message_that_has_been_set_aside():
    """Or else both would be ready after a reopen."""
    with Driver(4) as driver:
        (queue,) = start(driver)
        driver.post(Posting([queue], [b"old"], key=1))
        driver.enqueue([queue], [b"f" * 9000])
        driver.sync()
        with first_segment(driver) as segment:
            segment.write(b"bad", segment.read().index(b"old"))
        limits, taken = ffi.new("sq_fetch_limits *", [1]), ffi.new("sq_deliveries *")
        assert lib.sq_fetch(driver.handles[queue], limits, taken, driver.call) == lib.SQ_CORRUPT
        queue.set_aside(driver.call.message_id)

        driver.post(Posting([queue], [b"new"], key=1))

        assert driver.tally["coalesced"] == 1
