"""A reader written from the format page sees what the engine sees."""

import hashlib
import multiprocessing
import os
import random
import re
import shutil
import signal
import struct
from pathlib import Path

import msgspec
import pytest
from format.plain_reader import PlainReader, crc
from ruled_stores import churn, churn_embedded, embedded, keyed_state, ruled

import spillq
from spillq._settings._options import Definition

FIELDS = (
    *("id", "body", "headers", "properties", "priority", "key"),
    *("enqueued_at", "expires_at", "delivery_count", "exchange", "routing_key"),
)
REPACKS, RENUMBER = {9, 10}, 18  # crash/test_large_frames.py reads the last
SHARING = {21, 22}  # only in a store that has been shared
ROOT = Path(__file__).parent.parent.parent
PAGE = (ROOT / "docs/format.md").read_text("utf-8")
HEADER = (ROOT / "csrc/base/format.h").read_text("utf-8")
RECORDS = re.findall(r"^    SQ_RECORD_(\w+)", HEADER, re.MULTILINE)
KINDS = re.findall(r"^    SQ_KIND_(\w+)", HEADER, re.MULTILINE)


def open_store(path, ring=True, now=1000):
    return spillq.open(path, segment_size=32768, clock=spillq.ManualClock(now), ring=ring)


def use_everything(store, seed):
    chance = random.Random(seed)
    plain = store.declare_queue("plain", metadata={"long": "x" * 200})
    timed = store.declare_queue("timed", message_ttl=50)
    purged, deleted = store.declare_queue(f"purged {seed}"), store.declare_queue("deleted")
    passing = store.declare_queue("passing", durable=False)
    for i in range(70):
        body = chance.randbytes(chance.randrange(300))
        plain.enqueue(body, headers={"n": [i]}, properties=b"p", priority=i, ttl=i + 1)
        timed.enqueue_many([body, b""], persistent=i % 3 > 0)
        store.fanout([plain, timed, purged, deleted, passing], body)
    for queue in (plain, timed, purged):
        taken = queue.fetch_many(40)
        queue.ack_many(taken[::3])
        queue.requeue_many(taken[1::3])
    purged.purge()
    store.delete_queue("deleted")


def fill_slow_and_fast(store):
    slow, fast = store.declare_queue("slow"), store.declare_queue("fast")
    for i in range(10):
        fast.enqueue_many([bytes(1000)] * 25)
        slow.enqueue(b"owned %d" % i)
        store.fanout([slow, fast], b"shared %d" % i)
    return fast


def work_and_die(path, ring):
    store = open_store(path, ring)
    use_everything(store, seed=2)
    churn(store, seed=2, rounds=150)
    churn_embedded(store, seed=2, rounds=60)
    staged = store.declare_queue("staged", paging="v1")
    staged.enqueue(b"paged out, and still transient", persistent=False)
    staged.enqueue(b"lasts")
    store.declare_queue("staged", paging="lazy")
    os.kill(os.getpid(), signal.SIGKILL)


def digest(key):
    return hashlib.blake2b(key.encode(), digest_size=24).digest()


def describe(found):
    deaths = [list(msgspec.structs.astuple(death)) for death in found.deaths]
    return {field: getattr(found, field) for field in FIELDS} | {"deaths": deaths}


def as_the_engine_sees_it(path):
    with open_store(path) as store:
        return {name: [*map(describe, queue.browse())] for name, queue in store.queues.items()}


def without_ttls(queues):
    """A delivery does not show its own."""
    return {
        name: [{field: value for field, value in found.items() if field != "ttl"} for found in all]
        for name, all in queues.items()
    }


def test_the_page_names_each_record_kind_of_item_and_option():
    assert re.findall(r"^\| (\d+) \| ([A-Z_]+) \|", PAGE, re.MULTILINE) == [
        (str(number), name) for number, name in enumerate(RECORDS, 1)
    ]
    assert len(re.findall(r"^\| \d+ [a-z]", PAGE, re.MULTILINE)) == len(KINDS)
    definitions = PAGE.partition("### Definitions")[2].partition("###")[0]
    assert set(Definition.__struct_fields__) - set(re.findall(r"`(\w+)`", definitions)) == {
        "durable"
    }


def test_a_closed_store_that_has_been_repacked(tmp_path):
    with open_store(tmp_path) as store:
        use_everything(store, seed=1)
        churn(store, seed=1, rounds=300)
        fill_slow_and_fast(store).purge()
        store.compact()
        assert store.stats().repacked_bytes > 0
    found = without_ttls(PlainReader(tmp_path).queues())
    assert len(found["slow"]) == 20
    assert found == as_the_engine_sees_it(tmp_path)


@pytest.mark.parametrize("ring", [True, False])
def test_a_killed_store(tmp_path, ring):
    with open_store(tmp_path) as store:
        use_everything(store, seed=1)
        churn(store, seed=1, rounds=150)
        churn_embedded(store, seed=1, rounds=150)
    child = multiprocessing.get_context("spawn").Process(target=work_and_die, args=(tmp_path, ring))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    reader = PlainReader(tmp_path)
    assert reader.replayed == set(range(1, len(RECORDS) + 1)) - REPACKS - {RENUMBER} - SHARING
    assert without_ttls(reader.queues()) == as_the_engine_sees_it(tmp_path)
    with open_store(tmp_path) as store:
        assert reader.tables() == keyed_state(store)[1]


