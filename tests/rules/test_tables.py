"""The routing tables stay right, and small, whatever is done to them and whenever."""

import copy
import itertools
import linecache
import pickle
import sys
import tracemalloc

import pytest
from store_tools import drain

from spillq import _routing
from spillq._routing import router

TYPES = ["direct", "fanout", "topic", "headers"]


def at_line(number, action, function, *arguments):
    """Runs the action before that line of the routing code. Returns whether it came to it."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(_routing.__path__[0]):
            return None
        # A tracer can stop a `with` just before it lets go of its lock, which no signal does.
        if event == "line" and "with " not in source_of(frame) and next(lines) == number:
            action()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous)
    return next(lines) > number


def source_of(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def interrupt():
    raise KeyboardInterrupt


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
        came = at_line(line, interrupt, getattr(store, change), *arguments)
        assert routed() == [each.source for each in store.bindings()].count(name)
        if not came:
            break
    assert line > 10
    listed = dict(store.exchanges), store.bindings()
    store = reopen(store)
    assert (dict(store.exchanges), store.bindings()) == listed


@pytest.mark.parametrize("type", TYPES)
def test_a_finalizer_may_unbind_at_any_line_of_a_publish(store, queue, type):
    store.declare_exchange("x", type)
    other = store.declare_queue("other")
    store.bind("x", "other", "k")
    for line in itertools.count():
        store.bind("x", "q", "k")
        if not at_line(line, lambda: store.unbind("x", "q", "k"), store.publish, "x", "k", b""):
            break
        assert store.publish("x", "k", b"").accepted == 1
        assert len(drain(other)) == 2
    assert line > 10


def test_a_header_that_all_bindings_share_does_not_bring_them_all_up(store, queue):
    store.declare_exchange("x", "headers", durable=False)
    for number in range(1000):
        store.bind("x", "q", arguments={"kind": "order", "shop": number})

    def publish():
        assert store.publish("x", "", b"", headers={"kind": "order", "shop": 7}).accepted == 1

    assert not at_line(200, lambda: None, publish)
    assert store.publish("x", "", b"", headers={"kind": "order"}).accepted == 0
    assert store.publish("x", "", b"", headers={"shop": 7}).accepted == 0


def test_exchanges_that_come_and_go_leave_nothing_behind(store, monkeypatch):
    monkeypatch.setattr(router, "SPARE_ROUTES", 10)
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


def test_a_new_exchange_costs_the_others_no_cached_route(store, queue, monkeypatch):
    store.declare_exchange("x", "direct")
    store.bind("x", "q")
    store.publish("x", "", b"")
    store.declare_exchange("y", "direct")
    monkeypatch.delattr(router.Router, "route")
    assert store.publish("x", "", b"").accepted == 1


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
