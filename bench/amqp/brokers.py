"""The two brokers, each started in a directory of its own and listening on loopback only."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.children import kernel_figure
from bench.scale import KIB

LOOPBACK = "127.0.0.1"
PATIENCE = 120  # seconds

# The script of that name on the PATH changes to the system's user and data directory.
RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
RABBITMQ_SETTINGS = """
listeners.tcp.1 = {host}:{port}
tcp_listen_options.nodelay = true
classic_queue.default_version = 2
collect_statistics = none
log.console = false
"""
RABBITMQ_CLUSTER = """
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = {first}
"""
# Schedulers that spin while they wait would take the cores that the others need.
NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"


@dataclass(frozen=True)
class Broker:
    port: int
    sessions: frozenset[int]  # every process of the broker is in one of these

    def _processes(self):
        for directory in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(directory.name)) in self.sessions:
                    yield from _with_descendants(directory)

    def memory(self):
        """Resident bytes. A page that several processes share is counted once, in parts."""
        rollups = (each / "smaps_rollup" for each in set(self._processes()))
        return sum(kernel_figure(rollup, "Pss") for rollup in rollups) * KIB

    def cpu_seconds(self):
        fields = [
            (each / "stat").read_text().rpartition(")")[2].split()
            for each in set(self._processes())
        ]
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def _with_descendants(directory):
    yield directory
    for children in directory.glob("task/*/children"):
        for pid in children.read_text().split():
            yield from _with_descendants(directory.parent / pid)


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def _wait_for(port, process):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            socket.create_connection((LOOPBACK, port)).close()
            return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} never listened on port {port}")


@contextlib.contextmanager
def _serving(store, *flags):
    """Yields the process and its port."""
    command = [sys.executable, "-m", "spillq", "serve", store, "--port", "0", *flags]
    with _running(command, stdout=subprocess.PIPE, text=True) as process:
        yield process, int(process.stdout.readline().rpartition(":")[2])


@contextlib.contextmanager
def spillq_serve(directory):
    with _serving(directory / "store") as (process, port):
        yield Broker(port, frozenset([process.pid]))


class SpillqCluster(contextlib.ExitStack):
    """An etcd of one member, and the nodes that have been started."""

    def __init__(self, directory):
        from spillq.cluster import Cluster  # which the commits that are compared may lack

        super().__init__()
        self._directory, self.processes, self.ports = directory, {}, {}
        port, peer = _free_port(), f"http://{LOOPBACK}:{_free_port()}"
        self._url = f"http://{LOOPBACK}:{port}"
        flags = {"data-dir": directory / "etcd", "initial-cluster": f"default={peer}"}
        flags |= {"listen-client-urls": self._url, "advertise-client-urls": self._url}
        flags |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
        command = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())]
        self._etcd = self.enter_context(_running(command, stderr=subprocess.DEVNULL))
        _wait_for(port, self._etcd)
        time.sleep(2)  # for its own election
        self.cluster = Cluster("bench", self._url)

    def start(self, names):
        for name in names:
            flags = ["--etcd", self._url, "--cluster", "bench", "--node", name]
            serving = _serving(self._directory / name, *flags, "--peer-address", f"{LOOPBACK}:0")
            self.processes[name], self.ports[name] = self.enter_context(serving)

    def await_in_sync(self, names):
        """Returns the leader."""
        deadline = time.monotonic() + PATIENCE
        while not (status := self.cluster.status()).leader or status.in_sync != tuple(names):
            assert time.monotonic() < deadline, status
            time.sleep(0.05)
        return status.leader

    def broker(self, name):
        sessions = (each.pid for each in (self._etcd, *self.processes.values()))
        return Broker(self.ports[name], frozenset(sessions))


@contextlib.contextmanager
def rabbitmq_server(directory, nodes=1):
    """With no plugins, and apart from any RabbitMQ that the system runs. Several form a cluster."""
    mapper_port, ports = _free_port(), {f"bench{n}@localhost": _free_port() for n in range(nodes)}
    (directory / "plugins").write_text("[].")
    with contextlib.ExitStack() as stack:
        processes = []
        for node, port in ports.items():
            settings = RABBITMQ_SETTINGS.format(host=LOOPBACK, port=port)
            if nodes > 1:
                settings += RABBITMQ_CLUSTER.format(first=next(iter(ports)))
            (directory / f"{node}.conf").write_text(settings)
            environment = _rabbitmq_environment(directory, node, mapper_port)
            options = {"env": environment, "cwd": directory, "stdout": subprocess.DEVNULL}
            if not processes:
                processes.append(stack.enter_context(_running(["epmd"], **options)))
                _wait_for(mapper_port, processes[0])
            processes.append(stack.enter_context(_running([RABBITMQ], **options)))
            _wait_for(port, processes[-1])
        yield Broker(next(iter(ports.values())), frozenset(each.pid for each in processes))


def _rabbitmq_environment(directory, node, mapper_port):
    # A node that already has its name does not probe for a port on every interface.
    distribution = f"-sname {node} -start_epmd false -kernel inet_dist_use_interface {{127,0,0,1}}"
    return {
        "PATH": os.environ["PATH"],
        "HOME": directory,
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(mapper_port),
        "RABBITMQ_NODENAME": node,
        "RABBITMQ_DIST_PORT": str(_free_port()),
        "RABBITMQ_CONF_ENV_FILE": directory / "absent",
        "RABBITMQ_ADVANCED_CONFIG_FILE": directory / "absent.config",
        "RABBITMQ_CONFIG_FILE": directory / f"{node}.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": directory / "plugins",
        "RABBITMQ_MNESIA_BASE": directory / "data",
        "RABBITMQ_LOG_BASE": directory / "log",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{distribution} {NO_BUSY_WAITING}",
    }