def share_and_die(path):
    _owner, store = spillq.open(path, shared=True), spillq.open(path, shared=True)
    for durable in (True, False):
        queue = store.declare_queue(f"{durable}", durable=durable)
        queue.enqueue_many([b"acked", b"held", b"ready"])
        queue.ack(queue.fetch_many(2)[0])
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_store_that_was_shared(tmp_path):
    child = multiprocessing.get_context("spawn").Process(target=share_and_die, args=(tmp_path,))
    child.start()
    child.join()
    reader = PlainReader(tmp_path)
    assert reader.replayed > SHARING
    assert [len(found) for found in reader.queues().values()] == [2]
    assert without_ttls(reader.queues()) == as_the_engine_sees_it(tmp_path)


def replay_over(path, live):
    """Puts an old checkpoint beside the frames that were written after it."""
    for file in [*live.glob("*.seg"), live / "spillq.ring"]:
        shutil.copy(file, path)
    root = bytearray((path / "spillq.root").read_bytes()[:4096])
    root[145], root[12:16] = 0, bytes(4)
    root[12:16] = struct.pack("<I", crc(0, root))
    (path / "spillq.root").write_bytes(root * 2)


def test_repacks_that_no_checkpoint_covers(tmp_path):
    live, old = tmp_path / "live", tmp_path / "old"
    with open_store(live) as store:
        fast = fill_slow_and_fast(store)
        store.backup(old)
        fast.purge()
        store.compact()
    replay_over(old, live)
    reader = PlainReader(old)
    assert reader.replayed >= REPACKS
    assert (
        without_ttls(reader.queues()) == as_the_engine_sees_it(old) == as_the_engine_sees_it(live)
    )


@pytest.mark.parametrize("source", ["index", "log"])
def test_rules_and_routing(tmp_path, source):
    live, early, late = (tmp_path / name for name in ("live", "early", "late"))
    clock = spillq.ManualClock(1000)
    with spillq.open(live, segment_size=65536, clock=clock, background=False) as store:
        store.declare_queue("first").enqueue(b"so that there is a segment")
        store.backup(early)
        ruled(store)
        store.queues["first"].enqueue(b"with its own ttl", ttl=77.5)
        store.declare_queue("purged").enqueue_many([b""] * 10)
        store.queues["purged"].purge()
        store.backup(late)
    replay_over(early, live)
    path = early if source == "log" else late
    reader = PlainReader(path)
    dying, key = reader.dying(), digest("k")
    assert reader.queues()["first"][-1]["ttl"] == 77.5
    assert reader.keys() == {("audit", key): reader.queues()["audit"][1]["id"]}
    assert [(queue, reason) for queue, reason, _ in dying] == [("work", 1), ("full", 4)]
    assert source == "log" or reader.kinds >= set(range(1, 11))

    for now in (1050, 1050.5, 1069, 1070):
        with open_store(shutil.copytree(path, tmp_path / str(now)), now=now) as store:
            store.sweep()
            seen = {name: [*map(describe, queue.browse())] for name, queue in store.queues.items()}
            exchanges = [(e.name, e.type, e.alternate) for e in store.exchanges.values()]
            bindings = [
                (b.source, b.destination, b.destination_type, b.key, dict(b.arguments))
                for b in store.bindings()
            ]
        moved = [found["body"] for found in seen["dead"] if found["enqueued_at"] == now]
        assert moved == [message["body"] for _, _, message in dying]
        seen["dead"] = [found for found in seen["dead"] if found["enqueued_at"] < now]
        assert without_ttls(reader.queues(now)) == seen
    assert reader.routing()[0] == exchanges
    assert sorted(reader.routing()[1]) == sorted(bindings)


@pytest.mark.parametrize("source", ["index", "log"])
def test_orders_keys_windows_and_tables(tmp_path, source):
    live, early, late = (tmp_path / name for name in ("live", "early", "late"))
    clock = spillq.ManualClock(1000)
    with spillq.open(live, segment_size=65536, clock=clock, background=False) as store:
        store.declare_queue("first").enqueue(b"so that there is a segment")
        store.backup(early)
        embedded(store)
        store.backup(late)
    replay_over(early, live)
    path = early if source == "log" else late
    reader = PlainReader(path)
    assert source == "log" or reader.kinds >= set(range(11, len(KINDS) + 1))
    ends = {"acked": 1075, "shared": 5000, "waits": 1055, "fanned": 5000}
    assert reader.windows() == {
        **{("named", digest(key)): end for key, end in ends.items()},
        ("signed", digest("fanned")): 5000,
    }
    for now in (1000, 1070):
        with open_store(shutil.copytree(path, tmp_path / str(now)), now=now) as store:
            store.sweep()
            seen = {name: [*map(describe, queue.browse())] for name, queue in store.queues.items()}
            assert without_ttls(reader.queues(now)) == seen
            assert reader.tables(now) == keyed_state(store)[1]
            for key in ("shared", "retried", "taken", "passed", "superseded"):
                found = store.queues["named"].peek(key=key)
                assert reader.keys().get(("named", digest(key))) == (found and found.id)
