"""The listening sockets."""

import errno
import ipaddress
import socket

from spillq.amqp._broker.settings import Settings

BACKLOG = 1024


def listen(settings: Settings) -> list[socket.socket]:
    """On each address of the host, all with one port."""
    try:
        found = socket.getaddrinfo(
            settings.host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except (socket.gaierror, UnicodeError) as error:
        raise ValueError(f"cannot resolve --host {settings.host!r}: {error}") from None
    addresses = dict.fromkeys((family, address) for family, _, _, _, address in found)
    is_loopback = all(ipaddress.ip_address(address[0]).is_loopback for _, address in addresses)
    if not is_loopback and not settings.users:
        raise ValueError(
            f"--host {settings.host!r} is not loopback, so it needs credentials: "
            "give --credentials, or set SPILLQ_AMQP_USER and SPILLQ_AMQP_PASSWORD"
        )
    sockets: list[socket.socket] = []
    port = settings.port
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
