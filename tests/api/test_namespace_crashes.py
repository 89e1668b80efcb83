"""A namespace is whole or gone, wherever a kill or a power cut comes."""

import itertools
import shutil

import pytest
from child_process import run_until_killed
from format.plain_reader import PlainReader
from namespace_tools import delete_without_clearing, everything, furnish
from store_tools import KIB, die, segments

import spillq

QUIET = {"segment_size": 64 * KIB, "ring": False, "background": False}


def power_cuts(store, path, change):
    """Yields a copy of the store for every few bytes of the change that may have reached the disk.

    With no background work the change only appends to the log, and no other file changes.
    """
    store.sync()
    base = shutil.copytree(path, path.with_name("base"))
    change()
    store.sync()
    (segment,) = segments(path)
    before, after = (base / segment.name).read_bytes(), segment.read_bytes()
    changed = [at for at, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
    for end in [*range(changed[0], changed[-1], 20), len(after)]:  # every frame is longer than that
        image = shutil.copytree(base, path.with_name("image"))
        (image / segment.name).write_bytes(after[:end] + before[end:])
        yield image
        shutil.rmtree(image)


def test_a_power_cut_during_a_deletion(open_store, path):
    store = open_store(**QUIET)
    furnish(store), furnish(store.namespace("b"))
    gone = everything(store), len(spillq._core.declarations(store._engine))
    furnish(store.namespace("a"))
    whole = everything(store), len(spillq._core.declarations(store._engine))
    states = []
    for image in power_cuts(store, path, lambda: store.delete_namespace("a")):
        reader = PlainReader(image)
        with open_store(image, **QUIET) as found:
            states.append((everything(found), len(spillq._core.declarations(found._engine))))
            assert found.stats().queues == len(reader.queues()) == 3 * len(states[-1][0])
            assert reader.namespaces() == list(found.namespaces)
    turn = states.index(gone)
    assert states == [whole] * turn + [gone] * (len(states) - turn)
    assert 0 < turn < len(states) - 10


def test_a_power_cut_during_a_transaction_across_namespaces(open_store, path):
    store = open_store(**QUIET)
    source = store.namespace("a").declare_queue("q")
    source.enqueue(b"moved")

    def move():
        store.namespace("b").declare_queue("q")
        with store.namespaces["b"].transaction() as transaction:
            transaction.ack(source.fetch())
            transaction.publish("", "q", b"moved")

    states = []
    for image in power_cuts(store, path, move):
        with open_store(image, **QUIET) as found:
            states.append({name: queues for name, (queues, _, _) in everything(found).items()})
    waiting = {"": {}, "a": {"q": [b"moved"]}}
    assert [state for at, state in enumerate(states) if state not in states[:at]] == [
        waiting,
        waiting | {"b": {}},
        waiting | {"b": {"q": []}},
        {"": {}, "a": {"q": []}, "b": {"q": [b"moved"]}},
    ]


@pytest.mark.parametrize("queues_deleted", [0, 2])
def test_a_kill_during_a_deletion(open_store, path, queues_deleted):
    def child(path, queues_deleted):
        from namespace_tools import furnish

        store = spillq.open(path, segment_size=65536)
        furnish(store.namespace("a")), furnish(store.namespace("b"))
        calls, delete = itertools.count(), spillq._core.delete_queue
        spillq._core.delete_queue = lambda *a: (
            die() if next(calls) == queues_deleted else delete(*a)
        )
        store.delete_namespace("a")

    run_until_killed(child, path, queues_deleted)
    store = open_store()
    assert everything(store)["b"][0]["dead"] == [b"rejected in b"]
    assert (list(store.namespaces), store.stats().queues) == (["b"], 3)


def test_a_deletion_that_an_open_cannot_finish_spares_a_later_namespace(
    open_store, reopen, monkeypatch
):
    def no_room(*_):
        raise spillq.DiskFullError

    store = open_store()
    furnish(store.namespace("a"))
    delete_without_clearing(store, "a")
    with monkeypatch.context() as patch:
        patch.setattr(spillq._core, "delete_queue", no_room)
        store = reopen(store)
    assert not store.namespaces
    store.namespace("a").declare_queue("jobs").enqueue(b"new")
    store = reopen(store)
    assert (everything(store)["a"], store.stats().queues) == (({"jobs": [b"new"]}, {}, []), 1)
