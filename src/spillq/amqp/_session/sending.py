"""What a message's headers and properties ask of the store, for one that no batch can take."""

from typing import Any, cast

from spillq.amqp._codec import Message
from spillq.amqp._wire.arguments import DIRECT_REPLY_TO, MAX_MILLISECONDS
from spillq.amqp._wire.faults import precondition_failed
from spillq.amqp._wire.properties import reply_to_in, with_reply_to, without_header


def publish_arguments(message: Message, reply_to: str | None, *, may_delay: bool) -> dict[str, Any]:
    """For the store's `publish`. `reply_to` is the queue of the channel's direct replies."""
    headers, properties = message.headers or {}, message.properties
    copies = [headers[name] for name in ("CC", "BCC") if isinstance(headers.get(name), list)]
    if isinstance(headers.get("BCC"), list):
        del headers["BCC"]
        properties = without_header(properties, "BCC")
    if reply_to_in(properties) == DIRECT_REPLY_TO.encode():
        if not reply_to:
            raise precondition_failed("fast reply consumer does not exist")
        properties = with_reply_to(properties, reply_to)
    return {
        "exchange": message.exchange,
        "routing_key": message.routing_key,
        "body": cast(bytes, message.body),
        "cc": [key for keys in copies for key in keys if isinstance(key, str)] or None,
        "headers": headers or None,
        "properties": properties,
        "priority": message.priority,
        "ttl": message.ttl,
        "delay": _seconds_in(headers.get("x-delay")) if may_delay else None,
        "persistent": message.persistent,
    }


def _seconds_in(delay: object) -> float | None:
    """As in RabbitMQ's plugin, anything but a positive number means no delay."""
    if isinstance(delay, str) and delay.isascii() and delay.isdigit():
        delay = float(delay)
    if isinstance(delay, bool) or not isinstance(delay, int | float) or not delay > 0:
        return None
    if delay > MAX_MILLISECONDS:
        raise precondition_failed(f"invalid header 'x-delay': the most is {MAX_MILLISECONDS} ms")
    return delay / 1000
