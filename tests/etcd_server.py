"""A real etcd, which a test starts for itself."""

import atexit
import contextlib
import shutil
import socket
import subprocess

from store_tools import wait_until

PROGRAM = shutil.which("etcd")
PORTS = range(23_000, 32_000)  # below those that the system gives out


def free_port():
    """It stays free while its server is down. A UDP socket on it keeps other test processes off."""
    for port in PORTS:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError):
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(claim.close)
            return port
        claim.close()
    raise OSError(f"no port is free in {PORTS}")


class EtcdServer:
    """One member. `peers` has the peer URL of each by name, and `prefix` starts its command."""

    def __init__(self, directory, *flags, url=None, name="only", peers=None, prefix=()):
        self.url = url or f"http://127.0.0.1:{free_port()}"
        self.directory, self.process = directory, None
        self._log = directory.with_suffix(".log")
        peers = peers or {name: f"http://127.0.0.1:{free_port()}"}
        self._command = [
            *prefix,
            *(PROGRAM, "--name", name, "--data-dir", directory),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peers[name], "--initial-advertise-peer-urls", peers[name]),
            *("--initial-cluster", ",".join(f"{each}={at}" for each, at in peers.items())),
            *flags,
        ]

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        return self

    def wait(self, tls=None, login=None):
        from spillq.cluster import ClusterError, _etcd  # which needs an extra

        client = _etcd.Etcd([self.url], tls, login)

        def answers():
            assert self.process.poll() is None, f"etcd has exited: {self._log.read_text()[-2000:]}"
            try:
                client.read("/")
            except ClusterError:
                return False
            return True

        wait_until(answers)
        client.close()
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
