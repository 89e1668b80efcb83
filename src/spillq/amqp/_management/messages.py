"""Single messages as JSON: publishing, looking, taking, and sending dead letters back."""

import base64
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from spillq import ConflictError, Delivery, QueueFullError, UnroutableError, aio
from spillq.amqp._broker.accounts import Access
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.queues import Queue
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._codec import Publishes, Reader, Writer, decode_table, split_properties
from spillq.amqp._management.views import Json
from spillq.amqp._session.publishing import rules_for
from spillq.amqp._session.sending import publish_arguments
from spillq.amqp._wire.arguments import objection_to
from spillq.amqp._wire.faults import MAX_SHORT_STRING
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.properties import joined, properties_of
from spillq.amqp._wire.tables import encode_table

MAX_COUNT = 10_000  # messages for one request
MAX_BYTES = 64 << 20  # of their bodies, which the first may pass
MAX_PROPERTIES = 256 << 10

# In the order of their flags, with the bytes of each that is a number.
_PROPERTIES = (
    *("content_type", "content_encoding", "headers", "delivery_mode", "priority", "correlation_id"),
    *(
        "reply_to",
        "expiration",
        "message_id",
        "timestamp",
        "type",
        "user_id",
        "app_id",
        "cluster_id",
    ),
)
_WIDTHS = {"delivery_mode": 1, "priority": 1, "timestamp": 8}


class PublishForm(Struct):
    routing_key: str
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    properties: dict[str, Any] = {}


class GetForm(Struct):
    count: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = 1
    ackmode: Literal[
        "ack_requeue_true", "reject_requeue_true", "ack_requeue_false", "reject_requeue_false"
    ] = "ack_requeue_true"
    encoding: Literal["auto", "base64"] = "auto"
    truncate: Annotated[int, Meta(ge=0)] | None = None


class SendBackForm(Struct):
    count: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = MAX_COUNT


def _check_field_names(value: object) -> None:
    if isinstance(value, dict):
        if any(len(name.encode()) > MAX_SHORT_STRING for name in value):
            raise ValueError(f"a header's name may have {MAX_SHORT_STRING} bytes at most")
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        _check_field_names(each)


def _encode_property(name: str, value: Any) -> bytes:
    if value is None:
        return b""
    if name == "headers":
        if not isinstance(value, dict):
            raise ValueError("the property 'headers' must be an object")
        _check_field_names(value)
        return encode_table(value)
    width = _WIDTHS.get(name)
    if objection := objection_to(value, range(1 << 8 * width) if width else str):
        raise ValueError(f"invalid property {name!r}: {objection}")
    return int(value).to_bytes(width) if width else bytes([len(value.encode())]) + value.encode()


def _decode_property(name: str, field: bytes) -> object:
    if name == "headers":
        return decode_table(field[4:])
    return int.from_bytes(field) if name in _WIDTHS else field[1:].decode(errors="replace")


async def publish(
    broker: Broker, vhost: VirtualHost, access: Access, exchange: str, form: PublishForm
) -> bool:
    """Returns whether it was routed, once it is on disk. As frames, it meets a client's checks."""
    if unknown := form.properties.keys() - _PROPERTIES:
        raise ValueError(f"there is no property {min(unknown)!r}")
    if len(form.routing_key.encode()) > MAX_SHORT_STRING:
        raise ValueError(f"routing_key may have {MAX_SHORT_STRING} bytes at most")
    properties = joined([_encode_property(each, form.properties.get(each)) for each in _PROPERTIES])
    is_text = form.payload_encoding == "string"
    body = form.payload.encode() if is_text else base64.b64decode(form.payload, validate=True)
    writer, reader = Writer(), Reader(MAX_PROPERTIES)
    writer.limit_frames(MAX_PROPERTIES)
    reader.max_channels, reader.max_message_size = 1, broker.settings.max_message_size
    address = exchange, form.routing_key, False, False
    writer.message(1, Method.BASIC_PUBLISH, address, properties, body)
    reader.feed(b"".join(writer.take()))
    publishes = cast(Publishes, reader.next())
    publishes.check(rules_for(broker, vhost, access), 1)
    may_delay = exchange in vhost.exchanges.delayed
    arguments = publish_arguments(publishes.peek(), None, may_delay=may_delay)
    outcome = await vhost.store.publish(**arguments)
    if outcome.rejected:
        raise ValueError(f"queue {outcome.rejected[0]!r} is full, and has refused the message")
    await broker.store.sync()
    return bool(outcome.accepted)


