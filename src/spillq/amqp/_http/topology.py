"""The routes of queues, exchanges and bindings, and of the messages in them."""

import urllib.parse
from typing import Any

from aiohttp import web

from spillq.amqp._broker.accounts import DEFAULT_EXCHANGE
from spillq.amqp._broker.queues import Queue
from spillq.amqp._broker.vhosts import VirtualHost
from spillq.amqp._http.calls import Call, Refusal, Routes, found, made, missing
from spillq.amqp._management import forms, messages, views
from spillq.amqp._management.views import Json

ROUTES = Routes()
_QUEUE, _EXCHANGE = "queues/{vhost}/{name}", "exchanges/{vhost}/{name}"
_BETWEEN = "bindings/{vhost}/e/{source}/{kind}/{destination}"
_KINDS = {"q": "queue", "e": "exchange"}

# ---- Queues ----


def _listed(vhost: VirtualHost) -> list[Queue]:
    return [queue for queue in vhost.queues.table.values() if not queue.takes_replies]


def _watched_queue(call: Call) -> tuple[VirtualHost, Queue]:
    vhost = call.vhost(unless="monitoring")
    return vhost, found(vhost.queues.table.get(call.path["name"]))


def _readable_queue(call: Call) -> tuple[VirtualHost, Queue]:
    vhost, name = call.vhost(), call.path["name"]
    call.access_to(vhost.name).check("read", "queue", name)
    return vhost, vhost.queues.find(name, None)


@ROUTES.add("GET", "queues", "queues/{vhost}")
async def list_queues(call: Call) -> object:
    vhosts, ages = call.vhosts(), call.node.sessions.unacked_ages
    stats = await call.node.figures.current()
    items = [
        (vhost, queue, stats[queue.stored], ages.get(queue.stored))
        for vhost in vhosts
        for queue in _listed(vhost)
        if queue.stored in stats
    ]
    return call.lazy_listing(
        items,
        lambda item: views.queue(*item),
        {
            "name": lambda item: item[1].stored.name,
            "vhost": lambda item: item[0].name,
            "consumers": lambda item: item[1].consumer_count,
            "messages": lambda item: item[2].ready + item[2].unacked,
            "messages_ready": lambda item: item[2].ready,
            "messages_unacknowledged": lambda item: item[2].unacked,
            "message_stats.publish_details.rate": lambda item: item[2].enqueue_rate,
            "message_stats.ack_details.rate": lambda item: item[2].completion_rate,
            "oldest_ready_age": lambda item: item[2].oldest_age,
        },
    )


@ROUTES.add("GET", _QUEUE)
async def show_queue(call: Call) -> object:
    (vhost, queue), sessions = _watched_queue(call), call.node.sessions
    stats, age = await queue.stored.stats(), sessions.unacked_ages.get(queue.stored)
    consumers = [
        views.consumer(client, channel, consumer)
        for client, channel in sessions.channels()
        for consumer in channel.consumers.by_tag.values()
        if consumer.queue is queue
    ]
    return views.queue(vhost, queue, stats, age) | {"consumer_details": consumers}


@ROUTES.add("GET", f"{_QUEUE}/history")
async def show_queue_history(call: Call) -> object:
    return call.node.figures.history([_watched_queue(call)[1].stored])


@ROUTES.add("PUT", _QUEUE)
async def declare_queue(call: Call) -> object:
    form = forms.read(forms.QueueForm, await call.body(**call.path))
    is_new = form.name not in call.vhost().queues.table
    await call.declaring().declare_queue(
        form.name, False, form.durable, False, form.auto_delete, False, form.arguments
    )
    return made(is_new=is_new)


@ROUTES.add("DELETE", _QUEUE)
async def delete_queue(call: Call) -> None:
    name = call.path["name"]
    found(call.vhost().queues.table.get(name))
    await call.declaring().delete_queue(name, call.flag("if-unused"), call.flag("if-empty"), False)


@ROUTES.add("DELETE", f"{_QUEUE}/contents")
async def purge_queue(call: Call) -> None:
    await call.declaring().purge_queue(call.path["name"], False)


@ROUTES.add("POST", f"{_QUEUE}/get")
async def get_messages(call: Call) -> object:
    form = forms.read(messages.GetForm, await call.body())
    return await messages.get(call.broker, _readable_queue(call)[1], form)


@ROUTES.add("POST", f"{_QUEUE}/send-back")
async def send_back(call: Call) -> object:
    form = forms.read(messages.SendBackForm, await call.body())
    vhost, queue = _readable_queue(call)
    call.access_to(vhost.name).check("write", "exchange", "")
    return dict(await messages.send_back(call.broker, vhost, queue, form.count))


# ---- Exchanges ----


def _exchange_in(call: Call, vhost: VirtualHost) -> str:
    name = "" if call.path["name"] == DEFAULT_EXCHANGE else call.path["name"]
    vhost.exchanges.check_exists(name)
    return name


