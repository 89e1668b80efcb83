"""Puts a real cluster through random faults under load, and checks what its clients were told.

It needs root, for network namespaces and loop devices. It exits with 1 if a promise is broken.
"""

import argparse
import collections
import contextlib
import faulthandler
import logging
import os
import random
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import pika

from cluster.history import History, body_of
from cluster.machines import NAMES, PASSWORD, USER, address_of, three_machines
from spillq.cluster import ClusterError

QUEUES = ("first", "second")
ARGUMENTS = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000}
UNACKED = 20  # which a consumer keeps, so that each failover has something to take back
PATIENCE = 120

# ---- Clients ----


def connect_to(name):
    parameters = pika.ConnectionParameters(
        address_of(name),
        credentials=pika.PlainCredentials(USER, PASSWORD),
        heartbeat=2,
        stack_timeout=2,
        socket_timeout=1,
        blocked_connection_timeout=1,
    )
    try:
        return pika.BlockingConnection(parameters)
    except ValueError as error:  # which pika raises for a reset that comes just as it has connected
        raise ConnectionResetError from error


@contextlib.contextmanager
def channel_to(name, queue):
    with connect_to(name) as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True, arguments=ARGUMENTS)
        yield channel


def publish(channel, queue, history, stop):
    channel.confirm_delivery()
    while not stop.wait(0.01):
        number, history.published = history.published, history.published + 1
        channel.basic_publish("", queue, body_of(number), pika.BasicProperties(delivery_mode=2))
        history.confirmed.add(number)


def consume(channel, queue, history, stop):
    held, history.session = collections.deque(), set()
    channel.basic_qos(prefetch_count=5 * UNACKED)
    for method, _, body in channel.consume(queue, exclusive=True, inactivity_timeout=0.2):
        if stop.is_set():
            return
        if method:
            held.append((history.deliver(body), method.delivery_tag))
        if len(held) > UNACKED:
            number, tag = held.popleft()
            history.unacked.discard(number)
            channel.basic_ack(tag)


def keep_at(work, queue, history, stop, name):
    """First at the node of that name, and then at any."""
    while not stop.wait(0.05):
        with (
            contextlib.suppress(pika.exceptions.AMQPError, OSError, pika.exceptions.ChannelError),
            contextlib.suppress(pika.adapters.utils.connection_workflow.AMQPConnectorException),
            channel_to(name, queue) as channel,
        ):
            work(channel, queue, history, stop)
        name = random.choice(NAMES)


# ---- Faults. Each returns how to end it, unless starting the machine again does. ----


def kill(victim, others, chance):
    victim.kill()


def terminate(victim, others, chance):
    victim.node.terminate()


def kill_etcd(victim, others, chance):
    victim.etcd.stop()


def cut_power(victim, others, chance):
    victim.cut_power()


def cut_all_power(victim, others, chance):
    for machine in (victim, *others):
        machine.cut_power()


def wipe(victim, others, chance):
    victim.wipe()


def step_clock(victim, others, chance):
    victim.step_clock(chance.choice([-86_400, -60, 0, 60, 86_400]))


def pause(victim, others, chance):
    etcd = chance.random() < 0.25
    victim.pause(True, etcd=etcd)
    return lambda: victim.pause(False, etcd=etcd)


def _drop(pairs):
    for source, target in pairs:
        source.drop_packets_to(target, True)
    return lambda: [source.drop_packets_to(target, False) for source, target in pairs]


def isolate(victim, others, chance):
    return _drop([pair for other in others for pair in ((victim, other), (other, victim))])


def drop_one_way(victim, others, chance):
    cut_off = chance.sample(others, chance.randint(1, 2))
    outwards = chance.random() < 0.5
    return _drop([(victim, other) if outwards else (other, victim) for other in cut_off])


def hand_over(victim, others, chance):
    """The driver does it, since it takes the cluster."""


FAULTS = [kill, kill, terminate, kill_etcd, cut_power, cut_power, cut_all_power, wipe, step_clock]
FAULTS += [pause, pause, isolate, isolate, drop_one_way, drop_one_way, hand_over]


