"""Turns per-case values, which stay at a site, into finished figures with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

_RESAMPLES = 2000
_Z = 1.96


class Estimate(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    value: float
    cases: int
    low: float | None = None
    high: float | None = None


Scores = dict[str, Estimate]
Values = dict[str, NDArray[Any]]  # Each has one entry a case.


@dataclass(frozen=True, slots=True)
class CaseScores:
    """One value a case for each metric. NaN marks a case that a metric does not apply to."""

    values: Values
    groups: Sequence[str]

    def means(self, min_cases: int = 1) -> Scores:
        return {name: Estimate(value=v.mean(), cases=len(v)) for name, v, _ in self._applicable(min_cases)}

    def estimates(self, min_cases: int = 1) -> Scores:
        """Each metric's mean and interval. A figure with fewer than `min_cases` behind it is withheld."""
        return {name: _estimate(values, groups) for name, values, groups in self._applicable(min_cases)}

    def gain_over(self, other: Values, min_cases: int = 1) -> Scores:
        """The paired difference on the same cases."""
        differences = {name: values - other[name] for name, values in self.values.items()}
        applicable = CaseScores(differences, self.groups)._applicable(min_cases)
        return {name: _estimate(values, groups, is_difference=True) for name, values, groups in applicable}

    def _applicable(self, min_cases: int) -> list[tuple[str, NDArray[np.float64], NDArray[np.str_]]]:
        applies = {name: ~np.isnan(values) for name, values in self.values.items()}
        groups = np.array(list(self.groups))
        return [
            (name, self.values[name][keep], groups[keep]) for name, keep in applies.items() if keep.sum() >= min_cases
        ]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Values:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}


def combine(estimates: Sequence[Estimate], *, by_cases: bool, bounds: tuple[float, float] = (0, 1)) -> Estimate:
    """The mean over sites, which are independent, so the two arms of their intervals each add in quadrature."""
    shares = np.array([estimate.cases if by_cases else 1 for estimate in estimates], float)
    shares /= shares.sum()
    values = np.array([estimate.value for estimate in estimates])
    value, cases = float(shares @ values), sum(estimate.cases for estimate in estimates)
    limits = np.array([[estimate.low, estimate.high] for estimate in estimates], float)
    if np.isnan(limits).any():
        return Estimate(value=value, cases=cases)
    below, above = np.linalg.norm(shares[:, None] * (limits - values[:, None]), axis=0)
    return Estimate(value=value, cases=cases, low=max(bounds[0], value - below), high=min(bounds[1], value + above))


def _estimate(values: NDArray[np.float64], groups: NDArray[np.str_], *, is_difference: bool = False) -> Estimate:
    """Resamples whole groups, since one patient's images are not independent."""
    _, membership = np.unique(groups, return_inverse=True)
    sums, sizes = np.bincount(membership, values), np.bincount(membership)
    mean = float(values.mean())
    if len(sizes) < 2:
        return Estimate(value=mean, cases=len(values))
    random = np.random.default_rng(0)
    draws = (random.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    tail = expanded_tail(len(sizes))
    low, high = np.quantile([sums[draw].sum() / sizes[draw].sum() for draw in draws], [tail, 1 - tail])
    if not is_difference and np.isin(values, (0, 1)).all():
        low, high = widened(low, high, mean, len(values))
    return Estimate(value=mean, cases=len(values), low=low, high=high)


def widened(low: float, high: float, share: float, cases: float) -> tuple[float, float]:
    """To hold Wilson's interval for that share. Resampling alone calls 0 in 20 certain."""
    centre = (share * cases + _Z**2 / 2) / (cases + _Z**2)
    arm = _Z * np.sqrt(max(0, cases * share * (1 - share)) + _Z**2 / 4) / (cases + _Z**2)
    return max(0, min(low, centre - arm)), min(1, max(high, centre + arm))


def expanded_tail(groups: int) -> float:
    """Percentile intervals are too narrow with few groups. This is Hesterberg's correction."""
    from scipy import special  # The server only combines estimates, and need not wait for SciPy.

    return float(special.ndtr(np.sqrt(groups / (groups - 1)) * special.stdtrit(groups - 1, 0.025)))
