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
def spillq_serve(directory):
    command = [sys.executable, "-m", "spillq", "serve", directory / "store", "--port", "0"]
    with _running(command, stdout=subprocess.PIPE, text=True) as process:
        port = int(process.stdout.readline().rpartition(":")[2])
        yield Broker(port, frozenset([process.pid]))


@contextlib.contextmanager
def rabbitmq_server(directory):
    """With no plugins, and apart from any RabbitMQ that the system runs."""
    port, mapper_port = _free_port(), _free_port()
    (directory / "rabbitmq.conf").write_text(RABBITMQ_SETTINGS.format(host=LOOPBACK, port=port))
    (directory / "plugins").write_text("[].")
    # A node that already has its name does not probe for a port on every interface.
    node = "bench@localhost"
    distribution = f"-sname {node} -start_epmd false -kernel inet_dist_use_interface {{127,0,0,1}}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": directory,
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(mapper_port),
        "RABBITMQ_NODENAME": node,
        "RABBITMQ_DIST_PORT": str(_free_port()),
        "RABBITMQ_CONF_ENV_FILE": directory / "absent",
        "RABBITMQ_ADVANCED_CONFIG_FILE": directory / "absent.config",
        "RABBITMQ_CONFIG_FILE": directory / "rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": directory / "plugins",
        "RABBITMQ_MNESIA_BASE": directory / "data",
        "RABBITMQ_LOG_BASE": directory / "log",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{distribution} {NO_BUSY_WAITING}",
    }
    options = {"env": environment, "cwd": directory, "stdout": subprocess.DEVNULL}
    with _running(["epmd"], **options) as mapper:
        _wait_for(mapper_port, mapper)
        with _running([RABBITMQ], **options) as server:
            _wait_for(port, server)
            yield Broker(port, frozenset([mapper.pid, server.pid]))
