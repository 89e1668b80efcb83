"""Three machines in network namespaces, each with a disk, a member of etcd and `spillq serve`.

This process is the switch between them, and must be in a network namespace of its own.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import trustme
from etcd_server import EtcdServer

from spillq.cluster import Cluster, Tls

NAMES = "abc"
USER, PASSWORD = "tester", "word"
REFUSED = 6  # the status for a ClusterError
NOBODY = "02:00:00:00:00:99"
FAKETIME = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
# Stops a file system at once, with nothing flushed: see linux/fs/ext4/ioctl.c.
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2

# libfaketime 0.9.10 fails time.sleep with EINVAL when it leaves the monotonic clock alone.
SERVE = (
    "import threading, time; time.sleep = threading.Event().wait; "
    "from spillq._cli import main; main()"
)
CONFIRM_EARLY = (
    "from spillq.cluster._in_sync import InSync; confirm = InSync._confirm; "
    "InSync._confirm = lambda self: (self._note(1 << 62), confirm(self)); "
)


def run(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def address_of(name):
    return f"10.77.0.{NAMES.index(name) + 1}"


ETCD_URLS = [f"http://{address_of(name)}:2379" for name in NAMES]


class Machine(contextlib.ExitStack):
    def __init__(self, name, home, tls, confirms_early):
        super().__init__()
        self.name, self.address, self.node = name, address_of(name), None
        self._disk, self._image, self._clock = (home / f"{name}.{x}" for x in ("disk", "img", "at"))
        self._program = CONFIRM_EARLY * confirms_early + SERVE
        self.log = home / f"{name}.log"
        self._tls, self._output = tls, self.enter_context(self.log.open("a"))
        self._plug_in()
        self._make_disk()
        self.step_clock(0)
        peers = {each: f"http://{address_of(each)}:2380" for each in NAMES}
        url, data = ETCD_URLS[NAMES.index(name)], self._disk / "etcd"
        self.etcd = EtcdServer(data, url=url, name=name, peers=peers, prefix=self._inside)
        self.callback(self.etcd.stop)
        self.callback(self.kill)

    def _plug_in(self):
        holder = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.enter_context(holder).stdout.readline()
        self._inside = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
        self.callback(holder.kill)
        run(
            "ip",
            "link",
            "add",
            f"to-{self.name}",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            holder.pid,
        )
        run("ip", "link", "set", f"to-{self.name}", "master", "switch", "up")
        run(*self._inside, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            run(*self._inside, "ip", "link", "set", device, "up")

    def _make_disk(self):
        self._disk.mkdir()
        run("truncate", "--size", "3G", self._image)
        run("mkfs.ext4", "-q", self._image)
        run("mount", "-o", "loop", self._image, self._disk)
        self.callback(run, "umount", self._disk)

    @property
    def store(self):
        return self._disk / "store"

    def check_status(self):
        """Ends the soak if the node has gone for any reason but a fault that it was dealt."""
        expected = {None, 0, -signal.SIGTERM, -signal.SIGKILL}
        if not (self.store / "spillq.node").exists():  # so it does not wait for etcd
            expected.add(REFUSED)
        if self.node.poll() not in expected:
            raise SystemExit(f"Node {self.name} has ended with status {self.node.returncode}")

    def start(self):
        if self.etcd.process is None or self.etcd.process.poll() is not None:
            self.etcd.start()
        if self.node:
            self.check_status()
            if self.node.returncode is None:
                return
        flags = {"host": self.address, "cluster": "shop", "node": self.name}
        flags |= {"peer-address": f"{self.address}:7001", "heartbeat": 2}
        flags |= {"peer-ca": self._tls.ca, "peer-cert": self._tls.cert}
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        words += [f"--etcd={url}" for url in sorted(ETCD_URLS, key=self.etcd.url.__ne__)]
        environment = {"SPILLQ_AMQP_USER": USER, "SPILLQ_AMQP_PASSWORD": PASSWORD}
        if FAKETIME:
            environment |= {"LD_PRELOAD": str(FAKETIME), "FAKETIME_CACHE_DURATION": "1"}
            environment |= {"FAKETIME_TIMESTAMP_FILE": str(self._clock)}
            environment |= {
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            }
        self.node = subprocess.Popen(
            [*self._inside, sys.executable, "-c", self._program, "serve", self.store, *words],
            env=os.environ | environment,
            stdout=self._output,
            stderr=self._output,
        )

    def kill(self):
        if self.node:
            self.node.kill()
            self.node.wait()

    def pause(self, paused, *, etcd=False):
        process = self.etcd.process if etcd else self.node
        process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def cut_power(self):
        for process in (self.node, self.etcd.process):
            process.send_signal(signal.SIGSTOP)
        handle = os.open(self._disk, os.O_RDONLY)
        fcntl.ioctl(handle, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(handle)
        self.kill()
        self.etcd.stop()
        run("umount", self._disk)
        run("mount", "-o", "loop", self._image, self._disk)

    def wipe(self):
        self.kill()
        shutil.rmtree(self.store)

    def step_clock(self, seconds):
        draft = self._clock.with_suffix(".new")
        draft.write_text(f"{seconds:+d}")
        draft.replace(self._clock)

    def drop_packets_to(self, other, dropping):
        """Silently, and in this direction only."""
        how = ("replace", "lladdr", NOBODY, "nud", "permanent") if dropping else ("del",)
        command = [*self._inside, "ip", "neigh", how[0], other.address, *how[1:], "dev", "eth0"]
        subprocess.run(command, check=dropping, stderr=subprocess.DEVNULL)


@contextlib.contextmanager
def three_machines(home, *, confirms_early=False):
    """Yields them by name, and the cluster that they make."""
    run("ip", "link", "add", "switch", "type", "bridge")
    run("ip", "address", "add", "10.77.0.254/24", "dev", "switch")
    run("ip", "link", "set", "switch", "up")
    authority, tls = trustme.CA(), Tls(home / "ca.pem", home / "node.pem")
    authority.cert_pem.write_to_path(tls.ca)
    certificate = authority.issue_cert(*map(address_of, NAMES))
    certificate.private_key_and_cert_chain_pem.write_to_path(tls.cert)
    with contextlib.ExitStack() as stack:
        machines = {n: stack.enter_context(Machine(n, home, tls, confirms_early)) for n in NAMES}
        for machine in machines.values():
            machine.etcd.start()
        for machine in machines.values():
            machine.etcd.wait()
            machine.start()
        yield machines, Cluster("shop", ETCD_URLS, tls=tls)
