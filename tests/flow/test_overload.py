"""Each policy at three times the service rate, on the manual clock, and then at half of it."""

import pytest
from store_tools import TO_DEAD

import spillq

SERVICE = 100  # a second
TICK = 1 / SERVICE
TTL = 4

# The options, the most that may be ready, and the longest that a delivered message may have waited.
POLICIES = {
    "drop-head": ({"max_length": 50}, 50, 0.5),
    "drop-lowest": ({"max_length": 50, "overflow": "drop-lowest", "max_priority": 2}, 50, TTL),
    "reject-publish": ({"max_length": 50, "overflow": "reject-publish"}, 50, 0.51),
    "reject-publish-dlx": ({"max_length": 50, "overflow": "reject-publish-dlx"}, 50, 0.51),
    "block": ({"max_length": 50, "overflow": "block"}, 50, 0.51),
    "max_bytes": ({"max_bytes": 400, "overflow": "reject-publish"}, 50, 0.51),
    "max_wait": ({"max_wait": 1}, 101, 1.02),
    "ttl": ({"message_ttl": 1}, 300, 1),
    "coalesce": ({}, 40, TTL),
}


class Run:
    def __init__(self, store, clock, policy, paging):
        self.store, self.clock, self.policy = store, clock, policy
        self.dead = store.declare_queue("dead")
        self.queue = store.declare_queue(
            "q",
            paging=paging,
            **TO_DEAD,
            **POLICIES[policy][0],
        )
        self.offered, self.refused, self.served = 0, set(), set()

    def offer(self):
        number, self.offered = self.offered, self.offered + 1
        key = {"coalesce_key": str(number * number % 79)} if self.policy == "coalesce" else {}
        try:
            self.queue.enqueue(b"%8d" % number, priority=number % 3, ttl=TTL, timeout=0, **key)
        except spillq.QueueFullError as error:
            self.refused.add(number)
            self.retry_after = error.retry_after

    def go(self, seconds, load):
        """Returns the greatest depth and the longest wait."""
        depth = wait = 0
        for tick in range(seconds * SERVICE):
            for _ in range(int((tick + 1) * load) - int(tick * load)):
                self.offer()
                depth = max(depth, len(self.queue))
            self.clock.advance(TICK)
            self.store.sweep()
            if delivery := self.queue.fetch():
                assert self.clock.now() < delivery.expires_at
                wait = max(wait, self.clock.now() - delivery.enqueued_at)
                self.served.add(int(delivery.body))
                self.queue.ack(delivery)
        return depth, wait


@pytest.mark.parametrize("paging", ["v2", "v1"])
@pytest.mark.parametrize("policy", POLICIES)
def test_overload_is_bounded_accounted_for_and_recovered_from(store, clock, policy, paging):
    run, (_, most_ready, longest_wait) = Run(store, clock, policy, paging), POLICIES[policy]
    run.go(2, load=1)
    depth, wait = run.go(20, load=3)
    assert most_ready * 0.9 <= depth <= most_ready
    assert wait <= longest_wait + 1e-4
    assert len(run.served) == 22 * SERVICE
    if run.refused:
        assert 0 < run.retry_after < 0.1

    run.go(8, load=0.5)
    shed = run.offered - len(run.served)
    depth, wait = run.go(2, load=0.5)
    assert (depth, run.offered - len(run.served)) == (1, shed)
    assert wait == pytest.approx(TICK, abs=1e-4)

    stats, letters = run.queue.stats(), {int(letter.body) for letter in run.dead.browse()}
    assert (stats.ready, stats.unacked, stats.dying, stats.dead_letters_lost) == (0, 0, 0, 0)
    assert (stats.acked, stats.rejected) == (len(run.served), len(run.refused))
    assert (
        run.offered
        == stats.acked + stats.rejected + stats.dropped + stats.expired + stats.coalesced
    )
    assert len(run.served | run.refused | letters) + stats.coalesced == run.offered
    assert not run.served & (run.refused | letters)
    assert letters & run.refused == (run.refused if policy == "reject-publish-dlx" else set())
