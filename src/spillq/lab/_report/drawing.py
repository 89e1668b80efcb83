"""What all of the report's plots share."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from spillq.lab import _text
from spillq.lab._run.model import BASELINE, OPTIMAL

WIDTH = 11  # inches
MARGINS = 1.3  # inches, for the title and the legend
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = {
    "v1": "#D55E00",
    "lazy": "#009E73",
    "v2": "#0072B2",
    "trickle": "#CC79A7",
    BASELINE: "#777777",
    OPTIMAL: "#000000",
}
_MORE_COLOURS = ("#E69F00", "#56B4E9", "#882255", "#999933", "#332288", "#44AA99", "#AA4499")

Style = dict[str, Any]


def styles_of(names: Iterable[str]) -> dict[str, Style]:
    """Lines that lie on each other still differ by their dashes and their markers."""
    more, dashes = cycle(_MORE_COLOURS), cycle(("-", (0, (5, 2)), "-", (0, (5, 1.5, 1, 1.5))))
    return {
        name: {
            "label": "optimal (a lower bound)" if name == OPTIMAL else name,
            "color": _COLOURS.get(name) or next(more),
            "linestyle": ":" if name == OPTIMAL else next(dashes),
            "marker": marker,
        }
        for name, marker in zip(names, cycle("osD^vPX*h<>"), strict=False)
    }


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(max(WIDTH, width), MARGINS + height), layout="constrained")


class RoundIn(MaxNLocator):
    """Ticks that are round numbers of a unit, such as MiB."""

    def __init__(self, unit: int) -> None:
        super().__init__(5, steps=[1, 2, 5, 10])
        self._unit = unit

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        ticks = super().tick_values(vmin / self._unit, vmax / self._unit)
        return [tick * self._unit for tick in ticks]


def ticks(show: Callable[[float], str]) -> FuncFormatter:
    return FuncFormatter(lambda value, _: show(value))


def from_zero(axes: Axes, at_least: float = 0) -> None:
    """Around a line of zeros, matplotlib would show negative and fractional messages."""
    axes.set_ylim(0, max(at_least, axes.get_ylim()[1]))


def log_durations(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(
        LogLocator(subs=(1,) if high > 50 * low else (1, 2, 5), numticks=12)
    )
    axes.yaxis.set_major_formatter(ticks(_text.duration))
    axes.yaxis.set_minor_formatter(NullFormatter())
