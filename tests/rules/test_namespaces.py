"""Namespaces keep their queues, exchanges and dead letters apart."""

import asyncio
import gc
import itertools
import threading
import weakref

import pytest
from namespace_tools import contents, everything, furnish
from prometheus_client import CollectorRegistry
from store_tools import KIB, MIB, TO_DEAD, bodies, drain, flip_bit, locate
from tracing import at_line, interrupt

import spillq
from spillq import aio
from spillq.metrics import Collector


@pytest.fixture
def a(store):
    return store.namespace("a")


@pytest.fixture
def b(store):
    return store.namespace("b")


def test_a_namespace_is_made_once_and_lasts_while_it_is_empty(store, a, reopen):
    assert (store.namespace("a"), dict(store.namespaces)) == (a, {"a": a})
    assert (store.namespace(""), store.name, a.name) == (store, "", "a")
    assert isinstance(store, spillq.Namespace)
    with pytest.raises(TypeError):
        store.namespaces["b"] = a
    a.declare_queue("passing", durable=False)
    a.declare_exchange("passing", "fanout", durable=False)
    assert everything(reopen(store)) == {"": ({}, {}, []), "a": ({}, {}, [])}


def test_a_store_without_namespaces_stores_nothing_for_them(store, queue):
    assert spillq._core.declarations(store._engine) == {}
    assert b"namespace" not in spillq._core.origin_of(queue).definition.encode()


@pytest.mark.parametrize("call", ["namespace", "delete_namespace"])
@pytest.mark.parametrize(
    ("name", "error"), [("é" * 128, ValueError), ("\ud800", ValueError), (b"a", TypeError)]
)
def test_a_bad_name_is_refused(store, call, name, error):
    with pytest.raises(error, match="a namespace's name"):
        getattr(store, call)(name)
    assert not store.namespaces


def test_what_cannot_be_done(store, a):
    with pytest.raises(ValueError, match="default namespace"):
        store.delete_namespace("")
    with pytest.raises(TypeError, match=r"Store\.namespace"):
        spillq.Namespace("a", None)
    store.close()
    for call in (store.namespace, store.delete_namespace, a.declare_queue):
        with pytest.raises(spillq.StoreClosedError):
            call("a")


def test_names_within_have_their_full_length(store, reopen):
    long = "n" * 255
    namespace = store.namespace(long)
    namespace.declare_exchange(long, "direct")
    namespace.declare_queue(long)
    namespace.bind(long, long, long)
    assert reopen(store).namespaces[long].publish(long, long, b"").accepted == 1


def test_routes_and_dead_letters_stay_within_their_namespace(store, a, b, reopen):
    for namespace in (a, store, b):
        furnish(namespace)
    before = everything(store)
    store = reopen(store)
    assert everything(store) == before
    for name in ("", "a", "b"):
        namespace, tag = store.namespace(name), name.encode()
        namespace.publish("", "strays", b"by name in " + tag)
        namespace.queues["jobs"].reject(namespace.queues["jobs"].fetch())
    for name in ("", "a", "b"):
        tag = name.encode()
        assert contents(store.namespace(name))[0] == {
            "jobs": [],
            "strays": [b"stray in " + tag, b"by name in " + tag],
            "dead": [b"rejected in " + tag, b"job in " + tag],
        }


def test_a_name_is_never_found_in_another_namespace(store, a, caplog):
    furnish(store)
    before = contents(store)
    a.declare_exchange("x", "direct", alternate="rest")
    assert a.publish("x", "", b"").accepted == a.publish("", "jobs", b"").accepted == 0
    assert a.delete_queue("jobs") == 0
    for name, options in (("one", TO_DEAD), ("two", {"dead_letter_exchange": "graves"})):
        queue = a.declare_queue(name)
        queue.configure(max_length=0, **options)
        queue.enqueue(b"lost")
        assert queue.stats().dead_letters_lost == 1
        assert f"Queue {name!r} in namespace 'a': dead letter" in caplog.text
    assert contents(store) == before


