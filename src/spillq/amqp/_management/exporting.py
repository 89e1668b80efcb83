"""The definitions of what exists, as RabbitMQ exports them."""

from typing import Any

import msgspec

from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.exchanges import RESERVED_PREFIX
from spillq.amqp._broker.records import as_json
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._management import forms, views


def _exactly(binding: views.Json) -> views.Json:
    """Or else it would be loaded as another binding. RabbitMQ ignores the added field."""
    arguments = binding["arguments"]
    if not arguments or forms.through_json(arguments) == arguments:
        return binding
    return binding | {"arguments_msgpack": msgspec.msgpack.encode(arguments)}


async def export(broker: Broker, only: VirtualHost | None = None) -> dict[str, Any]:
    """Exclusive and server-named queues are left out, since nobody could declare them again."""
    document: dict[str, Any] = dict(views.PRODUCT)
    async with broker.changes.lock:
        records, vhosts = broker.records, [only] if only else list(broker.vhosts.values())
        if not only:
            document["vhosts"] = [{"name": each.name} for each in vhosts]
            document["users"] = [*map(as_json, records.users.values())]
            document["permissions"] = [*map(as_json, records.permissions.values())]
        document |= {"policies": [], "exchanges": [], "queues": [], "bindings": []}
        for vhost in vhosts:
            document["policies"] += map(as_json, records.policies(vhost.name).values())
            document["exchanges"] += (
                {"name": name, "vhost": vhost.name, **exchange.declaration}
                for name, exchange in vhost.exchanges.table.items()
                if not name.startswith(RESERVED_PREFIX)
            )
            queues = {
                name: views.queue_declaration(vhost, queue)
                for name, queue in vhost.queues.table.items()
                if not queue.owner and not name.startswith(RESERVED_PREFIX)
            }
            document["queues"] += queues.values()
            document["bindings"] += (
                _exactly(views.binding_declaration(vhost, each))
                for each in await vhost.store.bindings()
                if each.destination_type == "exchange" or each.destination in queues
            )
    return document
