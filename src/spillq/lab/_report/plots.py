"""The report's plots."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from spillq.lab import _text
from spillq.lab._report.summary import Comparison, Contender, title_of
from spillq.lab._run.model import BASELINE, STAGES, Settings
from spillq.lab._workload.definition import Workload

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = {"v1": "#D55E00", "lazy": "#009E73", "v2": "#0072B2", BASELINE: "#777777"}
_MORE_COLOURS = ("#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Warm for bodies in RAM, cool for positions in RAM, and grey for what is only on disk.
_STAGE_COLOURS = dict(
    zip(STAGES, ("#F0B64D", "#8EC9EC", "#C9CDD2", "#0072B2", "#D55E00"), strict=True)
)
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "spillq",
}
_DOTTED = (
    " A dotted line is the load generator's own lag: where a solid line lies on it, the plot "
    "shows the generator and not the store."
)
_COINCIDING = " Calls take no virtual time, so every contender has the same latency and backlog."
WIDTH = 11  # inches
MAX_NAMED_PHASES = 8
NAMES = ("stages", "time", "percentiles", "cost")


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    svg: bytes


def plots_of(comparison: Comparison, settings: Settings) -> list[Plot]:
    if not comparison.contenders:
        return []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The text stays text in the SVG, so the browser's fonts decide what can be shown.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return list(_Plotter(comparison, settings).plots())


class _Plotter:
    def __init__(self, comparison: Comparison, settings: Settings) -> None:
        self.workload, self.contenders = comparison.workload, comparison.contenders
        self.virtual = settings.virtual
        more = cycle(_MORE_COLOURS)
        self.colours = {name: _COLOURS.get(name) or next(more) for name in settings.strategies}
        self.budgets: list[int | None] = [
            budget
            for budget in settings.budgets
            if any(c.budget == budget for c in self.contenders)
        ] or [None]
        wanted = ("end_to_end",) if self.virtual else ("enqueue", "fetch")
        self.latencies = [x for x in wanted if any(x in c.histograms for c in self.contenders)]

    def plots(self) -> Iterator[Plot]:
        if staged := [c for c in self.contenders if c.runs[0].samples[0].stages]:
            yield Plot(
                "stages",
                "The five stages over time",
                "Ready messages in the first run, with the head of the queue at the bottom. q4 and "
                "q1 hold bodies in RAM, q3 and q2 hold positions (and embedded bodies), and delta "
                "is only on disk.",
                _svg(self.stages(staged)),
            )
        yield Plot(
            "time",
            "Latency and backlog over time",
            "The first run. Each latency is the worst among those that were due in a window."
            + (_COINCIDING if self.virtual else ""),
            _svg(self.over_time()),
        )
        if self.latencies:
            yield Plot(
                "percentiles",
                "Latency by percentile",
                "All runs pooled." + (_COINCIDING if self.virtual else _DOTTED),
                _svg(self.by_percentile()),
            )
        if self.budgets != [None]:
            yield Plot(
                "cost",
                "Cost against the memory budget",
                "Bars span the runs. LMDB takes no budget, so it is a level line.",
                _svg(self.cost()),
            )

    def at(self, budget: int | None) -> list[Contender]:
        """The baseline first, so that it is drawn behind the rest."""
        found = [c for c in self.contenders if c.budget in (budget, None)]
        return sorted(found, key=lambda c: c.budget is not None)

    def grid(self, rows: int, height: float = 2.1, **sharing: Any) -> tuple[Figure, Any]:
        width = max(WIDTH, 2.6 * len(self.budgets))
        figure = Figure(figsize=(width, 0.7 + height * rows), layout="constrained")
        return figure, figure.subplots(rows, len(self.budgets), squeeze=False, **sharing)

    def stages(self, staged: list[Contender]) -> Figure:
        strategies = list(dict.fromkeys(c.strategy for c in staged))
        figure, grid = self.grid(len(strategies), sharex=True, sharey=True)
        head_first = STAGES[::-1]
        for c in staged:
            axes = grid[strategies.index(c.strategy)][self.budgets.index(c.budget)]
            samples = [sample for sample in c.runs[0].samples if sample.stages]
            # From the empty store, since the first sample of many queues comes late.
            axes.stackplot(
                [0, *(sample.seconds for sample in samples)],
                np.array([(0,) * len(STAGES), *(sample.stages for sample in samples)]).T[::-1],
                labels=head_first,
                colors=[_STAGE_COLOURS[stage] for stage in head_first],
                linewidth=0,
            )
            axes.set_title(title_of(c.strategy, c.budget))
            axes.yaxis.set_major_formatter(_ticks(_text.figure))
        for row in grid:
            row[0].set_ylabel("messages")
            _from_zero(row[0], at_least=5)
        self.label_time(grid)
        return _with_legend(figure)

    def over_time(self) -> Figure:
        levels = [("ready", "ready messages", 1)]
        if not self.virtual:
            levels.append(("rss_bytes", "RSS growth, MiB", _text.MIB))
        elif self.budgets != [None]:
            levels += [("page_outs", "page-outs so far", 1), ("page_ins", "page-ins so far", 1)]
        figure, grid = self.grid(len(self.latencies) + len(levels), 1.8, sharex=True, sharey="row")
        for column, budget in zip(grid.T, self.budgets, strict=True):
            _title_budget(column[0], budget)
            for c in self.at(budget):
                run, line = c.runs[0], {"color": self.colours[c.strategy], "label": c.strategy}
                for axes, name in zip(column, self.latencies, strict=False):
                    if latency := run.latency.get(name):
                        axes.plot(latency.seconds, latency.max, linewidth=0.9, **line)
                for axes, (field, _, unit) in zip(column[-len(levels) :], levels, strict=True):
                    values = np.array([getattr(sample, field) for sample in run.samples], float)
                    axes.plot([sample.seconds for sample in run.samples], values / unit, **line)
        for row, name in zip(grid, self.latencies, strict=False):
            self.label_latency(row[0], name)
        for row, (_, label, _) in zip(grid[-len(levels) :], levels, strict=True):
            row[0].set_ylabel(label)
            _from_zero(row[0], at_least=5)
            row[0].yaxis.set_major_formatter(_ticks(_text.figure))
        self.label_time(grid)
        return _with_legend(figure)

    def by_percentile(self) -> Figure:
        figure, grid = self.grid(len(self.latencies), 2.5, sharex=True, sharey="row")
        for column, budget in zip(grid.T, self.budgets, strict=True):
            _title_budget(column[0], budget)
            column[-1].set_xlabel("percentile")
            for axes, name in zip(column, self.latencies, strict=True):
                for c in self.at(budget):
                    colour = self.colours[c.strategy]
                    if name in c.histograms:
                        axes.plot(*_tail(c.histograms[name]), color=colour, label=c.strategy)
                    if (lag := c.histograms.get(f"{name}_lag")) is not None:
                        axes.plot(*_tail(lag), ":", color=colour, linewidth=0.8)
        for row, name in zip(grid, self.latencies, strict=True):
            self.label_latency(row[0], name)
        grid[0][0].set_xscale("log")
        grid[0][0].xaxis.set_major_formatter(_ticks(lambda x: f"{100 - 100 / x:.10g}"))
        grid[0][0].xaxis.set_minor_locator(NullLocator())
        return _with_legend(figure)

    def cost(self) -> Figure:
        panels = [
            panel
            for panel in (_VIRTUAL_COSTS if self.virtual else _COSTS)
            if any(panel[0] in c.figures for c in self.contenders)
        ]
        rows = -(-len(panels) // 3)
        figure = Figure(figsize=(WIDTH, 0.7 + 2.1 * rows), layout="constrained")
        budgets = [budget for budget in self.budgets if budget]
        for number, (name, title, show) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, 3, number, title=title, xscale="log")
            axes.set_xlim(budgets[0] / 1.3, budgets[-1] * 1.3)
            for marker, strategy in zip(cycle("osD^vP"), self.colours):
                having = [
                    c for c in self.contenders if c.strategy == strategy and name in c.figures
                ]
                if having:
                    self.cost_line(axes, having, name, marker)
            axes.set_xticks(budgets, map(_text.size, budgets))
            axes.xaxis.set_minor_locator(NullLocator())
            if name.startswith(("enqueue", "fetch", "busy")):
                _log_durations(axes)
            else:
                axes.set_ylim(0, max(1.08 * axes.get_ylim()[1], 0 if show is _text.duration else 1))
                scale = _text.MIB if name.endswith("bytes") else 1
                axes.yaxis.set_major_locator(_RoundIn(scale))
                axes.yaxis.set_major_formatter(_ticks(show))
        return _with_legend(figure)

    def cost_line(self, axes: Axes, having: list[Contender], name: str, marker: str) -> None:
        strategy, spreads = having[0].strategy, [c.figures[name] for c in having]
        colour = self.colours[strategy]
        if having[0].budget is None:
            axes.axhline(spreads[0].value, color=colour, linestyle="--", label=strategy)
            axes.axhspan(spreads[0].lowest, spreads[0].highest, color=colour, alpha=0.12, lw=0)
            return
        budgets = [c.budget or 0 for c in having]
        values = [spread.value for spread in spreads]
        axes.plot(budgets, values, marker=marker, fillstyle="none", color=colour, label=strategy)
        axes.vlines(budgets, [s.lowest for s in spreads], [s.highest for s in spreads], colour)

    def label_latency(self, axes: Axes, name: str) -> None:
        axes.set_ylabel(f"{name.replace('_', ' ')} latency")
        if self.virtual:
            _from_zero(axes)
            axes.yaxis.set_major_formatter(_ticks(_text.duration))
        else:
            _log_durations(axes)

    def label_time(self, grid: Any) -> None:
        end = max(c.runs[0].samples[-1].seconds for c in self.contenders)
        grid[0][0].set_xlim(0, end or None)
        for axes in grid[-1]:
            axes.set_xlabel("virtual seconds" if self.virtual else "seconds")
        for number, row in enumerate(grid):
            for axes in row:
                _mark_phases(axes, self.workload, end, named=number == 0)


_Cost = tuple[str, str, Callable[[float], str]]
_PAGING: list[_Cost] = [
    ("page_ins", "Page-ins", _text.figure),
    ("page_outs", "Page-outs", _text.figure),
]
_COSTS: list[_Cost] = [
    ("enqueue_p99.9", "Enqueue latency, p99.9", _text.duration),
    ("fetch_p99.9", "Fetch latency, p99.9", _text.duration),
    ("busy_per_message", "Time in calls for each message", _text.duration),
    ("peak_rss_bytes", "Peak RSS growth", _text.size),
    *_PAGING,
    ("device_write_amplification", "Write amplification, at the device", _text.figure),
    ("read_amplification", "Read amplification, in system calls", _text.figure),
    ("recovery_seconds", "Recovery after a kill", _text.duration),
]
_VIRTUAL_COSTS: list[_Cost] = [
    *_PAGING,
    ("fsyncs", "fsyncs", _text.figure),
    ("write_amplification", "Write amplification, in system calls", _text.figure),
    ("read_amplification", "Read amplification, in system calls", _text.figure),
    ("space_amplification", "Space amplification", _text.figure),
]


class _RoundIn(MaxNLocator):
    """Ticks that are round numbers of a unit, such as MiB."""

    def __init__(self, unit: int) -> None:
        super().__init__(5, steps=[1, 2, 5, 10])
        self._unit = unit

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        ticks = super().tick_values(vmin / self._unit, vmax / self._unit)
        return [tick * self._unit for tick in ticks]


def _ticks(show: Callable[[float], str]) -> FuncFormatter:
    return FuncFormatter(lambda value, _: show(value))


def _from_zero(axes: Axes, at_least: float = 0) -> None:
    """Around a line of zeros, matplotlib would show negative and fractional messages."""
    axes.set_ylim(0, max(at_least, axes.get_ylim()[1]))


def _log_durations(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(
        LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5), numticks=12)
    )
    axes.yaxis.set_major_formatter(_ticks(_text.duration))
    axes.yaxis.set_minor_formatter(NullFormatter())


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


def _with_legend(figure: Figure) -> Figure:
    entries = {
        str(artist.get_label()): artist
        for axes in figure.axes
        for artist in (*axes.lines, *axes.collections)
        if not str(artist.get_label()).startswith("_child")
    }
    figure.legend(entries.values(), entries, loc="outside upper right", ncols=6)
    return figure


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
