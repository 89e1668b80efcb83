"""Stores that fuzzing, or the reading that went with it, found a way to break."""

import contextlib
import os

import pytest
from forgery import forged_page, items_of
from internals import NEVER, CoreError, core, ffi, must, result

QUEUE, DEFINITION = core.SQ_KIND_QUEUE, core.SQ_KIND_DEFINITION
SEGMENT, ENTRY = core.SQ_KIND_SEGMENT, core.SQ_KIND_ENTRY


class Store:
    """The public C interface, without threads."""

    def __init__(self, handle):
        self.handle, self.queues = handle, []

    def list_queues(self):
        queue = ffi.new("sq_queue **")
        while True:
            definition = result("sq_payload *", core.sq_queue_next, self.handle, queue[0], queue)
            if not queue[0]:
                return
            core.sq_payload_release(definition)
            self.queues.append(queue[0])

    def create(self):
        definition = [ffi.from_buffer(b"definition"), 10]
        self.queues.append(result("sq_queue *", core.sq_queue_create, self.handle, 1, definition))

    def fan_out(self, *bodies):
        array = ffi.new("sq_bytes[]", [[ffi.from_buffer(body), len(body)] for body in bodies])
        fields = {"bodies": array, "count": len(bodies), "ttl": NEVER, "persistent": True}
        messages = ffi.new("sq_messages *", fields)
        result(
            "uint64_t",
            core.sq_enqueue,
            self.handle,
            self.queues,
            len(self.queues),
            messages,
            ffi.new("uint8_t[]", len(self.queues)),
        )

    def drain(self, queue):
        bodies, taken = [], ffi.new("sq_deliveries *")
        while True:
            must(core.sq_fetch, queue, ffi.new("sq_fetch_limits *", {"count": 1}), taken)
            if not taken.count:
                return bodies
            delivery = taken.items[0]
            bodies.append(bytes(ffi.buffer(delivery.payload.bytes, delivery.body_size)))
            core.sq_deliveries_free(taken)
            must(core.sq_settle, queue, core.SQ_ACK, ffi.addressof(delivery, "receipt"), 1)

    def compacts(self):
        steps = (result("bool", core.sq_store_step, self.handle, True) for _ in range(300))
        return not all(steps)


@contextlib.contextmanager
def opened(folder):
    config = ffi.new("sq_config *", core.sq_config_default())
    config.segment_size, config.ring_size, config.threads = 4096, 4096, False
    disk = result("sq_disk *", core.sq_posix_disk_open, os.fsencode(folder))
    store = Store(result("sq_store *", core.sq_store_open, disk, config))
    try:
        store.list_queues()
        yield store
    finally:
        must(core.sq_store_close, store.handle)
        for queue in store.queues:
            core.sq_queue_release(queue)
        core.sq_store_free(store.handle)


@pytest.fixture
def folder(tmp_path):
    """A closed store with one queue, and five segments of one message each."""
    with opened(tmp_path) as store:
        store.create()
        for _ in range(5):
            store.fan_out(b"x" * 3800)
    return tmp_path


def test_an_empty_shared_payload_is_told_from_the_one_after_it(tmp_path):
    bodies = [b"", b"", b"full", b""]
    with opened(tmp_path) as store:
        store.create()
        store.create()
        store.fan_out(*bodies)
        assert [store.drain(queue) for queue in store.queues] == [bodies, bodies]


def test_forging_nothing_changes_nothing(folder):
    with forged_page(folder):
        pass
    with opened(folder) as store:
        assert store.compacts()
        assert store.drain(store.queues[0]) == [b"x" * 3800] * 5


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        # With these two the log seemed always worth repacking, so that compaction never ended.
        (SEGMENT, "segment.live_bytes", 2**64 - 10_000),
        (SEGMENT, "segment.live_payloads", (2**64 - 10_000) // 40),
        (SEGMENT, "segment.size", 0),
        (SEGMENT, "segment.size", 4096),
        (SEGMENT, "segment.capacity", 100),
        (SEGMENT, "segment.capacity", 2**32 + 1),
        (QUEUE, "queue.generation", 2**47),
        (QUEUE, "queue.messages", 2**63),
        (QUEUE, "queue.dying", 2**63),
        (QUEUE, "queue.delayed", 2**63),
        (QUEUE, "key.minor", 2**64 - 1),
        (DEFINITION, "seq", 2**32 - 1),
        (DEFINITION, "seq", 49),
        (DEFINITION, "mark", core.SQ_MARK_READY),
        (ENTRY, "mark", core.SQ_MARK_READY | core.SQ_MARK_UNACKED),
        (ENTRY, "reopened_mark", core.SQ_MARK_UNACKED),
        (ENTRY, "mark", core.SQ_MARK_DYING | core.SQ_MARK_DELAYED),
        (ENTRY, "reopened_mark", core.SQ_MARK_DYING),
        (ENTRY, "flags", core.SQ_FLAG_MEMORY_ONLY),
        (ENTRY, "entry.due", -1),
        (ENTRY, "key.minor", 3),
        (ENTRY, "deadline", -1),
        (ENTRY, "deadline", 5),
        (ENTRY, "entry.enqueued_at", -(2**63)),
        (ENTRY, "entry.body_size", 3801),
        (ENTRY, "entry.size", 2**32 - 1),
    ],
)
def test_an_impossible_item_is_damage(folder, kind, field, value):
    with forged_page(folder) as (_, page):
        *path, name = field.split(".")
        item = items_of(page, kind)[0]
        setattr(getattr(item, *path) if path else item, name, value)
    with pytest.raises(CoreError, match=r"SQ_CORRUPT: spillq\.index"), opened(folder) as store:
        assert store.compacts()


@pytest.mark.parametrize(("field", "value"), [("count", 52), ("count", 0xFFFF), ("level", 1)])
def test_an_impossible_page_is_damage(folder, field, value):
    with forged_page(folder) as (_, page):
        setattr(page, field, value)
    with pytest.raises(CoreError, match=r"SQ_CORRUPT: .*does not fit"), opened(folder):
        pass


def test_no_memory_is_taken_for_a_body_that_its_file_cannot_hold(folder):
    with forged_page(folder) as (root, page):
        last, entries = items_of(page, SEGMENT)[-1], items_of(page, ENTRY)
        last.segment.size = last.segment.capacity = 2**30
        root.position = last.key.minor + last.segment.size
        entries[0].entry.address, entries[0].entry.size = entries[-1].entry.address, 2**29
    with opened(folder) as store:
        with pytest.raises(CoreError, match=r"SQ_CORRUPT: .*\.seg .*cut short"):
            store.drain(store.queues[0])
        assert len(store.drain(store.queues[0])) == 4
