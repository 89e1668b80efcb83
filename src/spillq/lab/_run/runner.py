"""Plans the runs of a comparison, and carries each out in processes of its own."""

import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import BinaryIO, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from spillq.lab import _text
from spillq.lab._errors import DismissedError, RunError
from spillq.lab._run import child, latency, optimum
from spillq.lab._run.journal import WIDTH, Journal
from spillq.lab._run.linux import memory_file
from spillq.lab._run.model import OPTIMAL, Figures, Job, Observed, Run, Settings
from spillq.lab._workload.definition import Workload
from spillq.lab._workload.replay import Replay

T = TypeVar("T")

# Below this backlog, space amplification would only measure the size of an empty store.
MIN_BACKLOG_FOR_SPACE = _text.MIB
MAX_ROOM = 512 * _text.MIB
NOTABLE_STEAL = 0.02


def plan(workloads: Sequence[Workload], settings: Settings) -> Iterator[tuple[Workload, Run]]:
    """Each repeat goes through all contenders in a new order, so that drift favours none."""
    shuffled = Random(settings.seed).sample
    for workload in workloads:
        budgets = settings.budgets_of(workload.name)
        contenders = [
            (label, budget)
            for label in settings.strategies
            for budget in ((None,) if label in settings.without_budget else budgets)
        ]
        for repeat in range(settings.repeats):
            for label, budget in shuffled(contenders, len(contenders)):
                yield workload, Run(workload.name, label, budget, repeat, settings.seed + repeat)


def carry_out(
    run: Run, workload: Workload, replay: Replay | None, settings: Settings, parent: Path
) -> None:
    """Fills in `run`, with its figures or with its error."""
    with tempfile.TemporaryDirectory(prefix="spillq-bench-store-", dir=parent) as directory:
        job = Job(
            workload=workload,
            replay=replay,
            strategy=settings.strategies[run.strategy],
            budget=run.budget,
            seed=run.seed,
            sync=settings.sync,
            cold=settings.cold,
            virtual=settings.virtual,
            directory=os.fsencode(Path(directory).absolute()),
            disk=settings.disk,
            keeps_history=OPTIMAL in settings.strategies,
        )
        try:
            (_work_out_optimum if job.strategy == OPTIMAL else _measure)(run, job)
        except RunError as error:
            run.error = _text.printable(str(error))
            if isinstance(error, DismissedError):
                run.dismissed = True
                run.error = f"Dismissed on {run.workload}, with seed {run.seed}: {run.error}"
    if not settings.virtual:
        _settle_file_system(parent)


def withdraw_dismissed(runs: list[Run]) -> list[Run]:
    """Takes the figures from every run of a strategy that was dismissed in any."""
    reasons = {run.strategy: run.error for run in runs if run.dismissed}
    return [
        replace(
            run, error=reasons[run.strategy], dismissed=True, figures={}, latency={}, samples=[]
        )
        if run.strategy in reasons
        else run
        for run in runs
    ]


def dry_run(workload: Workload, replay: Replay | None, seed: int) -> Figures:
    """What the workload does on queues that cost nothing."""
    job = Job(workload, replay, OPTIMAL, None, seed, "background", False, True, b"")
    with Path(os.devnull).open("wb") as nowhere:
        return child.run(job, Journal(nowhere))[0].figures


def _work_out_optimum(run: Run, job: Job) -> None:
    assert job.budget is not None
    with memory_file() as journal:
        figures = child.run(replace(job, virtual=True, cold=False), Journal(journal))[0].figures
        figures |= optimum.bound(_rows_of(journal), job.budget)
    del figures["peak_disk_bytes"], figures["seconds"]
    figures["misses"] = figures["page_ins"] = figures["least_misses"]
    figures["page_in_bytes"] = figures["least_page_in_bytes"]
    run.figures = figures | _ratios(figures)


def _rows_of(journal: BinaryIO) -> latency.Integers:
    journal.truncate(os.lseek(journal.fileno(), 0, os.SEEK_CUR))
    journal.seek(0)
    return np.fromfile(journal, np.int64)