class Driver:
    def __init__(self, machines, cluster, histories, chance):
        self.machines, self.cluster, self.histories = machines, cluster, histories
        self.chance, self.tally = chance, collections.Counter()
        self.client_errors = []

    def note_client_error(self, error):
        """A client that has died would otherwise look like a cluster that has stalled."""
        threading.__excepthook__(error)
        self.client_errors.append(error.exc_value)

    def status(self):
        with contextlib.suppress(ClusterError):
            return self.cluster.status()
        return None

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not (self.client_errors or condition()):
            if time.monotonic() > deadline:
                faulthandler.dump_traceback()  # where each client is
                raise SystemExit(f"Gave up waiting for {what}: {self.status()}")
            for machine in self.machines.values():
                machine.start()
            time.sleep(0.1)
        if self.client_errors:
            raise SystemExit(f"A client has died of {self.client_errors[0]!r}")

    def await_confirms(self):
        before = [len(history.confirmed) for history in self.histories]
        self.wait_until(
            lambda: all(len(h.confirmed) > n for h, n in zip(self.histories, before, strict=True)),
            "confirms",
        )

    def await_whole_set(self):
        def is_whole():
            status = self.status()
            lags = [node.lag for node in status.nodes] if status and status.leader else [None]
            return (
                len(lags) == 3
                and None not in lags
                and max(lags) < 1 << 20
                and len(status.in_sync) == 3
            )

        self.wait_until(is_whole, "three nodes in sync")

    def strike(self, faults):
        """All at once, with the leader the likeliest victim of each."""
        if wipe in faults:  # so that the disks that are lost are never a majority
            self.await_whole_set()
        leader, endings = (status := self.status()) and status.leader, []
        for fault in faults:
            name = self.chance.choice([*NAMES, *[leader] * 3 * bool(leader)])
            others = [machine for other, machine in self.machines.items() if other != name]
            print(f"  {fault.__name__} {name}", flush=True)
            endings.append(fault(self.machines[name], others, self.chance))
            if fault is hand_over:
                with contextlib.suppress(ClusterError):
                    self.cluster.hand_over(timeout=1)
            self.tally[fault.__name__] += 1
        time.sleep(self.chance.choice([0.1, 0.5, 2, 4]))
        for ending in filter(None, endings):
            ending()
        self.await_confirms()
        if wipe in faults:
            self.await_whole_set()


def soak(home, count, seed, confirms_early):
    histories, chance = {queue: History() for queue in QUEUES}, random.Random(seed)
    stops = {publish: threading.Event(), consume: threading.Event()}
    with three_machines(home, confirms_early=confirms_early) as (machines, cluster):
        driver = Driver(machines, cluster, [*histories.values()], chance)
        threading.excepthook = driver.note_client_error
        driver.await_whole_set()
        # Only the leader's own clients still reach it once it is isolated, to be confirmed early.
        leader = machines[cluster.status().leader]
        threads = {
            work: [
                threading.Thread(
                    target=keep_at, args=(work, queue, history, stop, leader.name), daemon=True
                )
                for queue, history in histories.items()
            ]
            for work, stop in stops.items()
        }
        for thread in (*threads[publish], *threads[consume]):
            thread.start()
        driver.await_confirms()
        if confirms_early:
            driver.tally["isolate"] += 1
            heal = isolate(leader, [each for each in machines.values() if each != leader], chance)
            driver.wait_until(
                lambda: (s := driver.status()) and s.leader not in (None, leader.name), "a failover"
            )
            leader.wipe()  # or its log would keep the others from leading, and hide the loss
            heal()
            driver.await_confirms()
        while driver.tally.total() < count and not any(h.faults for h in histories.values()):
            driver.strike(pick(chance))
            print(
                f"{driver.tally.total()} faults, term {(s := driver.status()) and s.term}",
                flush=True,
            )
        driver.await_whole_set()
        stops[publish].set()
        driver.wait_until(
            lambda: not any(thread.is_alive() for thread in threads[publish]), "the last confirms"
        )
        driver.wait_until(
            lambda: all(max(h.confirmed) in h.seen for h in histories.values()), "the last messages"
        )
        stops[consume].set()
        terms = cluster.status().term
        for machine in machines.values():
            machine.check_status()
        logs = {name: machine.log.read_text() for name, machine in machines.items()}
    faults = [f"{queue}: {fault}" for queue, each in histories.items() for fault in each.verdict()]
    confirmed = sum(len(history.confirmed) for history in histories.values())
    print(
        f"{driver.tally.total()} faults {dict(driver.tally)}, {terms} terms, {confirmed} confirmed"
    )
    print(*faults or ["Nothing is lost, unexpected, reordered or taken back."], sep="\n")
    for name, log in logs.items():
        if (start := log.find("Traceback")) >= 0:
            raise SystemExit(f"Node {name} has logged an error:\n{log[start:][:4000]}")
    return bool(faults) != confirms_early


def pick(chance):
    faults = chance.choices(FAULTS, k=chance.choice([1, 2, 2, 3]))
    return [fault for n, fault in enumerate(faults) if fault is not wipe or wipe not in faults[:n]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--confirm-early", action="store_true", help="break the nodes, and expect to be told"
    )
    parser.add_argument("--keep", type=Path, help="a new directory for the disks and the logs")
    options = parser.parse_args()
    if os.getpid() != 1:  # so it is not yet in namespaces of its own
        words = [sys.executable, "-m", "cluster.soak", *sys.argv[1:]]
        os.execvp(
            "unshare",
            ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child", *words],
        )
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as directory:
        home = options.keep or Path(directory)
        home.mkdir(exist_ok=not options.keep)
        try:
            return soak(home, options.faults, options.seed, options.confirm_early)
        except SystemExit:
            for log in sorted(home.glob("*.log")):
                print(f"The end of {log.name}:", *log.read_text().splitlines()[-40:], sep="\n")
            raise


if __name__ == "__main__":
    sys.exit(main())
