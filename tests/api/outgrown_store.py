"""Random work on a store that outgrows its caches, done to a plain model as well."""

import pickle
import random
from dataclasses import dataclass

from store_tools import KIB, MIB, body_for

import spillq

OPTIONS = {"memory_budget": MIB, "segment_size": 256 * KIB, "ring_size": 64 * KIB}
LONG = {
    "plain": {},
    "ranked": {"max_priority": 255},
    "signed": {"max_priority": None},
    "stack": {"order": "lifo", "max_priority": 3},
    "keyed": {"max_priority": 1},
}
SHORT = {f"short {number}": {"max_priority": number % 2} for number in range(1400)}
KEYS, ROWS = 8000, 2000


@dataclass
class Message:
    body: bytes
    level: int
    key: str | None
    deliveries: int = 0
    unacked: bool = False


class Queue:
    def __init__(self, max_priority=0, order="fifo"):
        self.max_priority, self.direction = max_priority, 1 if order == "fifo" else -1
        self.messages, self.named = {}, {}  # by id, and the id that each key was last given to

    def add(self, id, body, priority=0, coalesce_key=None):
        old = self.messages.get(self.named.get(coalesce_key))
        if old and old.deliveries == 0:
            del self.messages[self.named[coalesce_key]]
        level = priority if self.max_priority is None else min(priority, self.max_priority)
        self.messages[id] = Message(body, level, coalesce_key)
        if coalesce_key:
            self.named[coalesce_key] = id

    def ready(self):
        found = [(id, each) for id, each in self.messages.items() if not each.unacked]
        return sorted(found, key=lambda pair: (-pair[1].level, self.direction * pair[0]))


def require_same(deliveries, expected):
    assert [(each.id, each.body, each.key, each.delivery_count) for each in deliveries] == [
        (id, each.body, each.key, each.deliveries) for id, each in expected
    ]


class Run:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.models = {name: Queue(**options) for name, options in (LONG | SHORT).items()}
        self.rows = {}

    def open(self, path):
        self.store = spillq.open(path, **OPTIONS)
        self.queues = {
            name: self.store.declare_queue(name, **options)
            for name, options in (LONG | SHORT).items()
        }
        self.table = self.store.table("rows")
        for model in self.models.values():
            for message in model.messages.values():
                message.unacked = False
        self.check()

    def __getstate__(self):
        return {name: vars(self)[name] for name in ("random", "models", "rows")}

    def check(self):
        for name, model in self.models.items():
            require_same(self.queues[name].browse(), model.ready())
        assert list(self.table.items()) == sorted(self.rows.items())

    def work(self, steps):
        weights = {
            self.enqueue: 8,
            self.replace: 8,
            self.change_rows: 3,
            self.fan_out: 6,
            self.take_long: 8,
            self.take_short: 3,
            self.purge: 1,
            self.store.compact: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()

    def body(self):
        return body_for(self.random.random(), self.random.choice([0, 9, 100, 100, 300, 300, 700]))

    def send(self, name, **options):
        body = self.body()
        self.models[name].add(self.queues[name].enqueue(body, **options), body, **options)

    def enqueue(self):
        names = self.random.sample(list(LONG), self.random.choice([1, 1, 3]))
        for name in self.random.choices(names, k=1500):
            self.send(name, priority=self.random.randrange(-5 * (name == "signed"), 40))

    def replace(self):
        for key in self.random.choices(range(KEYS), k=1500):
            self.send("keyed", priority=key % 2, coalesce_key=str(key))

    def change_rows(self):
        for key in map(str, self.random.choices(range(ROWS), k=500)):
            if self.random.random() < 0.3:
                assert self.table.delete(key) == (self.rows.pop(key, None) is not None)
            else:
                self.rows[key] = self.body()
                self.table.put(key, self.rows[key])

    def fan_out(self):
        for _ in range(self.random.choice([1, 4])):
            names = self.random.sample(list(self.models), self.random.choice([300, 1100, 1400]))
            body, key = self.body(), self.random.choice([None, None, "1", "2"])
            options = {"priority": self.random.choice([0, 0, 1]), "coalesce_key": key}
            id = self.store.fanout([self.queues[name] for name in names], body, **options).id
            for name in names:
                self.models[name].add(id, body, **options)

    def take(self, name, count):
        queue, model = self.queues[name], self.models[name]
        expected = model.ready()[:count]
        if self.random.random() < 0.5:
            taken = queue.fetch_many(count)
        else:
            taken = [queue.fetch() for _ in expected]
        for _, message in expected:
            message.deliveries += 1
        require_same(taken, expected)
        for delivery in taken:
            fate = self.random.random()
            if fate < 0.01:
                model.messages[delivery.id].unacked = True
            elif fate < 0.05:
                queue.requeue(delivery)
            else:
                queue.ack(delivery)
                del model.messages[delivery.id]

    def take_long(self):
        self.take(self.random.choice(list(LONG)), self.random.choice([10, 500, 2000]))

    def take_short(self):
        for name in self.random.sample(list(SHORT), 500):
            self.take(name, self.random.choice([1, 1, 30]))

    def purge(self):
        for name in [self.random.choice(list(LONG)), *self.random.sample(list(SHORT), 200)]:
            model = self.models[name]
            assert self.queues[name].purge() == len(model.ready())
            model.messages = {id: each for id, each in model.messages.items() if each.unacked}


def carry_on(path, saved, seed, steps):
    """Goes on from the model in the file `saved`, and leaves the store open."""
    run = pickle.loads(saved.read_bytes()) if saved.exists() else Run(seed)
    run.open(path)
    run.work(steps)
    saved.write_bytes(pickle.dumps(run))
    return run
