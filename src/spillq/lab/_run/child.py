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
from spillq.lab._errors import DismissedError, RunError
from spillq.lab._run import linux, strategies
from spillq.lab._run.clients import Clients, Tally
from spillq.lab._run.clocks import RealTime, Time, VirtualTime
from spillq.lab._run.engine import Engine
from spillq.lab._run.journal import Journal
from spillq.lab._run.model import BASELINE, Figures, Job, Observed
from spillq.lab._run.sampler import Sampler
from spillq.lab._text import MILLISECOND, SECOND
from spillq.lab._workload.arrivals import arrivals, largest_body

EVICT_EVERY = 0.25  # seconds
# The spinning main thread hands the GIL to LMDB's syncs and to Python strategies within this.
SWITCH_INTERVAL = 50e-6


def _opener(job: Job, clock: spillq.ManualClock | None) -> Callable[[], Engine]:
    """Loads all the code first, so that neither its memory nor its time is measured."""
    if job.strategy == BASELINE:
        from spillq.lab._run.on_lmdb import LmdbEngine

        return functools.partial(LmdbEngine, job, clock)
    from spillq.lab._run.on_spillq import SpillqEngine

    strategies.warm_up(strategies.paging_for(job.strategy))
    return functools.partial(SpillqEngine, job, strategies.paging_for(job.strategy), clock)


def chill(engine: Engine, directory: Path) -> None:
    engine.unmap()
    linux.evict(directory)


def _keep_cold(engine: Engine, directory: Path) -> None:
    while True:
        time.sleep(EVICT_EVERY)
        chill(engine, directory)


def _counters(job: Job, engine: Engine) -> Figures:
    if job.virtual:
        return engine.counters()
    elsewhere = time.process_time() - time.thread_time()
    times: Figures = {
        "background_cpu_seconds": elsewhere,
        "stolen_seconds": linux.stolen_seconds(),
    }
    return engine.counters() | linux.device_bytes() | times


def _audit(job: Job, engine: Engine, tally: Tally) -> Figures:
    left, expired = engine.census()
    placed = tally.published * job.workload.copies
    if placed != tally.acked + expired + left:
        raise RunError(
            f"Of {placed:,} messages, {tally.acked:,} were acked, {expired:,} expired "
            f"and {left:,} are left."
        )
    return dataclasses.asdict(tally) | {"expired": expired, "left": left}


def _refill(job: Job, engine: Engine, count: int) -> int:
    """Puts at least `count` of the workload's messages on the queues, and returns how many."""
    body = memoryview(os.urandom(largest_body(job.workload, job.replay)))
    needed = max(0, -(-count // job.workload.copies))
    timetable = arrivals(job.workload, job.replay, job.seed)
    for _, queue, size, _ in itertools.islice(timetable, needed):
        engine.publish(queue, body[:size], None)
    return needed * job.workload.copies


def run(job: Job, journal: Journal) -> tuple[Observed, Engine]:
    timebase: Time = VirtualTime() if job.virtual else RealTime()
    open_engine = _opener(job, timebase.clock)
    clients = Clients(job, timebase, journal)
    memory = None if job.virtual else linux.Memory()
    engine = open_engine()
    engine.sync()
    if job.cold:
        directory = Path(os.fsdecode(job.directory))
        threading.Thread(target=_keep_cold, args=(engine, directory), daemon=True).start()
    sampler = Sampler(job, engine, timebase, journal, memory)
    before = _counters(job, engine)

    origin = 0 if job.virtual else timebase.now() + 20 * MILLISECOND
    sampler.start(clients, origin)
    clients.run(engine, origin)
    seconds = (timebase.now() - origin) / SECOND
    clients.finish()
    sampler.finish()

    figures: Figures = {"seconds": seconds} | _audit(job, engine, clients.tally)
    for name, value in _counters(job, engine).items():
        figures[name] = (value or 0) - (before[name] or 0)
    figures |= {f"peak_{field}": peak for field, peak in sampler.peaks.items()}
    if memory:
        figures["peak_rss_bytes"] = max(memory.peak(), sampler.peaks["rss_bytes"])

    # Recovery is measured at the run's deepest backlog, since a drained store says little.
    left = int(figures["left"] or 0)
    peak = int(sampler.peaks["ready"])
    refilled = _refill(job, engine, peak - left)
    engine.check()
    return Observed(origin, figures, sampler.samples, refilled), engine


def recover(job: Job) -> tuple[Figures, Engine]:
    """From the start of the open until every queue has made a delivery."""
    open_engine = _opener(job, spillq.ManualClock() if job.virtual else None)
    if job.cold:
        linux.evict(Path(os.fsdecode(job.directory)), sync_first=True)
    began = time.perf_counter()
    engine = open_engine()
    for queue in range(job.workload.queues):
        engine.fetch(queue, 1)
    seconds = time.perf_counter() - began
    figures: Figures = {
        "recovered": sum(engine.census()),
        "replayed_frames": engine.counters().get("replayed_frames"),
    }
    engine.check()
    return figures if job.virtual else figures | {"recovery_seconds": seconds}, engine


def main(task: str, answer: BinaryIO, journal: BinaryIO) -> None:
    job = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Job)
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.disable()
    result: Observed | Figures | str
    try:
        # Holding the engine keeps its store from being closed before the kill.
        result, _engine = run(job, Journal(journal)) if task == "run" else recover(job)
    except DismissedError as error:
        result = str(error)
    answer.write(msgspec.msgpack.encode(result))
    answer.flush()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], os.fdopen(int(sys.argv[2]), "wb"), os.fdopen(int(sys.argv[3]), "wb"))
