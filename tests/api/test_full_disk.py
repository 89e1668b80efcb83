"""A store with no room refuses enqueues, still drains, and then takes enqueues again."""

import errno
import itertools
import os
import random
import shutil
import subprocess

import child_process
import pytest
from store_tools import (
    KIB,
    MIB,
    TO_DEAD,
    bodies,
    body_for,
    disk_use,
    drain,
    ids,
    numbered,
    take_all_free_space,
)

import spillq

SEGMENT = 64 * KIB


@pytest.fixture(params=["disk_limit", "tmpfs", "ext4"])
def open_small(request, mount, open_store, path):
    limited = request.param == "disk_limit"
    directory = path if limited else mount(request.param) / "store"

    def open_small(**options):
        limit = 3 * MIB if limited else None
        return open_store(directory, segment_size=SEGMENT, disk_limit=limit, **options)

    return open_small


def fill(enqueue, size=1000):
    """The bodies that were accepted before the first refusal."""
    sent = []
    with pytest.raises(spillq.DiskFullError):  # noqa: PT012
        for number in range(10**6):
            enqueue(body := body_for(number, size))
            sent.append(body)
    assert sent
    return sent


def take_one_by_one(queue, sent):
    for body in sent:
        delivery = queue.fetch()
        assert delivery.body == body
        queue.ack(delivery)


@pytest.mark.parametrize(("size", "ring"), [(10, True), (3000, False), (100 * KIB, True)])
def test_a_full_store_reopens_drains_and_fills_again(open_small, size, ring):
    store = open_small(ring=ring)
    counts = []
    for _ in range(2):
        queue = store.declare_queue("q")
        sent = fill(queue.enqueue, size)
        assert len(queue) == len(sent)
        store.close()
        store = open_small(ring=ring)
        queue = store.queues["q"]
        take_one_by_one(queue, sent)
        assert queue.fetch() is None
        counts.append(len(sent))
    assert counts[1] > counts[0] / 2


@pytest.mark.parametrize("durable", [True, False], ids=["by reference", "by copy"])
@pytest.mark.parametrize("size", [10, 3000])
def test_a_store_that_is_full_of_dead_letters_drains(open_small, clock, size, durable):
    store = open_small()
    options = {**TO_DEAD, "message_ttl": 1}
    queues = [store.declare_queue(name, durable=durable, **options) for name in "ab"]
    dead, other = store.declare_queue("dead"), store.declare_queue("other")
    other.enqueue_many([b"o"] * 3000)
    turns = itertools.cycle(queues)  # so that each letter needs a ticket of its own
    sent = fill(lambda body: next(turns).enqueue(body), size)
    clock.advance(1)
    store.sweep()
    assert 0 < len(dead) < len(sent)

    for _ in range(3000):  # more frames than a segment holds, while no letter is taken
        other.ack(other.fetch())
    received = []
    while batch := drain(dead):
        received += batch
        store.sweep()

    assert sorted(received) == sorted(sent)
    assert fill(queues[0].enqueue, size)


@pytest.mark.parametrize("how", ["purge", "delete", "expire", "fetch all, then ack"])
def test_each_way_of_clearing_works_on_a_full_disk(open_small, clock, how):
    store = open_small()
    kept, queue = store.declare_queue("kept"), store.declare_queue("q", message_ttl=1)
    kept.enqueue(b"kept")
    count = len(fill(queue.enqueue, 100))
    if how == "purge":
        assert queue.purge() == count
    elif how == "delete":
        assert store.delete_queue("q") == count
    elif how == "expire":
        clock.advance(1)
        assert store.sweep() == count
    else:
        for delivery in list(iter(queue.fetch, None)):
            queue.ack(delivery)
    assert len(fill(kept.enqueue, 100)) > count / 2
    assert kept.fetch().body == b"kept"


def test_a_full_disk_is_repacked_when_a_slow_queue_pins_every_segment(open_small):
    store = open_small()
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")
    kept = []

    def enqueue(body):
        slow.enqueue(body[:100])
        kept.append(body[:100])
        fast.enqueue(body)

    count = len(fill(enqueue, 4000))
    assert len(drain(fast)) == count
    store.compact()
    assert len(fill(fast.enqueue, 4000)) > count / 2
    assert drain(slow) == kept


