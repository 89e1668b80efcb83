"""The listening sockets."""

import contextlib
import errno
import ipaddress
import socket
from collections.abc import Iterable
from typing import Any, NamedTuple

from spillq.amqp._broker.settings import Settings

BACKLOG = 1024
METRICS_HOST = "127.0.0.1"  # they name every queue, and ask for no password


class Sockets(NamedTuple):
    amqp: list[socket.socket]
    http: list[socket.socket]
    metrics: list[socket.socket]

    def close(self) -> None:
        for listener in (*self.amqp, *self.http, *self.metrics):
            listener.close()


def check_loopback(host: str, addresses: Iterable[Any]) -> None:
    """For a server that has no users of its own."""
    if not all(ipaddress.ip_address(address[0]).is_loopback for address in addresses):
        raise ValueError(
            f"--host {host!r} is not loopback, so it needs credentials: give --credentials or "
            "--definitions, or set SPILLQ_AMQP_USER and SPILLQ_AMQP_PASSWORD"
        )


def listen(settings: Settings, *, may_store_users: bool = False) -> Sockets:
    sockets, host = Sockets([], [], []), settings.host
    addresses = _resolve(host)
    if not settings.users and not may_store_users:
        check_loopback(host, (address for _, address in addresses))
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(sockets.close)
        sockets.amqp.extend(_listen(addresses, settings.port))
        if settings.http_port is not None:
            sockets.http.extend(_listen(addresses, settings.http_port))
        if settings.metrics_port is not None:
            sockets.metrics.extend(_listen(_resolve(METRICS_HOST), settings.metrics_port))
        on_failure.pop_all()
    return sockets


def _resolve(host: str) -> list[tuple[socket.AddressFamily, Any]]:
    try:
        found = socket.getaddrinfo(
            host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except (socket.gaierror, UnicodeError) as error:
        raise ValueError(f"cannot resolve --host {host!r}: {error}") from None
    return [*dict.fromkeys((family, address) for family, _, _, _, address in found)]


def _listen(addresses: list[tuple[socket.AddressFamily, Any]], port: int) -> list[socket.socket]:
    """On each of them, all with one port."""
    sockets: list[socket.socket] = []
    errors = []
    for family, (host, _, *scope) in addresses:
        try:
            listener = socket.create_server((host, port, *scope), family=family, backlog=BACKLOG)
        except OSError as error:
            errors.append(error)
            continue
        listener.setblocking(False)
        sockets.append(listener)
        port = listener.getsockname()[1]
    # A name may resolve to an address of a family that the machine has turned off.
    for failure in errors:
        if not sockets or failure.errno not in {errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT}:
            for listener in sockets:
                listener.close()
            raise failure
    return sockets
