"""Fanouts to more than 1,024 queues, which pack the leaves that they pass."""

import random

import pytest

from crash.bare_store import BareStore, must
from crash.producer import Posting
from crash.simulator import lib

WIDTH = 1500


@pytest.mark.parametrize("budget", [0, 1 << 24])
def test_a_disk_that_they_have_filled_recovers_and_drains(budget):
    with BareStore(segment_size=1 << 16, ring_size=1 << 16, memory_budget=budget) as store:
        queues, chance = [store.create() for _ in range(WIDTH)], random.Random(0)
        sent = {queue: [b"old"] * chance.choice([0] * 30 + [20, 70]) for queue in queues}
        for queue in filter(sent.get, queues):
            store.enqueue([queue], sent[queue])
        store.disk.plan.capacity = lib.sim_disk_used(store.disk) + (8 << 20)
        for number in range(100):
            targets, body = chance.sample(queues, WIDTH - 200), b"%d" % number
            if store.try_steps([Posting(targets, [body])]) != lib.SQ_OK:
                break
            for queue in targets:
                sent[queue].append(body)
            if number % 4 == 3:
                replayed = store.rows()
                must(lib.sq_store_checkpoint, store.store)
                assert store.rows() == replayed
        assert 10 < number < 99
        for queue in queues:
            receipts, bodies = store.fetch(queue, 1000)
            assert bodies == sent[queue]
            store.settle(queue, receipts)


def test_other_queues_of_the_same_leaves_change_in_their_pauses():
    with BareStore(memory_budget=0) as store:
        queues = [store.create() for _ in range(2 * WIDTH)]
        targets, others, chance = queues[::2], queues[1::2], random.Random(0)
        held = dict.fromkeys(others, 0)

        def meanwhile():
            for queue in chance.sample(others, int(chance.random() < 0.1)):
                if held[queue]:
                    store.settle(queue, store.fetch(queue, 30)[0])
                else:
                    store.enqueue([queue], [b"other"] * 30)
                held[queue] = 30 - held[queue]

        sent = [b"%d" % number for number in range(6)]
        with store.contended(meanwhile):
            for body in sent:
                store.enqueue(targets, [body])
        assert any(held.values())
        assert all(store.fetch(queue, 99)[1] == sent for queue in targets)
        assert {queue: len(store.fetch(queue, 99)[1]) for queue in others} == held


@pytest.mark.parametrize("priority", [0, 1])
def test_the_least_room_that_takes_a_transaction_is_enough_to_split_what_it_packs(priority):
    with BareStore(segment_size=1 << 16, ring_size=1 << 16) as store:
        queues = [store.create(max_priority=1) for _ in range(20_000)]
        steps = [Posting(queues, [b"all"], priority=priority), Posting(queues[::40], [b"some"])]
        store.compact()
        store.disk.plan.capacity = lib.sim_disk_used(store.disk)
        while (status := store.try_steps(steps)) == lib.SQ_DISK_FULL:
            store.disk.plan.capacity += 1 << 18
        assert status == lib.SQ_OK
        must(lib.sq_store_checkpoint, store.store)
        assert store.fetch(queues[40], 9)[1] == [b"all", b"some"]
