"""Makes the plain stores in stores/, and lists what each holds. Run it once for each format.

It never replaces one: they are worth something only as the bytes that an earlier release wrote.
"""

import contextlib
import functools
import hashlib
import multiprocessing
import os
import shutil
import signal
import tarfile
import tempfile
from pathlib import Path

from ruled_stores import embedded, open_windows

import spillq

FOLDER = Path(__file__).with_name("stores")
START = 1_700_000_000
SEGMENT = 16_384
# In seconds after START. They fall between the ends of the delays and the deadlines.
MOMENTS = (0, 60, 80, 5_000)

# Spelt out, so that a later release can add an attribute and leave the listings as they are.
OPTIONS = (
    *("paging", "durable", "message_ttl", "expiry", "max_length", "max_bytes", "overflow"),
    *("max_wait", "max_priority", "dead_letter_exchange", "dead_letter_routing_key"),
    *("delivery_limit", "metadata"),
)
EXCHANGE = ("name", "type", "durable", "alternate", "metadata")
BINDING = ("source", "destination", "destination_type", "key", "arguments", "durable")
MESSAGE = (
    *("id", "body", "headers", "properties", "priority", "enqueued_at", "expires_at"),
    *("delivery_count", "exchange", "routing_key"),
)
DEATH = ("queue", "reason", "count", "exchange", "routing_key", "time", "original_ttl")


# ---- Writing ----


def open_store(path, clock, ring=True):
    return spillq.open(path, clock=clock, segment_size=SEGMENT, background=False, ring=ring)


def fill_a_branch(store):
    """More entries than a leaf holds."""
    store.declare_queue("long").enqueue_many([b"%d" % number for number in range(55)])


def repack(store):
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")
    for number in range(6):
        slow.enqueue(b"owned %d" % number)
        store.fanout([slow, fast], b"shared %d" % number)
        fast.enqueue_many([bytes(1000)] * 15)
    fast.ack_many(fast.fetch_many(1000))
    store.sweep()
    assert store.stats().repacked_bytes


def use_plain_queues(store, clock):
    plain = store.declare_queue("plain", metadata={"longer than a chunk": "x" * 50})
    every_type = {"é": [None, True, -(2**63), 2**64 - 1, 0.5, "text", b"\xff", {"in": []}]}
    plain.enqueue(b"acked")
    plain.enqueue(b"delivered twice", headers=every_type, properties=b"\0opaque", priority=200)
    plain.enqueue(b"", ttl=77.5)
    plain.enqueue(b"transient", persistent=False)
    plain.cancel(plain.enqueue(b"cancelled"))
    plain.enqueue(b"expired", ttl=0.5)
    plain.enqueue(b"delayed", delay=50.5)
    plain.enqueue(b"replaced", coalesce_key="k")
    plain.enqueue(b"keyed", coalesce_key="k")
    plain.ack(plain.fetch())
    plain.requeue(plain.fetch())
    plain.fetch()
    clock.advance(1)
    plain.sweep()

    purged = store.declare_queue("purged", message_ttl=1000, expiry="head", overflow="block")
    purged.enqueue_many([b"unacked at the purge", *[b"purged"] * 5])
    purged.fetch()
    purged.purge()
    passing, deleted = store.declare_queue("passing", durable=False), store.declare_queue("deleted")
    store.fanout([plain, purged, passing, deleted], b"fanned out")
    store.delete_queue("deleted")

    staged = store.declare_queue("staged", paging="v1")
    staged.enqueue(b"paged out, and still transient", persistent=False)
    staged.enqueue(b"lasts")
    staged.configure(paging="lazy")


def use_routing(store):
    store.declare_exchange("events", "topic", alternate="rest", metadata={"owner": "me"})
    store.declare_exchange("rest", "fanout")
    store.declare_exchange("graves", "headers")
    store.declare_exchange("straight", "direct")
    store.declare_exchange("deleted", "direct")
    store.declare_queue("audit", paging=spillq.V1(True, 16, 9), overflow="drop-lowest")
    store.declare_queue("dead", max_priority=1, max_wait=86_400.5, overflow="reject-publish")
    store.declare_queue("work", max_priority=5, dead_letter_exchange="graves", delivery_limit=1)
    for queue in ("work", "audit"):
        store.bind("events", queue, "job.#")
    store.bind("graves", "dead", arguments={"x-match": "all"})
    store.bind("straight", "audit", "unbound")
    store.unbind("straight", "audit", "unbound")
    store.bind("deleted", "audit")
    store.delete_exchange("deleted")
    store.bind_exchange("rest", "straight", "k")


def make_dead_letters(store, clock):
    work = store.queues["work"]
    store.publish("events", "job.a", b"rejected, and shared", headers={"n": 1}, ttl=4000)
    work.reject(work.fetch())
    work.enqueue(b"delivered too often", priority=3)
    work.requeue(work.fetch())
    work.requeue(work.fetch())
    work.enqueue(b"expired", ttl=0.5)
    clock.advance(1)
    work.sweep()

    to_work = {"dead_letter_exchange": "", "dead_letter_routing_key": "work"}
    store.declare_queue("short", max_length=1, **to_work).enqueue_many([b"dies twice", b"stays"])
    work.reject(work.fetch())

    work.enqueue(b"retried later", priority=4)
    work.requeue(work.fetch(), delay=70)
    for priority in (0, 9, 2, 5, 1):
        work.enqueue(b"priority %d" % priority, priority=priority)
    with store.transaction() as transaction:
        transaction.ack(work.fetch())
        transaction.publish("events", "job.b", b"in a transaction")


