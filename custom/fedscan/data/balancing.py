"""Evens out the classes of training cases. Validation and test cases never come here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_REPEATS = 5  # Three images of a class are not made a hundred.
_NEIGHBOURS = 5

Indices = NDArray[np.intp]


def draw_epoch(
    labels: NDArray[Any], balance: str, fewest: int, random: np.random.Generator, *, background: object = None
) -> Indices:
    """One epoch's cases, shuffled. Undersampling draws afresh each time, and keeps `fewest` of a class if it can."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels) if label != background]
    if balance not in ("oversample", "undersample") or not classes:
        return random.permutation(len(labels))
    sizes = np.array([len(members) for members in classes])
    if balance == "oversample":
        wanted = np.minimum(sizes.max(), _MOST_REPEATS * sizes)
    else:
        wanted = np.minimum(sizes, max(fewest, int(sizes.min())))
    drawn = [np.resize(random.permutation(members), count) for members, count in zip(classes, wanted, strict=True)]
    return random.permutation(np.concatenate([*drawn, np.flatnonzero(labels == background)]))


def smote(features: NDArray[Any], labels: NDArray[Any], seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Only the made-up rows. A class with one case has nothing to mix it with."""
    from imblearn.over_sampling import SMOTE

    names, sizes = np.unique(labels, return_counts=True)
    made_up = [(features[:0], labels[:0])]
    for name, size in zip(names.tolist(), sizes.tolist(), strict=True):
        if 1 < size < sizes.max():
            sampler = SMOTE(
                sampling_strategy={name: sizes.max()}, k_neighbors=min(_NEIGHBOURS, size - 1), random_state=seed
            )
            made_up.append(tuple(part[len(labels) :] for part in sampler.fit_resample(features, labels)))
    return np.concatenate([rows for rows, _ in made_up]), np.concatenate([names for _, names in made_up])


def class_weights(labels: NDArray[Any], classes: int) -> NDArray[np.float32]:
    """They make each class that is present count alike, and average 1 over the cases."""
    sizes = np.bincount(labels, minlength=classes)
    weights = np.minimum(sizes.max() / sizes.clip(1), _MOST_REPEATS**2)
    return np.asarray(weights / (weights @ sizes) * len(labels), np.float32)


def positive_weights(flags: NDArray[Any]) -> NDArray[np.float32]:
    """For each of several labels, the weight that makes its cases count as much as the rest."""
    positives = flags.sum(axis=0)
    return np.asarray(((len(flags) - positives) / positives.clip(1)).clip(1, _MOST_REPEATS**2), np.float32)