def test_a_refused_batch_or_fanout_stores_nothing(open_small):
    store = open_small()
    queues = [store.declare_queue(name) for name in "ab"]
    with pytest.raises(spillq.DiskFullError):
        queues[0].enqueue_many([bytes(KIB)] * 5000)
    with pytest.raises(spillq.DiskFullError):
        store.fanout(queues, bytes(5 * MIB))
    sent = fill(lambda body: store.fanout(queues, body))
    store.close()
    assert [drain(queue) for queue in open_small().queues.values()] == [sent, sent]


@pytest.mark.parametrize("how", ["ack_many", "requeue_many"])
@pytest.mark.parametrize("targets", [1, 2])
def test_a_full_disk_settles_a_batch_that_it_has_just_delivered(open_small, targets, how):
    store = open_small()
    queues = [store.declare_queue(f"q{number}") for number in range(targets)]
    sent = fill(lambda body: store.fanout(queues, body))
    store.close()
    queue = open_small().queues["q0"]
    getattr(queue, how)(batch := queue.fetch_many(len(sent)))
    assert drain(queue) == sent[len(batch) if how == "ack_many" else 0 :]


def hold_everything_on_a_full_disk(store, targets):
    queues = [store.declare_queue(f"q{number}") for number in range(targets)]
    if targets == 1:
        fill(lambda body: queues[0].enqueue_many([body] * 50), 10)
    else:
        fill(lambda body: store.fanout(queues, body), 10)
    return queues[0], list(iter(queues[0].fetch, None))


@pytest.mark.parametrize("how", ["ack_many", "requeue_many"])
@pytest.mark.parametrize(("targets", "stride"), [(1, 1), (1, 2), (1, 60), (2, 3)])
def test_a_full_disk_settles_a_batch_of_any_size(open_small, targets, stride, how):
    store = open_small()
    queue, held = hold_everything_on_a_full_disk(store, targets)
    batch = held[::stride]
    getattr(queue, how)(batch)
    assert queue.stats().unacked == len(held) - len(batch)
    assert ids(queue.browse()) == ([] if how == "ack_many" else ids(batch))
    store.close()
    acked = set(ids(batch) if how == "ack_many" else [])
    assert ids(open_small().queues["q0"].browse()) == [id for id in ids(held) if id not in acked]


def test_a_stale_delivery_refuses_the_whole_of_a_large_batch_on_a_full_disk(open_small):
    queue, held = hold_everything_on_a_full_disk(open_small(), 1)
    queue.ack(held[-1])
    with pytest.raises(spillq.StaleDeliveryError):
        queue.ack_many(held)
    assert queue.stats().unacked == len(held) - 1


@pytest.mark.parametrize("how", ["sweep", "fetch"])
def test_a_full_disk_expires_messages_from_every_page_of_the_index(open_small, clock, how):
    store = open_small()
    queue, kept = store.declare_queue("q"), []

    def enqueue(body):
        kept.extend(queue.enqueue_many([body] * 30))
        queue.enqueue(body, ttl=1)

    expiring = len(fill(enqueue, 10))
    if how == "sweep":
        clock.advance(1)
        assert store.sweep() == expiring
        assert ids(queue.browse()) == kept
    else:  # the expired ones come to lie at the head, between those that are unacked
        held = list(iter(queue.fetch, None))
        for delivery in held:
            if delivery.expires_at is not None:
                queue.requeue(delivery)
        clock.advance(1)
        assert queue.fetch() is None
    assert queue.stats().expired == expiring


@pytest.mark.parametrize("shuffled", [False, True])
def test_fanouts_to_many_short_queues_need_room_for_only_two_full_copies(
    open_store, path, shuffled
):
    limit, width, entry = 8 * MIB, 3000, 80
    store = open_store(segment_size=SEGMENT, disk_limit=limit)
    queues = [store.declare_queue(str(number)) for number in range(width)]
    if shuffled:
        random.Random(0).shuffle(queues)
    sent = fill(lambda body: store.fanout(queues, body), size=10)
    assert len(sent) * width * entry * 2 > 0.75 * limit
    assert disk_use(path) <= limit
    for queue in queues:
        assert drain(queue) == sent
    assert disk_use(path) <= limit
    store.fanout(queues, b"")


