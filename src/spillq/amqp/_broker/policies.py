"""What a policy may say, which one applies, and how it combines with a queue's own arguments."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spillq.amqp._broker.patterns import matcher
from spillq.amqp._broker.records import Policy
from spillq.amqp._wire.arguments import QUEUE_RULES, Rule, Table, objection_to

QUORUM_DELIVERY_LIMIT = 20

# The kinds of object that each value of "apply-to" stands for.
_APPLIES_TO = {
    "all": ("classic", "quorum", "exchange"),
    "queues": ("classic", "quorum"),
    "classic_queues": ("classic",),
    "quorum_queues": ("quorum",),
    "streams": (),
    "exchanges": ("exchange",),
}
_LOWER_WINS = (
    "consumer-timeout",
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
)
_ARGUMENT_WINS = (
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "overflow",
)
_RULES: dict[str, Rule] = {key: QUEUE_RULES[f"x-{key}"] for key in _LOWER_WINS + _ARGUMENT_WINS}
_RULES["alternate-exchange"] = str
# They say where and how RabbitMQ keeps a queue, which no client can tell.
_WITHOUT_EFFECT = (
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "target-group-size",
)


def objections_to(policy: Policy) -> Iterator[str]:
    try:
        matcher(policy.pattern)
    except ValueError as error:
        yield str(error)
    if objection := objection_to(policy.apply_to, tuple(_APPLIES_TO)):
        yield f"apply-to: {objection}"
    for key, value in policy.definition.items():
        if key in _RULES:
            if objection := objection_to(value, _RULES[key]):
                yield f"{key}: {objection}"
        elif key not in _WITHOUT_EFFECT and not key.startswith("ha-"):
            yield f"the key {key!r} is not supported"


def policy_for(policies: Iterable[Policy], kind: str, name: str) -> Policy | None:
    """At most one applies. Of those with the highest priority, it is the first by name."""
    matching = (
        policy
        for policy in policies
        if kind in _APPLIES_TO[policy.apply_to] and matcher(policy.pattern)(name)
    )
    return min(matching, key=lambda policy: (-policy.priority, policy.name), default=None)


def in_effect(declared: Mapping[str, Any], policy: Policy | None) -> Table:
    arguments, is_quorum = dict(declared), declared.get("x-queue-type") == "quorum"
    for key, value in policy.definition.items() if policy else ():
        name = f"x-{key}"
        if key in _ARGUMENT_WINS:
            arguments.setdefault(name, value)
        elif key in _LOWER_WINS and (is_quorum or key != "delivery-limit"):
            both = value, arguments.get(name, value)
            arguments[name] = min((each for each in both if each >= 0), default=-1)
    if is_quorum:
        arguments.setdefault("x-delivery-limit", QUORUM_DELIVERY_LIMIT)
        keeps_strategy = arguments.get("x-overflow") == "reject-publish"  # as RabbitMQ requires
    else:
        keeps_strategy = "x-dead-letter-strategy" in declared  # which only a program can do
    if not keeps_strategy:
        arguments.pop("x-dead-letter-strategy", None)
    if "x-dead-letter-exchange" not in arguments:
        arguments.pop("x-dead-letter-routing-key", None)
    return arguments
