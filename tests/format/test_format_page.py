"""A reader written from the format page sees what the engine sees."""

import multiprocessing
import os
import random
import shutil
import signal
import struct

import pytest
from format.plain_reader import PlainReader, crc

import spillq

FIELDS = (
    *("id", "body", "headers", "properties", "priority"),
    *("enqueued_at", "expires_at", "delivery_count"),
)
REPACKS = {9, 10}


def open_store(path, ring=True):
    return spillq.open(path, segment_size=32768, clock=spillq.ManualClock(1000), ring=ring)


def use_everything(store, seed):
    chance = random.Random(seed)
    plain = store.declare_queue("plain", metadata={"long": "x" * 200})
    timed = store.declare_queue("timed", message_ttl=50)
    purged, deleted = store.declare_queue(f"purged {seed}"), store.declare_queue("deleted")
    passing = store.declare_queue("passing", durable=False)
    for i in range(70):
        body = chance.randbytes(chance.randrange(300))
        plain.enqueue(body, headers={"n": [i]}, properties=b"p", priority=i, ttl=i + 1)
        timed.enqueue_many([body, b""], persistent=i % 3 > 0)
        store.fanout([plain, timed, purged, deleted, passing], body)
    for queue in (plain, timed, purged):
        taken = queue.fetch_many(40)
        queue.ack_many(taken[::3])
        queue.requeue_many(taken[1::3])
    purged.purge()
    store.delete_queue("deleted")


def fill_slow_and_fast(store):
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")
    for i in range(10):
        fast.enqueue_many([bytes(1000)] * 25)
        slow.enqueue(b"owned %d" % i)
        store.fanout([slow, fast], b"shared %d" % i)
    return fast


def work_and_die(path, ring):
    store = open_store(path, ring)
    use_everything(store, seed=2)
    staged = store.declare_queue("staged", paging="v1")
    staged.enqueue(b"paged out, and still transient", persistent=False)
    staged.enqueue(b"lasts")
    store.declare_queue("staged", paging="lazy")
    os.kill(os.getpid(), signal.SIGKILL)


def as_the_engine_sees_it(path):
    with open_store(path) as store:
        return {
            name: [{field: getattr(found, field) for field in FIELDS} for found in queue.browse()]
            for name, queue in store.queues.items()
        }


def test_a_closed_store_that_has_been_repacked(tmp_path):
    with open_store(tmp_path) as store:
        use_everything(store, seed=1)
        fill_slow_and_fast(store).purge()
        store.compact()
        assert store.stats().repacked_bytes > 0
    found = PlainReader(tmp_path).queues()
    assert len(found["slow"]) == 20
    assert found == as_the_engine_sees_it(tmp_path)


@pytest.mark.parametrize("ring", [True, False])
def test_a_killed_store(tmp_path, ring):
    with open_store(tmp_path) as store:
        use_everything(store, seed=1)
    child = multiprocessing.get_context("spawn").Process(target=work_and_die, args=(tmp_path, ring))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    reader = PlainReader(tmp_path)
    assert reader.replayed == set(range(1, 12)) - REPACKS
    assert reader.queues() == as_the_engine_sees_it(tmp_path)


def mark_as_still_open(path):
    root = bytearray((path / "spillq.root").read_bytes()[:4096])
    root[145], root[12:16] = 0, bytes(4)
    root[12:16] = struct.pack("<I", crc(0, root))
    (path / "spillq.root").write_bytes(root * 2)


def test_repacks_that_no_checkpoint_covers(tmp_path):
    """Puts the checkpoint from before a compaction beside the frames that it wrote."""
    live, old = tmp_path / "live", tmp_path / "old"
    with open_store(live) as store:
        fast = fill_slow_and_fast(store)
        store.backup(old)
        fast.purge()
        store.compact()
    for file in [*live.glob("*.seg"), live / "spillq.ring"]:
        shutil.copy(file, old)
    mark_as_still_open(old)
    reader = PlainReader(old)
    assert reader.replayed >= REPACKS
    assert reader.queues() == as_the_engine_sees_it(old) == as_the_engine_sees_it(live)
