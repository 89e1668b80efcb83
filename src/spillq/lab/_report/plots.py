"""The report's plots. Each has its own title, conditions and legend, so that it can stand alone."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from spillq.lab import _text
from spillq.lab._report import curves, tables
from spillq.lab._report.summary import Comparison
from spillq.lab._report.time_plots import TimePlots
from spillq.lab._run.model import Settings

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
LINE_LENGTH = 140
MAX_LEGEND = 40


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    svg: bytes


def plots_of(comparison: Comparison, settings: Settings) -> list[Plot]:
    plots = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The text stays text in the SVG, so the browser's fonts decide what can be shown.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, title, caption, figure in _figures(comparison, settings):
            if figure:
                conditions = f"{tables.timing(settings)}, sync={settings.sync}. {caption}"
                _frame(figure, f"{comparison.workload.name}: {title}", conditions)
                plots.append(Plot(name, title, _svg(figure)))
    return plots


def _figures(
    comparison: Comparison, settings: Settings
) -> Iterator[tuple[str, str, str, Figure | None]]:
    over_time, contenders = TimePlots(comparison, settings), comparison.contenders
    first = f"The run with seed {settings.seed}."
    if over_time.staged:
        caption = f"{first} Under v1 and lazy, the head of the queue is at the bottom."
        yield "stages", "The five stages over time", caption, over_time.stages()
    if over_time.contenders:
        caption = f"{first} Each latency is the worst of the calls that were due in a window."
        yield "time", "Latency and backlog over time", caption, over_time.over_time()
    if over_time.latencies:
        caption = f"{settings.repeats} runs pooled." if settings.repeats > 1 else first
        yield "percentiles", "Latency by percentile", caption, over_time.by_percentile()
    caption = f"Means of {settings.repeats} runs, with 95% confidence intervals."
    caption = f"{caption if settings.repeats > 1 else first} Points are set apart sideways."
    peaks = (c.figures.get("peak_backlog_bytes") for c in contenders)
    if peak := max((spread.mean for spread in peaks if spread), default=0):
        caption += f" The backlog peaks at {_text.size(peak)}."
    axis = curves.by_budget(contenders, settings)
    yield (
        "memory",
        "Misses and tail latency against memory",
        caption,
        curves.draw(axis, curves.MAIN),
    )
    yield "cost", "Cost against memory", caption, curves.draw(axis, curves.COSTS)
    for name in dict.fromkeys(x for each in settings.variants.values() for x in each.parameters):
        figure = curves.draw(curves.by_parameter(contenders, settings, name), curves.MAIN)
        yield f"sweep-{name}", f"Misses and tail latency against {name}", caption, figure


def _frame(figure: Figure, title: str, conditions: str) -> None:
    figure.suptitle("\n".join([title, *textwrap.wrap(conditions, LINE_LENGTH)]), size=10)
    entries = {
        label: artist
        for axes in figure.axes
        for artist in (*axes.collections, *axes.lines)
        if not (label := str(artist.get_label())).startswith("_child")
    }
    labels = list(entries)[:MAX_LEGEND]
    columns = max(1, min(len(labels), LINE_LENGTH // (8 + max(map(len, labels), default=0))))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
    handles = [entries[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=3)


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
