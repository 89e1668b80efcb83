import pickle
import sys
import threading
import types

import pytest
from child_process import run_until_killed
from store_tools import KIB, body_for, copies_in_log, die, drain

import spillq
from spillq._routing.records import BindingRecord


def test_a_pattern_that_would_take_backtracking_for_ever_is_answered(store, queue):
    store.declare_exchange("x", "topic")
    store.bind("x", "q", "#.a." * 63 + "b")
    assert store.publish("x", "a." * 127 + "a", b"").accepted == 0
    assert store.publish("x", "a." * 127 + "b", b"").accepted == 1


def test_one_publish_stores_one_payload(store, path):
    store.declare_exchange("x", "topic")
    store.declare_exchange("y", "fanout")
    store.bind_exchange("x", "y", "#")
    store.bind_exchange("y", "x")
    for number in range(100):
        store.declare_queue(f"q{number}")
        store.bind("x", f"q{number}", "*.é")
        store.bind("y", f"q{number}")
    body = body_for(1, 50 * KIB)
    outcome = store.publish("x", "a.é", body)
    assert outcome == pickle.loads(pickle.dumps(outcome)) == spillq.Outcome(outcome.id, 100)
    delivery = store.queues["q7"].fetch()
    assert (delivery.id, delivery.exchange, delivery.routing_key) == (outcome.id, "x", "a.é")
    store.close()
    assert copies_in_log(path, body) == 1


@pytest.mark.parametrize("type", ["direct", "fanout", "topic", "headers"])
def test_a_route_follows_every_change_along_its_way(store, type):
    def reached():
        store.publish("in", "q", b"")
        return {name for name, queue in store.queues.items() if drain(queue)}

    store.declare_exchange("in", "direct", alternate="mid")
    store.declare_queue("a")
    assert reached() == set()
    store.declare_exchange("mid", type, alternate="")
    assert reached() == set()
    store.declare_queue("q")
    assert reached() == {"q"}
    store.bind("mid", "a", "q")
    assert reached() == {"a"}
    store.delete_queue("a")
    assert reached() == {"q"}
    store.declare_queue("a")
    store.declare_exchange("last", "fanout")
    store.bind("last", "a")
    store.bind_exchange("mid", "last", "q")
    assert reached() == {"a"}
    store.delete_exchange("last")
    assert reached() == {"q"}
    store.delete_exchange("mid")
    assert reached() == set()


@pytest.mark.parametrize("type", ["direct", "fanout", "topic", "headers"])
def test_a_publish_runs_no_python_code(store, queue, type):
    store.declare_exchange("x", type)
    store.bind("x", "q", "a.b", {"h": 1})
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        outcome = store.publish("x", "a.b", b"", headers={"h": 1})
    finally:
        sys.setprofile(None)
    assert (outcome.accepted, frames) == (1, [])


def test_the_longest_names_and_any_characters_come_back(store):
    class Name(str):
        pass

    name, key = "é" * 127 + "\0", "\0." + "🐇" * 63 + "k"
    store.declare_exchange(name, "topic", alternate=name)
    queue = store.declare_queue(name)
    store.bind(name, name, key)
    assert [(each.source, each.destination, each.key) for each in store.bindings()] == [
        (name, name, key)
    ]
    for headers in (None, {"h": 1}):
        store.publish(Name(name), Name(key), b"", headers=headers)
        delivery = queue.fetch()
        assert (delivery.exchange, delivery.routing_key, delivery.headers) == (name, key, headers)
    assert store.publish(name, key[:-1] + "j", b"").accepted == 0


def test_no_route_is_an_error_only_if_mandatory(store):
    assert store.publish("", "nobody", b"").accepted == 0
    with pytest.raises(spillq.UnroutableError, match="'nobody'"):
        store.publish("", "nobody", b"", mandatory=True)
    with pytest.raises(spillq.NotFoundError, match="'missing'"):
        store.publish("missing", "", b"")
    assert (store.stats().returned, store.stats().appended_bytes) == (2, 0)


