"""The peak RSS of `spillq serve` while 40 consumers have stopped reading messages of 16 MiB.

The messages are stored before the server starts, so the peak is that of delivering alone. Once
every consumer has its first bytes, and the server has had time to send all that it will, one more
client must still get a whole message.
"""

import contextlib
import select
import time
from pathlib import Path

import amqp
from pamqp.commands import Basic

import spillq
from bench.amqp.brokers import LOOPBACK, PATIENCE, spillq_serve
from bench.amqp.load import Link
from bench.children import kernel_figure
from bench.report import Line
from bench.scale import KIB, MIB, make_bodies

CONSUMERS = 40
LIMIT = 100 * MIB


def plan(scale):
    yield {"size": scale.largest_body // 4}


def stall_consumers(server, body, seconds):
    with contextlib.ExitStack() as stack:
        for _ in range(CONSUMERS):
            link = stack.enter_context(contextlib.closing(Link(server.port)))
            link.call(Basic.Qos(prefetch_count=1))
            link.call(Basic.Consume(queue="large"))
            assert select.select([link.socket], [], [], PATIENCE)[0]
        time.sleep(seconds)
        with amqp.Connection(f"{LOOPBACK}:{server.port}") as reader:
            assert reader.channel().basic_get("large").body == body
        [pid] = server.sessions
        return kernel_figure(Path(f"/proc/{pid}/status"), "VmHWM") * KIB


def bench_stalled_consumers(benchmark, record, scale, directory, size):
    [body] = make_bodies(1, size)
    with spillq.open(directory / "store") as store:
        queue = store.declare_queue("large")
        for _ in range(CONSUMERS + 1):
            queue.enqueue(body)
    with spillq_serve(directory) as server:
        record(memory=benchmark.pedantic(stall_consumers, (server, body, scale.settle_seconds)))


def summarise(rounds):
    for each in rounds:
        yield Line(
            "AMQP, peak RSS",
            f"{CONSUMERS} consumers stalled in {each['size'] // MIB} MiB",
            f"{each['memory'] / MIB:.0f} MiB",
            f"< {LIMIT // MIB} MiB",
            each["memory"] < LIMIT,
        )
