"""Random sequences of calls, checked against the model.

SPILLQ_EXAMPLES=2000 runs more of them, and SPILLQ_SEED=7 other ones.
"""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import seed
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from machine_tools import LAYOUTS, PAGINGS, SETTINGS
from paging_tools import check_stages
from queue_model import QueueModel
from store_tools import KIB, START

import spillq

NAMES = st.sampled_from("abc")
TTLS = st.sampled_from([None, None, None, 0, 2, 7])
QUEUE_OPTIONS = st.fixed_dictionaries(
    {
        "paging": PAGINGS,
        "durable": st.sampled_from([True, True, True, False]),
        "message_ttl": st.sampled_from([None, None, 5]),
        "expiry": st.sampled_from(["anywhere", "head"]),
    }
)
MESSAGE_OPTIONS = st.fixed_dictionaries(
    {
        "headers": st.sampled_from([None, None, {"k": 1}]),
        "ttl": TTLS,
        "persistent": st.sampled_from([True, True, False]),
    }
)
SIZES = st.sampled_from([0, 1, 50, 700, 4096, 70_000])
# A leaf of the index holds 51 entries, and a branch 63 leaves.
COUNTS = st.sampled_from([1, 3, 52, 400, 5000])


def seen(d):
    return d.id, d.body, d.headers, d.enqueued_at, d.expires_at, d.delivery_count


