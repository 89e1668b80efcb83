"""Many queues that compete for one budget."""

import pytest
from store_tools import MIB


@pytest.mark.parametrize("paging", ["v1", "lazy"])
def test_queues_that_drain_in_turn_do_not_evict_each_other_again_and_again(open_store, paging):
    store, total = open_store(memory_budget=4 * MIB), 50_000
    queues = [store.declare_queue(f"q{n}", paging=paging, durable=False) for n in range(100)]
    turns = queues * (total // len(queues))
    for queue in turns:
        queue.enqueue(bytes(500))
    for queue in turns:
        queue.ack(queue.fetch())
    assert store.stats().page_ins < 2.2 * total
