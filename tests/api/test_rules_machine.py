"""Random calls on queues with rules, checked against the model.

SPILLQ_EXAMPLES=2000 runs more of them, and SPILLQ_SEED=7 other ones.
"""

import contextlib
import itertools
import logging
import os
import random
import shutil
import tempfile

import pytest
from hypothesis import seed
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from machine_tools import LAYOUTS, PAGINGS, SETTINGS
from paging_tools import check_stages
from rules_model import FANOUT, Broker, Message, or_endless
from store_tools import START

import spillq

one_of = st.sampled_from

NAMES = one_of("abc")
SPANS = one_of([None, None, 1, 3])
RULES = {
    "message_ttl": one_of([None, None, None, 0, 4]),
    "expiry": one_of(["anywhere", "head"]),
    "max_priority": one_of([0, 2, 255]),
    "max_length": one_of([None, None, 0, 2, 5, 70]),
    "max_bytes": one_of([None, None, None, 100, 20_000]),
    "overflow": one_of(["drop-head", "drop-lowest", "reject-publish", "reject-publish-dlx"]),
    "delivery_limit": one_of([None, None, 0, 1]),
}
DEAD_LETTERS = one_of([(None, None), (FANOUT, "k"), *(("", name) for name in "abcz")]).map(
    lambda pair: dict(zip(("dead_letter_exchange", "dead_letter_routing_key"), pair, strict=True))
)
QUEUE_OPTIONS = st.builds(
    dict.__or__,
    st.fixed_dictionaries(RULES | {"paging": PAGINGS, "durable": one_of([True, True, False])}),
    DEAD_LETTERS,
)
CHANGES = st.builds(
    dict.__or__,
    st.fixed_dictionaries({}, optional=RULES | {"paging": PAGINGS}),
    DEAD_LETTERS | st.just({}),
)
MESSAGE_CHOICES = {
    "priority": [0, 0, 1, 2, 200],
    "ttl": [None, None, None, 0, 2],
    "delay": [None, None, None, 1, 3],
    "persistent": [True, False],
}
MESSAGE_OPTIONS = st.fixed_dictionaries({k: one_of(v) for k, v in MESSAGE_CHOICES.items()})
SIZES = one_of([0, 40, 40, 5000])
COUNTS = one_of([1, 3, 60])
# Past 2,048 a sweep goes in steps, which the model does not.
uncrowded = precondition(
    lambda self: sum(len(q.messages) for q in self.model.queues.values()) < 400
)


def seen(d):
    deaths = tuple((death.queue, death.reason, death.count) for death in d.deaths)
    return d.body, d.priority, d.expires_at, d.delivery_count, deaths


def raises_if(condition, error):
    return pytest.raises(error) if condition else contextlib.nullcontext()


