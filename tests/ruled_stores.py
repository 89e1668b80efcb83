"""Stores that use rules, routing, keys and tables, to test the tools, the format and backups."""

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


LONG_KEY = "a key that needs more than one chunk, and many edges of the trie/"
ROW_KEYS = ("", "a", "ab", "seven77", "eight888", "é\x1b[2J", LONG_KEY + "1", LONG_KEY + "2")
ROW_KEYS += (b"\xff\0", "k" * 1024)
MESSAGE_KEYS = ("shared", "retried", "taken", "é\x1b[2J", b"\xff\0", "\ud800", "", "fanned", "last")
MESSAGE_KEYS += ("passed", "superseded")
WINDOW_KEYS = ("acked", "waits", "transient", "shared")
PRIORITIES = (-(2**31), -300, -1, 0, 7, 255, 256, 2**31 - 1)


def embedded(space):
    """One of everything that orders, signed priorities, keys, windows and tables leave."""
    to_signed = {"dead_letter_exchange": "", "dead_letter_routing_key": "signed"}
    stack = space.declare_queue("stack", order="lifo", max_priority=2)
    signed = space.declare_queue("signed", max_priority=None)
    both = space.declare_queue("signed stack", order="lifo", max_priority=None, **to_signed)
    named = space.declare_queue("named")
    signed.enqueue(b"purged", priority=-9, key="purged")
    signed.enqueue(b"delayed at the purge", priority=-8, delay=50.5)
    signed.purge()
    both.enqueue(b"dies, and keeps its priority", priority=-70_000, key="dead")
    both.reject(both.fetch())
    for priority in PRIORITIES * 2:
        space.fanout([stack, signed, both], b"priority %d" % priority, priority=priority)

    named.enqueue(b"acked", key="acked", dedup=75)
    named.ack(named.fetch())
    named.enqueue(b"retried", key="retried")
    named.requeue(named.fetch())
    named.enqueue(b"lost its key", key="shared")
    named.enqueue(b"took the key", key=b"shared", dedup=4000)
    named.enqueue(b"lost its key to one that has gone", key="taken")
    named.cancel(named.enqueue(b"cancelled", key="taken"))
    named.enqueue(b"lost its key to a transient one", key="passed")
    named.enqueue(b"transient too", key="passed", persistent=False)
    named.enqueue(b"lost its key to one that was never stored", key="superseded")
    with space.transaction() as transaction:
        transaction.enqueue(named, b"cancelled at once", key="superseded")
        transaction.cancel(named, key="superseded")
    for key in ("é\x1b[2J", b"\xff\0", "\ud800", ""):
        named.enqueue(b"an awkward key", key=key, headers={"n": 1}, ttl=90_000)
    named.enqueue(b"waits", coalesce_key="waits", dedup=55, delay=70)
    named.enqueue(b"transient", key="transient", dedup=4000, persistent=False)
    space.fanout([named, signed], b"one key on two queues", key="fanned", priority=-2, dedup=4000)

    cleared, rows = space.table("cleared"), space.table("named")
    space.table("empty")
    space.table("deleted").put("k", b"goes with its table")
    space.delete_table("deleted")
    for key in ROW_KEYS:
        cleared.put(key, b"cleared")
        rows.put(key, b"replaced")
        rows.put(key, b"value %d" % len(key))
    cleared.clear()
    cleared.put("a", b"put after the clearing")
    rows.put("deleted", b"deleted")
    rows.delete("deleted")
    rows.put("expires", bytes(range(256)), ttl=65)
    with space.transaction() as transaction:
        transaction.put(rows, "empty", b"")
        transaction.enqueue(named, b"with a row", key="last")


def churn_embedded(store, seed, rounds):
    """Random use of the same, with bodies and values that differ."""
    rng = random.Random(seed)
    queues = [
        store.declare_queue("signed", max_priority=None),
        store.declare_queue("stack", order="lifo", max_priority=3),
        store.declare_queue("signed stack", order="lifo", max_priority=None),
    ]
    tables = [store.table("stack"), store.table("other")]
    for step in range(rounds):
        queue, table, action = rng.choice(queues), rng.choice(tables), rng.random()
        body = b"<%d:%d>" % (seed, step) + rng.randbytes(rng.choice([0, 20, 200]))
        key = rng.choice(["", LONG_KEY]) + str(rng.randrange(60))
        options = {"priority": rng.randrange(4) if queue is queues[1] else rng.choice(PRIORITIES)}
        if action < 0.25:
            options[rng.choice(["key", "key", "coalesce_key"])] = key
            queue.enqueue(body, dedup=rng.choice([None, 9000]), **options)
        elif action < 0.33:
            store.fanout(queues[:2], body, key=f"{seed}:{step}", dedup=9000, **options)
        elif action < 0.6:
            table.put(key, body, ttl=rng.choice([None, 9000]))
        elif action < 0.7:
            table.delete(key)
        elif action < 0.703:
            rng.choice([table.clear, queue.purge])()
        elif delivery := queue.fetch():
            rng.choice([queue.ack, queue.ack, queue.requeue])(delivery)


def waiting(queue, ids):
    fields = ("body", "headers", "priority", "enqueued_at", "expires_at", "delivery_count")
    fields += ("exchange", "routing_key", "deaths", "key", *["id"] * ids)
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


def keyed_state(space):
    """What each key of `embedded` finds, and each table's rows."""
    found = {
        (name, key): each.body
        for name, queue in sorted(space.queues.items())
        for key in (*MESSAGE_KEYS, *WINDOW_KEYS)
        if (each := queue.peek(key=key))
    }
    return found, {name: [*table.items(b"")] for name, table in sorted(space.tables.items())}


def open_windows(space):
    """The keys of `embedded` that are dropped as duplicates. It enqueues the others."""
    return [
        (name, key)
        for name in ("named", "signed")
        for key in (*WINDOW_KEYS, "fanned")
        if name in space.queues
        and space.queues[name].enqueue(b"", key=key, dedup=1e-6, persistent=False) is None
    ]
