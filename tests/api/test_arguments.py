"""Bad arguments and misuse: a clear error, nothing stored, and no crash."""

import copy
import gc
import inspect
import math
import mmap
import pickle
import sys
from datetime import timedelta

import pytest
from store_tools import KIB, MIB

import spillq

BAD_DURATIONS = [
    ("1", TypeError),
    (True, TypeError),
    (-1, ValueError),
    (-1e-9, ValueError),
    (-(10**400), ValueError),
    (math.nan, ValueError),
    (timedelta(seconds=-1), ValueError),
]
BAD_COUNTS = [("1", TypeError), (1.0, TypeError), (True, TypeError), (-1, ValueError)]
BAD_TABLES = [
    ([("k", 1)], TypeError),
    ({1: 1}, TypeError),
    ({"k": {b"k": 1}}, TypeError),
    ({"k": {1}}, TypeError),
    ({"k": [object()]}, TypeError),
    ({"k": 2**64}, ValueError),
    ({"k": -(2**63) - 1}, ValueError),
    ({"k": "\ud800"}, ValueError),
]
BAD_BUFFERS = [("text", TypeError), (5, TypeError), (memoryview(b"abcd")[::2], ValueError)]
BAD_SIZES = [*BAD_COUNTS, (2**70, ValueError)]
BAD_FLAGS = [(None, TypeError), ("no", TypeError)]
BAD_CHOICES = [(None, TypeError), ("other", ValueError)]


def cases(**by_name):
    return [(name, value, error) for name, bad in by_name.items() for value, error in bad]


@pytest.fixture
def refused(store, queue):
    """Checks that a call raises an error that names the argument, and changes nothing."""
    queue.enqueue(b"bystander")

    def refused(error, name, call, /, *arguments, **options):
        before = store.stats().appended_bytes, queue.stats(), dict(store.queues)
        with pytest.raises(error, match=name):
            call(*arguments, **options)
        assert (store.stats().appended_bytes, queue.stats(), dict(store.queues)) == before

    return refused


@pytest.fixture
def producers(store, queue):
    return [
        queue.enqueue,
        lambda body, **message: queue.enqueue_many([b"good", body], **message),
        lambda body, **message: store.fanout([queue], body, **message),
    ]


def test_bad_messages(refused, producers):
    for name, value, error in cases(
        body=[*BAD_BUFFERS, (None, TypeError)],
        properties=BAD_BUFFERS,
        headers=BAD_TABLES,
        ttl=BAD_DURATIONS,
        priority=[*BAD_COUNTS, (256, ValueError), (None, TypeError)],
        persistent=BAD_FLAGS,
        unknown=[(1, TypeError)],
    ):
        for produce in producers:
            refused(error, name, produce, **{"body": b"a", name: value})


def test_a_str_body_is_told_to_be_encoded(refused, producers):
    for produce in producers:
        refused(TypeError, "encode it", produce, "text")


def test_a_body_past_512_mebibytes(refused, producers):
    body = mmap.mmap(-1, 512 * MIB + 1)
    for produce in producers:
        refused(ValueError, "512 MiB", produce, body)


def test_bad_batches(refused, store, queue):
    for value in (b"one body", "text", None, 5):
        refused(TypeError, "bodies", queue.enqueue_many, value)
        refused(TypeError, "deliveries", queue.ack_many, value)
        refused(TypeError, "deliveries", queue.requeue_many, value)
        refused(TypeError, "queues", store.fanout, value, b"a")
    refused(TypeError, "queues", store.fanout, queue, b"a")


def test_bad_deliveries(refused, queue):
    for settle in (queue.ack, queue.requeue, queue.reject):
        for value in (None, True, 1.0, b"a", [queue.peek()]):
            refused(TypeError, "Delivery", settle, value)


def test_bad_counts_and_timeouts(refused, store, queue):
    for value, error in BAD_COUNTS:
        refused(error, "count", queue.fetch_many, value)
        refused(error, "max_bytes", queue.fetch_many, 1, max_bytes=value)
        refused(error, "id", queue.cancel, value)
        refused(error, "id", store.wait_confirmed, value)
        refused(error, "limit", queue.sweep, value)
        refused(error, "limit", store.sweep, value)
    for value, error in BAD_DURATIONS:
        refused(error, "timeout", queue.fetch, value)
        refused(error, "timeout", queue.fetch_many, 1, value)
        refused(error, "timeout", store.wait_confirmed, 1, value)


def test_bad_declarations(refused, store):
    for name, value, error in cases(
        name=[(b"q", TypeError), *((n, ValueError) for n in ("", "x" * 256, "é" * 128, "\ud800"))],
        paging=BAD_CHOICES,
        expiry=BAD_CHOICES,
        durable=BAD_FLAGS,
        message_ttl=BAD_DURATIONS,
        metadata=BAD_TABLES,
        unknown=[(1, TypeError)],
    ):
        refused(error, name, store.declare_queue, **{"name": "new", name: value})
    refused(TypeError, "name", store.delete_queue, store.queues["q"])


