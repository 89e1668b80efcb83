"""From the protocol header to connection.open-ok."""

import importlib.metadata
import platform
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from spillq.amqp._broker.accounts import Access, is_loopback
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.settings import MIN_FRAME_MAX
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._codec import GREETING, Command
from spillq.amqp._session.credentials import MECHANISMS, claim_in
from spillq.amqp._wire.faults import ConnectionFault, Reply
from spillq.amqp._wire.link import Link, LinkLost, log
from spillq.amqp._wire.methods import Method
from spillq.amqp._wire.tables import encode_table

VERSION = importlib.metadata.version("spillq")  # once, since it searches the file system
_CAPABILITIES = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
)
MAX_PROPERTY = 255  # characters that are kept of each thing that a client says of itself


class Addresses(NamedTuple):
    peer_host: str
    peer_port: int
    host: str
    port: int


@dataclass(frozen=True)
class Client:
    link: Link
    addresses: Addresses
    vhost: VirtualHost
    access: Access
    properties: dict[str, str]
    heartbeat: int
    connected_at: float
    hears_blocked: bool
    hears_cancel: bool
    # Celery raises its prefetch for each task that it holds for later, with a qos that is not
    # global, and stalls unless that reaches the consumers that it has. It speaks through py-amqp.
    qos_reaches_consumers: bool
    # py-amqp sets TCP_USER_TIMEOUT, so that its system drops the connection, with all that it has
    # yet to send, once the server has not read for a second.
    cannot_stall: bool


async def exchange_greetings(link: Link) -> None:
    while (greeting := link.reader.greeting()) is None:
        await link.wait_for_input()
    if greeting != GREETING:
        log.warning("%s does not speak AMQP 0-9-1: it began with %r", link.name, greeting)
        link.send_greeting(GREETING)
        link.stop_sending()
        raise LinkLost


async def shake_hands(link: Link, addresses: Addresses, broker: Broker) -> Client:
    """Ends before connection.open-ok, which is the caller's to send."""
    settings = broker.settings
    about = {
        "product": "spillq",
        "version": VERSION,
        "platform": f"Python {platform.python_version()}",
        "capabilities": dict.fromkeys(_CAPABILITIES, True),
    }
    link.send(0, Method.CONNECTION_START, 0, 9, encode_table(about), MECHANISMS, b"en_US")
    properties, mechanism, response, _locale = await _expect(link, Method.CONNECTION_START_OK)
    login = broker.accounts.log_in(
        settings.users, *claim_in(mechanism, response), is_local=is_loopback(addresses.peer_host)
    )

    link.send(
        0, Method.CONNECTION_TUNE, settings.max_channels, settings.frame_max, settings.heartbeat
    )
    channels, frame_max, heartbeat = await _expect(link, Method.CONNECTION_TUNE_OK)
    channels = _agreed("channel_max", channels, 1, settings.max_channels)
    frame_max = _agreed("frame_max", frame_max, MIN_FRAME_MAX, settings.frame_max)
    link.limit_frames(frame_max)
    if heartbeat:
        link.keep_alive(heartbeat)

    vhost, *_ = await _expect(link, Method.CONNECTION_OPEN)
    access = Access(broker.records, login, vhost)
    if not access.permission:
        raise ConnectionFault(
            Reply.NOT_ALLOWED, f"access to vhost {vhost!r} refused for user {login.name!r}"
        )
    if vhost not in broker.vhosts:
        raise ConnectionFault(Reply.NOT_ALLOWED, f"vhost {vhost!r} not found")
    link.reader.max_channels = channels
    link.reader.max_message_size = settings.max_message_size
    capabilities = properties.get("capabilities")
    if not isinstance(capabilities, dict):
        capabilities = {}
    is_py_amqp = properties.get("product") == "py-amqp"
    return Client(
        link,
        addresses,
        broker.vhosts[vhost],
        access,
        {
            name: value[:MAX_PROPERTY]
            for name in ("connection_name", "product", "version", "platform")
            if isinstance(value := properties.get(name), str)
        },
        heartbeat,
        time.time(),
        hears_blocked=bool(capabilities.get("connection.blocked")),
        hears_cancel=bool(capabilities.get("consumer_cancel_notify")),
        qos_reaches_consumers=is_py_amqp,
        cannot_stall=is_py_amqp,
    )


def _agreed(name: str, asked: int, least: int, most: int) -> int:
    if asked and not least <= asked <= most:
        raise ConnectionFault(
            Reply.NOT_ALLOWED, f"{name} must be from {least} to {most}, not {asked}"
        )
    return asked or most


async def _expect(link: Link, method: Method) -> list[Any]:
    while (command := link.reader.next()) is None:
        await link.wait_for_input()
    if isinstance(command, Command) and command.channel == 0:
        if command.method is method:
            return command.arguments
        if command.method is Method.CONNECTION_CLOSE:
            link.send(0, Method.CONNECTION_CLOSE_OK)
            raise LinkLost
    raise ConnectionFault(Reply.COMMAND_INVALID, f"expected {method} on channel 0")
