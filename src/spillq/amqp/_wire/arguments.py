"""The arguments of queue.declare, exchange.declare and basic.consume, and what they may be."""

from collections.abc import Mapping
from typing import Any

from spillq.amqp._wire.faults import MAX_SHORT_STRING, precondition_failed, unsupported

MAX_MILLISECONDS = 315_360_000_000  # ten years
DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"
DELAYED_TYPE = "x-delayed-message"
EXCHANGE_TYPES = ("direct", "fanout", "topic", "headers")

Table = dict[str, Any]
Rule = type | range | tuple[str, ...]  # a type, the integers, or the strings that are allowed

QUEUE_RULES: dict[str, Rule] = {
    "x-consumer-timeout": range(1, MAX_MILLISECONDS + 1),
    "x-dead-letter-exchange": str,
    "x-dead-letter-routing-key": str,
    "x-dead-letter-strategy": ("at-most-once", "at-least-once"),
    "x-delivery-limit": range(-(1 << 63), 1 << 31),
    "x-expires": range(1, MAX_MILLISECONDS + 1),
    "x-max-length": range(1 << 63),
    "x-max-length-bytes": range(1 << 63),
    "x-max-priority": range(256),
    "x-message-ttl": range(MAX_MILLISECONDS + 1),
    "x-overflow": ("drop-head", "reject-publish", "reject-publish-dlx", "drop-lowest", "block"),
    "x-queue-mode": ("default", "lazy"),
    "x-queue-type": ("classic", "quorum", "stream"),
    "x-queue-version": range(1, 3),
    "x-single-active-consumer": bool,
}
_EXCHANGE_RULES: dict[str, Rule] = {"alternate-exchange": str, "x-delayed-type": EXCHANGE_TYPES}
_CONSUMER_RULES: dict[str, Rule] = {"x-priority": int}
_TYPE_NAMES = {str: "a string", int: "an integer", bool: "a boolean", type(None): "void"}


def objection_to(value: object, rule: Rule) -> str | None:
    """Types must be exact, since Python takes a boolean or a timestamp for an integer."""
    wanted = rule if isinstance(rule, type) else type(rule[0])
    if type(value) is not wanted:
        found = _TYPE_NAMES.get(type(value), type(value).__name__.lower())
        return f"expected {_TYPE_NAMES[wanted]}, not {found}"
    if isinstance(rule, range) and value not in rule:
        return f"{value} is not from {rule[0]} to {rule[-1]}"
    if isinstance(rule, tuple) and value not in rule:
        return f"{value!r} is none of {', '.join(rule)}"
    if isinstance(value, str) and len(value.encode()) > MAX_SHORT_STRING:
        return f"it is longer than {MAX_SHORT_STRING} bytes"
    return None


def _check(subject: str, arguments: Mapping[str, Any], rules: dict[str, Rule]) -> None:
    for name, value in arguments.items():
        if name in rules and (objection := objection_to(value, rules[name])):
            raise precondition_failed(f"invalid arg {name!r} for {subject}: {objection}")


def check_queue_declaration(
    name: str, arguments: Table, *, durable: bool, exclusive: bool, auto_delete: bool
) -> None:
    subject = f"queue {name!r}"
    _check(subject, arguments, QUEUE_RULES)
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        raise precondition_failed(
            f"invalid arg 'x-dead-letter-routing-key' for {subject}: "
            "it needs an 'x-dead-letter-exchange'"
        )
    if arguments.get("x-queue-type") == "stream":
        raise unsupported("x-queue-type 'stream'")
    if arguments.get("x-queue-type") == "quorum":
        for what, is_so in (
            ("property 'exclusive-owner'", exclusive),
            ("property 'auto-delete'", auto_delete),
            ("property 'non-durable'", not durable),
            ("property 'server-named'", name.startswith("amq.")),
            ("arg 'x-queue-mode'", "x-queue-mode" in arguments),
        ):
            if is_so:
                raise precondition_failed(f"invalid {what} for quorum {subject}")


def check_exchange_declaration(name: str, kind: str, arguments: Table) -> None:
    if kind not in (*EXCHANGE_TYPES, DELAYED_TYPE):
        raise precondition_failed(f"unknown exchange type {kind!r}")
    _check(f"exchange {name!r}", arguments, _EXCHANGE_RULES)
    if kind == DELAYED_TYPE and "x-delayed-type" not in arguments:
        raise precondition_failed(f"exchange {name!r} needs the arg 'x-delayed-type'")


def check_consumer_arguments(queue: str, arguments: Table) -> None:
    _check(f"queue {queue!r}", arguments, _CONSUMER_RULES)
