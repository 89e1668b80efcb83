"""`matching_bindings` lists the bindings that a publish follows."""

import random

import pytest
from store_tools import drain

import spillq


def matched(store, *message):
    return sorted((each.source, each.key) for each in store.matching_bindings(*message))


def test_each_binding_of_one_queue_is_listed_and_nothing_is_stored(store, queue):
    store.declare_exchange("x", "topic")
    for key in ("a.#", "*.b", "#.#", "c"):
        store.bind("x", "q", key, {"qos": len(key)})
    assert set(store.matching_bindings("x", "a.b")) == set(store.bindings()[:3])
    assert matched(store, "x", "a.b") == [("x", "#.#"), ("x", "*.b"), ("x", "a.#")]
    assert (len(queue), store.stats().returned, store.matching_bindings("", "q")) == (0, 0, [])


def test_it_follows_exchanges_alternates_and_cycles(store, queue):
    store.declare_exchange("x", "direct", alternate="rest")
    store.declare_exchange("rest", "fanout")
    store.declare_exchange("y", "headers")
    store.bind_exchange("x", "y", "on")
    store.bind_exchange("y", "x", "back")
    store.bind("y", "q", "red", {"colour": "red"})
    store.bind("rest", "q", "stray")
    assert matched(store, "x", "on") == [("x", "on"), ("y", "back")]
    assert matched(store, "x", "on", {"colour": "red"}) == [
        ("x", "on"),
        ("y", "back"),
        ("y", "red"),
    ]
    assert matched(store, "x", "off") == [("rest", "stray")]
    store.delete_exchange("y")
    assert matched(store, "x", "on") == [("rest", "stray")]


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (("missing", ""), spillq.NotFoundError),
        ((b"x", ""), TypeError),
        (("", "k" * 256), ValueError),
        (("", "", ["a"]), TypeError),
    ],
)
def test_what_a_publish_refuses(store, message, error):
    with pytest.raises(error):
        store.matching_bindings(*message)


@pytest.mark.parametrize("seed", range(5))
def test_it_leads_to_the_queues_that_a_publish_reaches(store, seed):
    chance, namespace = random.Random(seed), store.namespace("a")
    types, keys = ["direct", "fanout", "topic", "headers"], ["a", "b", "a.b", "a.*", "#.b"]
    tables = [{}, {"h": 1}, {"h": 2}, {"h": 1, "i": 1}]
    for type in types:
        namespace.declare_exchange(type, type, alternate=chance.choice(types))
    for name in "pqrstuvwxyz":
        namespace.declare_queue(name)
        namespace.bind(chance.choice(types), name, chance.choice(keys), chance.choice(tables))
    for _ in range(3):
        namespace.bind_exchange(*chance.sample(types, 2), chance.choice(keys))
    seen = set()
    for _ in range(50):
        exchange, key, headers = map(chance.choice, (types, keys, tables))
        bindings = namespace.matching_bindings(exchange, key, headers)
        namespace.publish(exchange, key, b"m", headers=headers)
        reached = {name for name, queue in namespace.queues.items() if drain(queue)}
        assert reached == {b.destination for b in bindings if b.destination_type == "queue"}
        seen.add(frozenset(reached))
    assert len(seen) > 1
