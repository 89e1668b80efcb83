"""Makes the stores that use every feature of the library, with a ring and without one.

Run `python -m promises.varied_specimens` in tests/, once for each format.
"""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

from promises import specimens
from ruled_stores import embedded, stop_routing
from store_tools import KIB, body_for, die

import spillq
from spillq.paging import Stage, Strategy

# Over twice the ring of these stores, so it is written past that. It repeats, to pack well.
LARGE = body_for("large", 251) * (130 * KIB // 251)
KEYS = {
    "keyed": ("ready", "é", b"\xff\0", "delayed", "delivered", "again", "both", "acked", "passing"),
    "keyed too": ("both", "ready"),
    "keyed and purged": ("purged", "outlasts"),
}
TO_MORGUE = {"dead_letter_exchange": "", "dead_letter_routing_key": "morgue"}


class Halves(Strategy):
    batch = 1

    def rebalance(self, pager, activity):
        pager.move(Stage.ARRIVED, Stage.DISK, pager.size(Stage.ARRIVED).messages // 2)


def use_every_paging(store, tag):
    pagings = {
        "v2": "v2",
        "v1": "v1",
        "lazy": "lazy",
        "custom": spillq.V1(segment_entries=4, embed_below=12),
        "a plug-in": Halves(),
    }
    queues = [store.declare_queue(f"by {name}", paging=each) for name, each in pagings.items()]
    for queue in queues:
        queue.enqueue_many([b"%s and first" % tag, b"%s and second" % tag, b"short"])
        queue.enqueue(b"%s spilled alone" % tag, persistent=False)
        queue.enqueue(b"%s after a transient one" % tag, headers={"n": 1})
    store.queues["by v1"].enqueue(b"too large to be embedded " * 170, persistent=False)
    staged = [store.queues["by v1"], store.queues["by custom"]]
    store.fanout(staged, b"%s spilled and shared" % tag, persistent=False)
    store.fanout(queues, b"%s shared" % tag)
    for queue in queues:
        queue.set_ram_target(0)
        queue.page_out()
        queue.set_ram_target(None)
        queue.ack(queue.fetch_many(2)[0])
        queue.enqueue(b"%s, transient and last" % tag, persistent=False)


def use_every_binding(store):
    store.declare_queue("bound")
    store.declare_queue("bound and transient", durable=False)
    store.declare_exchange("transient", "fanout", durable=False)
    store.bind("transient", "bound")
    for kind in ("direct", "fanout", "topic", "headers"):
        store.declare_exchange(kind, kind)
        store.declare_exchange(f"after {kind}", "fanout")
        arguments = {"x-match": "any", "n": 1, "b": b"\xff"} if kind == "headers" else None
        store.bind(kind, "bound", "a.*", arguments)
        store.bind(kind, "bound and transient", "a.*", arguments)
        store.bind_exchange(kind, f"after {kind}", "#", arguments)
        store.publish(kind, "a.*", b"through " + kind.encode(), headers={"n": 1})
    for match in ("all", "all-with-x", "any-with-x"):
        store.bind("headers", "bound", arguments={"x-match": match, "x-n": None, "f": 0.5})


def give_keys(store):
    keyed = store.declare_queue("keyed", max_priority=2)
    other = store.declare_queue("keyed too", paging="v1")
    for key in ("acked", "delivered", "again"):
        keyed.enqueue(b"first with " + key.encode(), coalesce_key=key)
    keyed.ack(keyed.fetch_many(3)[0])
    keyed.enqueue(b"to be replaced", coalesce_key="ready")
    keyed.enqueue(b"with text", coalesce_key="é", priority=2)
    keyed.enqueue(b"delayed, with a key", coalesce_key="delayed", delay=55)
    store.fanout([keyed, other], b"one key on two queues", coalesce_key="both")


def give_more_keys(store):
    keyed, purged = store.queues["keyed"], store.declare_queue("keyed and purged")
    keyed.enqueue(b"the replacement", coalesce_key="ready", priority=1)
    keyed.enqueue(b"second with again", coalesce_key="again")
    keyed.enqueue(b"with bytes", coalesce_key=b"\xff\0")
    keyed.enqueue(b"transient", coalesce_key="passing", persistent=False)
    purged.enqueue(b"purged", coalesce_key="purged")
    purged.enqueue(b"delayed at the purge", coalesce_key="outlasts", delay=55)
    purged.purge()


def use_time(store):
    store.declare_queue("morgue")
    timed = store.declare_queue("timed", **TO_MORGUE)
    timed.enqueue_many([b"leased", b"lease extended", b"put off"])
    _, extended, put_off = timed.fetch_many(3, lease=1000)
    timed.extend_lease(extended, 2000)
    timed.requeue(put_off, delay=65)
    timed.enqueue(b"dies of its own ttl", ttl=900.25, headers={"kept": True})


def die_in_circles(store):
    """Its history counts two deaths on one queue."""
    circle = store.declare_queue("circle", dead_letter_exchange="")
    circle.enqueue(b"round and round", ttl=3000)
    for _ in range(2):
        circle.reject(circle.fetch())


def leave_messages_dying(store, clock, midway):
    """For each reason, and in an order that is neither that of ids nor that of queues."""
    one = store.declare_queue("one", max_priority=1, delivery_limit=0, **TO_MORGUE)
    two = store.declare_queue("two", max_length=3, **TO_MORGUE)
    full = store.declare_queue("none", max_length=0, overflow="reject-publish-dlx", **TO_MORGUE)
    stop_routing(store)
    one.enqueue(b"dies 8th, expired", ttl=0.25, delay=0.125)
    one.enqueue_many([b"dies 6th, too often", b"dies 3rd"])
    store.fanout([one, two], b"dies 1st on one, and 4th on two", priority=1)
    two.enqueue(b"dies 2nd", coalesce_key="dying")
    shared, spent, third = one.fetch_many(3)
    shared_too, second = two.fetch_many(2)
    one.reject(shared)
    two.reject(second)
    one.reject(third)
    midway()
    two.reject(shared_too)
    with contextlib.suppress(spillq.QueueFullError):
        full.enqueue(b"dies 5th, refused")
    one.requeue(spent)
    two.enqueue_many([b"dies 7th, dropped", b"stays", b"stays", b"stays"])
    clock.advance(0.5)
    one.sweep()
    store.queues["circle"].reject(store.queues["circle"].fetch())


def checkpoint(store):
    with tempfile.TemporaryDirectory() as scratch:
        store.backup(scratch)


def write(path, killed, ring):
    """With a ring, a kill leaves each kind of record to replay. Without, it splits the deaths."""
    clock = spillq.ManualClock(specimens.START - 3)
    with specimens.open_store(path, clock, ring) as store:
        specimens.fill_a_branch(store)
        use_every_paging(store, b"early")
        give_keys(store)
        embedded(store.namespace("early"))
    with specimens.open_store(path, clock, ring) as store:
        specimens.repack(store)
        specimens.use_plain_queues(store, clock)
        specimens.use_routing(store)
        specimens.make_dead_letters(store, clock)
        to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
        store.declare_queue("small", max_bytes=5, **to_dead).enqueue_many([b"gives", b"way"])
        use_every_paging(store, b"late")
        use_every_binding(store)
        give_more_keys(store)
        use_time(store)
        die_in_circles(store)
        specimens.use_namespaces(store)
        store.declare_queue("large").enqueue(LARGE, headers={"after": "the body"})
        store.sync()
        leave_messages_dying(store, clock, lambda: ring or checkpoint(store))
        if killed:
            die()


def replacements(path):
    """What is left of each queue that has keys, once every key has been used again."""
    clock = spillq.ManualClock(specimens.START)
    with spillq.open(path, clock=clock, segment_size=specimens.SEGMENT) as store:
        for name, keys in KEYS.items():
            for key in keys:
                store.queues[name].enqueue(b"new", coalesce_key=key)
        clock.advance(specimens.MOMENTS[-1])
        store.sweep()
        for name in KEYS:
            left = [each.body for each in store.queues[name].fetch_many(100)]
            yield f"after each key is used again, {name} delivers: {left}"


def contents(path):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path, Path(scratch) / "copy")
        return [*specimens.contents(path), *replacements(copy)]


if __name__ == "__main__":
    for prefix, ring in (("varied-", True), ("ringless-", False)):
        writer = functools.partial(specimens.write_in_child, functools.partial(write, ring=ring))
        specimens.make_both(prefix, writer, contents)
