"""Between a queue's arguments and the options that the store keeps for it.

The options are those in effect. Where the declared arguments cannot be read from them, as under a
policy, they are kept in the metadata, which changes in the same step. So are the options as the
server left them, by which it can tell what a program has changed since.
"""

from collections.abc import Mapping
from typing import Any

from spillq import aio
from spillq.amqp._broker.metadata import Metadata, flags_in, with_flags
from spillq.amqp._wire.arguments import QUEUE_RULES, Table

_PAGING = ("x-queue-mode", "x-queue-version")  # a redeclaration may change these
_OPTIONS = {
    "x-dead-letter-exchange": "dead_letter_exchange",
    "x-dead-letter-routing-key": "dead_letter_routing_key",
    "x-dead-letter-strategy": "dead_letter_strategy",
    "x-delivery-limit": "delivery_limit",
    "x-max-length": "max_length",
    "x-max-length-bytes": "max_bytes",
    "x-max-priority": "max_priority",
    "x-message-ttl": "message_ttl",
    "x-overflow": "overflow",
}
_DEFAULTS = {
    "x-dead-letter-strategy": "at-most-once",
    "x-max-priority": 0,
    "x-overflow": "drop-head",
    "x-queue-type": "classic",
    "x-single-active-consumer": False,
}


def significant(arguments: Mapping[str, Any]) -> Table:
    """Those in which two declarations of a queue must agree."""
    kept = {
        name: value
        for name, value in arguments.items()
        if name in QUEUE_RULES and name not in _PAGING and value not in (None, _DEFAULTS.get(name))
    }
    if kept.get("x-delivery-limit", 0) < 0 and "x-queue-type" not in kept:
        del kept["x-delivery-limit"]
    return kept


def open_to_clients(arguments: Mapping[str, Any]) -> Table:
    """The significant ones, less the strategy of a classic queue, which RabbitMQ ignores."""
    kept = significant(arguments)
    if "x-queue-type" not in kept:
        kept.pop("x-dead-letter-strategy", None)
    return kept


def passed_on(arguments: Mapping[str, Any]) -> Table:
    """Those that are left to the store, which warns of any that it does not know."""
    return {
        name: value
        for name, value in arguments.items()
        if name in _PAGING or name not in QUEUE_RULES
    }


def for_store(arguments: Mapping[str, Any]) -> Table:
    kept = {name: value for name, value in arguments.items() if name in _OPTIONS}
    if kept.get("x-delivery-limit", 0) < 0:
        del kept["x-delivery-limit"]
    return significant(kept)


def in_store(queue: aio.Queue) -> Table:
    arguments = {name: getattr(queue.options, option) for name, option in _OPTIONS.items()}
    if ttl := arguments["x-message-ttl"]:
        arguments["x-message-ttl"] = round(ttl * 1000)
    elif ttl is not None:
        arguments["x-message-ttl"] = 0
    return significant(arguments)


def declared_for(queue: aio.Queue) -> Table:
    """An option that a program has changed counts as declared."""
    flags, current = flags_in(queue.options.metadata), in_store(queue)
    if "arguments" not in flags:
        return significant(current | {"x-expires": flags.get("expires")})
    left = flags.get("options", current)
    changed = {name: current.get(name) for name in _OPTIONS if current.get(name) != left.get(name)}
    if changed.get("x-delivery-limit", 0) is None:
        changed["x-delivery-limit"] = -1  # or a quorum queue would get its default
    return significant({**flags["arguments"], **changed})


def metadata_for(metadata: Metadata, declared: Table, effective: Table) -> Metadata:
    expires, options = declared.get("x-expires"), for_store(effective)
    if significant(options | {"x-expires": expires}) == declared:
        return with_flags(metadata, expires=expires, arguments=None, options=None)
    return with_flags(metadata, expires=expires, arguments=declared, options=options)


async def bring_into_effect(queue: aio.Queue, declared: Table, effective: Table) -> bool:
    """Returns whether anything had to change."""
    current, wanted = in_store(queue), for_store(effective)
    if current == wanted:
        return False
    removed = {_OPTIONS[name]: _DEFAULTS.get(name) for name in current.keys() - wanted.keys()}
    changed = {name: value for name, value in wanted.items() if current.get(name) != value}
    metadata = metadata_for(queue.options.metadata, declared, effective)
    await queue.configure(**removed, metadata=metadata, arguments=changed)
    return True
