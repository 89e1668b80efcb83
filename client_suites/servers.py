"""`spillq serve` on loopback, for the runner and for tests that restart a broker."""

import os
import subprocess
import tempfile
from pathlib import Path

HOST = "127.0.0.1"
PORT, TLS_PORT = 5672, 5671  # some of the tests can be pointed at no others
PYTHON_VARIABLE = "SPILLQ_SUITES_PYTHON"  # the one that has spillq
LOG_VARIABLE = "SPILLQ_SUITES_LOG"


class Server:
    """It keeps its store and its port over restarts."""

    def __init__(self, port: int = 0, *flags: str) -> None:
        self.port = port
        self._flags = flags
        self._store = tempfile.TemporaryDirectory(prefix="spillq-suites-")
        self.start()

    def start(self) -> None:
        command = [os.environ[PYTHON_VARIABLE], "-m", "spillq", "serve", self._store.name]
        with Path(os.environ[LOG_VARIABLE]).open("a") as log:
            self._process = subprocess.Popen(
                [*command, "--host", HOST, "--port", str(self.port), *self._flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={name: value for name, value in os.environ.items() if "_AMQP_" not in name},
            )
        assert self._process.stdout
        with self._process.stdout as output:
            if not (announcement := output.readline()):
                raise RuntimeError(f"spillq serve did not start: see {log.name}")
        self.port = int(announcement.rpartition(":")[2])

    def stop(self) -> None:
        self._process.terminate()
        if code := self._process.wait():
            raise RuntimeError(f"spillq serve exited with {code}: see {os.environ[LOG_VARIABLE]}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._store.cleanup()
