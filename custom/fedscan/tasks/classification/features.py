"""Runs a frozen backbone over each image once, and keeps the features in the site's cache."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from fedscan.tasks.dataset import CaseDataset

_BATCH = 8


def with_features(dataset: CaseDataset, features_of: Callable[[Tensor], Tensor], backbone: str) -> CaseDataset:
    """`backbone` names its weights, so that features from other weights are never used."""
    keys = [entry.key.part(backbone) for entry in dataset.entries]
    held: list[Any] = [entry.source.cache.get_sample(key) for entry, key in zip(dataset.entries, keys, strict=True)]
    missing = [index for index, sample in enumerate(held) if sample is None]
    for start in range(0, len(missing), _BATCH):
        indices = missing[start : start + _BATCH]
        batch = dataset.batch(indices)
        for index, features, label in zip(indices, features_of(batch["image"]), batch["label"], strict=True):
            held[index] = {"features": features.numpy().copy(), "label": label.numpy().copy()}
        dataset.entries[0].source.cache.put_samples((keys[index], held[index]) for index in indices)
    return replace(dataset, features=held)
