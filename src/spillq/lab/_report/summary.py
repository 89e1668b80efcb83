"""Sums up the repeats of each contender: one strategy at one budget."""

import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from msgspec import Struct

from spillq.lab import _text
from spillq.lab._report import inference
from spillq.lab._run.latency import PERCENTILES, percentiles, pooled
from spillq.lab._run.model import OPTIMAL, Figures, Results, Run, Settings
from spillq.lab._workload.definition import Workload

# A generator that is this late, and this large a part of a percentile, spoils that percentile.
NOTABLE_LAG = 0.001
NOTABLE_LAG_SHARE = 0.5
# When the median enqueue waits this long, the load is more than the store and the generator can do.
OVERLOADED_MEDIAN = 0.05
# Of the messages. A contender that leaves so many more than another has done different work.
NOTABLE_SHARE_LEFT = 0.01
# Less is better in each.
RANKED = (
    "miss_ratio",
    "read_amplification",
    "write_amplification",
    "enqueue_p99",
    "enqueue_p99.9",
    "fetch_p99",
    "fetch_p99.9",
)


@dataclass(frozen=True)
class Spread:
    """`value` is of the pooled histograms for a latency, and otherwise the median of the runs."""

    value: float
    lowest: float
    highest: float
    mean: float
    margin: float | None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Of the mean. It stops at zero for a figure that no run had below that."""
        if self.margin is None:
            return None
        low = self.mean - self.margin
        return low if self.lowest < 0 else max(0, low), self.mean + self.margin


@dataclass(frozen=True)
class Contender:
    strategy: str
    budget: int | None
    runs: list[Run]
    figures: dict[str, Spread]
    histograms: dict[str, Any]

    def has_too_few_calls_for(self, figure: str) -> bool:
        """In any one run, since each run's percentile is its own."""
        call, _, label = figure.partition("_")
        calls = self.figures.get(f"{call}_calls")
        return bool(calls and label in PERCENTILES and calls.lowest < _fewest_calls(label))


def _fewest_calls(label: str) -> int:
    return inference.fewest_for(PERCENTILES[label])


class Pair(Struct, frozen=True):
    """`difference` is the mean of how much higher `other` was than `strategy`, seed by seed."""

    strategy: str
    other: str
    difference: float
    margin: float | None
    p_value: float | None

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < 1 - inference.CONFIDENCE


@dataclass(frozen=True)
class Ranking:
    figure: str
    budget: int | None
    order: list[str]  # The best first.
    pairs: list[Pair]


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    contenders: list[Contender]
    rankings: list[Ranking]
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
        for budget in (*results.settings.budgets_of(workload.name), None):
            for strategy in results.settings.strategies:
                its_runs = [r for r in runs if (r.strategy, r.budget) == (strategy, budget)]
                # The repeats that survived would flatter it, and lack some of the others' seeds.
                if its_runs and not any(run.error for run in its_runs):
                    contenders.append(_sum_up(its_runs))
        notes = _notes(runs, contenders, "--speedup" if results.settings.trace else "--load")
        notes += _notes_on_method(contenders, results.settings) + _notes_on_tails(contenders)
        comparisons.append(Comparison(workload, contenders, _rankings(contenders), notes))
    return comparisons


def _rankings(contenders: list[Contender]) -> list[Ranking]:
    """An engine with no budget is ranked at every one."""
    real = [c for c in contenders if c.strategy != OPTIMAL]
    rankings = []
    budgets: list[int | None] = [*dict.fromkeys(c.budget for c in real if c.budget)]
    for budget in budgets or [None]:
        for figure in RANKED:
            having = [c for c in real if c.budget in (budget, None) and figure in c.figures]
            having = [c for c in having if not c.has_too_few_calls_for(figure)]
            if len(having) > 1:
                rankings.append(_rank(having, figure, budget))
    return rankings


