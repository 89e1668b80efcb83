"""What exists, under the names that RabbitMQ's HTTP API gives to its fields."""

import base64
import dataclasses
import hashlib
import socket
import urllib.parse
from collections.abc import Mapping
from typing import Any

import msgspec

from spillq.amqp._broker.exchanges import Exchange
from spillq.amqp._broker.queues import Queue
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._session.channel import Channel
from spillq.amqp._session.consumers import Consumer
from spillq.amqp._session.handshake import VERSION, Client
from spillq.amqp._session.settling import MAX_UNACKED

Json = dict[str, Any]

NODE = f"spillq@{socket.gethostname()}"
# Tools choose which fields to expect by RabbitMQ's version, so they are told whose these are.
PRODUCT = {"rabbitmq_version": "3.13.0", "product_name": "spillq", "product_version": VERSION}
DEFAULT_EXCHANGE = Exchange("direct", True, None, None)


def queue_declaration(vhost: VirtualHost, queue: Queue) -> Json:
    options = queue.stored.options
    return {
        "name": queue.stored.name,
        "vhost": vhost.name,
        "durable": options.durable,
        "auto_delete": queue.auto_delete,
        "arguments": queue.arguments
        | ({"x-queue-mode": "lazy"} if options.paging == "lazy" else {}),
    }


def queue(vhost: VirtualHost, queue: Queue, stats: Any, unacked_age: float | None) -> Json:
    return queue_declaration(vhost, queue) | {
        "type": queue.type,
        "exclusive": queue.owner is not None,
        "node": NODE,
        "state": "running",
        "policy": queue.policy.name if queue.policy else None,
        "effective_policy_definition": queue.policy.definition if queue.policy else {},
        "consumers": queue.consumer_count,
        "messages": stats.ready + stats.unacked,
        "messages_ready": stats.ready,
        "messages_unacknowledged": stats.unacked,
        "message_bytes_ready": stats.ready_bytes,
        "memory": stats.resident_bytes,
        "message_stats": {
            "publish": stats.enqueued,
            "publish_details": {"rate": stats.enqueue_rate},
            "deliver_get": stats.delivered,
            "ack": stats.acked,
            "ack_details": {"rate": stats.completion_rate},
        },
        # RabbitMQ has none of these.
        "messages_delayed": stats.delayed,
        "oldest_ready_age": stats.oldest_age,
        "oldest_unacked_age": unacked_age,
        "stages": stats.stages and dataclasses.asdict(stats.stages),
    }


def exchange(vhost: VirtualHost, name: str) -> Json:
    policy = vhost.exchanges.policies.get(name)
    found = vhost.exchanges.table[name] if name else DEFAULT_EXCHANGE
    described = {"name": name, "vhost": vhost.name, **found.declaration}
    return described | ({"policy": policy.name} if policy else {})


def binding_key(key: str, arguments: Mapping[str, Any]) -> str:
    """It tells a binding from the others that have the same ends."""
    quoted = urllib.parse.quote(key, safe="").replace("~", "%7E")
    if not arguments:
        return quoted or "~"
    digest = hashlib.sha256(msgspec.msgpack.encode(dict(arguments), order="sorted")).digest()
    return f"{quoted}~{base64.urlsafe_b64encode(digest[:12]).decode()}"


def binding_declaration(vhost: VirtualHost, binding: Any) -> Json:
    return {
        "source": binding.source,
        "vhost": vhost.name,
        "destination": binding.destination,
        "destination_type": binding.destination_type,
        "routing_key": binding.key,
        "arguments": dict(binding.arguments),
    }


def binding(vhost: VirtualHost, binding: Any) -> Json:
    key = binding_key(binding.key, binding.arguments)
    return binding_declaration(vhost, binding) | {"properties_key": key}


def default_binding(vhost: VirtualHost, name: str) -> Json:
    return {
        "source": "",
        "vhost": vhost.name,
        "destination": name,
        "destination_type": "queue",
        "routing_key": name,
        "arguments": {},
        "properties_key": binding_key(name, {}),
    }


def connection_name(client: Client) -> str:
    return "{}:{} -> {}:{}".format(*client.addresses)


def _owner(client: Client) -> Json:
    return {"vhost": client.vhost.name, "user": client.access.login.name, "node": NODE}


def _peer(client: Client) -> Json:
    return {"peer_host": client.addresses.peer_host, "peer_port": client.addresses.peer_port}


def connection(client: Client, channels: int, *, is_blocked: bool, has_tls: bool) -> Json:
    return {
        "name": connection_name(client),
        **_owner(client),
        **_peer(client),
        "host": client.addresses.host,
        "port": client.addresses.port,
        "state": "blocked" if is_blocked else "running",
        "protocol": "AMQP 0-9-1",
        "ssl": has_tls,
        "channels": channels,
        "timeout": client.heartbeat,
        "frame_max": client.link.reader.frame_max,
        "channel_max": client.link.reader.max_channels,
        "connected_at": round(client.connected_at * 1000),
        "user_provided_name": client.properties.get("connection_name"),
        "client_properties": client.properties,
    }


def _prefetch(limit: int) -> int:
    return 0 if limit == MAX_UNACKED else limit


def channel(client: Client, channel: Channel) -> Json:
    confirms = channel.publisher.confirms
    return {
        "name": f"{connection_name(client)} ({channel.number})",
        **_owner(client),
        "number": channel.number,
        "state": "running",
        "connection_details": {"name": connection_name(client), **_peer(client)},
        "confirm": confirms is not None,
        "transactional": channel.transaction is not None,
        "consumer_count": len(channel.consumers.by_tag),
        "prefetch_count": _prefetch(channel.consumers.consumer_limit),
        "global_prefetch_count": _prefetch(channel.consumers.shared_limit),
        "messages_unacknowledged": len(channel.unacked),
        "messages_unconfirmed": sum(count for *_, count in confirms.pending) if confirms else 0,
    }


def consumer(client: Client, channel: Channel, consumer: Consumer) -> Json:
    dispatcher = consumer.dispatcher
    is_active = dispatcher.is_active(consumer)
    status = ("single_active" if is_active else "waiting") if dispatcher.serves_one else "up"
    return {
        "consumer_tag": consumer.tag,
        "queue": {"name": consumer.stored.name, "vhost": client.vhost.name},
        "channel_details": {
            "name": f"{connection_name(client)} ({channel.number})",
            "number": channel.number,
            "connection_name": connection_name(client),
            **_owner(client),
            **_peer(client),
        },
        "ack_required": not consumer.no_ack,
        "exclusive": consumer.queue.has_sole_consumer,
        "prefetch_count": _prefetch(consumer.limit),
        "active": is_active,
        "activity_status": status,
        "arguments": {"x-priority": consumer.priority} if consumer.priority else {},
    }