@seed(int(os.environ.get("SPILLQ_SEED", "1")))
class RulesMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path = tempfile.mkdtemp(prefix="spillq-")
        self.clock, self.model = spillq.ManualClock(start=START), Broker(START)
        self.chance, self.serials = random.Random(0), itertools.count()
        self.store = None
        self.taken = []  # a queue's model, a message's and its delivery; some are stale by now
        logging.getLogger("spillq").disabled = True  # lost letters are many

    def teardown(self):
        try:
            if self.store is not None:
                self.reopen({})
                self.advance(9)
                self.sweep_all()
                self.everything_agrees()
                for name in "abc":
                    self.store.delete_queue(name)
                self.store.compact()
                assert self.store.stats().live_bytes == 0
        finally:
            logging.getLogger("spillq").disabled = False
            if self.store is not None:
                self.store.close()
            shutil.rmtree(self.path)

    @initialize(layout=LAYOUTS, options=st.tuples(QUEUE_OPTIONS, QUEUE_OPTIONS, QUEUE_OPTIONS))
    def begin(self, layout, options):
        self.store = spillq.open(self.path, clock=self.clock, **layout)
        self.store.declare_exchange(FANOUT, "fanout")
        for name, chosen in zip("abc", options, strict=True):
            self.declare(name, chosen)

    def declare(self, name, options):
        self.store.declare_queue(name, **options)
        self.store.bind(FANOUT, name)
        self.model.declare(name, options)

    def both(self, name):
        return self.store.queues[name], self.model.queues[name]

    def message(self, size, options):
        return Message(b"%d " % next(self.serials) + bytes(size), **options)

    # ---- Producing ----

    @uncrowded
    @rule(name=NAMES, size=SIZES, options=MESSAGE_OPTIONS, key=one_of([None, "k", "k", "l"]))
    def enqueue(self, name, size, options, key):
        (queue, model), options = self.both(name), options | {"coalesce_key": key}
        message = self.message(size, options)
        with raises_if(self.model.enqueue([model], [message]), spillq.QueueFullError):
            id = queue.enqueue(message.body, **options)
            for placed in model.messages:
                if placed.body == message.body and not placed.deaths:
                    placed.id = id

    @uncrowded
    @rule(name=NAMES, count=COUNTS, size=SIZES, options=MESSAGE_OPTIONS)
    def enqueue_many(self, name, count, size, options):
        queue, model = self.both(name)
        messages = [self.message(size, options) for _ in range(count)]
        with raises_if(self.model.enqueue([model], messages), spillq.QueueFullError):
            queue.enqueue_many([message.body for message in messages], **options)

    @uncrowded
    @rule(names=st.lists(NAMES, unique=True), size=SIZES, options=st.lists(MESSAGE_OPTIONS))
    def fanout(self, names, size, options):
        for chosen in options:
            message = self.message(size, chosen)
            refusing = self.model.enqueue([self.model.queues[name] for name in names], [message])
            outcome = self.store.fanout(
                [self.store.queues[n] for n in names], message.body, **chosen
            )
            assert outcome.rejected == tuple(queue.name for queue in refusing)

    @uncrowded
    @rule(postings=st.lists(st.tuples(NAMES, SIZES, MESSAGE_OPTIONS), max_size=4), acks=COUNTS)
    def transact(self, postings, acks):
        transaction, placed = self.store.transaction(), []
        self.fetch(self.chance.choice("abc"), 2, None)
        for name, size, options in postings:
            placed.append((self.model.queues[name], self.message(size, options)))
            transaction.enqueue(self.store.queues[name], placed[-1][1].body, **options)
        chosen = self.choose_taken(acks)
        for _, _, delivery in chosen:
            transaction.ack(delivery)
        failure = self.model.transact(placed, [(model, message) for model, message, _ in chosen])
        error = spillq.QueueFullError if failure == "full" else spillq.StaleDeliveryError
        with raises_if(failure, error):
            transaction.commit()

    # ---- Consuming ----

    def choose_taken(self, most, name=None):
        """Among those that are unacked, though a lease may be over."""
        self.taken = [
            (model, message, delivery)
            for model, message, delivery in self.taken
            if message in model.in_state("held") and message.deliveries == delivery.delivery_count
        ]
        eligible = [taken for taken in self.taken if name in (None, taken[0].name)]
        return self.chance.sample(eligible, min(most, len(eligible)))

    @rule(name=NAMES, count=COUNTS, lease=SPANS)
    def fetch(self, name, count, lease):
        queue, model = self.both(name)
        deliveries, messages = (
            queue.fetch_many(count, lease=lease),
            self.model.fetch(model, count, lease),
        )
        assert list(map(seen, deliveries)) == [message.seen() for message in messages]
        self.taken += [(model, *pair) for pair in zip(messages, deliveries, strict=True)]

    @rule(name=NAMES, count=COUNTS, how=one_of(["ack", "reject", "reject"]), fetch=st.booleans())
    def settle(self, name, count, how, fetch):
        self.fetch(name, count * fetch, None)
        for model, message, delivery in self.choose_taken(count, name):
            with raises_if(self.model.is_stale(message), spillq.StaleDeliveryError):
                getattr(self.store.queues[name], how)(delivery)
                if how == "ack":
                    model.messages.remove(message)
                else:
                    self.model.reject(model, message)

    @rule(name=NAMES, count=COUNTS, delay=SPANS, fetch=st.booleans())
    def requeue(self, name, count, delay, fetch):
        self.fetch(name, count * fetch, None)
        (queue, model), chosen = self.both(name), self.choose_taken(count, name)
        messages = [message for _, message, _ in chosen]
        with raises_if(any(map(self.model.is_stale, messages)), spillq.StaleDeliveryError):
            queue.requeue_many([delivery for _, _, delivery in chosen], delay=delay)
            self.model.requeue(model, messages, delay)

    @rule(lease=SPANS)
    def extend_lease(self, lease):
        for model, message, delivery in self.choose_taken(2):
            with raises_if(self.model.is_stale(message), spillq.StaleDeliveryError):
                self.store.queues[model.name].extend_lease(delivery, lease)
                message.until = self.model.now + or_endless(lease)

    # ---- Removing, and the passing of time ----

    @rule(name=NAMES)
    def cancel(self, name):
        queue, model = self.both(name)
        for message in [message for message in model.messages if message.id][:1]:
            assert queue.cancel(message.id) == (message.state != "held")
            if message.state != "held":
                model.messages.remove(message)

    @rule(name=NAMES)
    def purge(self, name):
        queue, model = self.both(name)
        assert queue.purge() == len(model.ready())
        model.messages = [message for message in model.messages if message.state != "ready"]

    @rule(seconds=st.integers(1, 3))
    def advance(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @rule(name=NAMES)
    def sweep(self, name):
        queue, model = self.both(name)
        assert queue.sweep() == self.model.sweep(model)

    def sweep_all(self):
        for name in "abc":
            self.sweep(name)

    @uncrowded
    @rule(seed=st.integers(0, 1000))
    def bustle(self, seed):
        """Hypothesis alone seldom keeps a message going for long enough to die twice."""
        pick = random.Random(seed).choice
        for _ in range(20):
            name, span = pick("abc"), pick([None, None, 1, 3])
            options = {option: pick(choices) for option, choices in MESSAGE_CHOICES.items()}
            self.enqueue(pick("abc"), pick([0, 40, 5000]), options, pick([None, None, "k"]))
            step, *arguments = pick(
                [
                    (self.settle, name, 3, "reject", True),
                    (self.requeue, name, 3, span, True),
                    (self.fetch, name, 2, span),
                    (self.transact, [(name, 40, options)] * 2, 2),
                    (self.advance, 1),
                    (self.sweep, name),
                ]
            )
            step(*arguments)

    # ---- Queues and the store ----

    @rule(name=NAMES, changes=CHANGES)
    def configure(self, name, changes):
        queue, model = self.both(name)
        queue.configure(**changes)
        self.model.configure(model, changes)
        self.sweep(name)

    @rule(name=NAMES, options=QUEUE_OPTIONS)
    def delete_and_declare(self, name, options):
        assert self.store.delete_queue(name) == len(self.model.queues[name].ready())
        self.model.queues[name].messages.clear()
        self.declare(name, options)

    @rule(name=NAMES, count=one_of([None, 0, 0, 3]), compact=st.booleans())
    def page_out(self, name, count, compact):
        self.store.queues[name].set_ram_target(count)
        self.store.queues[name].page_out()
        if compact:
            self.store.compact()

    @rule(layout=LAYOUTS)
    def reopen(self, layout):
        before = dict(self.model.queues)
        self.store.close()
        self.store, self.taken = spillq.open(self.path, clock=self.clock, **layout), []
        self.model.reopen()
        for name, model in before.items():
            if not model.durable:
                self.declare(name, model.options | {"paging": "v1"})
        self.sweep_all()

    @invariant()
    def everything_agrees(self):
        for name in "abc":
            queue, model = self.both(name)
            assert list(map(seen, queue.browse())) == [m.seen() for m in self.model.browse(model)]
            stats, ready = queue.stats(), model.ready()
            counts = [len(model.in_state(state)) for state in ("ready", "held", "delayed")]
            assert [stats.ready, stats.unacked, stats.delayed, stats.dying] == [*counts, 0]
            assert stats.ready_bytes == sum(len(message.body) for message in ready)
            check_stages(queue)
        assert self.store.stats().background_error is None


TestRulesMachine = RulesMachine.TestCase
TestRulesMachine.settings = SETTINGS
