"""Replays the scenarios that were recorded from RabbitMQ, and collects spillq's answers."""

import json
from collections import defaultdict
from pathlib import Path

import spillq

DATA = Path(__file__).parents[1] / "data"
SCENARIOS = {
    scenario["name"]: scenario
    for name in ("named.jsonl", "random.jsonl")
    for scenario in map(json.loads, (DATA / name).read_text().splitlines())
}


def recorded(scenario):
    return [step.get("expect") for step in scenario["steps"]]


def differences(name, answers):
    """By the number of the step. For a message, only the fields that differ."""
    found = {}
    for number, (theirs, ours) in enumerate(zip(recorded(SCENARIOS[name]), answers, strict=True)):
        if isinstance(theirs, dict) and isinstance(ours, dict):
            ours = {field: ours[field] for field in ours if ours[field] != theirs[field]} or theirs
        if ours != theirs:
            found[number] = ours
    return found


def message(body, exchange="", deaths=()):
    return {
        "body": body,
        "redelivered": False,
        "exchange": exchange,
        "key": "q",
        "deaths": list(deaths),
    }


EXPIRED = {"queue": "q", "reason": "expired", "count": 1}
IN_ORDER = ["m1-p0", "m2-p1", "m3-pNone", "m4-p9", "m5-p0", "m6-p4"]
OWN_ANSWERS = {
    # An expired message is never delivered.
    "artefact_expiring_message_jumps_ahead": {
        7: 1,
        8: message("high", "dlx", [EXPIRED]),
        9: 1,
        10: {"body": "low"},
        12: None,
    },
    # A queue with no priorities has none, however that is spelt.
    "artefact_max_priority_zero": {8 + 2 * n: {"body": body} for n, body in enumerate(IN_ORDER)},
    # `redelivered` is exact.
    "artefact_restart_after_purge": {11: {"redelivered": False}, 13: {"redelivered": False}},
    "artefact_restart_forgets_delivery": {6: {"redelivered": True}, 9: {"redelivered": True}},
    # A transient exchange goes at a restart.
    "artefact_restart_transient_exchange": {5: "not_found", 6: 1, 9: None},
    # No confirmed message is trimmed from a queue that refuses rather than drops.
    "artefact_restart_trims_reject_publish": {
        8: 4,
        9: {"body": "a", "redelivered": True},
        11: {"body": "b", "redelivered": True},
        13: message("c"),
    },
    # The default exchange is an alternate like any other.
    "default_exchange_as_alternate": {2: "confirmed", 4: 1, 5: message("a", "x")},
    # Spelling out a default is no conflict.
    "redeclare_queue": {6: "ok", 7: "ok"},
}


def describe(delivery):
    return delivery and {
        "body": delivery.body.decode(),
        "redelivered": delivery.redelivered,
        "exchange": delivery.exchange,
        "key": delivery.routing_key,
        "deaths": [
            {"queue": death.queue, "reason": death.reason, "count": death.count}
            for death in delivery.deaths
        ],
    }


class Replay:
    """Each method is a step, and returns what the recording would have as its `expect`."""

    def __init__(self, open_store, clock, **queue_options):
        self.open_store, self.clock, self.queue_options = open_store, clock, queue_options
        self.store = open_store()
        self.held = {}

    def run(self, scenario):
        answers = []
        for step in scenario["steps"]:
            fields = {name: step[name] for name in step.keys() - {"op", "expect"}}
            answers.append(
                getattr(self, step["op"])(*[fields.pop("as")] if "as" in fields else [], **fields)
            )
            self.store.sweep()
        return answers

    def declare(self, function, *arguments, **options):
        try:
            function(*arguments, **options)
        except (spillq.ConflictError, ValueError, TypeError):
            return "precondition_failed"
        return "ok"

    def declare_queue(self, queue, **options):
        return self.declare(self.store.declare_queue, queue, **options, **self.queue_options)

    def declare_exchange(self, exchange, type, **options):
        return self.declare(self.store.declare_exchange, exchange, type, **options)

    def delete_queue(self, queue):
        return self.store.delete_queue(queue)

    def delete_exchange(self, exchange):
        self.store.delete_exchange(exchange)

    def bind(self, exchange, queue=None, to_exchange=None, **binding):
        (self.store.bind if queue else self.store.bind_exchange)(
            exchange, queue or to_exchange, **binding
        )

    def unbind(self, exchange, queue=None, to_exchange=None, **binding):
        (self.store.unbind if queue else self.store.unbind_exchange)(
            exchange, queue or to_exchange, **binding
        )

    def publish(self, exchange, key, body, ttl_ms=None, **message):
        ttl = None if ttl_ms is None else ttl_ms / 1000
        try:
            outcome = self.store.publish(
                exchange, key, body.encode(), mandatory=True, ttl=ttl, **message
            )
        except spillq.UnroutableError:
            return "unroutable"
        except spillq.NotFoundError:
            return "not_found"
        return "rejected" if outcome.rejected else "confirmed"

    def get(self, name, queue):
        if delivery := self.store.queues[queue].fetch():
            self.held[name] = self.store.queues[queue], delivery
        return describe(delivery)

    def settle(self, how, name):
        if name not in self.held:  # a `get` has differed from the recording
            return
        queue, delivery = self.held.pop(name)
        try:
            getattr(queue, how)(delivery)
        except spillq.StaleDeliveryError:
            assert self.store.queues.get(queue.name) is not queue  # where the broker says nothing

    def ack(self, delivery):
        self.settle("ack", delivery)

    def requeue(self, delivery):
        self.settle("requeue", delivery)

    def reject(self, delivery):
        self.settle("reject", delivery)

    def depth(self, queue):
        return len(self.store.queues[queue])

    def purge(self, queue):
        return self.store.queues[queue].purge()

    def advance(self, ms):
        self.clock.advance(ms / 1000)

    def restart(self):
        by_queue = defaultdict(list)
        for queue, delivery in self.held.values():
            by_queue[queue].append(delivery)
        for queue in self.store.queues.values():
            queue.requeue_many(by_queue[queue])
        self.held.clear()
        self.store.close()
        self.store = self.open_store()