def _rank(contenders: list[Contender], figure: str, budget: int | None) -> Ranking:
    ordered = sorted(contenders, key=lambda c: c.figures[figure].mean)
    by_seed = {
        c.strategy: {r.seed: x for r in c.runs if (x := r.figures.get(figure)) is not None}
        for c in ordered
    }
    gaps = {
        (first, second): gap
        for (first, lower), (second, higher) in combinations(by_seed.items(), 2)
        if (gap := [higher[seed] - lower[seed] for seed in lower if seed in higher])
    }
    p_values = inference.holm([inference.p_value(gap) for gap in gaps.values()])
    pairs = [
        Pair(*names, statistics.fmean(gap), inference.margin(gap), p)
        for (names, gap), p in zip(gaps.items(), p_values, strict=True)
    ]
    return Ranking(figure, budget, list(by_seed), pairs)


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
            mean, margin = statistics.fmean(values), inference.margin(values)
            figures[name] = Spread(value, min(values), max(values), mean, margin)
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
    if unfinished := _unfinished(contenders):
        notes.append(
            f"The last phase ended with more messages left for {', '.join(unfinished)} than for "
            "the others. The figures leave out the reads and the waits of those messages, so they "
            "are not of equal work. Lengthen the last phase."
        )
    for warning, count in Counter(warning for run in runs for warning in run.warnings).items():
        notes.append(f"In {count} of {len(runs)} runs {warning}.")
    return list(dict.fromkeys(notes))


def _notes_on_method(contenders: list[Contender], settings: Settings) -> list[str]:
    notes, paged = [], [c for c in contenders if "evictions" in c.figures]
    idle = [
        budget
        for budget in dict.fromkeys(c.budget for c in paged if c.budget)
        if not any(_was_pressed(c) for c in paged if c.budget == budget)
    ]
    if idle:
        peak = max(c.figures["peak_backlog_bytes"].highest for c in paged)
        everywhere = len(idle) == len({c.budget for c in paged})
        notes.append(
            f"{'This comparison' if everywhere else 'The budget of ' + _sizes(idle)} exercised no "
            f"paging: the backlog peaked at {_text.size(peak)}, and no strategy had to give up a "
            "body that it had kept."
            + (" Lower --budget, or build a longer backlog." if everywhere else "")
        )
    untimed = (c for c in contenders if c.strategy != OPTIMAL and "busy_seconds" not in c.figures)
    if settings.disk and (names := ", ".join(dict.fromkeys(c.strategy for c in untimed))):
        notes.append(f"The disk model sees only spillq's I/O, so there is no latency for {names}.")
    return notes


def _notes_on_tails(contenders: list[Contender]) -> list[str]:
    notes = []
    for figure in RANKED:
        having = [c for c in contenders if figure in c.figures]
        if short := [c for c in having if c.has_too_few_calls_for(figure)]:
            call, _, label = figure.partition("_")
            fewest = min(c.figures[f"{call}_calls"].lowest for c in short)
            names = ", ".join(title_of(c.strategy, c.budget) for c in short)
            notes.append(
                f"The {call} {label}{f' of {names}' if len(short) < len(having) else ''} is not "
                f"ranked, and says little: it needs {_fewest_calls(label):,} calls in each run, "
                f"and one had {fewest:,}. Lengthen the workload."
            )
    return notes


def _sizes(budgets: list[int]) -> str:
    return " or ".join(map(_text.size, budgets))


def _was_pressed(contender: Contender) -> bool:
    figures = contender.figures
    is_too_long = figures["peak_backlog_bytes"].highest > (contender.budget or 0)
    return is_too_long or figures["evictions"].highest > 0


def _unfinished(contenders: list[Contender]) -> list[str]:
    left = [(c, c.figures["left"].mean) for c in contenders if "left" in c.figures]
    fewest = min((count for _, count in left), default=0)
    return [
        f"{title_of(c.strategy, c.budget)} ({count:,.0f})"
        for c, count in left
        if count - fewest > NOTABLE_SHARE_LEFT * (count + c.figures["acked"].mean)
    ]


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
