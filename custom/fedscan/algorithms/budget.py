"""What DP-SGD's steps cost, by Opacus's Rényi accountant."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fedscan.config.sections import Privacy

_ORDERS = [*(1 + tenth / 10 for tenth in range(1, 100, 2)), *range(11, 64), 96, 128, 256, 512, 1024]


class Steps(NamedTuple):
    noise_multiplier: float
    sampling_rate: float
    number: int


def steps_in_epoch(cases: int, batch_size: int) -> int:
    """Each case joins a step with a chance of one in this."""
    return math.ceil(cases / batch_size)


def epsilon_of(history: Iterable[Steps], delta: float) -> float:
    from opacus.accountants import RDPAccountant

    merged = Counter[tuple[float, float]]()
    for steps in history:
        merged[steps.noise_multiplier, steps.sampling_rate] += steps.number
    accountant = RDPAccountant()
    accountant.history = [(*kind, number) for kind, number in merged.items()]
    with warnings.catch_warnings(action="ignore"):
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


def noise_for(privacy: Privacy, sampling_rate: float, steps: int) -> float:
    """The least noise at which those steps fit the budget."""
    from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings(action="ignore"):
        return float(
            get_noise_multiplier(
                target_epsilon=privacy.epsilon,
                target_delta=privacy.delta,
                sample_rate=sampling_rate,
                steps=steps,
                epsilon_tolerance=privacy.epsilon / 100,
                alphas=_ORDERS,
            )
        )
