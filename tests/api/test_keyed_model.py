"""Seeded runs of keys, windows, order, signed priorities and a table, beside a model."""

import random
import shutil

import keyed_model as model
import pytest
from store_tools import KIB

import spillq

OPTIONS = {
    "plain": {},
    "stack": {"order": "lifo"},
    "signed": {"max_priority": None},
    "signed stack": {"order": "lifo", "max_priority": None},
}
PRIORITIES = (-(2**31), -300, -1, 0, 0, 1, 255, 256, 2**31 - 1)
# They part on either side of the edges of the trie and the chunks of the index.
STEMS = (b"", b"a", b"a" * 6, b"a" * 7, b"a" * 14, b"b" * 47, b"b" * 48, b"\xff" * 100)


class Run:
    def __init__(self, seed, path, clock, open_store):
        self.random, self.path, self.clock = random.Random(seed), path, clock
        self.open_store, self.count = open_store, 0
        self.open()
        self.model = model.Store(
            {
                name: model.Queue("order" in kind, "max_priority" in kind)
                for name, kind in OPTIONS.items()
            }
        )

    def open(self):
        self.store = self.open_store(
            self.path, segment_size=16 * KIB, memory_budget=1, background=False
        )
        self.table = self.store.table("t")
        self.queues = {name: self.store.declare_queue(name, **OPTIONS[name]) for name in OPTIONS}

    @property
    def now(self):
        return self.clock.now()

    def pick(self):
        name = self.random.choice(list(OPTIONS))
        return name, self.queues[name], self.model.queues[name]

    def body(self):
        self.count += 1
        return b"%d" % self.count

    def key(self):
        return self.random.choice("abcde")

    def row_key(self):
        ending = self.random.choices(b"\0ab", k=self.random.randrange(4))
        return self.random.choice(STEMS) + bytes(ending)

    def some(self, **options):
        return {name: value for name, value in options.items() if self.random.random() < 0.3}

    def message(self, name):
        options = self.some(**{self.random.choice(["delay", "ttl"]): self.random.randint(1, 9)})
        if "signed" in name:
            options["priority"] = self.random.choice(PRIORITIES)
        if self.random.random() < 0.5:
            options[self.random.choice(["key", "coalesce_key"])] = self.key()
            options |= self.some(dedup=self.random.randint(1, 9))
        return options

    def selector(self, queue):
        if queue.messages and self.random.random() < 0.5:
            return {"id": self.random.choice(queue.messages).id}
        return {"key": self.key()}

    def step(self):
        name, _, queue = self.pick()
        match self.random.randrange(8):
            case 0:
                return "cancel", name, self.selector(queue)
            case 1:
                return "delete", None, self.row_key(), {}
            case 2 | 3:
                return "put", None, self.row_key(), self.body(), self.some(ttl=5, if_absent=True)
        return "enqueue", name, self.body(), self.message(name)

    @staticmethod
    def number(messages, ids):
        assert [id is None for id in ids] == [message is None for message in messages]
        for message, id in zip(messages, ids, strict=True):
            if message:
                message.id = id

    def do_enqueue(self):
        name, real, queue = self.pick()
        body, options = self.body(), self.message(name)
        self.number([queue.enqueue(self.now, body, **options)], [real.enqueue(body, **options)])

    def do_batch(self):
        name, real, queue = self.pick()
        batch = [(self.body(), self.message(name)) for _ in range(self.random.randint(1, 60))]
        made = [queue.enqueue(self.now, body, **options) for body, options in batch]
        self.number(made, real.enqueue_many(batch))

    def do_transaction(self):
        steps = [self.step() for _ in range(self.random.randint(1, 12))]
        transaction = self.store.transaction()
        for verb, name, *arguments, options in steps:
            getattr(transaction, verb)(self.queues.get(name, self.table), *arguments, **options)
        try:
            self.model, made = self.model.transact(self.now, steps)
        except spillq.ConflictError:
            with pytest.raises(spillq.ConflictError):
                transaction.commit()
        else:
            self.number(made, [each.id if each.accepted else None for each in transaction.commit()])

    def do_fetch(self):
        _, real, queue = self.pick()
        count = self.random.choice([1, 1, 3, 40])
        expected = queue.ready(self.now)[:count]
        assert [each.id for each in real.fetch_many(count)] == [each.id for each in expected]
        for message in expected:
            message.unacked, message.deliveries = True, message.deliveries + 1

    def do_settle(self):
        _, real, queue = self.pick()
        for message in [each for each in queue.messages if each.unacked]:
            if self.random.random() < 0.7:
                real.ack(message.id)
                queue.remove(message)
            elif self.random.random() < 0.7:
                real.requeue(message.id)
                message.unacked = False

    def do_peek_and_cancel(self):
        _, real, queue = self.pick()
        selector = self.selector(queue)
        found, expected = real.peek(**selector), queue.waiting(**selector)
        assert (found and (found.id, found.key)) == (expected and (expected.id, expected.key))
        assert real.cancel(**selector) == (expected is not None)
        queue.remove(expected)

    def do_rows(self):
        for _ in range(self.random.randint(1, 30)):
            key, value, options = self.row_key(), self.body(), self.some(ttl=5, if_absent=True)
            assert self.table.get(key) == self.model.rows.get(key, [None])[0]
            if self.random.random() < 0.6:
                put = self.table.put(key, value, **options)
                assert put == self.model.put(self.now, key, value, **options)
            else:
                assert self.table.delete(key) == (self.model.rows.pop(key, None) is not None)

    def do_wait(self):
        self.clock.advance(self.random.randint(1, 3))

    def do_something_rare(self):
        _, real, queue = self.pick()
        match self.random.randrange(6):
            case 0 | 1 as delayed:
                going = queue.delayed(self.now) if delayed else queue.ready(self.now)
                assert real.purge(delayed=bool(delayed)) == len(going)
                for message in going:
                    queue.remove(message)
            case 2:
                self.table.clear()
                self.model.rows.clear()
            case 3:
                self.store.compact()
            case how:
                self.reopen(killed=how == 4)

    def reopen(self, killed):
        if killed:
            self.path = shutil.copytree(self.path, self.path.with_name(self.body().decode()))
        self.store.close()
        self.open()
        for queue in self.model.queues.values():
            for message in queue.messages:
                message.unacked = False

    def compare(self):
        self.store.sweep()
        self.model.expire(self.now)
        _, real, queue = self.pick()
        for delayed, expected in enumerate([queue.ready(self.now), queue.delayed(self.now)]):
            found = [(m.id, m.body, m.priority) for m in real.browse(delayed=bool(delayed))]
            assert found == [(m.id, m.body, m.priority) for m in expected]
        prefix = self.random.choice([b"", self.row_key()])
        rows = sorted((key, row[0]) for key, row in self.model.rows.items())
        assert list(self.table.items(prefix)) == [row for row in rows if row[0].startswith(prefix)]


@pytest.mark.parametrize("seed", range(12))
def test_a_store_does_what_the_model_does(seed, path, clock, open_store):
    run = Run(seed, path, clock, open_store)
    verbs = [getattr(run, name) for name in dir(run) if name.startswith("do_")]
    for _ in range(400):
        run.random.choice(verbs)()
        run.compare()
