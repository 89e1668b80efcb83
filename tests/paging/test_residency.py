"""What is really in RAM, and what really reaches the disk."""

import pytest
from child_process import run
from paging_tools import Erratic, check_stages, stages
from store_tools import KIB, MIB, bodies, body_for, copies_in_log, drain, flip_bit, locate, numbered

import spillq


def traffic(store):
    stats = store.stats()
    return stats.appended_bytes, stats.bytes_written, stats.fsyncs, stats.index_bytes


@pytest.mark.parametrize("durable", [True, False])
def test_a_transient_message_touches_nothing_while_it_is_in_ram(open_store, clock, durable):
    store = open_store(background=False)
    queue = store.declare_queue("q", paging="v1", durable=durable)
    store.sync()
    before, sent = traffic(store), numbered(40_000, 10)
    for _ in range(4):  # more changes than would bring on a checkpoint
        queue.enqueue_many(sent, persistent=not durable)
        queue.enqueue(b"expires", persistent=not durable, ttl=1)
        queue.cancel(queue.enqueue(b"cancelled", persistent=not durable))
        queue.requeue_many(queue.fetch_many(1000))
        clock.advance(1)
        assert store.sweep() == 1
        assert drain(queue) == sent
    assert traffic(store) == before
    assert store.stats().page_ins == store.stats().page_outs == 0


def test_it_is_written_when_it_is_paged_out_and_is_gone_after_a_reopen(store, path, reopen):
    queue = store.declare_queue("q", paging="v1")
    sent = numbered(10, 5000)
    queue.enqueue_many(sent, persistent=False)
    queue.enqueue(b"stays")
    queue.set_ram_target(5)
    store.compact()
    store.backup(copy := path.with_name("copy"))
    assert [copies_in_log(copy, body) for body in sent] == [0] * 5 + [1] * 5
    assert bodies(queue.browse()) == [*sent, b"stays"]
    store = reopen(store)
    assert drain(store.queues["q"]) == [b"stays"]
    store.compact()
    assert store.stats().live_bytes == 0


def test_a_body_in_ram_is_not_read_and_one_paged_out_is(open_store):
    store = open_store(ring=False)
    queue = store.declare_queue("q", paging="v1")
    sent = numbered(100, 20 * KIB)
    queue.enqueue_many(sent)
    held = queue.fetch_many(50)
    assert (queue.stats().page_ins, store.stats().bytes_read < 20 * KIB) == (0, True)
    assert queue.stats().resident_bytes > 100 * 20 * KIB
    queue.set_ram_target(0)
    assert queue.stats().page_outs == 100
    assert queue.stats().resident_bytes < 20 * KIB
    assert bodies(held) + drain(queue) == sent
    assert queue.stats().page_ins == 50
    assert store.stats().bytes_read >= 50 * 20 * KIB


def test_an_embedded_body_stays_until_delta_and_comes_back_with_its_segment(store):
    queue = store.declare_queue("q", paging=spillq.V1(segment_entries=100))
    queue.enqueue_many(numbered(5000), persistent=False)
    queue.set_ram_target(0)
    assert stages(queue) == (0, 100, 4900, 0, 0)
    assert queue.stats().page_outs == 4900
    queue.fetch_many(99)
    assert queue.stats().page_ins == 0
    queue.fetch()
    assert queue.stats().page_ins == 100


