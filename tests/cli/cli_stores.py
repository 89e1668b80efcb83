"""Stores with a history. Run as a script it builds one, so that it can end in a kill."""

import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

from cli_tools import open_small
from ruled_stores import churn, churn_embedded, embedded, ruled, stop_routing
from store_tools import TO_DEAD

import spillq

AWKWARD_HEADERS = {
    "bytes": bytes(range(256)),
    "floats": [float("nan"), float("inf"), float("-inf"), -0.0, 1.0, 1e300, 5e-324],
    "ints": [0, 1, True, 2**53 + 1, 2**64 - 1, -(2**63)],
    "text": "\x1b]0;title\x07 \x7f\x9b \u202e \U0001f600 \n",
    "lookalikes": [{"$bytes": "AA=="}, {"$dict": {"$int": "1"}}, {"$float": None}, {}, [], None],
}


def varied(store):
    """One of everything that a store keeps."""
    jobs = store.declare_queue("jobs", message_ttl=3600.000001, metadata=AWKWARD_HEADERS)
    mail = store.declare_queue("mail \u2709", expiry="head")
    store.declare_queue("empty", metadata={})
    store.declare_queue("scratch", durable=False).enqueue(b"not durable")
    jobs.enqueue(b"acked")
    jobs.ack(jobs.fetch())
    jobs.enqueue(b"retried", priority=7, ttl=60)
    for _ in range(3):
        jobs.requeue(jobs.fetch())
    store.fanout([jobs, mail], b"shared " * 2000, headers=AWKWARD_HEADERS, properties=b"\0\xff")
    store.fanout([jobs, mail], b"", headers={}, properties=b"")
    mail.enqueue(b"transient", persistent=False)
    mail.enqueue_many([bytes(range(256)), "caf\u00e9\n".encode(), b"\x1b[2J"])
    mail.fetch()


def aged(store, seed, rounds):
    """Random use, in which segments are repacked and reclaimed."""
    rng = random.Random(seed)
    queues = [store.declare_queue(name, metadata={"n": name * 40}) for name in "abc"]
    for step in range(rounds):
        queue, action = rng.choice(queues), rng.random()
        body = b"<%d:%d>" % (seed, step) + rng.randbytes(rng.choice([0, 20, 200]))
        options = rng.choice([{}, {"headers": {"step": step}, "ttl": 500, "priority": 3}])
        if action < 0.45:
            queue.enqueue(body, persistent=rng.random() > 0.05, **options)
        elif action < 0.55:
            queue.enqueue_many([body + b"%d" % i for i in range(4)], **options)
        elif action < 0.68:
            store.fanout(rng.sample(queues, 2), body, **options)
        elif action < 0.995:
            for delivery in queue.fetch_many(3):
                if rng.random() < 0.7:
                    queue.ack(delivery)
        else:
            queue.purge()


def three_phases(path, ring):
    """Leaves repacked segments, then whole ones, and then some frames after the checkpoint."""
    with open_small(path, ring=ring) as store:
        aged(store, 1, 900)
        store.declare_queue("deleted").enqueue(b"gone")
        store.delete_queue("deleted")
        store.compact()
    with open_small(path, ring=ring) as store:
        aged(store, 2, 150)
    store = open_small(path, ring=ring)
    store.declare_queue("late").enqueue(b"in a queue that no checkpoint knows")
    aged(store, 3, 90)
    return store


def ruled_store(path, ring):
    """None of its log is reclaimed."""
    store = open_small(path, ring=ring, segment_size=1 << 16)
    ruled(store)
    return store


def ruled_phases(path, ring):
    """As `three_phases`, with rules and routing."""
    with open_small(path, ring=ring) as store:
        churn(store, 1, 700)
        store.compact()
    with open_small(path, ring=ring) as store:
        churn(store, 2, 120)
    store = open_small(path, ring=ring)
    churn(store, 3, 60)
    stop_routing(store)
    churn(store, 4, 30)
    return store


