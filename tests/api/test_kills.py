"""Real `kill -9`: whatever a call has returned from is still there."""

import itertools
import os
import random
import shutil
import signal
import threading

import pytest
from child_process import run_until_killed, started
from store_tools import KIB, bodies, body_for, die, drain, numbered, wait_until

import spillq

ROUNDS = 4


def produce_and_consume(path, progress_file, options, first):
    """Numbered messages go to "work", where they are acked, and every eighth to "kept" too.

    Each thread notes in the file what it is about to do, and then that the call has returned.
    """
    import mmap

    def message(number):
        return b"%d " % number + body_for(number, 20_000 if number % 101 == 0 else number % 300)

    def consume():
        for turn in itertools.count():
            batch = work.fetch_many(1 + turn % 4, timeout=None)
            progress[3] = int(batch[-1].body.split()[0]) + 1
            work.ack_many(batch)
            progress[2] = progress[3]

    with progress_file.open("r+b") as file:
        progress = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    store = spillq.open(path, **options)
    work, kept = store.declare_queue("work"), store.declare_queue("kept")
    threading.Thread(target=consume).start()
    number = first
    while True:
        progress[1] = end = number + (5 if number % 8 == 3 else 1)
        if number % 8 == 0:
            store.fanout([work, kept], message(number))
        else:
            work.enqueue_many(map(message, range(number, end)))
        progress[0] = number = end
        while number > progress[2] + 200:
            os.sched_yield()


def numbers_in(queue):
    found = []
    for body in drain(queue):
        number, rest = body.split(b" ", 1)
        found.append(int(number))
        assert rest == body_for(found[-1], 20_000 if found[-1] % 101 == 0 else found[-1] % 300)
    return found


@pytest.mark.parametrize("ring", [True, False], ids=["ring", "no ring"])
@pytest.mark.parametrize("sync", ["background", "always"])
def test_rounds_of_kills_lose_and_repeat_nothing(path, tmp_path, sync, ring):
    options = {"sync": sync, "ring": ring, "segment_size": 16 * KIB, "memory_budget": 1}
    chance, progress_file = random.Random(f"{sync} {ring}"), tmp_path / "progress"
    start = end = 0

    def progress():
        return memoryview(progress_file.read_bytes()).cast("Q").tolist()

    for _ in range(ROUNDS):
        progress_file.write_bytes(
            b"".join(n.to_bytes(8, "little") for n in (end, end, start, start))
        )
        goal = end + chance.randrange(20, 200 if sync == "always" else 3000)
        with started(produce_and_consume, path, progress_file, options, end) as child:
            wait_until(lambda c=child, goal=goal: c.poll() is not None or progress()[0] > goal)
            child.kill()
            assert (child.communicate()[1], child.returncode) == ("", -signal.SIGKILL)
        produced, producing, acked, acking = progress()
        # A copy is checked, so that the next child has to recover the store itself.
        with spillq.open(shutil.copytree(path, tmp_path / "copy"), **options) as store:
            work, kept = numbers_in(store.queues["work"]), numbers_in(store.queues["kept"])
        shutil.rmtree(tmp_path / "copy")
        allowed = [
            (start, end)
            for start, end in itertools.product({acked, acking}, {produced, producing})
            if start <= end and work == list(range(start, end)) and kept == list(range(0, end, 8))
        ]
        assert allowed, (progress(), work, kept[-3:])
        start, end = min(allowed)


def kill_in_rounds(function, path, progress_file, options):
    """The child counts its steps in the file. Yields after each kill, a copy of its store."""
    chance = random.Random(str(options))
    for _ in range(ROUNDS):
        progress_file.write_bytes(bytes(8))
        goal = chance.randrange(20, 100 if options["sync"] == "always" else 1500)
        with started(function, path, progress_file, options) as child:

            def is_far_enough(child=child, goal=goal):
                steps = int.from_bytes(progress_file.read_bytes(), "little")
                return child.poll() is not None or steps > goal

            wait_until(is_far_enough)
            child.kill()
            assert (child.communicate()[1], child.returncode) == ("", -signal.SIGKILL)
        copy = shutil.copytree(path, path.with_name("copy"))
        with spillq.open(copy, clock=spillq.ManualClock(start=0), **options) as store:
            yield store
        shutil.rmtree(copy)


