"""Runs a frozen backbone over each image once, and keeps the features in the site's cache."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fedscan.data.cache import Key
from fedscan.tasks.dataset import CaseDataset

_BATCH = 8


def with_features(shelf: CaseDataset, features_of: Callable[[Tensor], Tensor], backbone: str) -> CaseDataset:
    """`backbone` names its weights, so that features from other weights are never used."""
    keys = [item.sample.part(backbone) for _, item in shelf.items if isinstance(item.sample, Key)]
    held = [survey.cache.get(key) for (survey, _), key in zip(shelf.items, keys, strict=True)]
    missing = [index for index, sample in enumerate(held) if sample is None]
    for start in range(0, len(missing), _BATCH):
        indices = missing[start : start + _BATCH]
        batch = shelf.batch(indices)
        for index, features, label in zip(indices, features_of(batch["image"]), batch["label"], strict=True):
            held[index] = {"features": features.numpy().copy(), "label": label.numpy().copy()}
        shelf.items[0][0].cache.put((keys[index], held[index]) for index in indices)
    return replace(shelf, held=held)
