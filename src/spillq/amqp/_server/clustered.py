"""A server in a cluster. It serves the store while its node leads, and otherwise forwards."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from spillq import NotLeaderError, Store, aio
from spillq.amqp._broker.accounts import is_loopback
from spillq.amqp._broker.settings import Settings
from spillq.amqp._server.forwarding import POLL, Forwarder, Target
from spillq.amqp._server.listening import Sockets
from spillq.amqp._server.server import Server, accept
from spillq.amqp._wire.link import log

if TYPE_CHECKING:
    from spillq.cluster import Node

StartServer = Callable[[aio.Store, Sockets], Awaitable[Server]]


def _loopback_of(host: str) -> str | None:
    """A name that does not resolve is for the node to refuse."""
    with contextlib.suppress(OSError, UnicodeError):
        address = str(socket.getaddrinfo(host, None)[0][4][0])
        return address if is_loopback(address) else None
    return host


def address_of(sockets: Sockets, settings: Settings, peer_address: str) -> str:
    """The URLs at which the other nodes reach this server, with a space between."""
    urls, secure = [], "s" if settings.tls else ""
    peer_host = urlsplit(f"//{peer_address}").hostname or ""
    loopback = _loopback_of(peer_host)
    for scheme, listeners in (("amqp", sockets.amqp), ("http", sockets.http)):
        if listeners:
            host, port, *_ = listeners[0].getsockname()
            if is_loopback(host) and not loopback:  # they would pass their clients to themselves
                raise ValueError(
                    f"nodes on other machines cannot pass clients on to {host}: give a --host "
                    f"that they can reach, such as {peer_host}"
                )
            host = (loopback or peer_host) if host in ("0.0.0.0", "::") else host
            urls.append(f"{scheme}{secure}://{f'[{host}]' if ':' in str(host) else host}:{port}")
    return " ".join(urls)


def _copy_of(listeners: list[socket.socket]) -> list[socket.socket]:
    """A server closes those that it is given, and the ports must stay open."""
    return [listener.dup() for listener in listeners]


def _note_failure(error: BaseException) -> None:
    log.error("the metrics port has failed: %r", error)


class ClusteredServer:
    def __init__(
        self, node: "Node", address: str, sockets: Sockets, settings: Settings, start: StartServer
    ) -> None:
        self.should_stop = asyncio.Event()
        self._node, self._address, self._sockets, self._start = node, address, sockets, start
        self._is_serving = False
        self._stopping: set[asyncio.Task[None]] = set()
        self._forwarders = [
            (
                Forwarder(functools.partial(self._target, scheme), settings.max_connections),
                listeners,
            )
            for scheme, listeners in (("amqp", sockets.amqp), ("http", sockets.http))
        ]

    def _target(self, scheme: str) -> Target | None:
        """A connection that came before this node led is passed back to its own port."""
        address = self._address if self._is_serving else self._node.leader_address
        for url in map(urlsplit, (address or "").split()):
            if url.scheme.startswith(scheme) and url.hostname and url.port:
                return url.hostname, url.port
        return None

    async def _poll(self) -> Store | None:
        await asyncio.sleep(POLL)
        for forwarder, _ in self._forwarders:
            forwarder.end_stale()
        for task in [task for task in self._stopping if task.done()]:
            self._stopping.remove(task)
            task.result()
        return self._node.wait_to_lead(0)

    async def run(self) -> None:
        try:
            while not self.should_stop.is_set():
                async with self._forwarding():
                    while not (store := await self._poll()) and not self.should_stop.is_set():
                        pass
                if store:
                    with contextlib.suppress(NotLeaderError):
                        await self._serve(store)
        finally:
            for forwarder, _ in self._forwarders:
                await forwarder.close()
            await asyncio.gather(*self._stopping)

    @contextlib.asynccontextmanager
    async def _forwarding(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            takers = [(forwarder.take, listeners) for forwarder, listeners in self._forwarders]
            if self._sockets.metrics:
                from spillq.amqp._http import metrics, sites  # aiohttp takes a while to load

                site = sites.Site(
                    metrics.follower_application(self._node), lambda: None, _note_failure
                )
                takers.append(((await stack.enter_async_context(site)).take, self._sockets.metrics))
            accepting = [
                asyncio.create_task(accept(stack.enter_context(listener), take))
                for take, listeners in takers
                for listener in _copy_of(listeners)
            ]
            try:
                yield
            finally:
                for task in accepting:
                    task.cancel()
                await asyncio.gather(*accepting, return_exceptions=True)

    async def _serve(self, store: Store) -> None:
        served = aio.Store(store)
        server = await self._start(served, Sockets(*map(_copy_of, self._sockets)))
        self._is_serving, had_majority = True, True
        try:
            while not (self.should_stop.is_set() or server.should_stop.is_set()):
                if await self._poll() is not store:
                    break
                if self._node.has_majority != had_majority:
                    had_majority = not had_majority
                    server.set_alarm("majority", raised=not had_majority)
        finally:
            # New connections go to the next leader while the old ones are being closed.
            self._is_serving = False
            self._stopping.add(asyncio.create_task(self._stop(server, served)))

    async def _stop(self, server: Server, served: aio.Store) -> None:
        with contextlib.suppress(NotLeaderError):
            try:
                await server.stop()
            finally:
                await served.close()
            if server.failure:
                raise server.failure
