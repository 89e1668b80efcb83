"""The connections of one HTTP port, which must not use up the descriptors that the store needs."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Self

from aiohttp import web

from spillq.amqp._broker.settings import MAX_HTTP_CONNECTIONS
from spillq.amqp._broker.tasks import Tasks

STOP_TIMEOUT = 2.0  # seconds for the requests under way
HANDSHAKE_TIMEOUT = 10.0


class Site:
    """When it is full, the oldest connection makes way, so silent ones lock nobody out."""

    def __init__(
        self,
        app: web.Application,
        tls: Callable[[], ssl.SSLContext | None],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=STOP_TIMEOUT)
        self._tls = tls
        self._tasks = Tasks(on_failure)
        self._setting_up = 0

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.finish(0)
        await self._runner.cleanup()

    def take(self, accepted: socket.socket, _host: str, _port: int) -> None:
        if self._setting_up >= MAX_HTTP_CONNECTIONS:
            accepted.close()
        else:
            self._setting_up += 1
            self._tasks.start(self._set_up(accepted))

    async def _set_up(self, accepted: socket.socket) -> None:
        server, tls = self._runner.server, self._tls()
        assert server
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                server, accepted, ssl=tls, ssl_handshake_timeout=HANDSHAKE_TIMEOUT if tls else None
            )
        except OSError:
            accepted.close()
        finally:
            self._setting_up -= 1
        for connection in server.connections[:-MAX_HTTP_CONNECTIONS]:
            if connection.transport:
                connection.transport.abort()
