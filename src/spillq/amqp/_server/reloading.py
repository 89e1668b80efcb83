"""The files that the server reads at its start, and again at each SIGHUP."""

import asyncio
import dataclasses
import signal
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from spillq.amqp._server.server import Server
from spillq.amqp._session.credentials import read_credentials
from spillq.amqp._wire.link import log


class Reloader:
    """It handles SIGHUP inside its `with` block, and leaves it ignored.

    The loop's own handlers would leave it deadly before the loop runs and after it has closed.
    """

    def __init__(
        self, credentials: Path | None, certificate: Path | None, key: Path | None
    ) -> None:
        if key and not certificate:
            raise ValueError("--tls-key needs --tls-cert")
        self._credentials, self._certificate, self._key = credentials, certificate, key
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_due = False

    def __enter__(self) -> Self:
        signal.signal(signal.SIGHUP, self._note_signal)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def attach(self, server: Server) -> None:
        """A signal that came while the store was being opened takes effect now."""
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._reload_if_due()

    def read_users(self) -> dict[str, str] | None:
        return read_credentials(self._credentials) if self._credentials else None

    def read_tls(self) -> ssl.SSLContext | None:
        if not self._certificate:
            return None

        def refuse_passphrase() -> str:
            raise ValueError("the TLS key has a passphrase, and the server cannot ask for one")

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self._certificate, self._key, refuse_passphrase)
        except ssl.SSLError as error:
            raise ValueError(
                f"--tls-cert and --tls-key must be a certificate and its key, in PEM: {error}"
            ) from None
        return context

    def _note_signal(self, *_: object) -> None:
        self._is_due = True
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._reload_if_due)

    def _reload_if_due(self) -> None:
        if not self._is_due:
            return
        self._is_due = False
        if self._credentials:
            self._reload("credentials", "users", self.read_users, self._credentials)
        if self._certificate:
            self._reload("certificate", "tls", self.read_tls, self._certificate, self._key)
        if not self._credentials and not self._certificate:
            log.info("SIGHUP: there is no credentials file or certificate to reload")

    def _reload(
        self, what: str, setting: str, read: Callable[[], Any], *files: Path | None
    ) -> None:
        try:
            for file in files:
                if file and not file.is_file():  # reading a pipe again could stall the server
                    raise ValueError(f"{file} is missing, or is not a regular file")
            self._server.settings = dataclasses.replace(self._server.settings, **{setting: read()})
        except (OSError, ValueError) as error:
            log.error("SIGHUP: keeping the old %s: %s", what, error)
        else:
            log.info("SIGHUP: reloaded the %s from %s", what, files[0])