def test_errors_and_logs_name_the_namespace(a, caplog):
    a.declare_exchange("x", "direct", arguments={"odd": 1})
    full = a.declare_queue("q", max_length=1, overflow="reject-publish", arguments={"odd": 1})
    full.enqueue(b"")
    blocks, gone = a.declare_queue("b", max_length=0, overflow="block"), a.declare_queue("gone")
    a.delete_queue("gone")
    assert repr(full) == "<spillq.Queue 'q' in namespace 'a'>"
    assert [each.split(":")[0] for each in caplog.messages] == [
        "Exchange 'x' in namespace 'a'",
        "Queue 'q' in namespace 'a'",
    ]
    for error, call in [
        (spillq.NotFoundError, lambda: a.publish("y", "", b"")),
        (spillq.NotFoundError, lambda: a.bind("x", "other")),
        (spillq.NotFoundError, lambda: a.matching_bindings("y", "")),
        (spillq.UnroutableError, lambda: a.publish("x", "", b"", mandatory=True)),
        (spillq.ConflictError, lambda: a.declare_exchange("x", "topic")),
        (spillq.ConflictError, lambda: a.declare_queue("q")),
        (spillq.ConflictError, lambda: a.delete_queue("q", if_empty=True)),
        (spillq.QueueFullError, lambda: full.enqueue(b"")),
        (spillq.QueueFullError, lambda: blocks.enqueue(b"")),
        (spillq.NotFoundError, lambda: gone.enqueue(b"")),
        (spillq.NotFoundError, gone.fetch),
        (spillq.StaleDeliveryError, lambda: full.ack(full.peek())),
    ]:
        with pytest.raises(error, match="in namespace 'a'"):
            call()


def test_damage_names_the_namespace(store, a, path, open_store):
    a.declare_queue("q").enqueue(b"to be damaged")
    store.close()
    flip_bit(*locate(path, b"to be damaged"))
    with pytest.raises(spillq.CorruptionError, match="'q' in namespace 'a'") as raised:
        open_store().namespaces["a"].queues["q"].fetch()
    assert (raised.value.queue, raised.value.namespace) == ("q", "a")


def test_letters_wait_for_the_transient_exchange_of_their_own_namespace(store, a, b, clock, reopen):
    def connect(namespace):
        namespace.declare_exchange("x", "fanout", durable=False)
        namespace.declare_queue("dead")
        namespace.bind("x", "dead")

    connect(a)
    for namespace in (a, b):  # in b the exchange is missing, so its letters do not wait
        queue = namespace.declare_queue("q", dead_letter_exchange="x", message_ttl=5)
        queue.enqueue(namespace.name.encode())
    store = reopen(store)
    clock.advance(6)
    store.sweep()
    a, b = store.namespaces.values()
    connect(store)
    connect(b)
    assert [each.queues["q"].stats().dying for each in (a, b)] == [1, 0]
    connect(a)
    assert [drain(each.queues["dead"]) for each in (store, a, b)] == [[], [b"a"], []]


def test_the_timer_routes_in_each_namespace_and_one_thread_logs(open_store):
    store, before = open_store(clock=None), set(threading.enumerate())
    for name in "abc":
        store.namespace(name).declare_queue("dead")
        store.namespace(name).declare_queue("q", **TO_DEAD).enqueue(name.encode(), ttl=0.01)
    for name in "abc":
        assert store.namespaces[name].queues["dead"].fetch(timeout=10).body == name.encode()
    assert len(set(threading.enumerate()) - before) <= 1


def test_a_transaction_spans_namespaces(store, queue, a, b):
    ours, theirs = a.declare_queue("q"), b.declare_queue("q")
    queue.enqueue(b"")
    with a.transaction() as transaction:
        transaction.ack(queue.fetch())
        transaction.publish("", "q", b"routed")
        transaction.enqueue(theirs, b"sent")
        transaction.fanout([ours, theirs], b"both")
    assert (drain(ours), drain(theirs)) == ([b"routed", b"both"], [b"sent", b"both"])
    assert (len(queue), queue.stats().unacked) == (0, 0)


def test_a_fanout_does_not(store, queue, a):
    ours = a.declare_queue("q")
    for namespace in (store, a):
        with pytest.raises(ValueError, match="another namespace"):
            namespace.fanout([queue, ours], b"")
    assert (a.fanout([ours], b"").accepted, len(queue), len(ours)) == (1, 0, 1)


def test_a_consumer_tells_queues_of_one_name_apart(store, a, b):
    ours, theirs = a.declare_queue("q"), b.declare_queue("q")
    for namespace in (a, b):
        namespace.producer().publish("", "q", namespace.name.encode())
    with store.consumer([ours, theirs]) as consumer:
        taken = {each.body: each for each in (consumer.fetch(), consumer.fetch())}
        assert [taken[body].namespace for body in (b"a", b"b")] == [ours.namespace, "b"] == [*"ab"]
        with pytest.raises(ValueError, match="'q' in namespace 'b', not 'q' in namespace 'a'"):
            ours.ack(taken[b"b"])
        consumer.ack(taken[b"a"])
        consumer.requeue(taken[b"b"])
    assert (drain(ours), drain(theirs)) == ([], [b"b"])


def test_metrics_tell_queues_of_one_name_apart(store, queue, a):
    a.declare_queue("q").enqueue_many([b""] * 2)
    queue.enqueue(b"")
    registry = CollectorRegistry()
    registry.register(Collector(store, labels={"namespace": "prod"}))
    labels = {"namespace": "prod", "queue": "q", "state": "ready"}
    for name, ready in (("", 1), ("a", 2)):
        found = registry.get_sample_value(
            "spillq_queue_messages", labels | {"queue_namespace": name}
        )
        assert found == ready