def use_namespaces(store):
    """The default one and another have the same names, for queues and for tables."""
    embedded(store)
    embedded(acme := store.namespace("acme"))
    acme.declare_exchange("events", "fanout")
    acme.bind("events", "named")
    acme.publish("events", "routed", b"in a namespace", key="published", priority=9)
    store.namespace("empty")
    store.namespace("deleted").table("named").put("k", b"goes with its namespace")
    store.delete_namespace("deleted")


def leave_messages_dying(store):
    """As a kill does if it comes between a death and its move."""
    to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    full = store.declare_queue("full", max_bytes=5, overflow="reject-publish-dlx", **to_dead)
    full.enqueue(b"fits")
    spillq._core.move_dead_letters(store._engine, False)
    store.queues["work"].reject(store.queues["work"].fetch())
    with contextlib.suppress(spillq.QueueFullError):
        full.enqueue(b"refused")


def write(path, killed):
    clock = spillq.ManualClock(START - 2)
    with open_store(path, clock) as store:
        fill_a_branch(store)
    with open_store(path, clock) as store:
        repack(store)
        use_plain_queues(store, clock)
        use_routing(store)
        make_dead_letters(store, clock)
        use_namespaces(store)
        store.table("large").put("renumbered", bytes(133_000))  # as each staged frame is
        store.sync()
        leave_messages_dying(store)  # which only the ring holds
        if killed:
            os.kill(os.getpid(), signal.SIGKILL)


# ---- Reading ----


def unpack(archive, path):
    path.mkdir()
    with tarfile.open(archive) as opened:
        for member in opened:
            (path / member.name).write_bytes(opened.extractfile(member).read())
    return path


def brief(value):
    if isinstance(value, bytes) and len(value) > 1000:
        return f"<{len(value)} bytes, SHA-256 {hashlib.sha256(value).hexdigest()}>"
    return repr(value)


def show(thing, attributes):
    return " ".join(f"{name}={brief(getattr(thing, name))}" for name in attributes)


def message_lines(name, queue, delivery):
    yield f"ready on {name}: {show(delivery, MESSAGE)}"
    if delivery.key is not None:
        found = queue.peek(key=delivery.key)
        yield f"    key: {delivery.key!r} finds id={found and found.id}"
    yield from (f"    death: {show(death, DEATH)}" for death in delivery.deaths)


def spaces_of(store):
    """Each with what goes before the names in it."""
    return [("", store), *((f"{name}/", each) for name, each in sorted(store.namespaces.items()))]


def declared(prefix, space):
    lines = [f"namespace {space.name}"] if prefix else []
    for name, queue in sorted(space.queues.items()):
        order = ("order",) * (queue.options.order != "fifo")
        lines.append(f"queue {prefix}{name}: {show(queue.options, OPTIONS + order)}")
    lines += [f"table {prefix}{name}" for name in sorted(space.tables)]
    lines += sorted(f"exchange: {show(each, EXCHANGE)}" for each in space.exchanges.values())
    return lines + sorted(f"binding: {show(each, BINDING)}" for each in space.bindings())


def rows_of(store):
    return [
        f"{prefix}{name}: key={brief(key)} value={brief(value)}"
        for prefix, space in spaces_of(store)
        for name, table in sorted(space.tables.items())
        for key, value in table.items(b"")
    ]


def windows(path):
    clock = spillq.ManualClock(START)
    with spillq.open(path, clock=clock, segment_size=SEGMENT) as store:
        for moment in MOMENTS:
            clock.advance(START + moment - clock.now())
            for prefix, space in spaces_of(store):
                for name, key in open_windows(space):
                    yield f"after {moment} s, {prefix}{name} drops a duplicate of {key!r}"


def changes(path):
    clock, before, rows_before = spillq.ManualClock(START), {}, []
    with spillq.open(path, clock=clock, segment_size=SEGMENT) as store:
        queues = {}
        for prefix, space in spaces_of(store):
            yield from declared(prefix, space)
            queues |= {prefix + name: queue for name, queue in sorted(space.queues.items())}
        for moment in MOMENTS:
            clock.advance(START + moment - clock.now())
            store.sweep()
            ready = {(name, each.id): each for name in queues for each in queues[name].browse()}
            yield f"after {moment} s:"
            yield from (
                f"gone from {name}: id={id}" for name, id in before if (name, id) not in ready
            )
            for (name, id), delivery in ready.items():
                if (name, id) not in before:
                    yield from message_lines(name, queues[name], delivery)
            rows = rows_of(store)
            yield from (f"gone from table {row}" for row in rows_before if row not in rows)
            yield from (f"row of {row}" for row in rows if row not in rows_before)
            before, rows_before = ready, rows


def contents(path):
    """All that a program sees of the store as it opens, and what changes as time passes."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path, Path(scratch) / "copy")
        return [*changes(path), *windows(copy)]


# ---- Making the files ----


def write_in_child(write, path, killed):
    writer = multiprocessing.get_context("spawn").Process(target=write, args=(path, killed))
    writer.start()
    writer.join()
    assert writer.exitcode == (-signal.SIGKILL if killed else 0)


def save(store, ending, read):
    version = int.from_bytes((store / "spillq.root").read_bytes()[8:12], "little")
    name = f"format-{version}-{ending}"
    with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
        for file in sorted(store.iterdir()):
            member = tarfile.TarInfo(file.name)
            member.size = file.stat().st_size
            with file.open("rb") as data:
                archive.addfile(member, data)
    (FOLDER / f"{name}.txt").write_text("".join(f"{line}\n" for line in read(store)), "utf-8")


def make_both(prefix, write, read):
    for ending in ("closed", "killed"):
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch) / "store", ending == "killed")
            save(Path(scratch) / "store", prefix + ending, read)


if __name__ == "__main__":
    make_both("", functools.partial(write_in_child, write), contents)
