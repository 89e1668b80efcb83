"""Random runs against the model, where the traces do not go: mixed sizes, other settings, no
settling between steps, and removals from the middle. SPILLQ_RUNS=500 makes more of them."""

import os
import random

import pytest
from paging_tools import check_stages, stages
from v1_model import V1Model

import spillq

SIZES = (10, 200)


class Run:
    def __init__(self, seed, store, clock):
        self.chance, self.clock = random.Random(seed), clock
        pick = self.chance.choice
        settings = (seed % 4 == 3, pick([1, 100, 2048, 5000]), pick([0, 100, 100, 4096]))
        self.queue = store.declare_queue("q", paging=spillq.V1(*settings))
        self.model = V1Model(*settings)
        self.ids, self.held, self.mortal = [], {}, set()

    def count(self):
        return self.chance.choice([1, 30, 700, 3000, 9000])

    def publish(self):
        sent = [bytes(self.chance.choice(SIZES)) for _ in range(self.count())]
        options = {"persistent": self.chance.random() < 0.5, "ttl": self.chance.choice([None, 1])}
        first = len(self.ids)
        if self.chance.random() < 0.5:
            self.ids += self.queue.enqueue_many(sent, **options)
        else:
            self.ids += [self.queue.enqueue(body, **options) for body in sent]
        if options["ttl"]:
            self.mortal.update(range(first, len(self.ids)))
        for body in sent:
            self.model.publish(len(body))

    def fetch(self):
        count = min(self.count(), len(self.queue))
        if self.chance.random() < 0.5:
            taken = self.queue.fetch_many(count)
        else:
            taken = [self.queue.fetch() for _ in range(count)]
        for delivery in taken:
            seq = self.model.fetch()
            assert delivery.id == self.ids[seq]
            self.held[seq] = delivery

    def settle(self, how):
        seqs = self.chance.sample(sorted(self.held), min(self.count(), len(self.held)))
        if seqs:
            getattr(self.queue, f"{how}_many")([self.held.pop(seq) for seq in seqs])
            getattr(self.model, how)(seqs)

    def ack(self):
        self.settle("ack")

    def requeue(self):
        self.settle("requeue")

    def cancel(self):
        stage = self.chance.choice(self.model.stages)
        for seq in self.chance.sample(stage, min(len(stage), 5)):
            assert self.queue.cancel(self.ids[seq])
            self.model.drop({seq})

    def target(self):
        target = self.chance.choice([None, 0, 0, 50, 2000, 12_000])
        self.queue.set_ram_target(target)
        self.model.set_target(target)

    def page_out(self):
        self.queue.page_out()
        self.model.settle()

    def purge(self):
        self.queue.purge()
        self.model.drop(range(len(self.ids)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPILLQ_RUNS", "12"))))
def test_the_stages_follow_the_rules(open_store, clock, seed):
    run = Run(seed, open_store(), clock)
    weights = {"publish": 10, "fetch": 6, "ack": 2, "requeue": 5, "cancel": 2, "target": 4}
    weights |= {"page_out": 1, "purge": 0.3}
    for number, step in enumerate(run.chance.choices(*zip(*weights.items(), strict=True), k=40)):
        getattr(run, step)()
        assert stages(run.queue) == run.model.sizes(), (number, step)

    clock.advance(1)
    ready = [seq for stage in run.model.stages for seq in stage]
    while run.queue.sweep(500):
        check_stages(run.queue)
    left = [run.ids[seq] for seq in ready if seq not in run.mortal]
    assert [delivery.id for delivery in run.queue.fetch_many(len(ready))] == left
    check_stages(run.queue)
