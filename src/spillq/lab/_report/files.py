"""What a comparison leaves in its directory."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from spillq.lab._report import html_page, tidy
from spillq.lab._report.plots import plots_of
from spillq.lab._report.summary import Comparison
from spillq.lab._run.model import Results

REPORT = "report.html"
_PLOT = re.compile(r"stages|time|percentiles|memory|cost|sweep-\w+")


def as_document(results: Results, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    summary = [
        {
            "workload": comparison.workload.name,
            "strategy": contender.strategy,
            "budget": contender.budget,
            "figures": contender.figures,
        }
        for comparison in comparisons
        for contender in comparison.contenders
    ]
    document: dict[str, Any] = msgspec.to_builtins(results)
    differences = tidy.differences(comparisons)
    return document | {"summary": msgspec.to_builtins(summary), "differences": differences}


def write(directory: Path, results: Results, comparisons: Sequence[Comparison]) -> None:
    document = as_document(results, comparisons)
    (directory / "results.json").write_bytes(msgspec.json.encode(document) + b"\n")
    _write_csv(directory / "results.csv", results)
    sections = [(each, plots_of(each, results.settings)) for each in comparisons]
    for number, (comparison, plots) in enumerate(sections, 1):
        stem = re.sub(r"[^A-Za-z0-9]+", "-", comparison.workload.name)[:60].strip("-")
        # Left by an earlier comparison, they would pass for this one's.
        for path in directory.glob(f"{number}-{stem}-*.svg"):
            if _PLOT.fullmatch(path.stem.removeprefix(f"{number}-{stem}-")):
                path.unlink()
        for plot in plots:
            (directory / f"{number}-{stem}-{plot.name}.svg").write_bytes(plot.svg)
    (directory / REPORT).write_text(html_page.page(results, sections), "utf-8")


def _write_csv(path: Path, results: Results) -> None:
    """One row for each run, with the configuration and the machine in each."""
    settings = results.settings
    definitions = {each.name: msgspec.json.encode(each).decode() for each in results.workloads}
    shared = {
        "sync": settings.sync,
        "cold": settings.cold,
        "virtual": settings.virtual,
        "disk": settings.disk and msgspec.json.encode(settings.disk).decode(),
        "commit": results.provenance.commit,
        "trace": settings.trace and msgspec.json.encode(settings.trace).decode(),
        "started": results.started,
        "command": results.command,
    } | {f"machine_{name}": value for name, value in results.machine.items()}
    runs = tidy.runs(results)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow([*runs[0], "strategy_sha256", "workload_definition", *shared])
        for run in runs:
            own = results.provenance.strategies[run["strategy"]], definitions[run["workload"]]
            rows.writerow(map(_inert, [*run.values(), *own, *shared.values()]))


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from taking text for a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