def test_paging_out_gives_the_memory_back_to_the_system(path):
    def measure(path):
        def resident():
            with open("/proc/self/statm") as figures:  # noqa: PTH123
                return int(figures.read().split()[1]) * 4 * KIB

        with spillq.open(path, memory_budget=256 * MIB, ring=False) as store:
            queue = store.declare_queue("q", paging="v1")
            for _ in range(16_000):
                queue.enqueue(bytes(5000), persistent=False)
            full = resident()
            queue.set_ram_target(0)
            print((full - resident()) // MIB)

    assert int(run(measure, path)) > 60


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("size", [2000, 100 * KIB])
def test_a_fanout_is_one_copy_in_ram_and_on_disk(store, size, persistent):
    queues = [store.declare_queue(f"q{number}", paging="v1") for number in range(20)]
    sent, once = numbered(100, size), 100 * size
    empty = store.stats().cache_bytes
    for body in sent:
        store.fanout(queues, body, persistent=persistent)
    assert once < store.stats().cache_bytes - empty < once + 600 * KIB

    for queue in queues:  # which pages everything out, and then a segment in
        store.declare_queue(queue.name, paging=spillq.V1(embed_below=MIB))
    assert {stages(queue) for queue in queues} == {(0, 100, 0, 0, 0)}
    assert store.stats().live_bytes == once
    assert store.stats().appended_bytes < once + 100 * KIB
    assert once < store.stats().cache_bytes - empty < once + 800 * KIB
    assert all(drain(queue) == sent for queue in queues)
    assert store.stats().live_bytes == 0


def test_paged_out_transient_messages_survive_a_repack(open_store):
    store = open_store(segment_size=16 * KIB)
    queues = [store.declare_queue(name, paging="v1") for name in "ab"]
    for number in range(400):
        store.fanout(queues[: 1 + number % 2], body_for(number, 5000), persistent=False)
    for queue in queues:
        queue.set_ram_target(0)
    kept = {body_for(number, 5000) for number in range(400) if number % 9 == 0}
    for queue in queues:
        held = queue.fetch_many(400)
        queue.ack_many([delivery for delivery in held if delivery.body not in kept])
        store.declare_queue(queue.name, paging="lazy")
        queue.requeue_many([delivery for delivery in held if delivery.body in kept])
    store.compact()
    assert store.stats().repacked_bytes > 0
    assert [len(drained := drain(queue)) * (set(drained) <= kept) for queue in queues] == [45, 22]


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("size", [10, 1000, 20 * KIB, 3 * MIB])
def test_the_budget_binds_every_strategy_whatever_its_target(open_store, size, persistent):
    store = open_store(memory_budget=2 * MIB)
    pagings = ["v1", "v1", "lazy", "v2", spillq.V1(embed_below=4 * MIB), spillq.paging.Strategy()]
    queues = [store.declare_queue(f"q{n}", paging=p) for n, p in enumerate([*pagings, Erratic()])]
    sent = numbered(min(10_000, 6 * MIB // size), size)
    step = len(sent) // 50 + 1

    def check(queue):
        assert store.stats().cache_bytes <= 2 * MIB + (size > MIB) * size
        check_stages(queue)

    for start in range(0, len(sent), step):
        for queue in queues:
            queue.set_ram_target(None)
            queue.enqueue_many(sent[start : start + step], persistent=persistent)
            check(queue)
    for queue in queues:
        queue.requeue_many(queue.fetch_many(len(sent)))
        check(queue)
    for start in range(0, len(sent), step):
        for queue in queues:
            batch = queue.fetch_many(step)
            assert bodies(batch) == sent[start : start + step]
            queue.ack_many(batch)
            check(queue)


def test_a_busy_queue_takes_memory_from_an_idle_one(open_store):
    store = open_store(memory_budget=4 * MIB)
    idle, busy = (store.declare_queue(name, paging="v1") for name in ("idle", "busy"))
    for queue in (idle, busy):
        for _ in range(600):
            queue.enqueue(bytes(10 * KIB))
    assert min(idle.stats().resident_bytes, busy.stats().resident_bytes) > 800 * KIB


@pytest.mark.parametrize("first", ["v1", "lazy", "v2", spillq.V1(segment_entries=7)])
@pytest.mark.parametrize("second", ["v1", "lazy", "v2", spillq.V1(True, 5, 0)])
def test_a_queue_switches_strategy_in_place(store, reopen, first, second):
    queue = store.declare_queue("q", paging=first)
    sent = numbered(60)
    for number, body in enumerate(sent):
        queue.enqueue(body, persistent=number % 2 == 0)
    held = queue.fetch_many(10)
    assert store.declare_queue("q").options.paging == first, "naming none switches nothing"
    assert store.declare_queue("q", paging=second) is queue
    queue.requeue_many(held)
    check_stages(queue)
    assert bodies(queue.browse()) == sent

    store = reopen(store)
    queue = store.queues["q"]
    assert queue.options.paging == second
    check_stages(queue)
    assert drain(store.declare_queue("q", paging=first)) == sent[::2]


def test_declaring_the_same_settings_again_moves_nothing(store):
    queue = store.declare_queue("q", paging="v1")
    queue.enqueue(b"x", persistent=False)
    queue.set_ram_target(5)
    store.declare_queue("q", paging=spillq.V1())
    assert (stages(queue), queue.stats().ram_target) == ((1, 0, 0, 0, 0), 5)


def test_under_v2_there_are_no_stages_to_steer(queue):
    queue.enqueue(b"x")
    queue.set_ram_target(0)
    queue.page_out()
    assert (queue.stats().stages, queue.stats().ram_target, drain(queue)) == (None, None, [b"x"])


@pytest.mark.parametrize("paging", ["v1", "lazy"])
def test_a_page_in_leaves_a_damaged_body_for_its_fetch_to_report(open_store, path, paging):
    sent = numbered(5)
    with open_store() as store:
        store.declare_queue("q", paging=paging).enqueue_many(sent)
    flip_bit(*locate(path, sent[2]))
    queue = open_store().queues["q"]
    assert bodies(queue.fetch_many(5)) == sent[:2]
    with pytest.raises(spillq.CorruptionError, match="checksum"):
        queue.fetch()
    assert stages(queue) == (0, 2, 0, 0, 0)
    assert drain(queue) == sent[3:]


def test_what_cannot_be_paged_out_to_a_full_disk_stays_in_ram(open_store):
    store = open_store(disk_limit=2 * MIB, segment_size=64 * KIB, memory_budget=4 * MIB)
    queue = store.declare_queue("q", paging="v1")
    sent = numbered(1000, 10 * KIB)
    with pytest.raises(spillq.DiskFullError):
        any(queue.enqueue(body, persistent=False) is None for body in sent)
    count = len(queue)
    assert count > 450
    assert store.stats().cache_bytes <= 4 * MIB
    queue.set_ram_target(0)
    with pytest.raises(spillq.DiskFullError):
        queue.page_out()
    with pytest.raises(spillq.DiskFullError):
        store.declare_queue("q", paging="v2")
    assert queue.options.paging == "v1"
    assert drain(queue) == sent[:count]
    queue.enqueue(sent[0], persistent=False)
    queue.page_out()
    assert stages(queue) == (0, 1, 0, 0, 0)


def test_a_body_is_copied_before_the_caller_can_change_it(store):
    queue, body = store.declare_queue("q", paging="v1"), bytearray(b"before")
    queue.enqueue(body, headers={"k": 1})
    body[:] = b"after!"
    delivery = queue.fetch()
    assert (delivery.body, delivery.headers) == (b"before", {"k": 1})


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"lazy": 1}, TypeError),
        ({"segment_entries": 0}, ValueError),
        ({"segment_entries": 2.5}, TypeError),
        ({"embed_below": -1}, ValueError),
        ({"embed_below": 2**32}, ValueError),
    ],
)
def test_bad_settings_are_refused_by_name(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        spillq.V1(**settings)


@pytest.mark.parametrize(
    ("target", "error"), [(-1, ValueError), (1.5, TypeError), ("1", TypeError)]
)
def test_a_bad_target_is_refused(store, target, error):
    with pytest.raises(error, match="count"):
        store.declare_queue("q", paging="v1").set_ram_target(target)