def test_disk_limit_is_kept_and_named(open_store, path):
    queue = open_store(disk_limit=2 * MIB, segment_size=None).declare_queue("q")
    sent = fill(queue.enqueue)
    with pytest.raises(spillq.DiskFullError, match="disk_limit"):
        queue.enqueue(bytes(MIB))
    assert len(sent) > 500
    while queue.fetch_many(100):
        assert disk_use(path) <= 2 * MIB


def test_a_store_past_a_lowered_limit_still_drains(store, queue, reopen):
    sent = [body_for(number, 50 * KIB) for number in range(80)]
    for body in sent:
        queue.enqueue(body)
    queue = reopen(store, disk_limit=2 * MIB, segment_size=SEGMENT).queues["q"]
    with pytest.raises(spillq.DiskFullError):
        queue.enqueue(b"a")
    assert drain(queue) == sent
    queue.enqueue(b"a")


def test_min_free_disk_refuses_enqueues_only(store, queue, reopen):
    queue.enqueue_many([b"a", b"b"])
    store = reopen(store, min_free_disk=2**59)
    queue = store.queues["q"]
    with pytest.raises(spillq.DiskFullError, match="min_free_disk"):
        queue.enqueue(b"c")
    queue.ack(queue.fetch())
    assert (queue.purge(), store.delete_queue("q")) == (1, 0)


def test_min_free_disk_leaves_that_much_free(mount, open_store):
    point = mount("tmpfs")
    store = open_store(point / "store", segment_size=SEGMENT, min_free_disk=MIB)
    queue = store.declare_queue("q")
    sent = fill(queue.enqueue)
    assert MIB <= shutil.disk_usage(point).free < 1.5 * MIB
    assert drain(queue) == sent
    queue.enqueue(b"a")


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_disk_that_something_else_keeps_full(mount, open_store, kind):
    point = mount(kind)
    sent = [body_for(number, 1000) for number in range(1000)]
    with open_store(point / "store", segment_size=SEGMENT) as store:
        for body in sent:
            store.declare_queue("q").enqueue(body)
        take_all_free_space(point)
    for start in range(0, 1000, 250):
        take_all_free_space(point)
        with open_store(point / "store", segment_size=SEGMENT) as store:
            held = store.queues["q"].fetch_many(250)
            assert bodies(held) == sent[start : start + 250]
            store.queues["q"].ack_many(held)
    (point / "filler").unlink()
    queue = open_store(point / "store", segment_size=SEGMENT).queues["q"]
    queue.enqueue(b"a")
    assert drain(queue) == [b"a"]


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_disk_smaller_than_a_full_segment_fills_and_drains(mount, open_store, kind):
    queue = open_store(mount(kind) / "store", segment_size=8 * MIB).declare_queue("q")
    for _ in range(2):
        sent = fill(queue.enqueue)
        assert len(sent) > 1000
        take_one_by_one(queue, sent)


def test_a_drained_store_shrinks_to_take_messages_on_a_disk_that_has_filled(mount, open_store):
    point = mount("tmpfs", "8m")
    queue = open_store(point / "store", segment_size=MIB, background=False).declare_queue("q")
    for body in numbered(100, 10 * KIB):
        queue.enqueue(body)
    drain(queue)
    take_all_free_space(point)
    queue.enqueue(bytes(3 * MIB))  # for which the dead segments alone leave no room


def test_a_backup_to_a_full_disk_leaves_no_half_copy(mount, store, queue):
    target = mount("tmpfs") / "copy"
    queue.enqueue(bytes(4 * MIB))
    with pytest.raises(spillq.DiskFullError, match="copy"):
        store.backup(target)
    assert disk_use(target) == 0
    assert drain(queue) == [bytes(4 * MIB)]


@pytest.mark.parametrize("fast_size", [0, 30 * KIB], ids=["whole segments", "cut segments"])
def test_a_slow_queue_that_pins_every_segment_is_repacked_on_a_full_disk(open_small, fast_size):
    store = open_small()
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")

    def enqueue(body):
        slow.enqueue_many([b"pin"] * (1 if fast_size else 12))
        fast.enqueue(body)

    fill(enqueue, fast_size or 4000)
    pinned = len(slow)
    drain(fast)
    store.compact()
    assert store.stats().log_bytes < MIB
    fast.enqueue(bytes(SEGMENT))
    assert drain(slow) == [b"pin"] * pinned


