"""Three nodes of `spillq serve` and one etcd, all on this machine, beside three of RabbitMQ.

The rate is that of one quorum queue, with the load of bench_amqp.py on the node that leads it.
Memory is the proportional set size of all processes, etcd's too. For the other figures the first
node brings a backlog. The third then joins under load, the leader hands over, and the next leader
is killed. Each pause is the time until a publish on a new connection to a follower is confirmed.
"""

import contextlib
import shutil
import threading
import time
from pathlib import Path
from statistics import median

import amqp
import pytest

import spillq
from bench.amqp.brokers import LOOPBACK, RABBITMQ, SpillqCluster, rabbitmq_server
from bench.amqp.load import Load, Work, build_pump
from bench.children import fill, kernel_figure
from bench.report import Line, compare, in_thousands, select, with_spread
from bench.scale import KIB, MIB, QUICK, in_turns, make_bodies

WORK, QUORUM = Work(queues=1, window=1000, prefetch=1000), {"x-queue-type": "quorum"}
BODIES = make_bodies()

pytestmark = pytest.mark.skipif(shutil.which("etcd") is None, reason="needs etcd")


def plan(scale):
    brokers = ["spillq", "rabbitmq"] if RABBITMQ.exists() and scale is not QUICK else ["spillq"]
    for turn, engine in in_turns(brokers, scale.few_rounds):
        yield {"work": "rate", "turn": turn, "engine": engine}
    for turn in range(scale.few_rounds):
        yield {"work": "changes", "turn": turn, "engine": "spillq"}


@pytest.fixture(scope="module")
def pump(module_directory):
    return build_pump(module_directory)


def bench_cluster(benchmark, record, scale, directory, pump, work, turn, engine):
    benchmark.group = f"cluster_{work}"
    measure = measure_rate if work == "rate" else measure_changes
    record(**benchmark.pedantic(measure, (scale, directory, pump, engine)))


def measure_rate(scale, directory, pump, engine):
    with contextlib.ExitStack() as stack:
        if engine == "spillq":
            nodes = stack.enter_context(SpillqCluster(directory))
            nodes.start("abc")
            broker = nodes.broker(nodes.await_in_sync("abc"))
        else:
            broker = stack.enter_context(rabbitmq_server(directory, nodes=3))
        load = stack.enter_context(Load(pump, broker.port, WORK, QUORUM))
        load.run(scale.broker_seconds / 4)
        began = time.perf_counter()
        rate = load.run(scale.broker_seconds) / (time.perf_counter() - began)
        memory = broker.memory()
        load.check_and_delete()
    return {"rate": rate, "memory": memory}


def publish_anew(port):
    while True:
        with contextlib.suppress(OSError, amqp.AMQPError):
            connection = amqp.Connection(f"{LOOPBACK}:{port}", confirm_publish=True)
            connection.connect()
            message = amqp.Message(BODIES[0], delivery_mode=2)
            connection.channel().basic_publish(message, routing_key="backlog")
            connection.close()
            return


def measure_changes(scale, directory, pump, engine):
    with spillq.open(directory / "a") as store:
        fill(store.declare_queue("backlog"), BODIES, scale.backlogs[1])
    with SpillqCluster(directory) as nodes:
        nodes.start("ab")
        figures = join_under_load(nodes, pump)

        began = time.perf_counter()
        nodes.cluster.hand_over("b")
        publish_anew(nodes.ports["c"])
        figures["handover"] = time.perf_counter() - began

        nodes.await_in_sync("abc")
        began = time.perf_counter()
        nodes.processes["b"].kill()
        publish_anew(nodes.ports["c"])
        return figures | {"failover": time.perf_counter() - began}


def join_under_load(nodes, pump):
    leader, counts, joined = nodes.await_in_sync("ab"), [], threading.Event()

    def publish():
        while not joined.is_set():
            counts.append(load.run(0.1))

    with Load(pump, nodes.ports[leader], Work(queues=1, window=20, prefetch=20), QUORUM) as load:
        publisher, began = threading.Thread(target=publish), time.perf_counter()
        publisher.start()
        try:
            nodes.start("c")
            nodes.await_in_sync("abc")
        finally:
            joined.set()
            publisher.join()
        seconds = time.perf_counter() - began
        load.check_and_delete()
    statuses = (Path(f"/proc/{nodes.processes[name].pid}/status") for name in (leader, "c"))
    sender, receiver = (kernel_figure(status, "VmHWM") * KIB for status in statuses)
    return {
        "join": seconds,
        "beside": sum(counts) / seconds,
        "sender": sender,
        "receiver": receiver,
    }


def summarise(rounds):
    rates, memory = (
        [select(rounds, figure, work="rate", engine=engine) for engine in ("spillq", "rabbitmq")]
        for figure in ("rate", "memory")
    )
    if all(rates):
        ours, theirs = (median(each) / MIB for each in memory)
        yield from compare("A cluster, against RabbitMQ's", *rates, 3)
        words = f"{ours:.0f} MiB against {theirs:.0f} MiB"
        yield Line(
            "A cluster, memory", words, f"{ours / theirs:.2f}x", "≤ 0.33x", 3 * ours <= theirs
        )
    elif rates[0]:
        yield Line("A cluster", f"{in_thousands(rates[0])} in {median(memory[0]) / MIB:.0f} MiB")

    def changes(figure):
        return select(rounds, figure, work="changes")

    for figure, most in (("handover", 1), ("failover", 5)) if changes("join") else ():
        spread = with_spread(changes(figure), ".2f", " s")
        yield Line(
            f"A cluster, {figure}", spread, "", f"≤ {most} s", median(changes(figure)) <= most
        )
    if changes("join"):
        sender, receiver = (median(changes(side)) / MIB for side in ("sender", "receiver"))
        yield Line(
            "A cluster, a new node",
            f"{with_spread(changes('join'), '.1f', ' s')} "
            f"beside {in_thousands(changes('beside'))}, "
            f"with at most {sender:.0f} MiB in the leader and {receiver:.0f} MiB in itself",
        )
