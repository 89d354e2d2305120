"""Scores that are not means over cases, such as AUC and AP, as functions of counts that sites can add.

Counts come in two parts. `exact` has fine bins, and gives each figure. `draws` has coarse bins: its first row is the
cases as they are, and each further row a resampling of the site's patients. Added across sites, the rows are a
bootstrap of the whole federation, and give the intervals.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedscan.config.target import Target
from fedscan.metrics.estimates import Estimate, Scores, Values, expanded_tail, widened

FINE_BINS, COARSE_BINS = 4096, 64
_DRAWS = 400
_WIDEST = np.arcsinh(20.0)  # Of a logit.

Array = NDArray[Any]
Counts = dict[str, Array]  # The first axis of each is the draw.
Threshold = float | tuple[float, ...] | None  # For the positive classes together, or for each label of several.


class MetricSamples(NamedTuple):
    """One score in every resampling."""

    values: Array  # One a draw. NaN where it has no meaning.
    cases: Array
    is_share: bool = False


class Curve(BaseModel):
    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]


class Summary(BaseModel):
    """Finished figures of one model, on every site's test cases together."""

    scores: Scores = {}
    curves: dict[str, Curve] = {}
    confusion: list[list[Estimate]] = []  # True classes down, and predicted ones across.
    threshold: Threshold = None


@dataclass(frozen=True)
class SummableMetric(ABC):
    """Scores that follow from counts, so that the sites' counts can be added first."""

    target: Target
    strata: tuple[str, ...] = ()
    threshold: Threshold = None
    has_threshold: ClassVar[bool] = False

    def choose_threshold(self, validation: Counts) -> Threshold:
        return None

    @abstractmethod
    def count(self, values: Values, weights: Array, bins: int) -> Counts:
        """`weights` says how often each case is in each draw."""

    @abstractmethod
    def figures(self, counts: Counts) -> dict[str, MetricSamples]: ...

    @abstractmethod
    def curves(self, counts: Counts, min_cases: int) -> dict[str, tuple[Array, Array]]:
        """Each one's x values, and its y values in every draw."""

    def scores(self, counts: Counts, min_cases: int = 1, *, less: Counts | None = None) -> Scores:
        """With `less`, each figure's paired difference from another model's on the same cases."""
        scores = {}
        for stratum in ("", *(f"@{name}" for name in self.strata)):
            exact, draws = (self._figures(counts, less, f"{part}{stratum}/") for part in ("exact", "draws"))
            for name, figure in exact.items():
                if np.isfinite(figure.values[0]) and figure.cases[0] >= min_cases:
                    scores[name + stratum] = _estimate(figure, draws.get(name), int(counts["groups"][0]), bool(less))
        return scores

    def summary(self, counts: Counts, min_cases: int) -> Summary:
        summary = Summary(scores=self.scores(counts, min_cases), threshold=self.threshold)
        if not (summary.scores and (draws := part_of(counts, "draws/"))):
            return summary
        groups = int(counts["groups"][0])
        with np.errstate(all="ignore"):
            exact, drawn = (self.curves(part, min_cases) for part in (part_of(counts, "exact/"), draws))
        for name, (x, y) in exact.items():
            low, high = _interval(y[0], drawn[name][1], groups)
            if (known := np.isfinite(x + y[0] + low)).any():
                points = {"x": x, "y": y[0], "low": low.clip(0, 1), "high": high.clip(0, 1)}
                summary.curves[name] = Curve(**{key: held[known].round(4).tolist() for key, held in points.items()})
        if (cells := draws.get("confusion")) is not None:
            low, high = _interval(cells[0], cells, groups)
            summary.confusion = [
                [Estimate(value=n, cases=round(row[0].sum()), low=a, high=b) for n, a, b in zip(*row, strict=True)]
                for row in zip(cells[0], low, high, strict=True)
            ]
        return summary

    def _figures(self, counts: Counts, less: Counts | None, part: str) -> dict[str, MetricSamples]:
        if not (chosen := part_of(counts, part)):
            return {}
        with np.errstate(all="ignore"):
            figures = self.figures(chosen)
        if less is None:
            return figures
        others = self._figures(less, None, part)
        return {name: ours._replace(values=ours.values - others[name].values) for name, ours in figures.items()}


