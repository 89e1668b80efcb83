"""Stores that use queue rules and routing, for the tests of the tools, the format and backups."""

import contextlib
import random

import spillq

LATER = 10_000  # seconds on the manual clock, by when every delay is over


def stop_routing(store):
    """From now on messages stay dying, as they do in a store that is killed before a move."""
    spillq._core.move_dead_letters(store._engine, False)


def ruled(store):
    """One of everything that rules and routing leave in a store."""
    store.declare_exchange("events", "topic", alternate="rest")
    store.declare_exchange("rest", "fanout")
    store.declare_exchange("graves", "headers")
    store.declare_exchange("passing", "direct", durable=False)
    work = store.declare_queue(
        "work", max_priority=5, dead_letter_exchange="graves", delivery_limit=7
    )
    full = store.declare_queue(
        "full",
        max_length=1,
        max_bytes=2**62 + 1,
        overflow="reject-publish-dlx",
        dead_letter_exchange="",
        dead_letter_routing_key="dead",
    )
    audit = store.declare_queue("audit", paging=spillq.V1(embed_below=9))
    store.declare_queue("dead", max_priority=1, max_wait=86_400.5)
    store.declare_queue("second", dead_letter_exchange="", dead_letter_routing_key="dead")
    store.declare_queue("deleted")
    for queue in ("work", "audit", "deleted"):
        store.bind("events", queue, "job.#")
    store.bind("passing", "work")
    store.bind("rest", "audit", "unbound")
    store.unbind("rest", "audit", "unbound")
    store.bind("graves", "dead", arguments={"x-match": "all"})
    store.bind("graves", "second", arguments={"twice": b"\xff", "x-match": "any"})
    store.bind_exchange("rest", "graves", "k")
    store.delete_queue("deleted")

    store.publish("events", "job.a", b"large " * 1500, headers={"twice": b"\xff"}, ttl=90_000)
    work.reject(work.fetch())
    store.queues["second"].reject(store.queues["second"].fetch())
    work.enqueue(b"rejected alone", priority=3)
    work.reject(work.fetch())
    work.enqueue(b"retried later", priority=4)
    work.requeue(work.fetch(), delay=70)
    work.enqueue(b"delayed", delay=50.5, priority=2)
    for priority in (0, 9, 2, 5, 0, 2):
        work.enqueue(b"priority %d" % priority, priority=priority)
    work.configure(max_priority=3)
    work.enqueue(b"after the change", priority=9)
    for body in (b"replaced", b"keyed"):
        audit.enqueue(body, coalesce_key="k")
    with store.transaction() as transaction:
        transaction.ack(work.fetch())
        transaction.enqueue(full, b"fits", headers={"in": "a transaction"})
        transaction.publish("events", "job.b", b"published in it")

    stop_routing(store)
    work.reject(work.fetch())
    with contextlib.suppress(spillq.QueueFullError):
        full.enqueue(b"refused")


def churn(store, seed, rounds):
    """Random use of them, with bodies that differ."""
    rng = random.Random(seed)
    store.declare_exchange("in", "topic")
    store.declare_exchange("out", "fanout")
    options = {"max_priority": 3, "dead_letter_exchange": "out"}
    queues = [store.declare_queue(name, **options) for name in "ab"]
    for queue in queues:
        store.bind("in", queue.name, "both.*")
    dead = store.declare_queue("dead", dead_letter_exchange="", dead_letter_routing_key="last")
    store.declare_queue("last")
    store.bind("out", "dead")
    for step in range(rounds):
        queue, action = rng.choice(queues), rng.random()
        body = b"<%d:%d>" % (seed, step) + rng.randbytes(rng.choice([0, 20, 200]))
        options = {"priority": rng.randrange(5), "delay": rng.choice([None] * 9 + [500])}
        if action < 0.3:
            queue.enqueue(body, coalesce_key=rng.choice([None, "x", f"{step}"]), **options)
        elif action < 0.45:
            store.publish("in", "both.k", body, ttl=99_000, **options)
        elif action < 0.5:
            rng.choice([store.bind, store.unbind])("in", queue.name, f"{rng.randrange(9)}" * 40)
        elif delivery := (queue := rng.choice([*queues, *queues, dead])).fetch():
            if action < 0.75:
                queue.reject(delivery)
            elif action < 0.8:
                queue.requeue(delivery, delay=700)
            else:
                with store.transaction() as transaction:
                    transaction.ack(delivery)
                    if action < 0.85:
                        transaction.enqueue(queues[0], body, headers={"step": step})


def waiting(queue, ids):
    fields = ("body", "headers", "priority", "enqueued_at", "expires_at", "delivery_count")
    fields += ("exchange", "routing_key", "deaths", *["id"] * ids)
    return [{field: getattr(found, field) for field in fields} for found in queue.browse()]


def life_of(path, ids=True):
    """All that the library shows of a store: as it opens, and then as its delays end."""
    clock = spillq.ManualClock(1000)
    with spillq.open(path, clock=clock, segment_size=4096, ring=False) as store:
        life = {
            "options": {name: queue.options for name, queue in store.queues.items()},
            "exchanges": dict(store.exchanges),
            "bindings": store.bindings(),
        }
        for step in (0, 50, 0.5, 19, 1, LATER):
            clock.advance(step)
            store.sweep()
            life[clock.now()] = {name: waiting(queue, ids) for name, queue in store.queues.items()}
        return life