def keyed_store(path, ring):
    """Some of its keys are in the index before the rest come."""
    with open_small(path, ring=ring) as store:
        a, b = store.declare_queue("a", max_priority=1, **TO_DEAD), store.declare_queue("b")
        store.declare_queue("dead")
        b.enqueue(b"purged", coalesce_key="purged")
        for key in ("acked", "dying", "delivered"):
            a.enqueue(key.encode(), coalesce_key=key)
        a.enqueue(b"first again", coalesce_key="again")
        a.enqueue(b"plain", coalesce_key="plain")
        a.enqueue(b"replaced", coalesce_key="urgent")
        a.enqueue(b"delayed", coalesce_key="delayed", delay=50)
    store = open_small(path, ring=ring)
    stop_routing(store)
    a, b = store.queues["a"], store.queues["b"]
    b.purge()
    acked, dying, *_ = a.fetch_many(4)
    a.ack(acked)
    a.reject(dying)
    store.fanout([a, b], b"both", coalesce_key="both")
    a.enqueue(b"urgent", coalesce_key="urgent", priority=1)
    a.enqueue(b"second again", coalesce_key="again")
    a.enqueue(b"no key")
    b.enqueue(b"transient", coalesce_key="plain", persistent=False)
    return store


def embedded_store(path, ring):
    """None of its log is reclaimed. One namespace is in the index before the other comes."""
    with open_small(path, ring=ring, segment_size=1 << 16) as store:
        embedded(store.namespace("acme"))
    store = open_small(path, ring=ring, segment_size=1 << 16)
    embedded(store)
    return store


def embedded_phases(path, ring):
    """As `three_phases`, with orders, signed priorities, keys, windows and tables."""
    with open_small(path, ring=ring) as store:
        churn_embedded(store, 1, 800)
        store.compact()
    with open_small(path, ring=ring) as store:
        churn_embedded(store, 2, 120)
    store = open_small(path, ring=ring)
    churn_embedded(store, 3, 80)
    return store


_REJECTED = [(name, b"%d" % number) for name in "ab" for number in range(100)]
random.Random(1).shuffle(_REJECTED)
DEATHS = [*_REJECTED[:150], ("full", b"refused"), ("full", b"with it"), *_REJECTED[150:]]


def dying_store(path, ring, spacing=0):
    """They die in the order of DEATHS, some before a checkpoint and some after."""
    store = open_small(path, ring=ring, segment_size=4096 if spacing else 1 << 16, background=False)
    queues = {name: store.declare_queue(name, max_priority=1, **TO_DEAD) for name in "ab"}
    full = store.declare_queue("full", max_length=0, overflow="reject-publish-dlx", **TO_DEAD)
    store.declare_queue("dead")
    spacer = store.declare_queue("spacer")
    stop_routing(store)
    for number in range(100):
        store.fanout(queues.values(), b"%d" % number, priority=number % 2)
    held = {(name, d.body): d for name, queue in queues.items() for d in queue.fetch_many(100)}
    for count, (name, body) in enumerate(DEATHS):
        if name in queues:
            queues[name].reject(held[name, body])
        elif body == b"refused":
            with contextlib.suppress(spillq.QueueFullError):
                full.enqueue_many([body, b"with it"])
        if count == 120:
            store.backup(f"{path}.backup")
        spacer.enqueue(bytes(spacing))
    store.delete_queue("spacer")
    return store


def numbered(path, ring):
    store = open_small(path, ring=ring)
    queue = store.declare_queue("q")
    for number in range(1, 61):
        queue.enqueue(b"message %03d " % number * 15)
    return store


def varied_store(path, ring):
    store = open_small(path, ring=ring)
    varied(store)
    return store


def unsynced(path, ring):
    """Its last message is most likely still only in the ring."""
    store = spillq.open(path, segment_size=1 << 16)
    store.declare_queue("q").enqueue(b"last words")
    os._exit(0)


def build_and_kill(recipe, path, *, ring=False):
    command = [sys.executable, __file__, recipe.__name__, str(path), str(int(ring))]
    tests = str(Path(__file__).parent.parent)
    paths = os.pathsep.join(filter(None, [tests, os.environ.get("PYTHONPATH")]))
    subprocess.run(command, check=True, timeout=60, env=os.environ | {"PYTHONPATH": paths})
    return path


if __name__ == "__main__":
    built = globals()[sys.argv[1]](sys.argv[2], bool(int(sys.argv[3])))
    built.sync()
    os._exit(0)