def test_deleting_leaves_nothing_and_spares_the_others(store, a, b, reopen):
    furnish(store), furnish(b)
    others = {name: found for name, found in everything(store).items() if name != "a"}
    records = len(spillq._core.declarations(store._engine)) - 1
    furnish(a)
    store.delete_namespace("a")
    store.delete_namespace("a")
    assert (everything(store), store.stats().queues) == (others, 6)
    assert len(spillq._core.declarations(store._engine)) == records
    assert everything(reopen(store)) == others


def test_what_was_deleted_does_not_reach_its_successor(store, a):
    jobs, transaction = furnish(a).queues["jobs"], a.transaction()
    transaction.publish("", "jobs", b"late")
    store.delete_namespace("a")
    successor = store.namespace("a")
    successor.declare_queue("jobs")
    for call in (
        lambda: jobs.enqueue(b""),
        lambda: jobs.configure(dead_letter_exchange=""),
        lambda: a.publish("", "jobs", b""),
        lambda: a.fanout([], b""),
        lambda: a.declare_queue("jobs"),
        lambda: a.delete_queue("jobs"),
        lambda: a.declare_exchange("x", "fanout"),
        lambda: a.matching_bindings("", ""),
        a.bindings,
        transaction.commit,
    ):
        with pytest.raises(spillq.NotFoundError, match="deleted"):
            call()
    assert contents(successor) == ({"jobs": []}, {}, [])


def test_a_full_disk_does_not_keep_a_namespace_from_being_deleted(open_store):
    store = open_store(disk_limit=2 * MIB, segment_size=64 * KIB)
    jobs = furnish(store.namespace("a")).queues["jobs"]
    for fill in (lambda _: jobs.enqueue(bytes(KIB)), lambda n: store.namespace(f"{n}")):
        with pytest.raises(spillq.DiskFullError):
            list(map(fill, itertools.count()))
    store.delete_namespace("a")
    store.compact()
    assert "a" not in store.namespaces
    assert furnish(store.namespace("a")).queues["jobs"].stats().ready == 1


@pytest.mark.parametrize("call", ["namespace", "delete_namespace"])
def test_ctrl_c_at_any_line_leaves_the_store_as_its_log_is(store, reopen, call):
    for line in itertools.count():
        if call == "delete_namespace":
            furnish(store.namespace(f"{line}"))
        if not at_line(spillq._store.__file__, line, interrupt, getattr(store, call), f"{line}"):
            break
    assert line > 8
    listed = everything(store)
    assert 1 < len(listed) <= line
    assert store.stats().queues == sum(len(queues) for queues, _, _ in listed.values())
    assert everything(reopen(store)) == listed


def test_a_namespace_keeps_the_store_open_and_no_longer(path):
    gc.disable()
    try:
        namespace = furnish(spillq.open(path).namespace("a"))
        engine = weakref.ref(namespace._engine)
        assert namespace.publish("", "jobs", b"").accepted == 1
        del namespace
        assert engine() is None
    finally:
        gc.enable()


def test_ten_thousand_namespaces(store, reopen):
    names = [f"tenant {number}" for number in range(10_000)]
    for name in names:
        store.namespace(name).declare_queue("q").enqueue(name.encode())
    store = reopen(store)
    assert list(store.namespaces) == names
    for name in names[::100]:
        assert bodies(store.namespaces[name].queues["q"].browse()) == [name.encode()]


def test_asyncio(path):
    async def main():
        async with aio.open(path) as store:
            a = await store.namespace("a")
            assert (store.namespaces["a"], await store.namespace("")) == (a, store)
            ours, theirs = await a.declare_queue("q"), await store.declare_queue("q")
            assert (a.name, ours.namespace, theirs.namespace) == ("a", "a", "")
            assert (a.queues["q"], a.blocking) == (ours, store.blocking.namespaces["a"])
            await a.declare_exchange("x", "fanout")
            await a.bind("x", "q")
            assert await a.matching_bindings("x", "") == await a.bindings() != []
            await a.publish("x", "", b"published")
            async with a.producer() as producer:
                await producer.publish("", "q", b"produced")
            async with a.transaction() as transaction:
                transaction.publish("", "q", b"committed")
                transaction.enqueue(theirs, b"crossed")
            assert drain(ours.blocking) == [b"published", b"produced", b"committed"]
            assert drain(theirs.blocking) == [b"crossed"]
            waiting = asyncio.ensure_future(ours.fetch(timeout=None))
            await store.delete_namespace("a")
            for call in (waiting, a.publish("", "q", b"")):
                with pytest.raises(spillq.NotFoundError):
                    await call
            assert not store.namespaces

    asyncio.run(main())
