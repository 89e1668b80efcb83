"""From a journal of calls to histograms. Journals are in nanoseconds, and figures in seconds."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spillq.lab._run import journal
from spillq.lab._run.model import Figures, Latency
from spillq.lab._text import SECOND

with warnings.catch_warnings():  # Python 3.14 warns of how it lays out its structures
    warnings.filterwarnings("ignore", "Due to '_pack_'", DeprecationWarning)
    from hdrh.histogram import HdrHistogram

Integers = NDArray[np.int64]

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9}
WINDOWS = 150
LONGEST = 1 << 50
DIGITS = 3
SIGNIFICANT_BITS = 11  # All that a histogram of three digits tells apart.


def analyse(
    rows: Integers, origin: int, virtual: bool, is_timed: bool = True
) -> tuple[Figures, dict[str, Latency]]:
    kind, due, began, ended, ids = rows.reshape(-1, journal.WIDTH).T
    figures: Figures = {}
    spans = {"end_to_end": (due[kind == journal.ACKED], ended[kind == journal.ACKED])}
    if is_timed:
        enqueues, fetches = kind == journal.ENQUEUE, kind == journal.FETCH
        confirms, calls = kind == journal.CONFIRMED, kind <= journal.STATS
        spans["enqueue"] = due[enqueues], ended[enqueues]
        spans["fetch"] = due[fetches], ended[fetches]
        if confirms.any():
            first_cover = np.searchsorted(ids[confirms], ids[enqueues])
            covered = first_cover < confirms.sum()
            spans["confirm"] = due[enqueues][covered], ended[confirms][first_cover[covered]]
        taken = ended[calls] - began[calls]
        if not virtual:
            ideal = ends_with_a_perfect_generator(due[calls], taken)
            spans["enqueue_lag"] = ideal[enqueues[calls]], ended[enqueues]
            spans["fetch_lag"] = ideal[fetches[calls]], ended[fetches]
        figures["enqueue_calls"], figures["fetch_calls"] = int(enqueues.sum()), int(fetches.sum())
        figures["busy_seconds"] = int(taken[kind[calls] != journal.STATS].sum()) / SECOND
        figures["longest_call"] = int(taken.max(initial=0)) / SECOND

    window = max(1, (int(ended.max(initial=origin)) - origin) // WINDOWS)
    latencies = {}
    for name, (starts, ends) in spans.items():
        if len(starts):
            values = ends - starts
            histogram = histogram_of(values)
            figures |= percentiles(name, histogram, int(values.max()) / SECOND)
            latencies[name] = Latency(
                histogram.encode().decode(), *_by_window(starts - origin, values, window)
            )
    return figures, latencies


def ends_with_a_perfect_generator(due: Integers, taken: Integers) -> Integers:
    """When calls as long as these would have ended if nothing but each other had held them up.

    That is end[n] = max(due[n], end[n - 1]) + taken[n], unrolled.
    """
    total = np.cumsum(taken)
    ends: Integers = total + np.maximum.accumulate(due - (total - taken))
    return ends


def histogram_of(values: Integers) -> Any:
    histogram = HdrHistogram(1, LONGEST, DIGITS)
    # Rounded to the histogram's own resolution first, so that each bucket takes one slow call.
    spare_bits = np.maximum(0, np.frexp(values)[1] - SIGNIFICANT_BITS)
    distinct, counts = np.unique(values >> spare_bits << spare_bits, return_counts=True)
    for value, count in zip(distinct.tolist(), counts.tolist(), strict=True):
        histogram.record_value(value, count)
    return histogram


def pooled(latencies: Iterable[Latency]) -> Any:
    histogram = HdrHistogram(1, LONGEST, DIGITS)
    for latency in latencies:
        histogram.decode_and_add(latency.histogram)
    return histogram


def percentiles(name: str, histogram: Any, worst: float) -> Figures:
    """A histogram answers with the top of a bucket, which may lie above the exact maximum."""
    values = histogram.get_percentile_to_value_dict(PERCENTILES.values())
    capped = {label: min(worst, values[at] / SECOND) for label, at in PERCENTILES.items()}
    return {f"{name}_{label}": value for label, value in (capped | {"max": worst}).items()}


def _by_window(
    starts: Integers, values: Integers, window: int
) -> tuple[list[float], list[float], list[float]]:
    numbers = starts // window
    order = np.lexsort((values, numbers))
    present, firsts, counts = np.unique(numbers[order], return_index=True, return_counts=True)
    p99 = values[order[firsts + (counts * 99 + 99) // 100 - 1]]
    worst = values[order[firsts + counts - 1]]
    middles = present * window + window // 2
    return (middles / SECOND).tolist(), (p99 / SECOND).tolist(), (worst / SECOND).tolist()