def _measure(run: Run, job: Job) -> None:
    with memory_file() as journal:
        _make_room(journal, job)
        observed = _in_a_process("run", job, journal, Observed)
        recovery: Figures = _in_a_process("recover", job, journal, Figures)
        rows = _rows_of(journal)
    figures = observed.figures | recovery
    counts = {name: int(value or 0) for name, value in figures.items()}
    is_spillq = "misses" in figures
    # Another engine is free to keep transient messages.
    if is_spillq or job.workload.persistent:
        _check_recovery(job.workload, counts["left"], observed.refilled, counts["recovered"])
    if is_spillq:
        from_the_log = counts["delivered_bytes"] - counts["from_ram_bytes"]
        figures["page_in_bytes"] = from_the_log + counts["loaded_bytes"]
        # Transient bodies may still be in the ring, where no system call has counted them.
        figures["bytes_written"] = max(counts["bytes_written"], counts["appended_bytes"])
    if is_spillq and job.keeps_history and job.budget:
        figures |= optimum.bound(rows, job.budget)
    # Beside latencies from the disk model, those of calls that took no time would mislead.
    if observed.is_timed or not job.disk:
        timing, run.latency = latency.analyse(rows, observed.origin, job.virtual, observed.is_timed)
        figures |= timing
    run.figures = figures | _ratios(figures)
    run.samples = observed.samples
    if (run.figures["stolen_share"] or 0) > NOTABLE_STEAL:
        run.warnings.append(
            f"the hypervisor withheld over {NOTABLE_STEAL:.0%} of the processors' time, which "
            "lengthens the latencies"
        )


def _make_room(journal: BinaryIO, job: Job) -> None:
    """The first touch of a page is slow, above all in a virtual machine, and would show as lag."""
    messages = len(job.replay.due) // 8 if job.replay else job.workload.messages
    rows = (
        7 if job.keeps_history else 4
    ) * messages * job.workload.copies + 6000 * job.workload.seconds
    size = 0 if job.virtual else min(MAX_ROOM, rows * WIDTH * 8)
    zeros = bytes(_text.MIB)
    for _ in range(math.ceil(size / len(zeros))):
        journal.write(zeros)
    journal.seek(0)


def _check_recovery(workload: Workload, left: float, refilled: int, recovered: float) -> None:
    """Of the messages that the run left, any may have expired before the kill."""
    most = left + refilled if workload.persistent else 0
    least = refilled if workload.persistent and workload.expires else most
    if not least <= recovered <= most:
        raise RunError(f"After a kill, {recovered:,} messages came back instead of {most:,}.")


def _ratios(figures: Figures) -> Figures:
    def ratio(above: str, below: str, at_least: float = 1e-9) -> float | None:
        dividend, divisor = figures.get(above), figures.get(below) or 0
        return None if dividend is None or divisor < at_least else dividend / divisor

    read, least = (ratio(f"{x}page_in_bytes", "delivered_bytes") for x in ("", "least_"))
    return {
        "miss_ratio": ratio("misses", "delivered"),
        "distance_from_optimal": None if read is None or least is None else read - least,
        "published_per_second": ratio("published", "seconds"),
        "acked_per_second": ratio("acked", "seconds"),
        "busy_per_message": ratio("busy_seconds", "published"),
        "stolen_share": ratio("stolen_seconds", "seconds", at_least=1),
        "write_amplification": ratio("bytes_written", "published_bytes"),
        "read_amplification": read,
        "file_read_amplification": ratio("bytes_read", "delivered_bytes"),
        "device_write_amplification": ratio("device_bytes_written", "published_bytes"),
        "device_read_amplification": ratio("device_bytes_read", "delivered_bytes"),
        "space_amplification": ratio(
            "peak_disk_bytes", "peak_backlog_bytes", MIN_BACKLOG_FOR_SPACE
        ),
    }


def _in_a_process(task: str, job: Job, journal: BinaryIO, answer_type: type[T]) -> T:
    with memory_file() as answer, memory_file() as output:
        files = (answer.fileno(), journal.fileno())
        status = subprocess.run(
            [sys.executable, "-P", "-m", "spillq.lab._run.child", task, *map(str, files)],
            input=msgspec.msgpack.encode(job),
            stdout=output,
            stderr=output,
            pass_fds=files,
            env=os.environ | {"PYTHONHASHSEED": "0"},
            check=False,
        ).returncode
        answer.seek(0)
        if encoded := answer.read():
            result: T | str = msgspec.msgpack.decode(encoded, type=answer_type | str)
            if isinstance(result, str):
                raise DismissedError(result)
            return result
        if status < 0:
            raise RunError(f"Its process died: {signal.strsignal(-status)}.")
        output.seek(max(0, output.seek(0, os.SEEK_END) - 1000))
        last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(last_words or f"Its process ended with status {status}.")


def _settle_file_system(directory: Path) -> None:
    """Commits the deletion of a run's store, or the next run's first sync would pay for it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
