"""The server as a process: its loop, its signals, its metrics and what it prints."""

import asyncio
import contextlib
import dataclasses
import resource
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import prometheus_client
import uvloop

from spillq import aio
from spillq.amqp._broker.settings import Settings
from spillq.amqp._server.listening import listen
from spillq.amqp._server.reloading import Reloader
from spillq.amqp._server.server import SPARE_SOCKETS, Server
from spillq.amqp._wire.link import log
from spillq.metrics import Collector

METRICS_HOST = "127.0.0.1"  # they name every queue, and ask for no password
STORE_DESCRIPTORS = 512


def serve(
    path: Path,
    settings: Settings,
    store_options: dict[str, Any],
    metrics_port: int | None,
    reloader: Reloader,
) -> None:
    """Until SIGTERM or SIGINT. Raises the error of a store that has failed."""
    settings = _within_descriptor_limit(settings)
    with contextlib.ExitStack() as stack:
        # The ports come first: a mistake in them must not leave a new store behind.
        sockets = [stack.enter_context(listener) for listener in listen(settings)]
        registry = prometheus_client.CollectorRegistry()
        metrics_url = None
        if metrics_port is not None:
            metrics_url = stack.enter_context(_metrics_endpoint(metrics_port, registry))
        uvloop.run(_run(path, settings, store_options, sockets, registry, metrics_url, reloader))


def _within_descriptor_limit(settings: Settings) -> Settings:
    """Clients must not use up the descriptors that the store needs."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most == resource.RLIM_INFINITY:
        return settings
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    room = max(1, most - SPARE_SOCKETS - STORE_DESCRIPTORS)
    if room >= settings.max_connections:
        return settings
    log.warning("the limit of %d open files leaves room for %d connections", most, room)
    return dataclasses.replace(settings, max_connections=room)


@contextlib.contextmanager
def _metrics_endpoint(port: int, registry: prometheus_client.CollectorRegistry) -> Iterator[str]:
    try:
        server, _ = prometheus_client.start_http_server(port, METRICS_HOST, registry)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} (--metrics-port {port})") from None
    try:
        yield f"http://{METRICS_HOST}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()


async def _run(
    path: Path,
    settings: Settings,
    store_options: dict[str, Any],
    sockets: list[socket.socket],
    registry: prometheus_client.CollectorRegistry,
    metrics_url: str | None,
    reloader: Reloader,
) -> None:
    async with aio.open(path, **store_options) as store:
        server = await Server.start(store, path, settings, sockets)
        collector = Collector(store.blocking)
        registry.register(collector)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.should_stop.set)
        scheme = "amqps" if settings.tls else "amqp"
        host = sockets[0].getsockname()[0]
        host = f"[{host}]" if ":" in host else host
        try:
            reloader.attach(server)
            print(f"spillq: listening on {scheme}://{host}:{server.port}", flush=True)
            if metrics_url:
                print(f"spillq: metrics on {metrics_url}", flush=True)
            await server.should_stop.wait()
        finally:
            registry.unregister(collector)
            await server.stop()
        if server.failure:
            raise server.failure
