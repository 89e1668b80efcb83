"""The routing tables stay right, and small, whatever is done to them and whenever."""

import copy
import gc
import itertools
import pickle
import tracemalloc

import pytest
from tracing import at_line, interrupt

from spillq import _routing

TYPES = ["direct", "fanout", "topic", "headers"]


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("change", ["bind", "unbind", "delete_exchange"])
def test_ctrl_c_at_any_line_leaves_routes_listing_and_log_agreed(
    store, queue, reopen, type, change
):
    for line in itertools.count():
        name = f"x{line}"
        binding = (name, "q", "a.b", {"h": 1, "i": 2})
        store.declare_exchange(name, type)
        store.declare_exchange(f"to {name}", "fanout", alternate=name)
        if change != "bind":
            store.bind(*binding)

        def routed(name=name):
            return store.publish(f"to {name}", "a.b", b"", headers={"h": 1, "i": 2}).accepted

        routed()
        arguments = [name] if change == "delete_exchange" else binding
        came = at_line(_routing.__path__[0], line, interrupt, getattr(store, change), *arguments)
        assert routed() == [each.source for each in store.bindings()].count(name)
        if not came:
            break
    assert line > 10
    listed = dict(store.exchanges), store.bindings()
    store = reopen(store)
    assert (dict(store.exchanges), store.bindings()) == listed


@pytest.mark.parametrize("others", [1, 100])
def test_a_queue_may_be_deleted_between_the_routing_and_the_enqueue(store, others):
    """Taking a view of the body runs the caller's code at that point, as another thread could.

    Before Python 3.12 it does so by starting a collection.
    """

    def interfere(*_):
        if store.delete_queue("gone"):
            for number in range(10):  # which would take over its memory
                store.declare_queue(f"new {number}", durable=False)

    class Body(bytearray):
        def __buffer__(self, flags):
            interfere()
            return super().__buffer__(flags)

    store.declare_exchange("x", "fanout")
    for name in ["gone", *map(str, range(others))]:
        store.declare_queue(name)
        store.bind("x", name)
    store.queues["gone"].enqueue(b"")
    publish, body, threshold = store.publish, Body(), gc.get_threshold()
    gc.collect()
    gc.callbacks.append(interfere)
    gc.set_threshold(1)
    try:
        outcome = publish("x", "", body)
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(interfere)
    assert outcome.accepted == others
    assert "gone" not in store.queues
    assert sum(map(len, store.queues.values())) == others


def test_a_finalizer_may_delete_the_bindings_that_are_being_listed(store, queue):
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            store.delete_queue("q")

    store.declare_exchange("x", "direct", durable=False)
    keys = [str(number) for number in range(5000)]
    for key in keys:
        store.bind("x", "q", key)
    gc.collect()
    Garbage()
    assert [binding.key for binding in store.bindings()] == keys
    gc.collect()
    assert store.bindings() == []


def test_exchanges_that_come_and_go_leave_nothing_behind(store):
    store.declare_exchange("main", "direct")

    def churn(names):
        for name in map(str, names):
            store.declare_exchange(name, "fanout", durable=False)
            store.bind_exchange(name, "main")
            store.publish(name, "", b"")
            store.delete_exchange(name)

    churn(range(100))
    tracemalloc.start()
    try:
        churn(range(100, 2100))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2000 * 20


def test_listed_bindings_are_values(store, queue):
    store.declare_exchange("x", "headers")
    for value in (1, True, [1]):
        store.bind("x", "q", arguments={"h": value})
    listed = store.bindings()
    assert len(set(listed)) == 3
    assert pickle.loads(pickle.dumps(listed)) == copy.deepcopy(listed) == listed
    assert {"h": [1]} == listed[2].arguments == {"h": [1]}
    with pytest.raises(TypeError):
        listed[0].arguments["h"] = 2
    for binding in listed:
        store.unbind(binding.source, binding.destination, binding.key, binding.arguments)
    assert store.bindings() == []
