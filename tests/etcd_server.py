"""A real etcd, which a test starts for itself."""

import shutil
import socket
import subprocess

from store_tools import wait_until

PROGRAM = shutil.which("etcd")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class EtcdServer:
    """One member. `peers` has the peer URL of each by name, and `prefix` starts its command."""

    def __init__(self, directory, *flags, url=None, name="only", peers=None, prefix=()):
        self.url = url or f"http://127.0.0.1:{free_port()}"
        self.directory, self.process = directory, None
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
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        return self

    def wait(self, tls=None, login=None):
        from spillq.cluster import ClusterError, _etcd  # which needs an extra

        client = _etcd.Etcd([self.url], tls, login)

        def answers():
            assert self.process.poll() is None, "etcd has exited"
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
