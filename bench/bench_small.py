"""What a store with one message takes, and how long it takes to open.

Each round runs in a fresh process. An open is mostly syncs, so the time of one small sync on the
same disk is given beside it.
"""

import os
import time
from pathlib import Path
from statistics import median

import spillq
from bench.children import in_fresh_process, watch_memory
from bench.report import Line, select, with_spread
from bench.scale import KIB

MOST_BYTES = 10**6
MOST_MILLISECONDS = 5
OPENS = 15
REST = 0.05  # seconds before each timed step, so that it does not queue behind the last one's syncs


def plan(scale):
    for turn in range(scale.few_rounds):
        yield {"turn": turn}


def count_threads():
    return len(list(Path("/proc/self/task").iterdir()))


def space_taken(directory):
    files = [file.stat() for file in directory.iterdir()]
    return max(sum(file.st_size for file in files), sum(file.st_blocks * 512 for file in files))


def timed(function, *arguments):
    time.sleep(REST)
    start = time.perf_counter()
    result = function(*arguments)
    return result, 1000 * (time.perf_counter() - start)


def time_open(directory):
    store, milliseconds = timed(spillq.open, directory)
    with store:
        store.declare_queue("q").enqueue(b"one")
    return milliseconds


def time_sync(path):
    with path.open("wb", buffering=0) as file:
        file.write(bytes(4096))
        os.fsync(file.fileno())
        os.pwrite(file.fileno(), b"x", 0)
        return timed(os.fdatasync, file.fileno())[1]


def measure(directory):
    threads, growth = count_threads(), watch_memory()
    with spillq.open(directory / "store") as store:
        store.declare_queue("q").enqueue(b"one")
        store.sync()
        figures = {
            "threads": count_threads() - threads,
            "rss": growth(),
            "disk": space_taken(directory / "store"),
        }
    return figures | {
        "new": median(time_open(directory / str(number)) for number in range(OPENS)),
        "existing": median(time_open(directory / "store") for _ in range(OPENS)),
        "sync": median(time_sync(directory / "probe") for _ in range(OPENS)),
    }


def bench_small(benchmark, record, directory, turn):
    record(**benchmark.pedantic(in_fresh_process, (measure, directory)))


def summarise(rounds):
    disk, threads, rss = (max(select(rounds, name)) for name in ("disk", "threads", "rss"))
    new, existing, sync = (
        with_spread(select(rounds, name), ".2f", " ms") for name in ("new", "existing", "sync")
    )
    yield Line(
        "A store with one message",
        f"threads: {threads}; RSS: {rss / KIB:,.0f} KiB",
        f"{disk:,} B on disk",
        f"≤ {MOST_BYTES:,} B",
        disk <= MOST_BYTES,
    )
    yield Line(
        "Opening it again",
        f"a new store: {new}; one sync: {sync}",
        existing,
        f"≤ {MOST_MILLISECONDS} ms",
        median(select(rounds, "existing")) <= MOST_MILLISECONDS,
    )
