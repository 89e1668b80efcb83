"""What priorities, order, keys, tables and routing cost, each beside a plain case."""

import itertools
import random
from contextlib import closing
from statistics import median

import spillq
from bench.report import Line, compare, select
from bench.scale import BATCH, in_turns, make_bodies
from bench.timing import time_steps

LEVELS = 256
KEYS = 100_000


def cycle(store, scale, max_priority, backlog):
    """The plain queue is sent the same priorities, so that both make the same calls."""
    queue, messages = store.declare_queue("q", max_priority=max_priority), prioritised()
    for body, priority in messages * backlog:
        queue.enqueue(body, priority=priority)
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack

    def step():
        for body, priority in messages:
            enqueue(body, priority=priority)
            ack(fetch())

    return step, len(messages)


def fill_and_drain(store, scale, max_priority, batches):
    queue, messages = store.declare_queue("q", max_priority=max_priority), prioritised() * batches
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack

    def step():
        for body, priority in messages:
            enqueue(body, priority=priority)
        for _ in messages:
            ack(fetch())

    return step, len(messages)


def cycle_with(options, message):
    """Beside a plain cycle. `message` gives the options of the message with each number."""

    def work(store, scale, other):
        queue, bodies = store.declare_queue("q", **options if other else {}), make_bodies()
        enqueue, fetch, ack, numbers = queue.enqueue, queue.fetch, queue.ack, itertools.count()

        def step():
            for body, number in zip(bodies, numbers, strict=False):
                enqueue(body, **message(number) if other else {})
                ack(fetch())

        return step, len(bodies)

    return work


def use_rows(store, scale, other):
    """A put, a get and a delete among 10,000 keys, beside a plain cycle."""
    if not other:
        return cycle_with({}, None)(store, scale, other)
    table, bodies, chance = store.table("t"), make_bodies(), random.Random(0)
    keys = [f"result:{chance.getrandbits(128):032x}" for _ in range(11 * BATCH)]
    for key in keys[BATCH:]:
        table.put(key, bodies[0])

    def step():
        for key, body in zip(keys, bodies, strict=False):
            table.put(key, body)
            assert table.get(key) == body
            table.delete(key)

    return step, len(bodies)


def prioritised():
    chance = random.Random(0)
    return [(body, chance.randrange(LEVELS)) for body in make_bodies()]


def produce(store, scale, through_exchange):
    queue, bodies = store.declare_queue("q"), make_bodies()
    store.declare_exchange("x", "direct")
    store.bind("x", "q", "key")
    enqueue, publish = queue.enqueue, store.publish

    def by_enqueue():
        for body in bodies:
            enqueue(body)
        assert queue.purge() == len(bodies)

    def by_publish():
        for body in bodies:
            publish("x", "key", body)
        assert queue.purge() == len(bodies)

    return by_publish if through_exchange else by_enqueue, len(bodies)


def route(store, exchange_type, bindings):
    """Every message goes to three queues, and no key comes again within KEYS messages."""
    queues = [store.declare_queue(f"q{number}") for number in range(3)]
    store.declare_exchange("x", exchange_type)
    for queue, pattern in zip(queues, ("eu.orders.*", "eu.#", "*.orders.#"), strict=True):
        store.bind("x", queue.name, pattern)
    shapes = itertools.cycle(("eu.w{}.*", "*.w{}.#", "w{}.#", "#.w{}", "eu.orders.w{}"))
    for number in range(bindings - len(queues)):
        store.bind("x", "q0", next(shapes).format(number))
    keys = itertools.cycle([f"eu.orders.{number}" for number in range(KEYS)])
    publish, body = store.publish, make_bodies(1)[0]

    def step():
        for key in itertools.islice(keys, BATCH):
            publish("x", key, body)
        assert [queue.purge() for queue in queues] == [BATCH] * len(queues)

    return step, BATCH


def topic_keys(store, scale, matched):
    """A fanout exchange has nothing to match, so the difference is what a topic key costs."""
    return route(store, "topic", 100) if matched else route(store, "fanout", 3)


def topics(store, scale, many):
    return route(store, "topic", scale.bindings if many else 100)


def by_level(work, depth):
    return lambda store, scale, other: work(store, scale, (LEVELS - 1) * other, depth(scale))


# A title, the work, and the least share of the plain one's rate, if it has a target.
WORKS = {
    "levels_empty": ("256 levels, a call per step", by_level(cycle, lambda _: 0), 0.7),
    "levels_backlog": (
        "256 levels, backlog",
        by_level(cycle, lambda scale: scale.standing_backlog // BATCH),
        0.7,
    ),
    "levels_shallow": (
        "256 levels, fill and drain 10,000",
        by_level(fill_and_drain, lambda _: 10),
        0.7,
    ),
    "levels_deep": (
        "256 levels, fill and drain 100,000",
        by_level(fill_and_drain, lambda scale: scale.standing_backlog // BATCH),
        0.7,
    ),
    "lifo": ("last in, first out", cycle_with({"order": "lifo"}, lambda _: {}), None),
    "signed": (
        "signed priorities, none twice",
        cycle_with({"max_priority": None}, lambda n: {"priority": n * 2654435761 % 2**32 - 2**31}),
        None,
    ),
    "keys": ("a key each", cycle_with({}, lambda n: {"key": b"%d" % n}), None),
    "dedup": (
        "a key and a window of 0.1 s each",
        cycle_with({}, lambda n: {"key": b"%d" % n, "dedup": 0.1}),
        None,
    ),
    "rows": ("a table's put, get and delete", use_rows, None),
    "publish": ("publish against enqueue", produce, 0.5),
    "topic_keys": ("new topic keys against a fanout exchange", topic_keys, 0.5),
    "topics": ("100,000 topic bindings against 100", topics, 0.5),
}


def plan(scale):
    for work in WORKS:
        for turn, other in in_turns((False, True), scale.rounds):
            yield {"work": work, "turn": turn, "other": other}


def bench_rate(benchmark, record, directory, scale, work, turn, other):
    benchmark.group = work
    with closing(spillq.open(directory)) as store:
        step, messages = WORKS[work][1](store, scale, other)
        time_steps(benchmark, step, scale.round_seconds / 2)
    record(rate=messages / benchmark.stats["mean"])


def summarise(rounds):
    for work, (title, _, target) in WORKS.items():
        plain, other = (select(rounds, "rate", work=work, other=each) for each in (False, True))
        yield from compare(title, other, plain, target)
        if work == "topic_keys" and plain and len(plain) == len(other):
            cost = median(1e6 / slow - 1e6 / fast for slow, fast in zip(other, plain, strict=True))
            yield Line("matching one new topic key", "", f"{cost:.2f} µs", "≤ 1 µs", cost <= 1)
