"""One run's process: `python -m spillq.lab._run.child run|recover ANSWER_FD JOURNAL_FD < JOB`.

Its answer is what it measured, or a string that says why the strategy was dismissed.
"""

import dataclasses
import functools
import gc
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

import spillq
from spillq.lab._contender import Contender, Setup
from spillq.lab._errors import DismissedError, RunError
from spillq.lab._run import linux, strategies
from spillq.lab._run.clients import Clients
from spillq.lab._run.clocks import RealTime, Time, VirtualTime
from spillq.lab._run.costs import Costs
from spillq.lab._run.journal import Journal
from spillq.lab._run.model import OPTIMAL, Figures, Job, Observed
from spillq.lab._run.on_spillq import SpillqEngine
from spillq.lab._run.probe import Probe
from spillq.lab._run.sampler import Sampler
from spillq.lab._text import MILLISECOND, SECOND
from spillq.lab._workload.arrivals import EVERY_QUEUE, arrivals, largest_body

EVICT_EVERY = 0.25  # seconds
# The spinning main thread hands the GIL to LMDB's syncs and to Python strategies within this.
SWITCH_INTERVAL = 50e-6


def _opener(job: Job, clock: spillq.ManualClock | None) -> Callable[[], Probe]:
    """Loads all the code first, so that neither its memory nor its time is measured."""
    workload = job.workload
    setup = Setup(
        directory=Path(os.fsdecode(job.directory)),
        queues=workload.queues,
        sync=job.sync,
        persistent=workload.persistent,
        budget=job.budget,
        expires=workload.expires,
        max_priority=max(workload.priority),
        clock=clock,
    )
    strategies.warm_up(strategies.load(job.strategy))
    return functools.partial(strategies.load(job.strategy).open, setup)


def chill(probe: Probe) -> None:
    probe.unmap()
    linux.evict(probe.engine.setup.directory)


def _keep_cold(probe: Probe) -> None:
    while True:
        time.sleep(EVICT_EVERY)
        chill(probe)


def _counters(job: Job, probe: Probe) -> Figures:
    if job.virtual:
        return probe.counters()
    elsewhere = time.process_time() - time.thread_time()
    times: Figures = {
        "background_cpu_seconds": elsewhere,
        "stolen_seconds": linux.stolen_seconds(),
    }
    return probe.counters() | linux.device_bytes() | times


def _ready_in(engine: Contender) -> int:
    return sum(map(engine.length, range(engine.setup.queues)))


def _audit(job: Job, engine: Contender, clients: Clients) -> Figures:
    expired, left, tally = -1, 0, clients.tally
    # Until no message has expired while they were being counted.
    while expired != (expired := engine.expired()):
        left = _ready_in(engine) + clients.held
    placed = tally.published * job.workload.copies
    if placed != tally.acked + expired + left:
        raise RunError(
            f"Of {placed:,} messages, {tally.acked:,} were acked, {expired:,} expired "
            f"and {left:,} are left."
        )
    if not expired and not left and (missing := clients.unaccounted_bytes()):
        how = "shorter" if missing > 0 else "longer"
        raise RunError(f"The bodies came back {abs(missing):,} bytes {how} than they were sent.")
    return dataclasses.asdict(tally) | {"expired": expired, "left": left}


def _refill(job: Job, engine: Contender, count: int) -> int:
    """Puts at least `count` of the workload's messages on the queues, and returns how many."""
    body = memoryview(os.urandom(largest_body(job.workload, job.replay)))
    needed = max(0, -(-count // job.workload.copies))
    timetable = arrivals(job.workload, job.replay, job.seed)
    for _, queue, size, _, priority in itertools.islice(timetable, needed):
        if queue == EVERY_QUEUE:
            engine.fanout(body[:size], None, priority)
        else:
            engine.enqueue(queue, body[:size], None, priority)
    return needed * job.workload.copies


def run(job: Job, journal: Journal) -> tuple[Observed, Probe]:
    timebase: Time = VirtualTime() if job.virtual else RealTime()
    open_engine = _opener(job, timebase.clock)
    clients = Clients(job, timebase, journal)
    memory = None if job.virtual else linux.Memory()
    probe = open_engine()
    engine = probe.engine
    engine.sync()
    if job.cold:
        threading.Thread(target=_keep_cold, args=(probe,), daemon=True).start()
    sampler = Sampler(job, probe, timebase, journal, memory)
    before = _counters(job, probe)
    costs = None
    if job.disk and isinstance(engine, SpillqEngine) and isinstance(timebase, VirtualTime):
        costs = Costs(job.disk, engine, timebase)

    origin = 0 if job.virtual else timebase.now() + 20 * MILLISECOND
    sampler.start(clients, origin)
    clients.run(probe, origin, costs)
    seconds = (timebase.now() - origin) / SECOND
    clients.finish()
    sampler.finish()

    figures: Figures = {"seconds": seconds} | _audit(job, engine, clients)
    for name, value in _counters(job, probe).items():
        figures[name] = (value or 0) - (before[name] or 0)
    figures |= {f"peak_{field}": peak for field, peak in sampler.peaks.items()}
    if memory:
        figures["peak_rss_bytes"] = max(memory.peak(), sampler.peaks["rss_bytes"])

    # Recovery is measured at the run's deepest backlog, since a drained store says little.
    missing = int(sampler.peaks["ready"]) - int(figures["left"] or 0)
    refilled = 0 if job.strategy == OPTIMAL else _refill(job, engine, missing)
    probe.check()
    is_timed = costs is not None or not job.virtual
    return Observed(origin, figures, sampler.samples, refilled, is_timed), probe


def recover(job: Job) -> tuple[Figures, Probe]:
    """From the start of the open until every queue has made a delivery."""
    open_engine = _opener(job, spillq.ManualClock() if job.virtual else None)
    if job.cold:
        linux.evict(Path(os.fsdecode(job.directory)), sync_first=True)
    began = time.perf_counter()
    probe = open_engine()
    held = [probe.engine.fetch(queue, 1) for queue in range(job.workload.queues)]
    seconds = time.perf_counter() - began
    figures: Figures = {
        "recovered": _ready_in(probe.engine) + sum(map(len, held)),
        "replayed_frames": probe.counters().get("replayed_frames"),
    }
    probe.check()
    return figures if job.virtual else figures | {"recovery_seconds": seconds}, probe


def main(task: str, answer: BinaryIO, journal: BinaryIO) -> None:
    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Job)
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.disable()
    result: Observed | Figures | str
    try:
        # Holding the engine keeps its store from being closed before the kill.
        result, _probe = run(job, Journal(journal)) if task == "run" else recover(job)
    except DismissedError as error:
        result = str(error)
    answer.write(msgspec.msgpack.encode(result))
    answer.flush()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], os.fdopen(int(sys.argv[2]), "wb"), os.fdopen(int(sys.argv[3]), "wb"))
