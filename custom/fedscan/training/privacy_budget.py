"""What DP-SGD's steps cost, by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from fedscan.config.sections import Privacy

# Wide enough for every budget that a study may ask for.
_ORDERS = [1.1, 1.25, 1.5, 2, 2.5, 3, 3.5, *range(4, 16), 18, 22, 28, 36, 48, 64, 96, 160, 320, 640, 1000]


class Steps(NamedTuple):
    noise_multiplier: float
    sampling_rate: float
    number: int


def steps_in_epoch(cases: int, batch_size: int) -> int:
    """Each case joins a step with a chance of one in this."""
    return math.ceil(cases / batch_size)


def epsilon_of(history: Iterable[Steps], delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    if not (costs := [steps.number * _cost_of_a_step(*steps[:2]) for steps in history]):
        return 0
    with warnings.catch_warnings(action="ignore"):
        return float(get_privacy_spent(orders=_ORDERS, rdp=sum(costs), delta=delta)[0])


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


@cache
def _cost_of_a_step(noise_multiplier: float, sampling_rate: float) -> Any:
    from opacus.accountants.analysis.rdp import compute_rdp

    return compute_rdp(q=sampling_rate, noise_multiplier=noise_multiplier, steps=1, orders=_ORDERS)
