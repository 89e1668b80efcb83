"""Plots of figures against the budget, or against a parameter that was swept."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from spillq.lab import _text
from spillq.lab._report.drawing import RoundIn, Style, log_durations, new_figure, styles_of, ticks
from spillq.lab._report.summary import Contender, Spread, title_of
from spillq.lab._run.model import Settings, Value

MAX_TICKS = 7
DODGE = 0.014  # of the axis' length, from one series' bars to the next's
MOST_DODGE = 0.45  # of the distance between two points
DEEPEST_BAR = 10  # A log scale ends at the lowest mean divided by this.


class Panel(NamedTuple):
    figure: str
    title: str
    unit: str
    show: Callable[[float], str]


def _tail(call: str, percentile: str) -> Panel:
    title = f"{call.capitalize()} latency, {percentile}"
    return Panel(f"{call}_{percentile}", title, "from the intended time", _text.duration)


MAIN = (
    Panel("miss_ratio", "Miss ratio", "of all deliveries", _text.share),
    _tail("enqueue", "p99"),
    _tail("fetch", "p99"),
    Panel("read_amplification", "Read back from the log", "per byte delivered", _text.times),
    _tail("enqueue", "p99.9"),
    _tail("fetch", "p99.9"),
)
COSTS = (
    Panel("page_ins", "Page-ins", "bodies", _text.figure),
    Panel("page_outs", "Page-outs", "bodies", _text.figure),
    Panel("peak_memory_bytes", "Peak memory, with the ring", "size", _text.size),
    Panel("write_amplification", "Written to the files", "per byte published", _text.times),
    Panel("file_read_amplification", "Read by system calls", "per byte delivered", _text.times),
    Panel("busy_per_message", "Time in calls", "per message", _text.duration),
    Panel("device_write_amplification", "Written to the device", "per byte published", _text.times),
    Panel("peak_rss_bytes", "Peak RSS growth", "size", _text.size),
    Panel("recovery_seconds", "Recovery after a kill", "time", _text.duration),
)


class Axis(NamedTuple):
    """Each series has a contender for some of the places, or one under None for all of them."""

    label: str
    places: Mapping[float, str]
    series: Mapping[str, Mapping[float | None, Contender]]
    styles: Mapping[str, Style]


def by_budget(contenders: Sequence[Contender], settings: Settings) -> Axis:
    series: dict[str, dict[float | None, Contender]] = {}
    for c in contenders:
        series.setdefault(c.strategy, {})[math.log2(c.budget) if c.budget else None] = c
    places = {math.log2(c.budget): _text.size(c.budget) for c in contenders if c.budget}
    return Axis("memory budget (log scale)", places, series, styles_of(settings.strategies))


def by_parameter(contenders: Sequence[Contender], settings: Settings, name: str) -> Axis:
    """The values are evenly spaced, in the order in which they were given."""
    values: list[Value] = []
    series: dict[str, dict[float | None, Contender]] = {}
    for c in contenders:
        variant = settings.variants.get(c.strategy)
        if variant is None or name not in variant.parameters:
            series[title_of(c.strategy, c.budget)] = {None: c}
            continue
        others = dict(variant.parameters)
        if (value := others.pop(name)) not in values:
            values.append(value)
        label = " ".join([variant.of, *(f"{key}={each}" for key, each in others.items())])
        series.setdefault(title_of(label, c.budget), {})[values.index(value)] = c
    places: dict[float, str] = {
        at: f"{value:,}" if type(value) is int else str(value) for at, value in enumerate(values)
    }
    return Axis(name, places, series, styles_of(series))


def draw(axis: Axis, wanted: Sequence[Panel]) -> Figure | None:
    everyone = [c for points in axis.series.values() for c in points.values()]
    panels = [panel for panel in wanted if any(panel.figure in c.figures for c in everyone)]
    if not panels or not axis.places:
        return None
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure, places = new_figure(0, 2.6 * rows), sorted(axis.places)
    gap = min((b - a for a, b in pairwise(places)), default=1)
    # Side by side, so that no bar hides another.
    step = min(DODGE * (places[-1] - places[0] + gap), MOST_DODGE * gap / len(axis.series))
    step = step if len(places) > 1 else 0.8 / len(axis.series)
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, title=panel.title)
        for at, (name, points) in enumerate(axis.series.items()):
            shift = (at - (len(axis.series) - 1) / 2) * step
            _draw_series(axes, points, panel.figure, places[0], shift, axis.styles[name])
        named = places[:: -(-len(places) // MAX_TICKS)]
        axes.set_xticks(named, [axis.places[place] for place in named], size=8)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlim=(places[0] - gap / 2, places[-1] + gap / 2))
        axes.set(xlabel=axis.label, ylabel=panel.unit)
        spreads = [c.figures[panel.figure] for c in everyone if panel.figure in c.figures]
        _scale(axes, panel, spreads)
    return figure


def _draw_series(
    axes: Axes,
    points: Mapping[float | None, Contender],
    name: str,
    first: float,
    shift: float,
    style: Style,
) -> None:
    spreads = {at: c.figures[name] for at, c in points.items() if name in c.figures}
    if level := spreads.get(None):
        axes.axhline(level.mean, **style).set_marker("")
        spreads = {first: level}  # A band would cover those of the other lines.
    elif spreads:
        places, means = [(at or 0) + shift for at in spreads], [x.mean for x in spreads.values()]
        axes.plot(places, means, fillstyle="none", markersize=5, clip_on=False, **style)
    for at, spread in spreads.items():
        if spread.interval:
            place = (at or 0) + shift
            axes.plot([place] * 2, spread.interval, marker="_", ms=4, color=style["color"])


def _scale(axes: Axes, panel: Panel, spreads: Sequence[Spread]) -> None:
    if panel.figure.startswith(("enqueue", "fetch")):
        # An interval may reach down to zero, which would squeeze all else into the top.
        floor = min(spread.mean for spread in spreads) / DEEPEST_BAR
        axes.set_yscale("log")
        axes.set_ylim(bottom=max(floor, axes.get_ylim()[0]))
        log_durations(axes)
        return
    least = {_text.duration: 0, _text.figure: 5}.get(panel.show, 1)
    axes.set_ylim(0, max(1.04 * axes.get_ylim()[1], least))
    is_large = panel.show is _text.size and axes.get_ylim()[1] > _text.MIB
    axes.yaxis.set_major_locator(RoundIn(_text.MIB if is_large else 1))
    axes.yaxis.set_major_formatter(ticks(panel.show))
