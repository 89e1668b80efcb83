"""The routes that show the node, its clients and its health."""

import dataclasses
import shutil
import time

import prometheus_client
from aiohttp import web

from spillq.amqp._http.calls import Call, Node, Routes, found, not_authorised
from spillq.amqp._management import views
from spillq.amqp._management.views import NODE, Json
from spillq.amqp._session.handshake import VERSION, Client

ROUTES = Routes()


def _may_see(call: Call, client: Client) -> bool:
    is_in_path = call.path.get("vhost", client.vhost.name) == client.vhost.name
    is_own = client.access.login.name == call.login.name
    return is_in_path and (is_own or call.has_role("monitoring"))


def _connections(call: Call) -> list[Json]:
    call.vhosts()
    blocked, has_tls = call.broker.backpressure.blocked, call.broker.settings.tls is not None
    return [
        views.connection(
            client, len(connection.channels), is_blocked=client.link in blocked, has_tls=has_tls
        )
        for connection, client in call.node.sessions.open()
        if _may_see(call, client)
    ]


def _channels(call: Call) -> list[Json]:
    call.vhosts()
    channels = call.node.sessions.channels()
    return [
        views.channel(client, channel) for client, channel in channels if _may_see(call, client)
    ]


def _named(call: Call, rows: list[Json]) -> Json:
    return found(next((row for row in rows if row["name"] == call.path["name"]), None))


@ROUTES.add("GET", "connections", "vhosts/{vhost}/connections")
async def list_connections(call: Call) -> object:
    return call.listing(_connections(call))


@ROUTES.add("GET", "connections/{name}")
async def show_connection(call: Call) -> object:
    return _named(call, _connections(call))


@ROUTES.add("DELETE", "connections/{name}")
async def close_connection(call: Call) -> None:
    row = _named(call, _connections(call))
    if row["user"] != call.login.name and not call.has_role("administrator"):
        raise not_authorised("Not administrator user")
    reason = call.headers.get("X-Reason", "Closed via management plugin")
    call.node.sessions.close(
        lambda client: views.connection_name(client) == row["name"],
        reason.encode(errors="replace").decode(),
    )


@ROUTES.add("GET", "connections/{name}/channels")
async def list_channels_of(call: Call) -> object:
    name = _named(call, _connections(call))["name"]
    return call.listing(
        [row for row in _channels(call) if row["connection_details"]["name"] == name]
    )


@ROUTES.add("GET", "channels", "vhosts/{vhost}/channels")
async def list_channels(call: Call) -> object:
    return call.listing(_channels(call))


@ROUTES.add("GET", "channels/{name}")
async def show_channel(call: Call) -> object:
    return _named(call, _channels(call))


@ROUTES.add("GET", "consumers", "consumers/{vhost}")
async def list_consumers(call: Call) -> object:
    vhosts = set(call.vhosts())
    items = [
        (client, channel, consumer)
        for client, channel in call.node.sessions.channels()
        if client.vhost in vhosts
        for consumer in channel.consumers.by_tag.values()
        if not consumer.queue.takes_replies
    ]
    keys = {"name": lambda item: item[2].stored.name}
    return call.lazy_listing(items, lambda item: views.consumer(*item), keys)


# ---- The node ----


