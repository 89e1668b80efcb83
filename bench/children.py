"""Work that needs a process of its own: a fresh one to measure memory in, or one to kill."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import spillq
from bench.scale import BATCH, KIB, make_bodies

SPAWN = multiprocessing.get_context("spawn")


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def kernel_figure(path, field):
    """From a file under /proc that has a line such as `field: 12 kB`."""
    lines = path.read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def _memory(field):
    return kernel_figure(Path("/proc/self/status"), field) * KIB


def watch_memory():
    """Returns a function that tells by how much the peak RSS since now exceeds the RSS now."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _memory("VmRSS")
    return lambda: _memory("VmHWM") - before


def fill(queue, bodies, count, **message):
    """Enqueues `bodies` over and over, a batch at a time."""
    for _ in range(count // len(bodies)):
        queue.enqueue_many(bodies, **message)


def drain(queue, bodies):
    """Empties a queue that holds `bodies` over and over, and returns how many messages it had."""
    count = 0
    while deliveries := queue.fetch_many(len(bodies)):
        assert [delivery.body for delivery in deliveries] == bodies
        queue.ack_many(deliveries)
        count += len(deliveries)
    return count


def fill_and_drain(directory, backlog, memory_budget, paging, message):
    bodies, clock = make_bodies(), spillq.ManualClock() if "delay" in message else None
    growth = watch_memory()
    with spillq.open(directory, memory_budget=memory_budget, clock=clock) as store:
        queue = store.declare_queue("backlog", paging=paging)
        queue.set_ram_target(None)  # so that only the budget binds it
        fill(queue, bodies, backlog, **message)
        if clock:
            assert queue.stats().delayed == backlog
            clock.advance(message["delay"])
            store.sweep()
        assert len(queue) == backlog
        assert drain(queue, bodies) == backlog
    return growth()


def time_a_drain(directory, backlog, size, memory_budget):
    """Returns the seconds that the drain took, and the growth of RSS since before the open."""
    bodies = make_bodies(size=size)
    growth = watch_memory()
    with spillq.open(directory, memory_budget=memory_budget) as store:
        queue = store.declare_queue("backlog")
        fill(queue, bodies, backlog)
        store.sync()
        start = time.perf_counter()
        assert drain(queue, bodies) == backlog
        store.sync()
        seconds = time.perf_counter() - start
        assert store.stats().background_error is None
    return seconds, growth()


def hold_every_view(directory, size):
    (body,) = make_bodies(1, size)
    growth = watch_memory()
    with spillq.open(directory) as store:
        views = [queue.fetch().view for queue in store.queues.values()]
        # Unlike ==, startswith compares with memcmp, and copies nothing.
        assert all(len(view) == size and body.startswith(view) for view in views)
        return len(views), growth()


def cycle_until_killed(directory, backlog, cycles, connection):
    """Tops the queue up to `backlog` and keeps it there. After `cycles`, reports its progress."""
    bodies = make_bodies()
    queue = spillq.open(directory).declare_queue("backlog")
    while (missing := backlog - len(queue)) > 0:
        queue.enqueue_many(bodies[:missing])
    enqueue, fetch, ack = queue.enqueue, queue.fetch, queue.ack
    while multiprocessing.parent_process().is_alive():
        for body in bodies:
            enqueue(body)
            delivery = fetch()
            ack(delivery)
        cycles -= BATCH
        if -BATCH < cycles <= 0:
            connection.send(delivery.id)
