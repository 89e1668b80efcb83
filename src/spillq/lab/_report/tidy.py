"""A comparison as tables with one observation in each row, and the same keys in all rows."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from spillq.lab._report.summary import Comparison
from spillq.lab._run.model import STAGES, Results, Settings

Rows = list[dict[str, Any]]


def _names(settings: Settings, workload: str, strategy: str, budget: int | None) -> dict[str, Any]:
    """Each swept parameter has a column."""
    swept = dict.fromkeys(f"sweep_{x}" for v in settings.variants.values() for x in v.parameters)
    if variant := settings.variants.get(strategy):
        swept |= {f"sweep_{name}": value for name, value in variant.parameters.items()}
    return {"workload": workload, "strategy": strategy, "budget": budget} | swept


def runs(results: Results) -> Rows:
    figures = dict.fromkeys(sorted({name for run in results.runs for name in run.figures}))
    return [
        _names(results.settings, run.workload, run.strategy, run.budget)
        | {"repeat": run.repeat, "seed": run.seed, "error": run.error}
        | figures
        | run.figures
        for run in results.runs
    ]


def summary(results: Results, comparisons: Sequence[Comparison]) -> Rows:
    return [
        _names(results.settings, comparison.workload.name, c.strategy, c.budget)
        | {"figure": name, "runs": len(c.runs), "mean": spread.mean}
        | dict(zip(("low", "high"), spread.interval or (None, None), strict=True))
        | {"too_few_calls": c.has_too_few_calls_for(name)}
        for comparison in comparisons
        for c in comparison.contenders
        for name, spread in c.figures.items()
    ]


def differences(comparisons: Sequence[Comparison]) -> Rows:
    return [
        {"workload": comparison.workload.name, "budget": ranking.budget, "figure": ranking.figure}
        | asdict(pair)
        | {"significant": pair.significant}
        for comparison in comparisons
        for ranking in comparison.rankings
        for pair in ranking.pairs
    ]


def samples(results: Results) -> Rows:
    rows = []
    for run in results.runs:
        names = _names(results.settings, run.workload, run.strategy, run.budget)
        for sample in run.samples:
            fields = asdict(sample)
            stages = zip(STAGES, fields.pop("stages") or (None,) * len(STAGES), strict=True)
            rows.append(names | {"repeat": run.repeat} | fields | dict(stages))
    return rows