@pytest.mark.parametrize("unacked_share", [0.3, 0.7])
def test_a_purge_beside_many_unacked_messages_works_on_a_full_disk(open_small, unacked_share):
    store = open_small()
    queue = store.declare_queue("q")
    count = 50 * len(fill(lambda body: queue.enqueue_many([body] * 50), 10))
    held = [queue.fetch() for _ in range(int(count * unacked_share))]
    assert queue.purge() == count - len(held)
    assert (len(queue), queue.stats().unacked) == (0, len(held))
    store.close()
    assert ids(open_small().queues["q"].browse()) == ids(held)


def test_a_sweep_without_threads_is_not_failed_by_a_repack_that_has_no_room(mount, open_store):
    point = mount("tmpfs")
    store = open_store(point / "store", segment_size=SEGMENT, background=False)
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")
    for body in numbered(150, 4000):
        slow.enqueue(body[:2000])
        fast.enqueue_many([body] * 2)
    drain(fast)
    store.close()
    for spare in (point / "store").glob("spillq.spare.*"):
        spare.unlink()
    take_all_free_space(point)
    store = open_store(point / "store", segment_size=SEGMENT, background=False)
    assert store.sweep() == 0
    with pytest.raises(spillq.DiskFullError):
        store.compact()


def test_waiting_dead_letters_are_paged_out_after_their_twins_were_acked(open_store):
    store = open_store(segment_size=SEGMENT, disk_limit=3 * MIB, background=False)
    options = {"paging": "v1", **TO_DEAD}
    twins, dying = (store.declare_queue(name, **options) for name in "ab")
    dead = store.declare_queue("dead", max_length=100, overflow="block")
    other = store.declare_queue("other")
    dead.enqueue_many([b"ahead"] * 100)  # so that letters wait
    sent = [body_for(number, 8 * KIB) for number in range(8)]
    for body in sent:
        store.fanout([twins, dying], body, persistent=False)
    twins.set_ram_target(0)
    for delivery in dying.fetch_many(len(sent)):
        dying.reject(delivery)

    for delivery in reversed(twins.fetch_many(len(sent))):
        twins.ack(delivery)  # which leaves the memory of its body to be used again
    dying.configure(paging="v2")
    assert dying.stats().dying == len(sent)

    later = [body_for(number, 8 * KIB) for number in range(100, 120)]
    other.enqueue_many(later)
    other.requeue_many(other.fetch_many(len(later)))
    store.stats()  # which frees the memory that waits to be used again
    assert drain(other) == later
    assert drain(dead) == [b"ahead"] * 100 + sent


@pytest.mark.parametrize("size", [10, 5000])
def test_a_disk_full_of_fanouts_drains_a_call_at_a_time(open_small, size):
    store = open_small()
    queues = [store.declare_queue(name) for name in "abc"]
    sent = fill(lambda body: store.fanout(queues, body), size)
    for queue in queues:
        take_one_by_one(queue, sent)
    store.close()
    assert open_small().stats().live_bytes == 0


def use_a_full_btrfs(volume, snapshot):
    import subprocess

    store = spillq.open(volume / "store", segment_size=256 * KIB)
    queue = store.declare_queue("q")
    for body in numbered(20_000):
        queue.enqueue(body)
    store.sync()
    if snapshot:
        subprocess.run(["btrfs", "-q", "subvolume", "snapshot", volume, volume / "old"], check=True)
    subprocess.run("cat /dev/zero >filler 2>&-; sync -f .", shell=True, cwd=volume)
    acked = 0
    try:
        for body in numbered(20_000):
            queue.ack(delivery := queue.fetch())
            assert delivery.body == body
            acked += 1
        store.close()
    except spillq.SpillqError as error:
        print(acked, error)
    os._exit(0)


def test_a_full_btrfs_drains_under_default_settings(mount):
    assert child_process.run(use_a_full_btrfs, mount("btrfs"), False) == ""


def test_a_full_btrfs_that_cannot_overwrite_gives_an_error_and_loses_nothing(mount, open_store):
    volume = mount("btrfs")
    acked, error = child_process.run(use_a_full_btrfs, volume, True).split(maxsplit=1)
    assert os.strerror(errno.ENOSPC) in error
    (volume / "filler").unlink()
    subprocess.run(["sync", "-f", volume], check=True)
    left = drain(open_store(volume / "store").queues["q"])
    assert 20_000 - len(left) - int(acked) in (0, 1)  # the last ack may have taken effect
    assert left == numbered(20_000)[20_000 - len(left) :]
