"""How long to train: under half an hour of two cores in all, or more where every site has a GPU."""

import math

from fedscan.planning.pooling import PooledSummary

# Costs are seconds of one core. They are constants, so that no plan depends on how busy a machine is.
_BUDGET = 1800
_GPU_FACTOR = 30
_FP32_FACTOR = 0.4  # A processor without bf16 takes up to four times as long over a step.
PIXEL_COST, VOXEL_COST = 2e-6, 1.3e-6  # Of a training step, in the default 2D and 3D networks.
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_EPOCHS = 10, 60, 200
_FEWEST_STEPS = 8  # At a usual site in a round.
_MOST_OVERHEAD = 0.5  # Of a round's training.


def budget(data: PooledSummary) -> float:
    return _BUDGET * (_GPU_FACTOR if data.has_gpus else 1 if data.has_bf16 else _FP32_FACTOR)


def length(data: PooledSummary, *, epoch_cost: float, round_cost: float, steps: float) -> dict[str, int]:
    """`round_cost` is of validating and encrypting, and `steps` are a usual site's in an epoch."""
    epochs = max(math.ceil(_FEWEST_STEPS / math.ceil(steps)), round(round_cost / _MOST_OVERHEAD / epoch_cost), 1)
    epochs = max(epochs, int(min(budget(data) / epoch_cost, _MOST_EPOCHS) / _MOST_ROUNDS))
    epochs = min(epochs, _MOST_EPOCHS // _FEWEST_ROUNDS)
    rounds = min(budget(data) / (epochs * epoch_cost + round_cost), _MOST_ROUNDS, _MOST_EPOCHS / epochs)
    return {"rounds": max(_FEWEST_ROUNDS, int(rounds)), "epochs": epochs}
