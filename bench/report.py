"""The table that ends a run."""

import os
import platform
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from bench.engines import ENGINES

Round = dict[str, Any]  # the parameters of one round, and the figures that it recorded

CELL_WIDTH = 14


@dataclass(frozen=True)
class Line:
    work: str
    figures: str
    result: str = ""
    target: str = ""
    met: bool | None = None

    def cells(self) -> tuple[str, ...]:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return self.work, self.figures, self.result, self.target, verdict


def select(rounds: Sequence[Round], figure: str, **parameters: object) -> list[Any]:
    """The figure from each of the rounds that had these parameters."""
    return [each[figure] for each in rounds if parameters.items() <= each.items()]


def with_spread(values: Sequence[float], style: str, unit: str = "") -> str:
    middle = median(values)
    text = f"{middle:{style}}{unit}"
    if len(values) == 1 or middle == 0:
        return text
    return f"{text} ±{(max(values) - min(values)) / 2 / middle:.0%}"


def ratios_by_turn(rounds: Sequence[Round], figure: str, above: Round, below: Round) -> list[float]:
    """The figure with the parameters `above` over that with those `below`, within each round."""
    return [
        numerator / denominator
        for turn in sorted(set(select(rounds, "turn")))
        for numerator in select(rounds, figure, turn=turn, **above)
        for denominator in select(rounds, figure, turn=turn, **below)
    ]


def in_thousands(rates: Sequence[float]) -> str:
    if not rates:
        return "-"
    return with_spread([rate / 1000 for rate in rates], ",.0f" if median(rates) >= 1e5 else ".1f")


def compare(
    title: str, rates: Sequence[float], plain: Sequence[float], target: float | None
) -> Iterator[Line]:
    """Two rates, round by round."""
    if rates and len(rates) == len(plain):
        shares = [ours / theirs for ours, theirs in zip(rates, plain, strict=True)]
        figures = map(in_thousands, (rates, plain))
        result = with_spread(shares, ".2f", "x")
        verdict = () if target is None else (f"≥ {target}x", median(shares) >= target)
        yield Line(title, " against ".join(figures), result, *verdict)


def side_by_side(cells: Sequence[str]) -> str:
    return "".join(cell.ljust(CELL_WIDTH) for cell in cells)


def in_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def render(lines: Sequence[Line]) -> Iterator[str]:
    heading = ("Work", side_by_side(list(ENGINES)), "Result", "Target", "")
    yield from in_columns([heading, *(line.cells() for line in lines)])
    yield ""
    yield "Medians, ± half the range of the rounds. Rates are thousands of messages a second."
    yield "A ratio is the median of the ratios within each round."


def describe_machine(directory: Path) -> Iterator[str]:
    yield (
        f"{_processor()}, {os.cpu_count()} cores, {platform.system()} {platform.release()}, "
        f"{_file_system(directory)}, load {os.getloadavg()[0]:.1f}"
    )
    packages = ", ".join(f"{name} {version(name)}" for name in ("spillq", "lmdb", "rocksdict"))
    yield f"Python {platform.python_version()}, {packages}, SQLite {sqlite3.sqlite_version}"


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _file_system(directory: Path) -> str:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    kinds = {Path(mount[1]): mount[2] for mount in mounts}
    place = directory.resolve()
    return next((kinds[each] for each in (place, *place.parents) if each in kinds), "unknown")
