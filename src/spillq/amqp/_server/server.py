"""Accepts connections to a store, and ends them."""

import asyncio
import socket
from pathlib import Path
from typing import Any, Self, cast

from spillq import Alarm, aio
from spillq.amqp._broker.broker import Broker
from spillq.amqp._broker.settings import Settings
from spillq.amqp._broker.tasks import Tasks
from spillq.amqp._server.listening import listen
from spillq.amqp._session.connection import CONFIRM_GRACE, Connection
from spillq.amqp._wire.faults import ConnectionFault, Reply
from spillq.amqp._wire.link import LINGER, Link, log

SPARE_SOCKETS = 256  # past `max_connections`, for handshakes and for refusals with a reason
ACCEPT_RETRY_DELAY = 0.5
STOP_TIMEOUT = CONFIRM_GRACE + 2 * LINGER + 5


class Server:
    def __init__(
        self, store: aio.Store, path: Path, settings: Settings, sockets: list[socket.socket]
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self.failure: BaseException | None = None
        self.should_stop = asyncio.Event()
        self._store = store
        self._sockets = sockets
        self._acceptors = Tasks(self._fail)
        self._connections = Tasks(self._fail)
        self._workers = Tasks(self._fail)
        self._broker = Broker(store, path, settings, self._workers)
        self._alarms: list[Alarm] = []
        self._links: set[Link] = set()
        self._setting_up: set[asyncio.Task[Any]] = set()  # with TLS, until the client has spoken

    @classmethod
    async def start(
        cls,
        store: aio.Store,
        path: Path,
        settings: Settings,
        sockets: list[socket.socket] | None = None,
    ) -> Self:
        """The server closes the sockets, and leaves the store, which is at `path`, open."""
        server = cls(store, path, settings, sockets or listen(settings))
        try:
            await server._begin()
        except BaseException:
            await server.stop()
            raise
        return server

    async def _begin(self) -> None:
        await self._broker.exchanges.load()
        note = self._broker.backpressure.note_alarm
        for kind, limit in self.settings.alarms.items():
            self._alarms.append(await self._store.add_alarm(kind, limit, callback=note))
        await self._broker.disk.check()
        self._workers.start(self._broker.disk.watch())
        for listener in self._sockets:
            self._acceptors.start(self._accept(listener))

    @property
    def settings(self) -> Settings:
        """New ones hold for the connections that are made afterwards."""
        return self._broker.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._broker.settings = settings

    async def stop(self) -> None:
        self._broker.is_stopping = True
        self._broker.queues.prepare_to_stop()
        await self._acceptors.finish(0)
        for listener in self._sockets:
            listener.close()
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

    async def _accept(self, listener: socket.socket) -> None:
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
            open_links = len(self._links) - self._broker.ended
            if open_links >= self.settings.max_connections + SPARE_SOCKETS:
                accepted.close()
            else:
                link = Link(
                    f"connection {host}:{port}", self.settings.frame_max, self._broker.send_budget
                )
                self._links.add(link)
                self._connections.start(self._serve(accepted, link))
            await asyncio.sleep(0)  # a flood of connections must not starve those that exist

    async def _serve(self, accepted: socket.socket, link: Link) -> None:
        try:
            if await self._set_up(accepted, link):
                await Connection(self._broker, link).run()
        finally:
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