def test_a_bad_open_creates_nothing(path):
    for name, value, error in cases(
        sync=BAD_CHOICES,
        ring=BAD_FLAGS,
        clock=[(lambda: 0, TypeError)],
        memory_budget=[*BAD_SIZES, (0, ValueError)],
        segment_size=[*BAD_SIZES, (4 * KIB - 1, ValueError)],
        disk_limit=[*BAD_SIZES, (KIB, ValueError)],
        min_free_disk=BAD_SIZES,
        path=[("", ValueError), (f"{path}\0", ValueError)],
    ):
        with pytest.raises(error, match=name):
            spillq.open(**{"path": path, name: value})
    with pytest.raises(ValueError, match="disk_limit"):
        spillq.open(path, segment_size=MIB, disk_limit=2 * MIB)
    with pytest.raises(TypeError):
        spillq.open(None)
    assert not path.exists()


def test_a_clock_goes_only_forward_and_not_for_ever(clock):
    before = clock.now()
    for value, error in [*BAD_DURATIONS, (None, TypeError), (math.inf, ValueError)]:
        with pytest.raises(error):
            clock.advance(value)
        with pytest.raises(error):
            spillq.ManualClock(start=value)
    assert clock.now() == before


@pytest.mark.parametrize("kind", [spillq.Store, spillq.Queue, spillq.Delivery])
@pytest.mark.parametrize("arguments", [(), (None,), ("name",), (None, None)])
def test_handles_cannot_be_constructed(kind, arguments):
    with pytest.raises(TypeError):
        kind(*arguments)


def poke(target):
    """Reads every attribute and calls every method. Any exception is fine, and a crash is not."""
    for name in [*dir(target), "__len__"]:
        if name.startswith("_") and name not in ("__len__", "__next__", "__repr__"):
            continue
        for arguments in [(), (b"a",), (1,)]:
            try:
                getattr(target, name)(*arguments)
            except Exception:
                continue


def test_objects_that_skipped_their_constructor_are_harmless(store, queue):
    queue.enqueue(bytes(8 * KIB))
    held = queue.fetch()
    hidden = [type(queue.browse()), type(held.view.obj)]
    for kind in [spillq.Store, spillq.Queue, spillq.Delivery, spillq.ManualClock, *hidden]:
        try:
            blank = kind.__new__(kind)
        except TypeError:
            continue
        poke(blank)
        for use in (queue.ack, queue.enqueue, lambda blank: store.fanout([blank], b"")):
            with pytest.raises((TypeError, ValueError, BufferError)):
                use(blank)
    gc.collect()
    queue.ack(held)
    assert len(queue) == 0


def test_initialising_a_handle_again_leaves_it_whole(queue):
    queue.enqueue(b"a")
    delivery = queue.fetch()
    queue.__init__()
    with pytest.raises(TypeError):
        delivery.__init__()
    queue.ack(delivery)
    assert queue.stats().acked == 1


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_handles_cannot_be_pickled(store, queue, protocol):
    queue.enqueue(b"a")
    for handle in (store, queue, queue.browse(), queue.fetch()):
        with pytest.raises(TypeError):
            pickle.dumps(handle, protocol)


def test_handles_cannot_be_copied(queue):
    queue.enqueue(b"a")
    for handle in (queue, queue.fetch()):
        with pytest.raises(TypeError):
            copy.copy(handle)


def test_an_argument_that_closes_the_store_gets_a_plain_error(store, queue):
    def closing():
        yield b"a"
        store.close()

    with pytest.raises(spillq.StoreClosedError):
        queue.enqueue_many(closing())


@pytest.mark.parametrize("count", [0, 2, 16, 17, 1000])
def test_enqueue_refuses_any_other_number_of_arguments(queue, count):
    with pytest.raises(TypeError, match="enqueue"):
        queue.enqueue(*[b"x"] * count)
    with pytest.raises(TypeError, match="unexpected keyword"):
        queue.enqueue(b"x", **{f"option_{number}": None for number in range(count + 1)})
    with pytest.raises(TypeError, match="enqueue"):
        spillq.Queue.enqueue(None, b"x")
    assert queue.enqueue(body=b"x") == queue.fetch().id
    assert queue.fetch() is None


@pytest.mark.parametrize("wrong", [*inspect.signature(spillq.Queue.enqueue).parameters][2:])
@pytest.mark.parametrize("spell", [sys.intern, lambda name: "".join(name)], ids=["typed", "built"])
def test_each_option_of_enqueue_is_taken_for_what_it_is(queue, wrong, spell):
    options = {spell("key"): "k"} if wrong == "dedup" else {}
    with pytest.raises(TypeError, match=f"^{wrong} must"):
        queue.enqueue(b"x", **options, **{spell(wrong): object()})
    assert len(queue) == 0