@seed(int(os.environ.get("SPILLQ_SEED", "1")))
class StoreMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(prefix="spillq-"))
        self.path = self.directory / "store"
        self.clock, self.now = spillq.ManualClock(start=START), START
        self.chance = random.Random(0)
        self.store = None
        self.models = {}
        self.held = {}  # by queue name and then id
        self.stale = {}  # by queue name
        self.last_id = 0

    def teardown(self):
        try:
            if self.store is not None:
                for name in self.models:
                    self.browse(name)
                self.reopen({"segment_size": 4 * KIB})
                for name in self.models:
                    self.browse(name)
        finally:
            if self.store is not None:
                self.store.close()
            shutil.rmtree(self.directory)

    @initialize(layout=LAYOUTS, options=st.tuples(QUEUE_OPTIONS, QUEUE_OPTIONS, QUEUE_OPTIONS))
    def begin(self, layout, options):
        self.store = spillq.open(self.path, clock=self.clock, **layout)
        for name, chosen in zip("abc", options, strict=True):
            self.declare(name, chosen)

    def declare(self, name, options):
        self.store.declare_queue(name, **options)
        self.models[name] = QueueModel(**{k: v for k, v in options.items() if k != "paging"})
        self.held[name] = {}

    def both(self, name):
        return self.store.queues[name], self.models[name]

    def note(self, names, given, sent, options):
        for id, body in zip(given, sent, strict=True):
            assert id > self.last_id
            self.last_id = id
            for name in names:
                self.models[name].add(id, body, self.now, **options)

    # ---- Producing ----

    @rule(name=NAMES, size=SIZES, options=MESSAGE_OPTIONS)
    def enqueue(self, name, size, options):
        body = self.chance.randbytes(size)
        self.note([name], [self.store.queues[name].enqueue(body, **options)], [body], options)

    @rule(name=NAMES, count=COUNTS, options=MESSAGE_OPTIONS)
    def enqueue_many(self, name, count, options):
        sent = [self.chance.randbytes(self.chance.randrange(30)) for _ in range(count)]
        self.note([name], self.store.queues[name].enqueue_many(sent, **options), sent, options)

    @rule(names=st.sets(NAMES), size=SIZES, count=COUNTS, options=MESSAGE_OPTIONS)
    def fanout(self, names, size, count, options):
        queues = [self.store.queues[name] for name in sorted(names)]
        for _ in range(min(count, 1 + 40_000 // (size + 100))):
            body = self.chance.randbytes(size)
            outcome = self.store.fanout(queues, body, **options)
            assert outcome.accepted == len(names)
            self.note(names, [outcome.id], [body], options)

    # ---- Consuming ----

    @rule(name=NAMES, count=COUNTS, max_bytes=st.sampled_from([None, None, 0, 2000]))
    def fetch(self, name, count, max_bytes):
        queue, model = self.both(name)
        if count == 1:
            taken = [delivery] if (delivery := queue.fetch()) else []
        else:
            taken = queue.fetch_many(count, max_bytes=max_bytes)
        assert list(map(seen, taken)) == [m.seen() for m in model.fetch(count, max_bytes, self.now)]
        self.held[name] |= {delivery.id: delivery for delivery in taken}

    @rule(
        name=NAMES,
        fetch_first=COUNTS,
        how=st.sampled_from(["ack", "ack_many", "reject", "requeue", "requeue_many"]),
        share=st.sampled_from([0.1, 0.5, 0.97, 1]),
    )
    def settle(self, name, fetch_first, how, share):
        self.fetch(name, fetch_first, None)
        (queue, model), held = self.both(name), self.held[name]
        chosen = [held.pop(id) for id in self.chance.sample(list(held), round(share * len(held)))]
        for argument in [chosen] if how.endswith("many") else chosen:
            getattr(queue, how)(argument)
        for delivery in chosen:
            self.stale[name] = delivery
            model.messages[delivery.id].held = False
            if not how.startswith("requeue"):
                del model.messages[delivery.id]

    @rule(name=NAMES, how=st.sampled_from(["ack_many", "requeue_many"]))
    def settle_with_a_stale_delivery(self, name, how):
        if name in self.stale:
            with pytest.raises(spillq.StaleDeliveryError):
                getattr(self.store.queues[name], how)([*self.held[name].values(), self.stale[name]])

    @rule(name=NAMES)
    def browse(self, name):
        queue, model = self.both(name)
        assert list(map(seen, queue.browse())) == [m.seen() for m in model.unexpired(self.now)]

    # ---- Removing ----

    @rule(name=NAMES)
    def cancel(self, name):
        queue, model = self.both(name)
        id = self.chance.choice([self.last_id, *model.messages])
        ready = id in model.messages and not model.messages[id].held
        assert queue.cancel(id) == ready
        if ready:
            del model.messages[id]

    @rule(name=NAMES)
    def purge(self, name):
        queue, model = self.both(name)
        assert queue.purge() == model.remove(model.ready())

    @rule(name=NAMES, options=QUEUE_OPTIONS)
    def delete_and_declare(self, name, options):
        assert self.store.delete_queue(name) == len(self.models[name].ready())
        self.declare(name, options)

    @rule(seconds=st.integers(1, 4))
    def advance(self, seconds):
        self.clock.advance(seconds)
        self.now += seconds

    @rule(name=NAMES, limit=st.sampled_from([None, 1, 60]))
    def sweep_queue(self, name, limit):
        queue, model = self.both(name)
        assert queue.sweep(limit) == model.sweep(self.now, limit)

    @rule()
    def sweep(self):
        assert self.store.sweep() == sum(model.sweep(self.now) for model in self.models.values())

    # ---- Paging, none of which changes the model ----

    @rule(name=NAMES, paging=PAGINGS)
    def switch(self, name, paging):
        options = self.store.queues[name].options
        same = {key: getattr(options, key) for key in ("durable", "message_ttl", "expiry")}
        self.store.declare_queue(name, paging=paging, **same)

    @rule(name=NAMES, count=st.sampled_from([None, 0, 30]), settle=st.booleans())
    def page_out(self, name, count, settle):
        self.store.queues[name].set_ram_target(count)
        if settle:
            self.store.queues[name].page_out()

    # ---- The store ----

    @rule()
    def compact(self):
        self.store.compact()
        live = {id: m for model in self.models.values() for id, m in model.messages.items()}
        for name, queue in self.store.queues.items():  # so that every body is written
            paging = queue.options.paging
            self.switch(name, "v2")
            self.switch(name, paging)
        body_bytes = sum(len(message.body) for message in live.values())
        with_headers = sum(message.headers is not None for message in live.values())
        with_ttl = sum(message.ttl is not None for message in live.values())
        stored = self.store.stats().live_bytes - 13 * with_ttl
        assert body_bytes <= stored <= body_bytes + 16 * with_headers

    @rule(layout=LAYOUTS, from_backup=st.sampled_from([False, False, True]))
    def reopen(self, layout, from_backup=False):
        if from_backup:
            self.path = Path(tempfile.mkdtemp(dir=self.directory))
            self.store.backup(self.path)
        self.store.close()
        self.store = spillq.open(self.path, clock=self.clock, **layout)
        assert set(self.store.queues) == {n for n, model in self.models.items() if model.durable}
        for name, model in self.models.items():
            model.reopen()
            self.held[name] = {}
            if not model.durable:
                self.declare(name, {"durable": False, "message_ttl": None, "expiry": model.expiry})

    @invariant()
    def figures_agree(self):
        for name in self.models:
            queue, model = self.both(name)
            stats, ready = queue.stats(), model.ready()
            assert (stats.ready, stats.unacked) == (len(ready), len(self.held[name]))
            check_stages(queue)
            assert stats.ready_bytes == sum(len(message.body) for message in ready)
            assert stats.oldest_age == (self.now - ready[0].enqueued_at if ready else None)
            head, peeked = next((m for m in ready if self.now < m.deadline), None), queue.peek()
            assert (peeked and seen(peeked)) == (head and head.seen())
        assert self.store.stats().background_error is None


TestStoreMachine = StoreMachine.TestCase
TestStoreMachine.settings = SETTINGS
