"""Servers for tests, on free ports of loopback."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading

import uvloop
from store_tools import KIB, PATIENCE

from spillq import aio
from spillq._open import Role
from spillq.amqp._broker.settings import Settings
from spillq.amqp._management.definitions import Definitions
from spillq.amqp._server.server import Server


class InThread:
    """A server in this process, whose store the test can reach."""

    def __init__(self, path, store_options=None, definitions=None, **settings):
        self.definitions = definitions
        self._path, self._settings = path, settings
        self._options = {"segment_size": 256 * KIB} | (store_options or {})
        if not self._options.keys() & {"clock", "background"}:
            self._options.setdefault("shared", Role.SERVER)
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._server = None

    def __enter__(self):
        self._thread.start()
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.run(self._loop.shutdown_default_executor())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(PATIENCE)

    def start(self):
        async def start():
            self.aio_store = await aio.open(self._path, **self._options)
            self._server = await Server.start(
                self.aio_store,
                self._path,
                Settings(port=0, **self._settings),
                None,
                Definitions(self.definitions) if self.definitions else None,
            )

        self.run(start())
        self.store, self.port = self.aio_store.blocking, self._server.port
        self.http_url, self.metrics_url = self._server.http_url, self._server.metrics_url
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"

    def stop(self):
        if server := self._server:
            self._server = None
            self.run(server.stop())
            self.run(self.aio_store.close())
            assert server.failure is None

    def restart(self):
        self.stop()
        self.start()


def command(path, *flags):
    return [sys.executable, "-m", "spillq", "serve", str(path), "--port", "0", *map(str, flags)]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if "_AMQP_" not in name} | variables


@contextlib.contextmanager
def in_process(path, *flags, **variables):
    """`spillq serve`, once it listens. It is killed on leaving."""
    log = path.with_name("server.log")
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command(path, *flags),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=environment(**variables),
        ) as process,
    ):
        try:
            process.announcement = process.stdout.readline().strip()
            assert process.announcement, log.read_text()
            process.port, process.log = int(process.announcement.rpartition(":")[2]), log
            yield process
        finally:
            process.kill()
