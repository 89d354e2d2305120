"""Spreads and paired tests over the folds of a cross-validation."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Spread:
    mean: float
    deviation: float | None
    folds: int


def spread_of(values: Sequence[float]) -> Spread:
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None, len(values))


def paired_p_value(differences: Sequence[float], *, folds: int) -> float | None:
    """Two-sided. Folds share training cases, so the variance takes Nadeau and Bengio's correction."""
    from scipy import special

    if len(differences) < 2:
        return None
    mean, variance = statistics.fmean(differences), statistics.variance(differences)
    if not variance:
        return None if mean else 1.0
    error = math.sqrt(variance * (1 / len(differences) + 1 / (folds - 1)))
    return float(2 * special.stdtr(len(differences) - 1, -abs(mean) / error))