def declare_and_die(path):
    store = spillq.open(path)
    store.declare_queue("q")
    store.declare_queue("gone")
    store.declare_queue("brief", durable=False)
    store.declare_exchange("x", "headers", alternate="y")
    store.declare_exchange("y", "topic")
    store.declare_exchange("z", "direct", durable=False)
    store.bind("x", "q", "k", {"x-match": "any", "a": [1]})
    store.bind_exchange("y", "x", "a.#")
    for exchange, queue in (("y", "gone"), ("y", "brief"), ("z", "q"), ("y", "q")):
        store.bind(exchange, queue, "#")
    store.unbind("y", "q", "#")
    store.delete_queue("gone")
    store.declare_queue("gone")
    die()


def test_durable_exchanges_and_bindings_survive_a_kill_and_a_backup(path, open_store, tmp_path):
    run_until_killed(declare_and_die, path)
    open_store().backup(tmp_path / "copy")
    store = open_store(tmp_path / "copy")
    assert [(x.name, x.type, x.durable, x.alternate) for x in store.exchanges.values()] == [
        ("x", "headers", True, "y"),
        ("y", "topic", True, None),
    ]
    assert [
        (b.source, b.destination, b.destination_type, b.key, b.arguments) for b in store.bindings()
    ] == [
        ("x", "q", "queue", "k", {"x-match": "any", "a": [1]}),
        ("y", "x", "exchange", "a.#", {}),
    ]
    assert store.bindings("y") == store.bindings()[1:]
    assert store.publish("y", "a", b"", headers={"a": [1]}).accepted == 1


def test_a_binding_that_outlived_its_queue_on_disk_is_cleared_at_the_next_open(
    store, queue, reopen, monkeypatch
):
    store.declare_exchange("x", "fanout")
    store.bind("x", "q")
    with monkeypatch.context() as patch:  # as if it had crashed there
        patch.setattr(spillq._routing.Topology, "_discard", lambda *_: None)
        store.delete_queue("q")
    store.declare_queue("q")
    assert len(spillq._core.declarations(store._engine)) == 2
    store = reopen(store)
    assert (store.bindings(), len(spillq._core.declarations(store._engine))) == ([], 1)


def test_what_was_stored_twice_is_loaded_once(store, queue, reopen):
    store.declare_exchange("x", "fanout")
    (exchange,) = spillq._core.declarations(store._engine).values()
    again = types.SimpleNamespace()
    spillq._core.declare(store._engine, again, exchange)
    binding = BindingRecord(again.number, spillq._core.origin_of(queue).number).encode()
    for _ in range(2):
        spillq._core.declare(store._engine, again, binding)
    store = reopen(store)
    assert list(spillq._core.declarations(store._engine).values()) == [exchange, binding]
    assert store.publish("x", "", b"").accepted == 1
    store.unbind("x", "q")
    assert reopen(store).bindings() == []


@pytest.mark.parametrize("end", ["queue", "exchange"])
def test_deleting_an_end_of_many_bindings_removes_all_their_records(store, queue, end):
    store.declare_exchange("x", "topic")
    for number in range(2500):
        store.bind("x", "q", f"{number}.#")
    store.delete_queue("q") if end == "queue" else store.delete_exchange("x")
    assert store.bindings() == []
    assert len(spillq._core.declarations(store._engine)) == (end == "queue")


def test_bindings_of_a_transient_queue_never_touch_the_disk(store):
    store.declare_exchange("x", "topic")
    written = store.stats().appended_bytes
    store.declare_queue("q", durable=False)
    store.bind("x", "q", "a")
    store.bind("x", "q", "b")
    assert [binding.durable for binding in store.bindings()] == [False, False]
    store.unbind("x", "q", "a")
    store.delete_queue("q")
    assert (store.stats().appended_bytes, store.bindings()) == (written, [])