def numbers_of(queue):
    return [int(delivery.body.split()[0]) for delivery in queue.browse()]


small_stores = pytest.mark.parametrize(
    "options",
    [
        {"sync": sync, "ring": ring, "segment_size": 16 * KIB, "memory_budget": 1}
        for sync, ring in [("background", True), ("background", False), ("always", True)]
    ],
    ids=["ring", "no ring", "always"],
)


def let_messages_die(path, progress_file, options):
    """Each message is rejected, dropped or expired, by a thread of its own, and goes to two queues.

    The next number is kept in a queue, so that it changes along with the enqueue.
    """
    import mmap

    def reject():
        while True:
            work.reject(work.fetch(timeout=None))

    with progress_file.open("r+b") as file:
        progress = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    store = spillq.open(path, **options)
    store.declare_exchange("graves", "fanout")
    for name in ("first", "second"):
        store.declare_queue(name)
        store.bind("graves", name)
    work = store.declare_queue("work", dead_letter_exchange="graves", max_length=20)
    brief = store.declare_queue("brief", dead_letter_exchange="graves", message_ttl=0.001)
    counter = store.declare_queue("counter")
    if not counter:
        counter.enqueue(b"0")
    threading.Thread(target=reject).start()
    while True:
        count = counter.fetch()
        number = int(count.body)
        with store.transaction() as step:
            step.enqueue(work if number % 4 else brief, b"%d " % number + body_for(number))
            step.enqueue(counter, b"%d" % (number + 1))
            step.ack(count)
        progress[0] += 1


@small_stores
def test_a_dead_letter_is_in_its_old_queue_or_all_of_its_new_ones(path, tmp_path, options):
    for store in kill_in_rounds(let_messages_die, path, tmp_path / "progress", options):
        [sent] = numbers_of(store.queues["counter"])
        work, brief, first, second = (
            numbers_of(store.queues[name]) for name in ("work", "brief", "first", "second")
        )
        assert first == second
        assert sorted(work + brief + first) == list(range(sent))
        letters = list(store.queues["first"].browse())
        assert bodies(letters) == [b"%d " % number + body_for(number) for number in first]
        for number, letter in zip(first, letters, strict=True):
            [death] = letter.deaths
            assert (death.queue, death.count) == ("work" if number % 4 else "brief", 1)
        expired = [number for number in first if number % 4 == 0]
        assert expired == sorted(expired)
    assert {letter.deaths[0].reason for letter in letters} >= {"rejected", "expired"}


def run_pipeline(path, progress_file, options):
    """Each stage has two workers. The last sends every message to two queues."""
    import mmap

    def work(source, *targets):
        while True:
            batch = source.fetch_many(3, timeout=None)
            with store.transaction() as step:
                for delivery in batch:
                    step.fanout(targets, delivery.body)
                    step.ack(delivery)
            if len(targets) > 1:
                progress[0] += len(batch)

    with progress_file.open("r+b") as file:
        progress = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    store = spillq.open(path, **options)
    raw, cooked, *ends = map(store.declare_queue, ("raw", "cooked", "served", "billed"))
    sent = len(raw) + len(cooked) + len(ends[0])
    raw.enqueue_many(b"%d" % number for number in range(sent, sent + 2000))
    for stage in [(raw, cooked), (cooked, *ends)] * 2:
        threading.Thread(target=work, args=stage).start()
    threading.Event().wait()


@small_stores
def test_a_pipeline_of_transactions_passes_each_message_on_exactly_once(path, tmp_path, options):
    done = []
    rounds = kill_in_rounds(run_pipeline, path, tmp_path / "progress", options)
    for count, store in enumerate(rounds, 1):
        raw, cooked, served, billed = map(numbers_of, store.queues.values())
        assert sorted(raw + cooked + served) == list(range(2000 * count))
        assert served == billed
        assert served[: len(done)] == done != served
        done = served