@ROUTES.add("GET", "exchanges", "exchanges/{vhost}")
async def list_exchanges(call: Call) -> object:
    items = [(vhost, name) for vhost in call.vhosts() for name in ("", *vhost.exchanges.table)]
    return call.lazy_listing(
        items, lambda item: views.exchange(*item), {"name": lambda item: item[1]}
    )


@ROUTES.add("GET", _EXCHANGE)
async def show_exchange(call: Call) -> object:
    vhost = call.vhost(unless="monitoring")
    return views.exchange(vhost, _exchange_in(call, vhost))


@ROUTES.add("PUT", _EXCHANGE)
async def declare_exchange(call: Call) -> object:
    form = forms.read(forms.ExchangeForm, await call.body(**call.path))
    is_new = form.name not in call.vhost().exchanges.table
    await call.declaring().declare_exchange(
        form.name, form.type, False, no_wait=False, arguments=form.arguments, **form.flags
    )
    return made(is_new=is_new)


@ROUTES.add("DELETE", _EXCHANGE)
async def delete_exchange(call: Call) -> None:
    name = _exchange_in(call, call.vhost())
    await call.declaring().delete_exchange(name, call.flag("if-unused"), False)


@ROUTES.add("POST", f"{_EXCHANGE}/publish")
async def publish(call: Call) -> object:
    form = forms.read(messages.PublishForm, await call.body())
    vhost = call.vhost()
    if alarms := call.broker.backpressure.alarms:
        reasons = " and ".join(alarms.values())
        raise Refusal(503, "service_unavailable", f"publishers are blocked: {reasons}")
    access, name = call.access_to(vhost.name), _exchange_in(call, vhost)
    return {"routed": await messages.publish(call.broker, vhost, access, name, form)}


# ---- Bindings ----


async def _bindings_of(vhost: VirtualHost, source: str | None = None) -> list[Json]:
    rows = []
    if not source:
        rows += [views.default_binding(vhost, queue.stored.name) for queue in _listed(vhost)]
    if source != "":
        rows += [views.binding(vhost, each) for each in await vhost.store.bindings(source)]
    return rows


def _leading_to(rows: list[Json], kind: str, name: str) -> list[Json]:
    return [row for row in rows if (row["destination_type"], row["destination"]) == (kind, name)]


@ROUTES.add("GET", "bindings", "bindings/{vhost}")
async def list_bindings(call: Call) -> object:
    return call.listing([row for vhost in call.vhosts() for row in await _bindings_of(vhost)])


@ROUTES.add("GET", f"{_QUEUE}/bindings")
async def list_queue_bindings(call: Call) -> object:
    vhost, queue = _watched_queue(call)
    return call.listing(_leading_to(await _bindings_of(vhost), "queue", queue.stored.name))


@ROUTES.add("GET", f"{_EXCHANGE}/bindings/source")
async def list_bindings_from(call: Call) -> object:
    vhost = call.vhost(unless="monitoring")
    return call.listing(await _bindings_of(vhost, _exchange_in(call, vhost)))


@ROUTES.add("GET", f"{_EXCHANGE}/bindings/destination")
async def list_bindings_to(call: Call) -> object:
    vhost = call.vhost(unless="monitoring")
    name = _exchange_in(call, vhost)
    return call.listing(_leading_to(await _bindings_of(vhost), "exchange", name))


async def _between(call: Call, vhost: VirtualHost) -> list[Json]:
    rows, kind = (
        await _bindings_of(vhost, call.path["source"]),
        found(_KINDS.get(call.path["kind"])),
    )
    return _leading_to(rows, kind, call.path["destination"])


async def _one_between(call: Call, vhost: VirtualHost) -> Json:
    for row in await _between(call, vhost):
        if call.path["key"] in (row["properties_key"], urllib.parse.unquote(row["properties_key"])):
            return row
    raise missing()


@ROUTES.add("GET", _BETWEEN)
async def list_bindings_between(call: Call) -> object:
    return call.listing(await _between(call, call.vhost(unless="monitoring")))


@ROUTES.add("GET", _BETWEEN + "/{key}")
async def show_binding(call: Call) -> object:
    return await _one_between(call, call.vhost(unless="monitoring"))


@ROUTES.add("POST", _BETWEEN)
async def bind(call: Call) -> object:
    kind, declaring = found(_KINDS.get(call.path["kind"])), call.declaring()
    form = forms.read(forms.BindingForm, await call.body(**call.path, destination_type=kind))
    method = declaring.bind_queue if kind == "queue" else declaring.bind_exchange
    await method(form.destination, form.source, form.routing_key, False, form.arguments)
    steps = form.destination, views.binding_key(form.routing_key, form.arguments)
    location = "/".join(urllib.parse.quote(step, safe="") for step in steps)
    return web.Response(status=201, headers={"Location": location})


@ROUTES.add("DELETE", _BETWEEN + "/{key}")
async def unbind(call: Call) -> None:
    row = await _one_between(call, call.vhost())
    ends: tuple[Any, Any, Any] = row["destination"], row["source"], row["routing_key"]
    if row["destination_type"] == "queue":
        await call.declaring().unbind_queue(*ends, row["arguments"])
    else:
        await call.declaring().unbind_exchange(*ends, False, row["arguments"])
