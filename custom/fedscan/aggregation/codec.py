"""Weighted averaging as a sum of whole numbers, which is exact in any order and can be encrypted.

A site weights its values and writes them as vectors of small digits. Anyone can add the sites' vectors, and a
site turns the sum into the average. Each tensor has a rule:

- A matrix takes one digit a value, on a scale set by the last average, which every site knows.
- Vectors (biases, BatchNorm statistics) and tensors that were zero can change size abruptly, so they take three.
- Counters and flags take three too, and their average is rounded back to their own type.

A value that outgrows its scale is carried into a further vector, as in long addition. Nothing wraps or is clipped.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from fedscan.artifacts.weights import Weights
from fedscan.errors import RunError

DIGIT_BITS = 23  # Sign included. The sum of every site's digits fits too.
MAX_VECTORS = 6
_FULL_SCALE = 2 ** (DIGIT_BITS - 1) - 1
_FINE = 1000  # Stands in the place of an exponent for a tensor of three digits a value.
_FINE_DIGITS = 3
_PRECISION_BUDGET = 128  # Every site rounding the same way then costs 128/2 steps of 2^-20 of a peak: 6e-5.
_FINE_STEPS = 2.0**44
_TALLIES = 2  # The weight and the seal, ahead of the site flags and the exponents.

Digits = NDArray[np.int32]


class UpdateSchema(BaseModel):
    """All that is public about an update. Updates can be added only if theirs are equal."""

    model_config = ConfigDict(frozen=True)

    purpose: str
    sites: tuple[str, ...]
    weight_unit: int
    tensors: tuple[tuple[str, tuple[int, ...], str], ...]  # Name, shape and type.


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodingParams:
    """What all the sites must agree on for their updates to add up."""

    purpose: str = ""
    sites: Sequence[str]
    weight_unit: int
    last_peaks: Mapping[str, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Average:
    weights: Weights
    total_weight: int
    contributors: tuple[str, ...]


def weight_unit(site_weights: Sequence[int]) -> int:
    """Large enough that the heaviest site's values fit its digits, unless that would cost precision."""
    return min(len(site_weights) * max(site_weights), _PRECISION_BUDGET * sum(site_weights) // len(site_weights))


def peaks(weights: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """Each tensor's largest magnitude. The last average's peaks set the scales of the next."""
    return {name: _peak(tensor) for name, tensor in weights.items()}


def encode(weights: Weights, terms: EncodingParams, *, site: str, weight: int) -> tuple[UpdateSchema, list[Digits]]:
    described = tuple((name, weights[name].shape, weights[name].dtype.name) for name in sorted(weights))
    layout = UpdateSchema(
        purpose=terms.purpose, sites=tuple(terms.sites), weight_unit=terms.weight_unit, tensors=described
    )
    base = _base(layout)
    exponents = [_exponent(weights[name], terms.last_peaks.get(name, 0)) for name, _, _ in described]
    fine, coarse = [], []
    for (name, _, _), exponent in zip(described, exponents, strict=True):
        if not math.isfinite(peak := _peak(weights[name])):
            raise RunError(f"its update is not finite ({name} holds NaN or infinity). Lower the learning rate.")
        factor = weight * _steps(exponent) / layout.weight_unit
        if exponent == _FINE:
            fine.append(np.rint(weights[name].ravel() * np.float64(factor)))
        else:
            coarse.append((weights[name].ravel(), factor, peak * factor))
    flags = [name == site for name in layout.sites]
    header = np.array([weight, _seal(layout, exponents), *flags, *exponents], np.float64)
    spread = np.stack(_digits(np.concatenate([header, *fine]), base, count=_FINE_DIGITS), axis=1).ravel()
    return layout, _write_vectors([(spread, 1.0, _peak(spread)), *coarse], base)


def decode(layout: UpdateSchema, vectors: Sequence[Digits]) -> Average:
    """The average that a sum of encoded updates stands for. The vectors may have been padded with zeros."""
    base, sites = _base(layout), len(layout.sites)
    total = vectors[0] if len(vectors) == 1 else _number(vectors, base)
    sizes = [math.prod(shape) for _, shape, _ in layout.tensors]
    header_size = _TALLIES + sites + len(sizes)

    def fine_values(start: int, size: int) -> NDArray[np.float64]:
        return _number(total[start * _FINE_DIGITS : (start + size) * _FINE_DIGITS].reshape(-1, _FINE_DIGITS).T, base)

    header = fine_values(0, header_size)
    weight, seal = header[:_TALLIES]
    flags = header[_TALLIES : _TALLIES + sites]
    contributors = tuple(name for name, flag in zip(layout.sites, flags, strict=True) if flag)
    exponents = (header[_TALLIES + sites :] / max(1, len(contributors))).astype(int).tolist()
    if weight <= 0 or not np.isin(flags, (0, 1)).all() or seal != len(contributors) * _seal(layout, exponents):
        raise RunError("the sum is damaged, holds an update twice, or mixes updates made on different scales.")
    weights: Weights = {}
    fine_start = header_size
    start = _FINE_DIGITS * (header_size + sum(size for size, e in zip(sizes, exponents, strict=True) if e == _FINE))
    for (name, shape, dtype), size, exponent in zip(layout.tensors, sizes, exponents, strict=True):
        factor = layout.weight_unit / (weight * _steps(exponent))
        if exponent == _FINE:
            mean, fine_start = fine_values(fine_start, size) * factor, fine_start + size
        else:
            mean, start = np.multiply(total[start : start + size], factor, dtype=np.float32), start + size
        weights[name] = (
            (mean if np.dtype(dtype).kind == "f" else np.rint(mean)).astype(dtype, copy=False).reshape(shape)
        )
    return Average(weights=weights, total_weight=int(weight), contributors=contributors)


def _write_vectors(pieces: list[tuple[NDArray[Any], float, float]], base: int) -> list[Digits]:
    """Lays pieces end to end. Each is its values, their factor, and the peak of their product."""
    vectors = [np.zeros(sum(len(values) for values, _, _ in pieces), np.int32)]
    start = 0
    for values, factor, peak in pieces:
        if peak < base // 2 - 1 and values.dtype == np.float32:  # The usual case: one digit, and no float64.
            digits = [np.rint(values * np.float32(factor))]
        else:
            digits = _digits(np.rint(values * np.float64(factor)), base)
        vectors += [np.zeros_like(vectors[0]) for _ in range(len(digits) - len(vectors))]
        for vector, digit in zip(vectors, digits, strict=False):
            vector[start : start + len(values)] = digit
        start += len(values)
    return vectors


def _peak(tensor: NDArray[Any]) -> float:
    return max(float(tensor.max(initial=0)), -float(tensor.min(initial=0)))


def _base(layout: UpdateSchema) -> int:
    """Digits run from -base/2 to base/2, so that the sites together stay within full scale."""
    return _FULL_SCALE // len(layout.sites) * 2


def _exponent(tensor: NDArray[Any], last_peak: float) -> int:
    if tensor.ndim < 2 or tensor.dtype != np.float32 or last_peak < 2**-20:
        return _FINE
    return math.ceil(math.log2(last_peak)) + 1  # Room to double.


def _steps(exponent: int) -> float:
    return _FINE_STEPS if exponent == _FINE else 2.0 ** (DIGIT_BITS - 1 - exponent)


def _seal(layout: UpdateSchema, exponents: Sequence[int]) -> int:
    return zlib.crc32(f"{layout.model_dump_json()}{list(exponents)}".encode())


def _digits(values: NDArray[np.float64], base: int, count: int | None = None) -> list[NDArray[np.float64]]:
    """Signed digits, lowest first: as many as the values need, or `count`, of which the last may be oversized."""
    digits: list[NDArray[np.float64]] = []
    while len(digits) + 1 < count if count else _peak(values) > base // 2:
        if len(digits) + 1 >= MAX_VECTORS:
            raise RunError("its update has grown beyond any sensible size. Lower the learning rate.")
        low = np.fmod(values, base)
        low -= base * np.rint(low / base)
        digits.append(low)
        values = np.rint((values - low) / base)
    return [*digits, values]


def _number(digits: Any, base: int) -> NDArray[np.float64]:
    number = np.zeros(len(digits[0]))
    for digit in digits[::-1]:
        number = number * base + digit
    return number
