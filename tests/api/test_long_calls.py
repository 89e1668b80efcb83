"""Threads whose calls pause for each other lose, double and reorder nothing."""

import collections
import random

import pytest
from store_tools import KIB, MIB, TO_DEAD, drain, run_in_threads

ROUNDS = 6


def body(name, number, size=0):
    return b"%s %d " % (name, number) + bytes(size)


@pytest.mark.parametrize("paging", ["v2", "v1", "lazy"])
def test_long_and_short_calls_on_shared_and_separate_queues(open_store, reopen, paging):
    store = open_store(clock=None, segment_size=128 * KIB, memory_budget=MIB)
    dead = store.declare_queue("dead")
    queues = [store.declare_queue(name, paging=paging, **TO_DEAD) for name in "abc"]
    bystanders = [store.declare_queue(f"wide {number}") for number in range(1200)]
    sent, got, finished = collections.Counter(), [[] for _ in queues], []

    def produce(name, send):
        def run():
            for turn in range(ROUNDS):
                sent.update(send(name, turn))
            finished.append(name)

        return run

    def batches(name, turn):
        batch = [body(name, turn * 3000 + n) for n in range(3000)]
        queues[turn % 2].enqueue_many(batch, persistent=turn % 3 > 0)
        return batch

    def large(name, turn):
        store.fanout(queues[1:], body(name, turn, 3 * MIB))
        return [body(name, turn, 3 * MIB)] * 2

    def wide(name, turn):
        store.fanout([*bystanders, queues[2], queues[0]], body(name, turn))
        with store.transaction() as transaction:
            for queue in queues:
                transaction.enqueue(queue, body(b"together", turn))
        return [body(name, turn)] * 2 + [body(b"together", turn)] * 3

    def consume(queue, taken):
        def run():
            rng = random.Random(queue.name)
            while len(finished) < 3:
                batch = queue.fetch_many(rng.choice([1, 5, 4000]), timeout=0.01)
                if rng.random() < 0.3:
                    queue.requeue_many(batch)
                    continue
                if batch:
                    queue.reject(batch.pop())
                queue.ack_many(batch)
                taken.extend(delivery.body for delivery in batch)

        return run

    def tend():
        while len(finished) < 3:
            store.compact()
            queues[0].set_ram_target(0)
            queues[0].set_ram_target(None)
            queues[1].stats()

    producers = [produce(b"batch", batches), produce(b"large", large), produce(b"wide", wide)]
    run_in_threads(*producers, *map(consume, queues, got), tend)

    for queue, taken in zip(queues, got, strict=True):
        taken += drain(queue)
        numbers = [int(each.split()[1]) for each in taken if each.startswith(b"batch")]
        assert numbers == sorted(numbers)
    assert collections.Counter([*got[0], *got[1], *got[2], *drain(dead)]) == sent
    assert store.stats().background_error is None
    store = reopen(store)
    assert store.stats().ready == ROUNDS * len(bystanders)
