"""Three processes keep one queue. Its leader is killed under load, and nothing confirmed is lost.

It needs `etcd` on the path, and starts one of its own.
"""

import contextlib
import multiprocessing
import socket
import subprocess
import tempfile
import time
from multiprocessing.connection import Connection
from multiprocessing.connection import wait as wait_for_any
from pathlib import Path

import spillq
from spillq.cluster import Cluster, ClusterError

BATCH = 100


def run_node(etcd: str, home: Path, name: str, confirms: Connection) -> None:
    """Whichever node leads goes on counting from where the queue has got to."""
    with Cluster("demo", etcd).join(home / name, node=name, peer_address="127.0.0.1:0") as node:
        while store := node.wait_to_lead():
            try:
                numbers = store.declare_queue("numbers")
                while True:
                    first = len(numbers)
                    numbers.enqueue_many([b"%d" % n for n in range(first, first + BATCH)])
                    store.sync()
                    confirms.send((name, first + BATCH))
            except spillq.NotLeaderError:
                continue


def free_url() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def start_etcd(home: Path, url: str) -> "subprocess.Popen[bytes]":
    peer = free_url()
    flags = {"data-dir": home / "etcd", "initial-cluster": f"default={peer}"}
    flags |= {"listen-client-urls": url, "advertise-client-urls": url}
    flags |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    process = subprocess.Popen(["etcd", *words], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            Cluster("demo", url).status()
        except ClusterError as error:
            if "no cluster named" in str(error):
                break
        time.sleep(0.1)
    return process


def wait_for_three_nodes(cluster: Cluster) -> None:
    while True:
        with contextlib.suppress(ClusterError):  # until one of them has founded it
            if len(cluster.status().in_sync) == 3:
                return
        time.sleep(0.1)


def watch(pipes: list[Connection], at_least: int) -> tuple[str, int]:
    """Until so many are confirmed. Returns the leader, and how many."""
    while True:
        for pipe in pipes:
            if pipe in wait_for_any(pipes):
                leader, confirmed = pipe.recv()
                if confirmed >= at_least:
                    return leader, confirmed


def main(home: Path, etcd: str) -> None:
    spawning = multiprocessing.get_context("spawn")
    pipes = {name: spawning.Pipe(duplex=False) for name in "abc"}
    nodes = {
        name: spawning.Process(
            target=run_node, args=(etcd, home, name, pipes[name][1]), daemon=True
        )
        for name in pipes
    }
    for process in nodes.values():
        process.start()
    wait_for_three_nodes(Cluster("demo", etcd))
    leader, confirmed = watch([reading for reading, _ in pipes.values()], 20_000)

    nodes[leader].kill()
    nodes[leader].join()
    killed_at, (last_words, writing) = time.monotonic(), pipes.pop(leader)
    writing.close()
    with contextlib.suppress(EOFError):
        while True:
            _, confirmed = last_words.recv()
    print(f"Killed the leader, {leader}, after {confirmed:,} confirmed messages.")

    others = [reading for reading, _ in pipes.values()]
    heir, resumed = watch(others, 0)
    print(f"{heir} took over in {time.monotonic() - killed_at:.1f} s.")
    _, total = watch(others, resumed + 20_000)
    for process in nodes.values():
        process.kill()
        process.join()

    for name in pipes:
        with spillq.open(home / name) as store:
            found = [int(delivery.body) for delivery in store.queues["numbers"].browse()]
        assert resumed - BATCH >= confirmed
        assert found[:total] == list(range(total))
        print(f"{name} has all {total:,} that were confirmed, in order.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        url = free_url()
        with start_etcd(Path(directory), url) as server:
            try:
                main(Path(directory), url)
            finally:
                server.kill()
