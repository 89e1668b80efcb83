"""Measures the numbers of the disk model on the machine itself. Each is a median of tries."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import spillq
from spillq.lab._contender import Setup
from spillq.lab._disk import Disk
from spillq.lab._errors import ChoiceError
from spillq.lab._run import machine
from spillq.lab._run.on_spillq import SpillqEngine
from spillq.lab._text import MIB
from spillq.paging import Activity, Pager, Stage, Strategy

FILE_SIZE = 64 * MIB
PIECE = 8 * MIB  # as a segment of the log
PAGE = 4096
WINDOW = 64 << 10  # as the store reads ahead
TRIES = 100
MESSAGES = 5000


def calibrate(directory: Path) -> Disk:
    file_system, _ = machine.mount_of(directory)
    if file_system in machine.IN_MEMORY:
        raise ChoiceError(f"--calibrate needs a disk, not {file_system}. Name one with --dir.")
    with tempfile.TemporaryDirectory(prefix="spillq-bench-store-", dir=directory) as scratch:
        figures = _of_the_disk(Path(scratch, "file")) | _of_the_processor(Path(scratch))
    rounded = {name: float(f"{value:.3g}") for name, value in figures.items()}
    # A disk whose heads must move takes milliseconds for a read, and does one thing at a time.
    return Disk(name="calibrated", parallel=figures["read_latency"] < 0.003, **rounded)


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _of_the_disk(path: Path) -> dict[str, float]:
    random, median = Random(1), statistics.median
    noise, pieces = random.randbytes(PIECE), range(0, FILE_SIZE, PIECE)
    with path.open("w+b", buffering=0) as opened:
        file = opened.fileno()
        os.posix_fallocate(file, 0, FILE_SIZE + TRIES * PAGE)

        def write_and_sync(data: bytes, offset: int) -> tuple[float, float]:
            return _seconds(os.pwrite, file, data, offset), _seconds(os.fdatasync, file)

        def read_piece(start: int) -> None:
            for offset in range(start, start + PIECE, WINDOW):
                os.pread(file, WINDOW, offset)

        copies, flushes = zip(*(write_and_sync(noise, offset) for offset in pieces), strict=True)
        sync = median(write_and_sync(noise[:PAGE], FILE_SIZE + n * PAGE)[1] for n in range(TRIES))
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        in_order = median(_seconds(read_piece, start) for start in pieces)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
        places = random.sample(range(0, FILE_SIZE, PAGE), TRIES)
        scattered = median(_seconds(os.pread, file, PAGE, offset) for offset in places)
    return {
        "read_latency": scattered,
        "read_bandwidth": PIECE / in_order,
        "write_bandwidth": PIECE / max(median(flushes) - sync, median(flushes) / 2),
        "sync_latency": sync,
        "cache_bandwidth": PIECE / median(copies),
    }


class _EveryCall(Strategy):
    batch = 1

    def rebalance(self, pager: Pager, activity: Activity) -> None:
        pager.move(Stage.ARRIVED, Stage.Q4, pager.size(Stage.ARRIVED).messages)


def _of_the_processor(directory: Path) -> dict[str, float]:
    def fill(name: str, paging: object, size: int = 64) -> tuple[float, float]:
        """The time of an enqueue, and of paging its message out."""
        engine = SpillqEngine(Setup(directory / name, budget=64 * MIB), paging)
        body = memoryview(bytes(size))
        with engine.store:
            calls = [_seconds(engine.enqueue, 0, body, None, 0) for _ in range(MESSAGES)]
            page_out = _seconds(engine.queues[0].set_ram_target, 0)
        return statistics.median(calls), page_out / MESSAGES

    plain = [fill(f"v1-{n}", spillq.V1(embed_below=0)) for n in range(5)]
    call, move = map(statistics.median, zip(*plain, strict=True))
    longer = max(fill("large", "v1", PAGE)[0] - call, call / 100)
    hook = max(0, fill("hook", _EveryCall())[0] - call)
    return {"call": call, "move": move, "hook": hook, "copy_bandwidth": PAGE / longer}