@ROUTES.add("GET", "overview")
async def show_overview(call: Call) -> object:
    stats, vhosts = await call.node.figures.current(), set(call.vhosts())
    queues = [
        queue
        for vhost in vhosts
        for queue in vhost.queues.table.values()
        if not queue.takes_replies
    ]
    own = [stats[queue.stored] for queue in queues if queue.stored in stats]
    opened = [each for each, client in call.node.sessions.open() if _may_see(call, client)]

    def total(name: str) -> float:
        return sum(getattr(each, name) for each in own)

    ready, unacked, member = total("ready"), total("unacked"), call.broker.settings.node
    return views.PRODUCT | {
        "management_version": VERSION,
        "cluster_name": NODE,
        "node": NODE,
        "alarms": [*call.broker.backpressure.alarms.values()],
        "cluster": member and dataclasses.asdict(member.status()),
        "listeners": [
            {"node": NODE, "protocol": protocol, "port": port}
            for protocol, port in call.node.ports.items()
        ],
        "object_totals": {
            "queues": len(queues),
            "exchanges": sum(len(vhost.exchanges.table) + 1 for vhost in vhosts),
            "consumers": sum(queue.consumer_count for queue in queues),
            "connections": len(opened),
            "channels": sum(len(each.channels) for each in opened),
        },
        "queue_totals": {
            "messages": ready + unacked,
            "messages_ready": ready,
            "messages_unacknowledged": unacked,
        },
        "message_stats": {
            "publish": total("enqueued"),
            "publish_details": {"rate": total("enqueue_rate")},
            "deliver_get": total("delivered"),
            "ack": total("acked"),
            "ack_details": {"rate": total("completion_rate")},
        },
    }


@ROUTES.add("GET", "history")
async def show_history(call: Call) -> object:
    return call.node.figures.history(vhost.name for vhost in call.vhosts())


@ROUTES.add("GET", "cluster-name")
async def show_cluster_name(call: Call) -> object:
    return {"name": NODE}


async def _nodes(node: Node) -> list[Json]:
    broker, alarms = node.broker, node.broker.backpressure.alarms
    process = {
        sample.name: sample.value
        for family in prometheus_client.PROCESS_COLLECTOR.collect()
        for sample in family.samples
    }
    return [
        {
            "name": NODE,
            "type": "disc",
            "running": True,
            "uptime": round(1000 * (time.monotonic() - node.started)),
            "mem_used": int(process.get("process_resident_memory_bytes", 0)),
            "mem_limit": broker.settings.alarms.get("memory"),
            "mem_alarm": "memory" in alarms,
            "fd_used": int(process.get("process_open_fds", 0)),
            "fd_total": int(process.get("process_max_fds", 0)),
            "disk_free": shutil.disk_usage(broker.path).free,
            "disk_free_limit": broker.settings.alarms.get("disk_free"),
            "disk_free_alarm": bool(alarms.keys() - {"memory"}),
            "store_size": (await broker.store.stats()).disk_bytes,
            "partitions": [],
        }
    ]


@ROUTES.add("GET", "nodes", role="monitoring")
async def list_nodes(call: Call) -> object:
    return call.listing(await _nodes(call.node))


@ROUTES.add("GET", "nodes/{name}", role="monitoring")
async def show_node(call: Call) -> object:
    return _named(call, await _nodes(call.node))


# ---- Health ----


def verdict(trouble: str | None) -> web.Response:
    if trouble:
        return web.json_response({"status": "failed", "reason": trouble}, status=503)
    return web.json_response({"status": "ok"})


async def store_trouble(node: Node) -> str | None:
    if node.broker.is_stopping:
        return "the server is stopping"
    stats = await node.broker.store.stats()
    return "the store has met an error: see the log" if stats.background_error else None


@ROUTES.add("GET", "health/checks/alarms", "health/checks/local-alarms")
async def check_alarms(call: Call) -> object:
    return verdict(" and ".join(call.broker.backpressure.alarms.values()))


@ROUTES.add(
    "GET",
    "health/checks/virtual-hosts",
    "health/checks/is-in-service",
    "health/checks/ready-to-serve-clients",
    "healthchecks/node",
    "aliveness-test/{vhost}",
)
async def check_store(call: Call) -> object:
    call.vhosts()
    return verdict(await store_trouble(call.node))


@ROUTES.add("GET", "health/checks/port-listener/{port}")
async def check_port(call: Call) -> object:
    is_open = call.path["port"] in map(str, call.node.ports.values())
    return verdict(None if is_open else "No active listener")


@ROUTES.add("GET", "health/checks/protocol-listener/{protocol}")
async def check_protocol(call: Call) -> object:
    protocol = call.path["protocol"].lower()
    protocol = {"amqp091": "amqp", "amqps": "amqp/ssl"}.get(protocol, protocol)
    return verdict(None if protocol in call.node.ports else "No active listener")
