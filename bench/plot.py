"""The README's plot, from the rounds of `bench_cycles`."""

from statistics import median

import matplotlib as mpl
from matplotlib.figure import Figure

from bench.engines import ENGINES
from bench.report import select

PANELS = {
    "calls_backlog": "256 B, a call per step, with a backlog",
    "batches_backlog": "256 B, synced batches, with a backlog",
    "large": "64 KiB, synced batches",
    "always_threads": "Synced enqueues, 16 threads",
}
OURS, THEIRS = "#1f6feb", "#9aa4af"


def draw(rounds, path):
    """A bar is the median of the rounds, and its whisker their range."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    rounds = [each | {"work": each["work"].name} for each in rounds]
    for axes, (work, title) in zip(figure.subplots(2, 2).flat, PANELS.items(), strict=True):
        for row, engine in enumerate(ENGINES):
            rates = [rate / 1000 for rate in select(rounds, "rate", work=work, engine=engine)]
            middle = median(rates)
            axes.barh(row, middle, color=OURS if engine == "spillq" else THEIRS)
            axes.hlines(row, min(rates), max(rates), color="black", linewidth=0.8)
            label = f"{middle:,.0f}" if middle >= 100 else f"{middle:.1f}"
            axes.annotate(label, (max(rates), row), (4, 0), textcoords="offset points", va="center")
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set(yticks=range(len(ENGINES)), yticklabels=ENGINES, xticks=[])
        axes.margins(x=0.15)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Thousands of messages a second: median and range", fontsize="small")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "spillq"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
