"""The metrics port: the store's metrics, the server's own, and its health."""

import asyncio
import functools
import heapq
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import prometheus_client
from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector as AnyCollector

from spillq import SpillqError
from spillq.amqp._http.calls import Node
from spillq.amqp._http.monitoring import store_trouble, verdict
from spillq.metrics import Collector

if TYPE_CHECKING:
    from spillq.cluster import Node as Member

MAX_QUEUES = 100  # that have series of their own by default


def application(node: Node) -> web.Application:
    app = web.Application()
    app.router.add_get("/metrics", functools.partial(_scrape, node, MAX_QUEUES))
    app.router.add_get("/metrics/per-object", functools.partial(_scrape, node, None))
    app.router.add_get("/health", functools.partial(_health, node))
    return app


def follower_application(member: "Member") -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        return await _page(prometheus_client.CollectorRegistry(), member)

    async def health(_: web.Request) -> web.Response:
        return verdict(None if member.status().leader else "the cluster has no leader")

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/metrics/per-object", scrape)
    app.router.add_get("/health", health)
    return app


async def _health(node: Node, _: web.Request) -> web.Response:
    try:
        return verdict(await store_trouble(node))
    except SpillqError:
        return verdict("the store has failed")


class _Collected(AnyCollector):
    """What was read on the loop, for the thread that writes the page."""

    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


async def _scrape(node: Node, max_queues: int | None, _: web.Request) -> web.Response:
    node.broker.follow_others()
    registry = prometheus_client.CollectorRegistry()
    registry.register(Collector(node.broker.store.blocking, max_queues=max_queues))
    registry.register(_Collected([*_totals(node), *_by_queue(node, max_queues)]))
    return await _page(registry, node.broker.settings.node)


async def _page(
    registry: prometheus_client.CollectorRegistry, member: "Member | None"
) -> web.Response:
    if member:
        registry.register(_Collected(member.collect()))
    prometheus_client.ProcessCollector(registry=registry)
    page = await asyncio.to_thread(prometheus_client.generate_latest, registry)
    response = web.Response(
        body=page, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )
    response.enable_compression()
    return response


def _totals(node: Node) -> Iterator[Metric]:
    broker, sessions = node.broker, node.sessions
    channels = [channel for _, channel in sessions.channels()]
    for name, text, value in (
        ("connections", "Open connections.", broker.connection_count),
        ("blocked_connections", "Those that wait to publish.", len(broker.backpressure.blocked)),
        ("channels", "Open channels.", len(channels)),
        ("consumers", "Consumers.", sum(len(each.consumers.by_tag) for each in channels)),
        (
            "oldest_unacked_seconds",
            "How long a client has held the oldest unacked message.",
            max(sessions.unacked_ages.values(), default=0),
        ),
    ):
        yield GaugeMetricFamily(f"spillq_server_{name}", text, value)
    for name, text, count in (
        ("opened_connections", "Connections that have logged in.", broker.opened_connections),
        ("refused_logins", "Refused logins, over AMQP and HTTP.", broker.accounts.refused_logins),
    ):
        yield CounterMetricFamily(f"spillq_server_{name}", text, count)


def _by_queue(node: Node, max_queues: int | None) -> Iterator[Metric]:
    ages = node.sessions.unacked_ages
    rows = [
        (ages.get(queue.stored, 0), queue.consumer_count, name, vhost.store.name)
        for vhost in node.broker.vhosts.values()
        for name, queue in vhost.queues.table.items()
    ]
    if max_queues is not None and len(rows) > max_queues:
        rows = heapq.nlargest(max_queues, (row for row in rows if any(row[:2])))
    labels = ["queue", "queue_namespace"] if len(node.broker.vhosts) > 1 else ["queue"]
    oldest = GaugeMetricFamily(
        "spillq_queue_oldest_unacked_seconds",
        "How long a client has held its oldest unacked message.",
        labels=labels,
    )
    consumers = GaugeMetricFamily("spillq_queue_consumers", "Its consumers.", labels=labels)
    for age, count, *names in rows:
        oldest.add_metric(names[: len(labels)], age)
        consumers.add_metric(names[: len(labels)], count)
    yield from (oldest, consumers)