def _describe(queue: Queue, delivery: Delivery, form: GetForm, behind: int) -> Json:
    fields = split_properties(properties_of(delivery, counted=queue.type == "quorum"))
    body = delivery.body[: form.truncate]
    payload, encoding = base64.b64encode(body).decode(), "base64"
    if form.encoding == "auto":
        with contextlib.suppress(UnicodeDecodeError):
            payload, encoding = body.decode(), "string"
    return {
        "exchange": delivery.exchange,
        "routing_key": delivery.routing_key,
        "redelivered": delivery.redelivered,
        "message_count": max(behind, 0),
        "properties": {
            name: _decode_property(name, field)
            for name, field in zip(_PROPERTIES, fields, strict=True)
            if field
        },
        "payload_bytes": delivery.size,
        "payload": payload,
        "payload_encoding": encoding,
    }


def _browse(queue: aio.Queue) -> contextlib.aclosing[Any]:
    waiting: AsyncIterator[Delivery] = queue.browse()
    return contextlib.aclosing(cast(Any, waiting))


async def get(broker: Broker, queue: Queue, form: GetForm) -> list[Json]:
    """What is to be put back is only looked at, so that it comes no nearer a delivery limit."""
    stored, length = queue.stored, await queue.stored.length()
    found: list[Json] = []
    if form.ackmode.endswith("true"):
        size = 0
        async with _browse(stored) as waiting:
            async for delivery in waiting:
                found.append(_describe(queue, delivery, form, length - len(found) - 1))
                size += len(found[-1]["payload"]) + len(delivery.properties or b"")
                if len(found) == form.count or size >= MAX_BYTES:
                    break
        return found
    taken = await stored.fetch_many(form.count, max_bytes=MAX_BYTES)
    try:
        found = [_describe(queue, each, form, length - n) for n, each in enumerate(taken, 1)]
    except BaseException:
        await stored.requeue_many(taken)
        raise
    for delivery in taken:
        await (stored.ack if form.ackmode.startswith("ack") else stored.reject)(delivery)
    await broker.store.sync()
    return found


async def send_back(broker: Broker, vhost: VirtualHost, queue: Queue, count: int) -> Counter[str]:
    """Each dead letter moves in one step to the queue where it last died, or else stays."""
    counts = Counter(moved=0, skipped=0)
    async with _browse(queue.stored) as waiting:
        async for letter in waiting:
            counts["moved" if await _move(vhost, queue, letter) else "skipped"] += 1
            if counts.total() == count:
                break
    await broker.store.sync()
    return counts


async def _has_room(queue: aio.Queue, size: int) -> bool:
    """A queue that drops its head refuses nothing, and would give up a live message instead."""
    most, most_bytes = queue.options.max_length, queue.options.max_bytes
    if most is not None and await queue.length() >= most:
        return False
    return most_bytes is None or (await queue.stats()).ready_bytes + size <= most_bytes


async def _move(vhost: VirtualHost, queue: Queue, letter: Delivery) -> bool:
    if letter.last_death is None or letter.last_death.queue == queue.stored.name:
        return False
    home = vhost.store.queues.get(letter.last_death.queue)
    if home is None or not await _has_room(home, letter.size):
        return False
    try:
        async with vhost.store.transaction() as steps:
            steps.cancel(queue.stored, letter.id)
            steps.publish(
                "",
                letter.last_death.queue,
                letter.body,
                mandatory=True,
                headers=letter.headers,
                properties=properties_of(letter),
                priority=letter.priority,
            )
    except (ConflictError, QueueFullError, UnroutableError):
        return False
    return True
