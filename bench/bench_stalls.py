"""How long a small queue waits while another does heavy work, in the same store and in another.

One thread does the heavy work and then syncs its store. Another takes one message at a time through
the small queue, with a short sleep after each. Both stores are open in one process either way, and
the two arrangements take turns. Cold data has been evicted from the page cache.

The GIL can hide a stall or feign one, so each round gives two figures:

- The longest cycle. The small queue's thread gives up the GIL to sleep, so it is nearly always
  between cycles when the heavy work holds the GIL for long, and that time is left out. It counts
  only if a call has already had to wait, which can only make the same store look worse.
- The longest time from when the thread should have woken to the end of its cycle, which includes
  the GIL. That is alike in both arrangements, so it can only bring their ratio nearer to 1.

A stall that shows in both is the store's. A retry waits inside `fetch`, so both of its figures
include the GIL.
"""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import spillq
from bench import stalls
from bench.report import Line, ratios_by_turn, select, with_spread
from bench.scale import in_turns

TARGET = 2
PAUSE = 0.0002
PLACES = ("same", "other")
FIGURES = {"wait": "", "wait_with_gil": ", with the GIL"}

WORKS = {
    "cold": ("cold reads", stalls.read_cold),
    "enqueue_large": ("an enqueue of 64 MiB", stalls.enqueue_large),
    "fanout": ("a fanout to 100,000", stalls.fan_out),
    "requeue_many": ("requeuing a million", partial(stalls.settle_many, requeue=True)),
    "page_out": ("v1's page-out", stalls.page_out),
    "fetch_large": ("a fetch of 64 MiB", stalls.fetch_large),
    "ack_many": ("acking a million", partial(stalls.settle_many, requeue=False)),
    "enqueue_many": ("enqueuing a million", stalls.enqueue_many),
    "expiry": ("expiring a million", stalls.expire_many),
}


def plan(scale):
    for work in WORKS:
        for turn, place in in_turns(PLACES, scale.stall_rounds):
            yield {"work": work, "turn": turn, "place": place}


def bench_stalls(benchmark, record, directory, scale, work, turn, place):
    benchmark.group = f"stalls_{work}"
    make_cycle = stalls.retry_cycle if work == "expiry" else stalls.plain_cycle
    with (
        spillq.open(directory / "other") as other,
        prompt_interpreter(),
        WORKS[work][1](directory / "heavy", scale) as (store, step),
    ):
        cycle = make_cycle(store if place == "same" else other)
        for _ in range(3):
            cycle()
        for each in (store, other):
            each.sync()

        def heavy_work():
            step()
            store.sync()

        wait, wait_with_gil = benchmark.pedantic(longest_waits, (cycle, heavy_work))
        assert store.stats().background_error is None
    record(wait=wait, wait_with_gil=wait_with_gil)


@contextmanager
def prompt_interpreter():
    """A collection, or a thread's usual turn of 5 ms with the GIL, would pass for a stall."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(PAUSE)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        sys.setswitchinterval(interval)


def longest_waits(cycle, heavy_work):
    longest = longest_with_gil = 0

    def after_a_while():
        time.sleep(10 * PAUSE)  # so that the cycles are under way
        heavy_work()

    with ThreadPoolExecutor(1) as pool:
        due = time.perf_counter() + PAUSE
        work = pool.submit(after_a_while)
        while not work.done():
            time.sleep(PAUSE)
            late = time.perf_counter() - due
            wait = cycle()
            due = time.perf_counter() + PAUSE
            longest, longest_with_gil = max(longest, wait), max(longest_with_gil, late + wait)
        work.result()
    return longest, longest_with_gil


def summarise(rounds):
    for work, (title, _) in WORKS.items():
        sides = [{"work": work, "place": place} for place in PLACES]
        for figure, suffix in FIGURES.items():
            if ratios := ratios_by_turn(rounds, figure, *sides):
                same, other = (
                    with_spread(
                        [1000 * each for each in select(rounds, figure, **side)], ",.2f", " ms"
                    )
                    for side in sides
                )
                yield Line(
                    f"Wait beside {title}{suffix}",
                    f"{same}, in another store {other}",
                    with_spread(ratios, ",.1f", "x"),
                    f"≤ {TARGET}x",
                    median(ratios) <= TARGET,
                )