@pytest.mark.parametrize("ring", [True, False], ids=["ring", "no ring"])
def test_every_kind_of_change_survives_a_kill(path, open_store, ring):
    def change(path, ring):
        clock = spillq.ManualClock()
        store = spillq.open(path, ring=ring, segment_size=64 * KIB, clock=clock)
        queue, purged, deleted = (store.declare_queue(n) for n in ("q", "purged", "deleted"))
        store.declare_queue("described", message_ttl=5, metadata={"k": 1})
        scratch = store.declare_queue("scratch", durable=False)
        queue.enqueue_many([b"acked", b"rejected", b"requeued", b"held"])
        store.fanout([queue, purged, deleted, scratch], b"shared", headers={"k": 1})
        queue.cancel(queue.enqueue(b"cancelled"))
        queue.enqueue(b"transient", persistent=False)
        queue.enqueue(b"expired", ttl=1)
        held = queue.fetch_many(4)
        for settle in (queue.ack, queue.reject, queue.requeue):
            settle(held.pop(0))
        clock.advance(1)
        store.sweep()
        purged.purge()
        store.delete_queue("deleted")
        die()

    run_until_killed(change, path, ring)
    queues = open_store(clock=spillq.ManualClock(), ring=not ring).queues
    assert {n: len(queue) for n, queue in queues.items()} == {"q": 3, "purged": 0, "described": 0}
    assert [(d.body, d.headers, d.delivery_count) for d in queues["q"].fetch_many(9)] == [
        (b"requeued", None, 2),
        (b"held", None, 2),
        (b"shared", {"k": 1}, 1),
    ]
    assert queues["described"].options.metadata == {"k": 1}


def test_zeros_after_the_newest_segment_are_a_torn_tail(path, open_store, reopen):
    def enqueue_three(path):
        queue = spillq.open(path, segment_size=4 * KIB).declare_queue("q")
        for body in numbered(3):
            queue.enqueue(body)
        die()

    run_until_killed(enqueue_three, path)
    with max(path.glob("*.seg")).open("ab") as newest:
        newest.write(bytes(4096))
    store = open_store()
    for body in numbered(5)[3:]:
        store.queues["q"].enqueue(body)
    assert drain(reopen(store).queues["q"]) == numbered(5)


def test_deliveries_that_end_in_kills_are_counted(path, open_store):
    def fetch_all(path):
        queue = spillq.open(path, segment_size=4 * KIB).queues["q"]
        while queue.fetch():
            pass
        die()

    sent = numbered(120)
    with open_store(segment_size=4 * KIB) as store:
        for body in sent:
            store.declare_queue("q").enqueue(body)
        assert store.stats().segments >= 3
    for _ in range(3):
        run_until_killed(fetch_all, path)
    held = open_store().queues["q"].fetch_many(999)
    assert bodies(held) == sent
    assert {(d.delivery_count, d.redelivered) for d in held} == {(4, True)}


def test_ids_are_not_reused_after_a_kill(path, open_store):
    def use_ids(path):
        store = spillq.open(path, segment_size=4 * KIB)
        store.declare_queue("scratch", durable=False).enqueue_many([b""] * 1000)
        print(store.fanout([], b"").id)
        die()

    last = int(run_until_killed(use_ids, path))
    assert open_store().declare_queue("q").enqueue(b"") > last


def test_recovery_replays_only_the_end_of_a_long_log(path, open_store):
    def fill(path):
        queue = spillq.open(path, segment_size=256 * KIB).declare_queue("q")
        queue.enqueue_many([b"a"] * 100_000)
        for _ in range(10_000):
            queue.enqueue_many([b"a"] * 100)
            queue.ack_many(queue.fetch_many(100))
        die()

    run_until_killed(fill, path)
    stats = open_store().stats()
    assert stats.ready == 100_000
    # Writers wait for a checkpoint once 2**20 changes lack one: a third of these 30,000 frames.
    assert stats.replayed_frames <= 2**20 // 100 + 2
