"""How sure a mean is, and whether two means differ, by Student's t over the repeats."""

import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.95


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the confidence interval of their mean."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit  # It is slow to load, and single runs do not need it.

    return float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * _standard_error(values)


def p_value(differences: Sequence[float]) -> float | None:
    """Of a paired, two-sided test of whether their mean is zero."""
    if len(differences) < 2:
        return None
    from scipy.special import stdtr

    mean, error = statistics.fmean(differences), _standard_error(differences)
    if error == 0:
        return float(mean == 0)
    return 2 * float(stdtr(len(differences) - 1, -abs(mean) / error))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusts them for having been picked from among each other."""
    ranked = sorted((p, at) for at, p in enumerate(p_values) if p is not None)
    adjusted, highest = list(p_values), 0.0
    for rank, (p, at) in enumerate(ranked):
        adjusted[at] = highest = max(highest, min(1, p * (len(ranked) - rank)))
    return adjusted


def fewest_for(percentile: float) -> int:
    """With fewer samples than this, even the highest may well lie below the true percentile.

    So its confidence interval, whatever the distribution, has no upper end.
    """
    return math.ceil(math.log((1 - CONFIDENCE) / 2, percentile / 100))


def _standard_error(values: Sequence[float]) -> float:
    return statistics.stdev(values) / math.sqrt(len(values))
