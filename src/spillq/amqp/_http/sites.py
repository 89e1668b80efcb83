"""Starts and stops the HTTP ports."""

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from spillq.amqp._http import api, metrics
from spillq.amqp._http.calls import Node

STOP_TIMEOUT = 2.0  # seconds for the requests under way


@contextlib.asynccontextmanager
async def _serving(
    app: web.Application, sockets: list[socket.socket], tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=STOP_TIMEOUT)
    await runner.setup()
    try:
        for listener in sockets:
            await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def serving_api(
    node: Node, sockets: list[socket.socket]
) -> contextlib.AbstractAsyncContextManager[None]:
    def use_latest_certificate(connection: ssl.SSLObject, *_: object) -> None:
        connection.context = node.broker.settings.tls or connection.context

    if tls := node.broker.settings.tls:
        tls.sni_callback = use_latest_certificate
    return _serving(api.application(node), sockets, tls)


def serving_metrics(
    node: Node, sockets: list[socket.socket]
) -> contextlib.AbstractAsyncContextManager[None]:
    return _serving(metrics.application(node), sockets, None)
