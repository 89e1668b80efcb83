"""The port on which a node takes links from the others."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable

from spillq._data._errors import ClusterError
from spillq.cluster._link import Credentials, Link
from spillq.cluster._settings import Address

MOST_LINKS = 64
ACCEPT_RETRY_DELAY = 0.1

log = logging.getLogger("spillq.cluster")


class PeerPort:
    def __init__(self, address: str, credentials: Credentials) -> None:
        where = Address.parse(address)
        found = where.resolve()
        if any(each.is_unspecified for each in found):
            raise ValueError(f"the peer address must be one that the others can dial, not {where}")
        if not credentials.has_tls and not all(each.is_loopback for each in found):
            raise ValueError(f"the peer address {where} is not loopback, so it needs TLS")
        family = socket.AF_INET6 if found[0].version == 6 else socket.AF_INET
        try:
            self._listener = socket.create_server((str(found[0]), where.port), family=family)
        except OSError as error:
            raise ClusterError(f"Cannot listen on {where}: {error.strerror}.") from None
        self.address = str(Address(where.host, self._listener.getsockname()[1]))
        self._credentials = credentials
        self._closed = threading.Event()
        self._room = threading.Semaphore(MOST_LINKS)
        self._links: dict[Link, threading.Thread] = {}

    def start(self, cluster_id: str, node: str, serve: Callable[[Link], None]) -> None:
        def attend(connection: socket.socket) -> None:
            try:
                with self._credentials.accept(cluster_id, node, connection) as link:
                    self._links[link] = threading.current_thread()
                    try:
                        if not self._closed.is_set():
                            serve(link)
                    finally:
                        del self._links[link]
            except OSError as error:
                log.debug("a link has ended: %s", error)
            finally:
                self._room.release()

        def accept() -> None:
            while not self._closed.is_set():
                try:
                    connection, _ = self._listener.accept()
                except OSError:
                    self._closed.wait(ACCEPT_RETRY_DELAY)
                    continue
                if self._room.acquire(blocking=False):
                    threading.Thread(target=attend, args=(connection,), daemon=True).start()
                else:
                    connection.close()

        threading.Thread(target=accept, name="spillq-peers", daemon=True).start()

    def close(self) -> None:
        """Returns once no link is being served."""
        self._closed.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for link, thread in self._links.copy().items():
            link.interrupt()
            thread.join()
