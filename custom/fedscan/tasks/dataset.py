"""A set of prepared cases, handed out in batches."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedscan.data.case import Case
from fedscan.data.examine import IndexedCase, Sample
from fedscan.data.index import DatasetIndex
from fedscan.data.regions import Mask, Pixels, resized

Batch = dict[str, Tensor]
_LEVELS = 2**16 - 1  # Images are kept as 16-bit integers.
_SCORING_BATCH = 16


@dataclass(frozen=True)
class CaseDataset:
    """Samples stay on disk, so that memory does not grow with the data."""

    items: Sequence[tuple[DatasetIndex, IndexedCase]]
    held: Sequence[Sample] = ()  # Small stand-ins for the items' samples, such as features.
    made_up: Sequence[Sample] = ()  # Numbered after the real ones. Only training ever has any.
    secret: bytes = b""  # A deployed site's own, since its images may be public.

    @classmethod
    def of(cls, surveys: Sequence[DatasetIndex], split: str | None, secret: bytes = b"") -> "CaseDataset":
        items = [(survey, item) for survey in surveys for item in survey.usable if split in (None, item.case.split)]
        return cls(items, secret=secret)

    @property
    def resampling_seed(self) -> int:
        """From the cases' pixels and the secret, so that it repeats here and no other party can work it out."""
        fingerprints = "".join(item.fingerprint for _, item in self.items)
        return int.from_bytes(hashlib.sha256(self.secret + fingerprints.encode()).digest())

    @property
    def cases(self) -> list[Case]:
        return [item.case for _, item in self.items]

    @cached_property
    def kinds(self) -> NDArray[Any]:
        return np.array([item.kind for _, item in self.items])

    def __len__(self) -> int:
        return len(self.items)

    def joined_by(self, made_up: Sequence[Sample]) -> "CaseDataset":
        return replace(self, made_up=made_up)

    def batch(self, indices: Sequence[int]) -> Batch:
        return collate([self._sample(index) for index in indices])

    def batches(self) -> Iterator[Batch]:
        for start in range(0, len(self), _SCORING_BATCH):
            yield self.batch(range(start, min(start + _SCORING_BATCH, len(self))))

    def _sample(self, index: int) -> Sample:
        if index >= len(self):
            return self.made_up[index - len(self)]
        survey, item = self.items[index]
        return self.held[index] if self.held else survey.sample(item)


def collate(samples: Sequence[Sample]) -> Batch:
    """Lists of unequal length, such as boxes, are padded with zeros."""
    batch = {}
    for name in samples[0]:
        arrays = [sample[name] for sample in samples]
        if len({array.shape for array in arrays}) == 1:
            batch[name] = torch.from_numpy(np.stack(arrays))
        else:
            batch[name] = pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True)
    return batch


def shrunk(image: Pixels, size: int) -> NDArray[np.uint16]:
    """An image as every network gets it: square, with channels first, and spread over the whole range."""
    small = resized(image, (size, size))
    return packed((small - small.min()) / (np.ptp(small) or 1))


def shrunk_batch(images: Sequence[Pixels], size: int) -> Tensor:
    return torch.from_numpy(np.stack([shrunk(image, size) for image in images]))


def shrunk_mask(mask: Mask, size: int) -> NDArray[np.uint16]:
    return packed(resized(mask, (size, size)))


def packed(values: Pixels) -> NDArray[np.uint16]:
    """From 0 to 1, with any channels last."""
    return np.rint(np.atleast_3d(values).transpose(2, 0, 1) * _LEVELS).astype(np.uint16, order="C")


def unpacked(images: Tensor) -> Tensor:
    return images.float() / _LEVELS
