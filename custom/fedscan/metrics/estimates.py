"""Turns per-case values, which stay at a site, into finished figures with 95% intervals."""

from collections.abc import Iterator, Mapping, Sequence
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

    def moved_to(self, value: float) -> Estimate:
        """The same interval around another value from 0 to 1."""
        low, high = (end and min(1, max(0, end + value - self.value)) for end in (self.low, self.high))
        return Estimate(value=value, cases=self.cases, low=low, high=high)


Scores = dict[str, Estimate]
Values = dict[str, NDArray[Any]]  # Each has one entry a case.


@dataclass(frozen=True, slots=True)
class CaseScores:
    """One value a case for each metric, or one for each class, whose means are then averaged.

    NaN marks a case that a metric does not apply to.
    """

    values: Values
    groups: Sequence[str]

    def means(self, min_cases: int = 1) -> Scores:
        applicable = self._applicable(min_cases)
        return {name: Estimate(value=np.nanmean(v, axis=0).mean(), cases=len(v)) for name, v, _ in applicable}

    def estimates(self, min_cases: int = 1) -> Scores:
        """Each metric's mean and interval. A figure with fewer than `min_cases` behind it is withheld."""
        return {name: _estimate(values, groups) for name, values, groups in self._applicable(min_cases)}

    def gain_over(self, other: Values, min_cases: int = 1) -> Scores:
        """The paired difference on the same cases."""
        differences = {name: values - other[name] for name, values in self.values.items()}
        applicable = CaseScores(differences, self.groups)._applicable(min_cases)
        return {name: _estimate(values, groups, is_difference=True) for name, values, groups in applicable}

    def _applicable(self, min_cases: int) -> Iterator[tuple[str, NDArray[np.float64], NDArray[np.str_]]]:
        """Each metric as a table of cases by classes, without the classes that too few cases have."""
        for name, values in self.values.items():
            table = values.reshape(len(values), -1)
            table = table[:, np.isfinite(table).sum(axis=0) >= min_cases]
            if (applies := np.isfinite(table).any(axis=1)).any():
                yield name, table[applies], np.array(list(self.groups))[applies]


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
    sums, sizes = (
        np.stack([np.bincount(membership, column) for column in table.T], axis=1)
        for table in (np.nan_to_num(values), np.isfinite(values))
    )
    mean, count = float(np.nanmean(values, axis=0).mean()), len(sizes)
    if count < 2:
        return Estimate(value=mean, cases=len(values))
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    totals = np.array([(sums[draw].sum(axis=0), sizes[draw].sum(axis=0)) for draw in draws])
    tail = expanded_tail(count)
    with np.errstate(invalid="ignore"):  # A draw can miss a rare class.
        low, high = np.quantile(np.nanmean(totals[:, 0] / totals[:, 1], axis=1), [tail, 1 - tail])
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