@dataclass(frozen=True, slots=True)
class CaseCounts:
    """A model's answers on a site's cases. They stay there."""

    values: Values
    groups: Sequence[str]
    strata: Sequence[str]
    metric: SummableMetric
    seed: int  # Of the resamplings. Whoever knows it can solve a sum of them for each patient's score.

    def means(self, min_cases: int = 1) -> Scores:
        return self.metric.scores(self.counts(draws=False), min_cases)

    def estimates(self, min_cases: int = 1) -> Scores:
        return self.metric.scores(self.counts(), min_cases)

    def gain_over(self, other: Values, min_cases: int = 1) -> Scores:
        theirs = CaseCounts(other, self.groups, self.strata, self.metric, self.seed).counts()
        return self.metric.scores(self.counts(), min_cases, less=theirs)

    def counts(self, *, draws: bool = True) -> Counts:
        names, membership = np.unique(np.array(self.groups, str), return_inverse=True)
        weights = {"exact": (np.ones((1, len(membership))), FINE_BINS)}
        if draws:
            random = np.random.default_rng(self.seed)  # The same for every model.
            picked = random.multinomial(len(names), np.full(len(names) or 1, 1 / (len(names) or 1)), _DRAWS)
            weights["draws"] = np.vstack([np.ones(len(membership)), picked[:, membership]]), COARSE_BINS
        strata = np.array(self.strata, str)
        subsets = {"": np.ones(len(strata))} | {f"@{name}": strata == name for name in self.metric.strata}
        return {"groups": np.array([len(names)], float)} | {
            f"{part}{stratum}/{name}": counted
            for part, (weight, bins) in weights.items()
            for stratum, is_in in subsets.items()
            for name, counted in self.metric.count(self.values, weight * is_in, bins).items()
        }


def part_of(counts: Counts, prefix: str) -> Counts:
    return {name.removeprefix(prefix): counted for name, counted in counts.items() if name.startswith(prefix)}


def bin_of(probability: Array, bins: int) -> Array:
    """Bins are finest near one half, and still tell 0.9999 from 0.99999."""
    clipped = np.clip(probability, 1e-12, 1 - 1e-12)
    place = (np.arcsinh(np.log(clipped / (1 - clipped))) / _WIDEST + 1) / 2
    return np.asarray((place * bins).astype(int).clip(0, bins - 1))


def edge_of(index: int, bins: int) -> float:
    """The lowest probability in that bin."""
    return float(1 / (1 + np.exp(-np.sinh((2 * index / bins - 1) * _WIDEST))))


def spread(weights: Array, shape: tuple[int, ...], cases: Array, *cell: Array, amounts: Any = 1.0) -> Array:
    """Adds each amount to its cell, as often as its case is in each draw. The indices broadcast."""
    from scipy import sparse

    cases, amounts, *places = (np.ravel(array) for array in np.broadcast_arrays(cases, amounts, *cell))
    cells = np.ravel_multi_index([place.astype(int) for place in places], shape)
    table = sparse.csr_array((amounts.astype(float), (cases, cells)), (weights.shape[1], int(np.prod(shape))))
    return np.asarray(weights @ table).reshape(len(weights), *shape)


def mean_of_known(values: Array) -> Array:
    """Over the last axis, without its NaNs."""
    return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1))


def _interval(value: Array, draws: Array, groups: int) -> tuple[Array, Array]:
    """The draws' spread about their first row, laid around the exact value."""
    tail = expanded_tail(max(2, groups))
    with warnings.catch_warnings(action="ignore"):  # Of a point that no draw has.
        low, high = np.nanquantile(draws[1:] - draws[0], [tail, 1 - tail], axis=0)
    return value + np.minimum(low, 0), value + np.maximum(high, 0)


def _estimate(exact: MetricSamples, drawn: MetricSamples | None, groups: int, is_difference: bool) -> Estimate:
    value, cases = float(exact.values[0]), round(exact.cases[0])
    low, high = map(float, _interval(exact.values[0], drawn.values, groups)) if drawn and groups > 1 else (np.nan,) * 2
    if np.isnan(low):
        return Estimate(value=value, cases=cases)
    if not is_difference:
        low, high = widened(low, high, value, cases) if exact.is_share or low == high else (max(0, low), min(1, high))
    return Estimate(value=value, cases=cases, low=low, high=high)