@pytest.mark.parametrize(
    ("method", "arguments", "error", "named"),
    [
        ("declare_exchange", ("", "direct"), ValueError, "default exchange"),
        ("declare_exchange", ("y", "Topic"), ValueError, "type"),
        ("declare_exchange", ("y" * 256, "topic"), ValueError, "name"),
        ("declare_exchange", ("x", "topic"), spillq.ConflictError, "type='headers'"),
        ("delete_exchange", ("",), ValueError, "default exchange"),
        ("bind", ("", "q"), ValueError, "default exchange"),
        ("bind", ("y", "q"), spillq.NotFoundError, "exchange 'y'"),
        ("bind", ("x", "r"), spillq.NotFoundError, "queue 'r'"),
        ("bind", ("x", "q", b"k"), TypeError, "key"),
        ("bind", ("x", "q", "", {"x-match": "most"}), ValueError, "x-match"),
        ("bind", ("x", "q", "", {"a": {1}}), TypeError, "arguments"),
        ("bind_exchange", ("x", "q"), spillq.NotFoundError, "exchange 'q'"),
        ("publish", ("x", "k" * 256, b""), ValueError, "routing key"),
        ("publish", ("x", "\ud800", b""), ValueError, "routing key cannot be encoded"),
        ("publish", ("x", b"k", b""), TypeError, "routing key"),
        ("publish", ("x" * 256, "k", b""), ValueError, "exchange"),
        ("publish", (None, "k", b""), TypeError, "exchange"),
        ("publish", ("x", "k", "text"), TypeError, "encode"),
    ],
)
def test_a_mistake_is_refused_by_name_and_changes_nothing(
    store, queue, method, arguments, error, named
):
    store.declare_exchange("x", "headers")
    written = store.stats().appended_bytes
    with pytest.raises(error, match=named):
        getattr(store, method)(*arguments)
    assert (list(store.exchanges), store.bindings(), store.stats().appended_bytes) == (
        ["x"],
        [],
        written,
    )


def test_publishers_do_not_wait_for_a_binding_that_is_being_written(store, queue, monkeypatch):
    store.declare_exchange("x", "topic")
    store.bind("x", "q", "#")
    declare, accepted = spillq._core.declare, []

    def declare_beside_a_publisher(*arguments):
        publisher = threading.Thread(
            target=lambda: accepted.append(store.publish("x", "new", b"").accepted)
        )
        publisher.start()
        publisher.join()
        declare(*arguments)

    monkeypatch.setattr(spillq._core, "declare", declare_beside_a_publisher)
    store.bind("x", "q", "other")
    assert accepted == [1]


def test_churn_costs_a_steady_binding_no_message(store, queue):
    store.declare_exchange("x", "topic")
    store.bind("x", "q", "#")

    def churn():
        for _ in range(500):
            store.declare_queue("reply", durable=False)
            store.bind("x", "reply", "*")
            store.delete_queue("reply")

    thread, sent = threading.Thread(target=churn), 0
    thread.start()
    while thread.is_alive() or not sent:
        sent += store.publish("x", "k", b"", mandatory=True).accepted > 0
    assert len(queue) == sent


def test_the_exchanges_are_a_view_that_may_be_iterated_while_they_change(store):
    exchanges = store.exchanges
    for name in "ab":
        store.declare_exchange(name, "direct")
    assert exchanges["b"].type == "direct"
    for name in exchanges:
        store.delete_exchange(name)
    assert exchanges == {}


def test_an_exchange_keeps_its_metadata(store, reopen):
    store.declare_exchange("kept", "direct", metadata={"internal": True, "owner": b"\xff"})
    store.declare_exchange("plain", "direct", metadata={})
    store = reopen(store)
    assert store.exchanges["kept"].metadata == {"internal": True, "owner": b"\xff"}
    assert store.exchanges["plain"].metadata is None
    store.declare_exchange("kept", "direct", metadata={"owner": b"\xff", "internal": True})
    for other in (None, {"internal": 1, "owner": b"\xff"}):
        with pytest.raises(spillq.ConflictError, match="metadata"):
            store.declare_exchange("kept", "direct", metadata=other)
    with pytest.raises(TypeError, match="metadata"):
        store.declare_exchange("wrong", "direct", metadata={"a": object()})
