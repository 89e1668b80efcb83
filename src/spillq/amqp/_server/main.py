"""The server as a process: its loop, its signals and what it prints."""

import asyncio
import contextlib
import dataclasses
import resource
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop

from spillq import aio
from spillq.amqp._broker.settings import MAX_HTTP_CONNECTIONS, Settings
from spillq.amqp._management import forms
from spillq.amqp._management.definitions import Definitions
from spillq.amqp._server import clustered
from spillq.amqp._server.listening import Sockets, listen
from spillq.amqp._server.reloading import Reloader
from spillq.amqp._server.server import SPARE_SOCKETS, Server, urls_of
from spillq.amqp._session.handshake import VERSION
from spillq.amqp._wire.link import log

if TYPE_CHECKING:
    from spillq.cluster import Cluster

Membership = tuple["Cluster", dict[str, Any]]  # and how to join it

STORE_DESCRIPTORS = 512


def serve(
    path: Path,
    settings: Settings,
    store_options: dict[str, Any],
    definitions_file: Path | None,
    reloader: Reloader,
    membership: Membership | None = None,
) -> None:
    """Until SIGTERM or SIGINT. Raises the error of a store that has failed."""
    settings = _within_descriptor_limit(settings)
    definitions = _read_definitions(definitions_file) if definitions_file else None
    # A mistake in the definitions or the ports must not leave a new store behind.
    may_store_users = bool(membership) or (path.is_dir() and any(path.iterdir()))
    if definitions and not may_store_users:
        may_store_users = bool(definitions.check({}, settings.users).users)
    elif definitions and membership:  # it loads them only when it leads, which may be much later
        definitions.check({}, settings.users, knows_all=False)
    with contextlib.closing(listen(settings, may_store_users=may_store_users)) as sockets:
        log.info("spillq %s is starting on %r", VERSION, str(path))
        if membership is None:
            uvloop.run(_run(path, settings, store_options, sockets, definitions, reloader))
        else:
            cluster, joining = membership
            address = clustered.address_of(sockets, settings, joining["peer_address"])
            with cluster.join(path, address=address, **joining, **store_options) as node:
                settings = dataclasses.replace(settings, node=node)
                uvloop.run(_run_in_cluster(path, settings, address, sockets, definitions, reloader))
    log.info("stopped")


def _read_definitions(path: Path) -> Definitions:
    with path.open("rb") as file:
        text = file.read(forms.MAX_JSON_SIZE + 1)
    try:
        return Definitions(forms.parse_json(text))
    except ValueError as error:
        raise ValueError(f"cannot read the definitions in {path}: {error}") from None


def _within_descriptor_limit(settings: Settings) -> Settings:
    """Clients must not use up the descriptors that the store needs."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most == resource.RLIM_INFINITY:
        return settings
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    http_ports = sum(port is not None for port in (settings.http_port, settings.metrics_port))
    for_http = 2 * MAX_HTTP_CONNECTIONS * http_ports
    room = max(1, most - SPARE_SOCKETS - STORE_DESCRIPTORS - for_http)
    if room >= settings.max_connections:
        return settings
    log.warning("the limit of %d open files leaves room for %d connections", most, room)
    return dataclasses.replace(settings, max_connections=room)


async def _log_recovery(store: aio.Store, seconds: float) -> None:
    stats = await store.stats()
    log.info(
        "opened the store in %.2f s, and replayed %d frames of its log: %d messages in %d queues",
        seconds,
        stats.replayed_frames,
        stats.ready,
        stats.queues,
    )


def _announce(sockets: Sockets, settings: Settings, should_stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, should_stop.set)
    for what, url in urls_of(sockets, settings).items():
        if url:
            print(f"spillq: {what} on {url}", flush=True)
            log.info("%s on %s", what, url)


async def _run(
    path: Path,
    settings: Settings,
    store_options: dict[str, Any],
    sockets: Sockets,
    definitions: Definitions | None,
    reloader: Reloader,
) -> None:
    began = time.monotonic()
    async with aio.open(path, **store_options) as store:
        await _log_recovery(store, time.monotonic() - began)
        server = await Server.start(store, path, settings, sockets, definitions)
        try:
            reloader.attach(server)
            _announce(sockets, settings, server.should_stop)
            await server.should_stop.wait()
            log.info("stopping")
        finally:
            await server.stop()
        if server.failure:
            raise server.failure


async def _run_in_cluster(
    path: Path,
    settings: Settings,
    address: str,
    sockets: Sockets,
    definitions: Definitions | None,
    reloader: Reloader,
) -> None:
    latest: Server | None = None

    async def start(store: aio.Store, listeners: Sockets) -> Server:
        """The definitions are loaded once, as on a lone server. Reloaded settings carry over."""
        nonlocal latest
        given = (latest.settings, listeners, None) if latest else (settings, listeners, definitions)
        latest = await Server.start(store, path, *given)
        reloader.attach(latest)
        return latest

    assert settings.node
    server = clustered.ClusteredServer(settings.node, address, sockets, settings, start)
    _announce(sockets, settings, server.should_stop)
    await server.run()
