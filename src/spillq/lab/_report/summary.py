"""Sums up the repeats of each contender: one strategy at one budget."""

import statistics
from collections import Counter
from dataclasses import dataclass
from typing import Any

from spillq.lab import _text
from spillq.lab._run.latency import percentiles, pooled
from spillq.lab._run.model import Figures, Results, Run
from spillq.lab._workload.definition import Workload

# A generator that is this late, and this large a part of a percentile, spoils that percentile.
NOTABLE_LAG = 0.001
NOTABLE_LAG_SHARE = 0.5
# When the median enqueue waits this long, the load is more than the store and the generator can do.
OVERLOADED_MEDIAN = 0.05


@dataclass(frozen=True)
class Spread:
    """`value` is of the pooled histograms for a latency, and otherwise the median of the runs."""

    value: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Contender:
    strategy: str
    budget: int | None
    runs: list[Run]
    figures: dict[str, Spread]
    histograms: dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    contenders: list[Contender]
    notes: list[str]


def title_of(strategy: str, budget: int | None) -> str:
    return strategy if budget is None else f"{strategy} at {_text.size(budget)}"


def compare(results: Results) -> list[Comparison]:
    comparisons = []
    for workload in results.workloads:
        runs = [run for run in results.runs if run.workload == workload.name]
        if not runs:
            continue
        contenders = []
        for budget in (*results.settings.budgets, None):
            for strategy in results.settings.strategies:
                its_runs = [r for r in runs if (r.strategy, r.budget) == (strategy, budget)]
                # The repeats that survived would flatter it, and lack some of the others' seeds.
                if its_runs and not any(run.error for run in its_runs):
                    contenders.append(_sum_up(its_runs))
        notes = _notes(runs, contenders, "--speedup" if results.settings.trace else "--load")
        comparisons.append(Comparison(workload, contenders, notes))
    return comparisons


def _sum_up(runs: list[Run]) -> Contender:
    histograms = {
        name: pooled(run.latency[name] for run in runs if name in run.latency)
        for name in dict.fromkeys(name for run in runs for name in run.latency)
    }
    overall: Figures = {"longest_call": _worst(runs, "longest_call")}
    for name, histogram in histograms.items():
        overall |= percentiles(name, histogram, _worst(runs, f"{name}_max"))
    figures = {}
    for name in dict.fromkeys(name for run in runs for name in run.figures):
        values = [value for run in runs if (value := run.figures.get(name)) is not None]
        if values:
            value = overall.get(name) or statistics.median(values)
            figures[name] = Spread(value, min(values), max(values))
    return Contender(runs[0].strategy, runs[0].budget, runs, figures, histograms)


def _worst(runs: list[Run], name: str) -> float:
    return max(run.figures.get(name) or 0 for run in runs)


def _notes(runs: list[Run], contenders: list[Contender], rate_option: str) -> list[str]:
    notes = []
    for run in runs:
        title = title_of(run.strategy, run.budget)
        if run.dismissed:
            notes.append(f"{run.strategy} has no figures. {run.error}")
        elif run.error:
            notes.append(f"{title} failed with seed {run.seed}, and is left out: {run.error}")
    if behind := [_with_busy_share(c) for c in contenders if _fell_behind(c)]:
        notes.append(
            f"The load was too much for {', '.join(behind)}: half of the enqueues were over "
            f"{_text.duration(OVERLOADED_MEDIAN)} late. Such latencies grow with the length of the "
            "run, and unless most of the time was in calls, the throughput is the generator's "
            f"limit and not the store's. Lower {rate_option}."
        )
    if late := [title_of(c.strategy, c.budget) for c in contenders if _generator_was_late(c)]:
        notes.append(
            f"The generator's own lag is much of the 99th percentile of {', '.join(late)}. "
            "Use a quieter machine, or lower rates."
        )
    for warning, count in Counter(warning for run in runs for warning in run.warnings).items():
        notes.append(f"In {count} of {len(runs)} runs {warning}.")
    return list(dict.fromkeys(notes))


def _fell_behind(contender: Contender) -> bool:
    median = contender.figures.get("enqueue_p50")
    return median is not None and median.value > OVERLOADED_MEDIAN


def _with_busy_share(contender: Contender) -> str:
    share = contender.figures["busy_seconds"].value / contender.figures["seconds"].value
    return f"{title_of(contender.strategy, contender.budget)} ({share:.0%} of the time in calls)"


def _generator_was_late(contender: Contender) -> bool:
    lag, latency = contender.figures.get("enqueue_lag_p99"), contender.figures.get("enqueue_p99")
    if lag is None or latency is None:
        return False
    return lag.value > max(NOTABLE_LAG, NOTABLE_LAG_SHARE * latency.value)
