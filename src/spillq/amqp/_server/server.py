"""Accepts connections to a store, and ends them."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, cast

from spillq import Alarm, DiskFullError, aio
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.settings import Settings
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._management import loading
from spillq.amqp._management.definitions import Definitions
from spillq.amqp._management.figures import Figures
from spillq.amqp._server.listening import Sockets, check_loopback, listen
from spillq.amqp._session.connection import CONFIRM_GRACE, Connection
from spillq.amqp._session.handshake import Addresses
from spillq.amqp._session.sessions import Sessions
from spillq.amqp._wire.faults import ConnectionFault, Fault, Reply
from spillq.amqp._wire.link import LINGER, Link, log

SPARE_SOCKETS = 256  # past `max_connections`, for handshakes and for refusals with a reason
ACCEPT_RETRY_DELAY = 0.5
STOP_TIMEOUT = CONFIRM_GRACE + 2 * LINGER + 5


def _url(scheme: str, sockets: list[socket.socket], path: str = "") -> str | None:
    if not sockets:
        return None
    host, port, *_ = sockets[0].getsockname()
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{path}"


async def accept(listener: socket.socket, take: Callable[[socket.socket, str, int], None]) -> None:
    loop = asyncio.get_running_loop()
    while True:
        try:
            accepted, (host, port, *_) = await loop.sock_accept(listener)
        except ConnectionAbortedError:
            continue
        except OSError as error:
            log.error("cannot accept a connection: %s", error)
            await asyncio.sleep(ACCEPT_RETRY_DELAY)
            continue
        take(accepted, host, port)
        await asyncio.sleep(0)  # a flood of connections must not starve those that exist


def urls_of(sockets: Sockets, settings: Settings) -> dict[str, str | None]:
    secure = "s" if settings.tls else ""
    return {
        "listening": _url(f"amqp{secure}", sockets.amqp),
        "metrics": _url("http", sockets.metrics, "/metrics"),
        "management": _url(f"http{secure}", sockets.http),
    }


class Server:
    def __init__(self, store: aio.Store, path: Path, settings: Settings, sockets: Sockets) -> None:
        self.port: int = sockets.amqp[0].getsockname()[1]
        self.url, self.metrics_url, self.http_url = urls_of(sockets, settings).values()
        self.failure: BaseException | None = None
        self.should_stop = asyncio.Event()
        self._store = store
        self._sockets = sockets
        self._acceptors = Tasks(self._fail)
        self._connections = Tasks(self._fail)
        self._workers = Tasks(self._fail)
        self._broker = Broker(store, path, settings, self._workers)
        self._sessions = Sessions()
        self._sites = contextlib.AsyncExitStack()
        self._alarms: list[Alarm] = []
        self._links: set[Link] = set()
        self._setting_up: set[asyncio.Task[Any]] = set()  # with TLS, until the client has spoken

    @classmethod
    async def start(
        cls,
        store: aio.Store,
        path: Path,
        settings: Settings,
        sockets: Sockets | None = None,
        definitions: Definitions | None = None,
    ) -> Self:
        """The server closes the sockets, and leaves the store, which is at `path`, open."""
        server = cls(store, path, settings, sockets or listen(settings))
        try:
            await server._begin(definitions)
        except BaseException:
            await server.stop()
            raise
        return server

    async def _begin(self, definitions: Definitions | None) -> None:
        await self._load(definitions)
        note = self._broker.backpressure.note_alarm
        for kind, limit in self.settings.alarms.items():
            self._alarms.append(await self._store.add_alarm(kind, limit, callback=note))
        await self._broker.disk.check()
        self._workers.start(self._broker.disk.watch())
        self._workers.start(self._sessions.watch())
        if self._sockets.http or self._sockets.metrics:
            await self._serve_http()
        for listener in self._sockets.amqp:
            self._acceptors.start(accept(listener, self._take))

    async def _load(self, definitions: Definitions | None) -> None:
        broker = self._broker
        await broker.load()
        await loading.resume(broker)
        if definitions:
            try:
                await self._load_definitions(definitions)
            except (ValueError, DiskFullError) as error:
                if not self.settings.node:
                    raise
                # Each node that took over would stop in its turn.
                log.error("this node leads without its definitions: %s", error)
        if not self.settings.users and not broker.records.users:
            check_loopback(self.settings.host, (each.getsockname() for each in self._sockets.amqp))
            broker.accounts.has_default_user = True

    async def _load_definitions(self, definitions: Definitions) -> None:
        try:
            await definitions.load(self._broker)
        except Fault as fault:
            raise ValueError(f"no definitions were loaded: {fault.cause}") from None
        log.info("loaded the definitions")

    async def _serve_http(self) -> None:
        from spillq.amqp._http import api, calls, metrics, sites  # aiohttp takes a while to load

        sockets, figures = self._sockets, Figures(self._broker)
        protocols = ("amqp/ssl", "https") if self.settings.tls else ("amqp", "http")
        ports = {
            protocol: listeners[0].getsockname()[1]
            for protocol, listeners in zip((*protocols, "http/prometheus"), sockets, strict=True)
            if listeners
        }
        node = calls.Node(self._broker, self._sessions, figures, ports)
        if sockets.http:
            self._workers.start(figures.watch())
        for listeners, application, tls in (
            (sockets.http, api.application, lambda: self.settings.tls),
            (sockets.metrics, metrics.application, lambda: None),
        ):
            if listeners:
                site = sites.Site(application(node), tls, self._fail)
                await self._sites.enter_async_context(site)
                for listener in listeners:
                    self._acceptors.start(accept(listener, site.take))

    @property
    def settings(self) -> Settings:
        """New ones hold for the connections that are made afterwards."""
        return self._broker.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._broker.settings = settings

    def set_alarm(self, kind: str, *, raised: bool) -> None:
        self._broker.backpressure.set_alarm(kind, raised=raised)

    async def stop(self) -> None:
        self._broker.prepare_to_stop()
        await self._acceptors.finish(0)
        await self._sites.aclose()
        self._sockets.close()
        for task in self._setting_up:
            task.cancel()
        for link in self._links:
            link.stop_deliveries()  # since its acks are no longer read
            link.interrupt(ConnectionFault(Reply.CONNECTION_FORCED, "the server is shutting down"))
        await self._connections.finish(STOP_TIMEOUT)
        await self._workers.finish(0)
        while self._alarms and not self.failure:
            await self._store.remove_alarm(self._alarms.pop())

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.should_stop.set()

    def _take(self, accepted: socket.socket, host: str, port: int) -> None:
        open_links = len(self._links) - self._broker.ended
        if open_links >= self.settings.max_connections + SPARE_SOCKETS:
            accepted.close()
            return
        link = Link(f"connection {host}:{port}", self.settings.frame_max, self._broker.send_budget)
        self._links.add(link)
        addresses = Addresses(host, port, *accepted.getsockname()[:2])
        self._connections.start(self._serve(accepted, link, addresses))

    async def _serve(self, accepted: socket.socket, link: Link, addresses: Addresses) -> None:
        connection = Connection(self._broker, link, addresses)
        self._sessions.connections.add(connection)
        try:
            if await self._set_up(accepted, link):
                await connection.run()
        finally:
            self._sessions.connections.discard(connection)
            self._links.discard(link)

    async def _set_up(self, accepted: socket.socket, link: Link) -> bool:
        tls, task = self.settings.tls, cast(asyncio.Task[Any], asyncio.current_task())
        self._setting_up.add(task)
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: link,
                accepted,
                ssl=tls,
                ssl_handshake_timeout=self.settings.handshake_timeout if tls else None,
            )
        except OSError as error:
            log.warning("%s could not be set up: %r", link.name, error)
            accepted.close()
            return False
        finally:
            self._setting_up.discard(task)
        return True
