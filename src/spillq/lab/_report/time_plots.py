"""Plots with a column for each budget: of one run over time, and of latency by percentile."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from spillq.lab import _text
from spillq.lab._report.drawing import from_zero, log_durations, new_figure, styles_of, ticks
from spillq.lab._report.summary import Comparison, Contender, title_of
from spillq.lab._run.model import STAGES, Settings
from spillq.lab._workload.definition import Workload

MAX_NAMED_PHASES = 8
MAX_COLUMNS = 4
MAX_ROWS = 8
# Warm for bodies in RAM, cool for positions in RAM, and grey for what is only on disk.
_STAGE_LOOKS = {
    "q4": ("q4: head, in RAM", "#D55E00"),
    "q3": ("q3: positions, and small bodies", "#0072B2"),
    "delta": ("delta: only on disk", "#C9CDD2"),
    "q2": ("q2: positions, and small bodies", "#8EC9EC"),
    "q1": ("q1: arrivals, in RAM", "#F0B64D"),
}


class TimePlots:
    def __init__(self, comparison: Comparison, settings: Settings) -> None:
        self.workload, self.settings = comparison.workload, settings
        sampled = [c for c in comparison.contenders if c.runs[0].samples]
        budgets = list(dict.fromkeys(c.budget for c in sampled if c.budget))
        # Of a sweep, a few from end to end.
        places = np.linspace(0, len(budgets) - 1, min(len(budgets), MAX_COLUMNS)).round()
        self.budgets: list[int | None] = [budgets[int(at)] for at in places] or [None]
        self.contenders = [c for c in sampled if c.budget in (*self.budgets, None)]
        self.staged = [c for c in self.contenders if c.runs[0].samples[0].stages]
        self.styles = styles_of(settings.strategies)
        wanted = ("enqueue", "fetch") if settings.times_calls else ("end_to_end",)
        self.latencies = [x for x in wanted if any(x in c.histograms for c in self.contenders)]

    def _at(self, budget: int | None) -> list[Contender]:
        """The baseline first, so that it is drawn behind the rest."""
        found = [c for c in self.contenders if c.budget in (budget, None)]
        return sorted(found, key=lambda c: c.budget is not None)

    def _line(self, contender: Contender) -> dict[str, Any]:
        return self.styles[contender.strategy] | {"marker": ""}

    def _grid(self, rows: int, height: float = 2.1, **sharing: Any) -> tuple[Figure, Any]:
        figure = new_figure(2.6 * len(self.budgets), height * rows)
        return figure, figure.subplots(rows, len(self.budgets), squeeze=False, **sharing)

    def stages(self) -> Figure:
        strategies = list(dict.fromkeys(c.strategy for c in self.staged))[:MAX_ROWS]
        figure, grid = self._grid(len(strategies), sharex=True, sharey=True)
        labels, colours = zip(*(_STAGE_LOOKS[stage] for stage in STAGES[::-1]), strict=True)
        for c in (c for c in self.staged if c.strategy in strategies):
            axes = grid[strategies.index(c.strategy)][self.budgets.index(c.budget)]
            samples = [sample for sample in c.runs[0].samples if sample.stages]
            # From the empty store, since the first sample of many queues comes late.
            seconds = [0, *(sample.seconds for sample in samples)]
            sizes = np.array([(0,) * len(STAGES), *(sample.stages for sample in samples)]).T
            axes.stackplot(seconds, sizes[::-1], labels=labels, colors=colours, linewidth=0)
            in_ram = sizes.sum(axis=0) - sizes[STAGES.index("delta")]
            axes.plot(seconds, in_ram, color="#000000", linewidth=0.7, label="all but delta")
            targets = np.array([None, *(sample.ram_target for sample in samples)], float)
            label = "RAM target, in bodies (no line while it is unlimited)"
            axes.step(seconds, targets, "--", where="post", color="#AA0066", lw=1.6, label=label)
            axes.set_title(title_of(c.strategy, c.budget))
            axes.yaxis.set_major_formatter(ticks(_text.figure))
        # A target far above the backlog must not flatten the stages.
        peak = max(sample.ready for c in self.staged for sample in c.runs[0].samples)
        grid[0][0].set_ylim(0, max(5, min(1.12 * grid[0][0].get_ylim()[1], 2 * peak)))
        for row in grid:
            row[0].set_ylabel("ready messages")
        self._label_time(grid)
        return figure

    def over_time(self) -> Figure:
        wanted = [
            ("ready", "ready messages", 1),
            ("memory_bytes", "store's memory, MiB", _text.MIB),
            ("rss_bytes", "RSS growth, MiB", _text.MIB),
            ("page_ins", "page-ins so far", 1),
        ]
        firsts = [c.runs[0].samples[0] for c in self.contenders]
        levels = [x for x in wanted if any(getattr(first, x[0]) is not None for first in firsts)]
        rows = len(self.latencies) + len(levels)
        figure, grid = self._grid(rows, 1.7, sharex=True, sharey="row")
        for column, budget in zip(grid.T, self.budgets, strict=True):
            _title_budget(column[0], budget)
            for c in self._at(budget):
                run, line = c.runs[0], self._line(c)
                for axes, name in zip(column, self.latencies, strict=False):
                    if latency := run.latency.get(name):
                        axes.plot(latency.seconds, latency.max, linewidth=0.9, **line)
                for axes, (field, _, unit) in zip(column[-len(levels) :], levels, strict=True):
                    values = np.array([getattr(sample, field) for sample in run.samples], float)
                    axes.plot([sample.seconds for sample in run.samples], values / unit, **line)
        for row, name in zip(grid, self.latencies, strict=False):
            self._label_latency(row[0], f"worst {name}")
        for row, (_, label, unit) in zip(grid[-len(levels) :], levels, strict=True):
            row[0].set_ylabel(label)
            from_zero(row[0], at_least=5 if unit == 1 else 0.1)
            row[0].yaxis.set_major_formatter(ticks(_text.figure))
        self._label_time(grid)
        return figure

    def by_percentile(self) -> Figure:
        figure, grid = self._grid(len(self.latencies), 2.5, sharex=True, sharey="row")
        for column, budget in zip(grid.T, self.budgets, strict=True):
            _title_budget(column[0], budget)
            column[-1].set_xlabel("percentile")
            for axes, name in zip(column, self.latencies, strict=True):
                for c in self._at(budget):
                    line = self._line(c)
                    if name in c.histograms:
                        axes.plot(*_tail(c.histograms[name]), **line)
                    if (lag := c.histograms.get(f"{name}_lag")) is not None:
                        axes.plot(*_tail(lag), ":", color=line["color"], linewidth=0.8)
        for row, name in zip(grid, self.latencies, strict=True):
            self._label_latency(row[0], f"{name} latency")
        if not self.settings.virtual:
            grid[0][0].plot([], [], ":", color="#555555", label="the load generator's own lag")
        grid[0][0].set_xscale("log")
        grid[0][0].xaxis.set_major_formatter(ticks(lambda x: f"{100 - 100 / x:.10g}"))
        grid[0][0].xaxis.set_minor_locator(NullLocator())
        return figure

    def _label_latency(self, axes: Axes, label: str) -> None:
        axes.set_ylabel(label.replace("_", " "))
        if self.settings.times_calls:
            log_durations(axes)
        else:
            from_zero(axes)
            axes.yaxis.set_major_formatter(ticks(_text.duration))

    def _label_time(self, grid: Any) -> None:
        end = max(c.runs[0].samples[-1].seconds for c in self.contenders)
        grid[0][0].set_xlim(0, end or None)
        for axes in grid[-1]:
            axes.set_xlabel("virtual seconds" if self.settings.virtual else "seconds")
        for number, row in enumerate(grid):
            for axes in row:
                _mark_phases(axes, self.workload, end, named=number == 0)


def _title_budget(axes: Axes, budget: int | None) -> None:
    if budget:
        axes.set_title(f"budget {_text.size(budget)}")


def _mark_phases(axes: Axes, workload: Workload, end: float, *, named: bool) -> None:
    if len(workload.phase) > MAX_NAMED_PHASES:
        return
    starts = [start / _text.SECOND for start in workload.phase_starts()]
    for phase, (start, stop) in zip(workload.phase, pairwise(starts), strict=True):
        if 0 < start < end:
            axes.axvline(start, color="#999999", linewidth=0.6, linestyle="--")
        # Only where it has room.
        if named and min(stop, end) - start > end * len(phase.name) / 45:
            axes.annotate(
                phase.name,
                (start, 1),
                (3, 0),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                va="top",
                size=8,
                color="#555555",
            )


def _tail(histogram: Any) -> tuple[list[float], list[float]]:
    """Seconds against 1 / (1 - quantile), from the median to the worst."""
    one_in = np.geomspace(2, max(2, histogram.get_total_count()), 120).tolist()
    percentiles = [100 - 100 / x for x in one_in[:-1]] + [100]
    values = histogram.get_percentile_to_value_dict(percentiles)
    return one_in, [values[percentile] / _text.SECOND for percentile in percentiles]
