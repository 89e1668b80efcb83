"""The arguments of queue.declare and basic.consume. The store checks the values of its own."""

from typing import Any

from spillq.amqp._wire.faults import ChannelFault, precondition_failed, unsupported

MAX_MILLISECONDS = 315_360_000_000  # ten years
DIRECT_REPLY_TO = "amq.rabbitmq.reply-to"

_QUEUE_TYPES: dict[str, type] = {
    "x-dead-letter-exchange": str,
    "x-dead-letter-routing-key": str,
    "x-delivery-limit": int,
    "x-expires": int,
    "x-max-length": int,
    "x-max-length-bytes": int,
    "x-max-priority": int,
    "x-message-ttl": int,
    "x-overflow": str,
    "x-queue-mode": str,
    "x-queue-type": str,
    "x-queue-version": int,
    "x-single-active-consumer": bool,
}
_CONSUMER_TYPES: dict[str, type] = {"x-priority": int}
_TYPE_NAMES = {str: "a string", int: "an integer", bool: "a boolean", type(None): "void"}


def _invalid(name: str, queue: str, cause: str) -> ChannelFault:
    return precondition_failed(f"invalid arg {name!r} for queue {queue!r}: {cause}")


def _check_types(queue: str, arguments: dict[str, Any], types: dict[str, type]) -> None:
    """Exactly, since Python takes a boolean or a timestamp for an integer."""
    for name, value in arguments.items():
        if (wanted := types.get(name)) and type(value) is not wanted:
            found = _TYPE_NAMES.get(type(value), type(value).__name__.lower())
            raise _invalid(name, queue, f"expected {_TYPE_NAMES[wanted]}, not {found}")


def take_server_arguments(queue: str, arguments: dict[str, Any]) -> int | None:
    """Removes the arguments of a queue that are not the store's, and returns `x-expires`."""
    _check_types(queue, arguments, _QUEUE_TYPES)
    if (kind := arguments.pop("x-queue-type", "classic")) in ("quorum", "stream"):
        raise unsupported(f"x-queue-type {kind!r}")
    if kind != "classic":
        raise _invalid("x-queue-type", queue, f"{kind!r} is no type of queue")
    if arguments.pop("x-single-active-consumer", False):
        raise unsupported("x-single-active-consumer")
    expires: int | None = arguments.pop("x-expires", None)
    if expires is not None and not 0 < expires <= MAX_MILLISECONDS:
        raise _invalid(
            "x-expires", queue, f"{expires} is not from 1 to {MAX_MILLISECONDS} milliseconds"
        )
    return expires


def check_consumer_arguments(queue: str, arguments: dict[str, Any]) -> None:
    _check_types(queue, arguments, _CONSUMER_TYPES)
    if arguments.get("x-priority"):
        raise unsupported("the consumer argument x-priority")
