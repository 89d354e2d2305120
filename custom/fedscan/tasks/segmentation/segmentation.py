"""A predicted segmentation of any number of classes, in few bytes a voxel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedscan.config.target import Target
from fedscan.data.label_maps import count_values, slabs
from fedscan.data.regions import Mask

_BYTE = 256


def discretise(logits: Tensor, target: Target) -> Tensor:
    """(Class, ...) logits as planes of bytes: one of class indices, or else a bit for each class."""
    if target.has_background_logit:
        return logits.max(dim=0, keepdim=True).indices.to(torch.uint8)
    return torch.from_numpy(np.packbits((logits > 0).numpy(), axis=0, bitorder="little"))


@dataclass(frozen=True)
class Segmentation:
    """What `discretise` gives, with the target that says what it means."""

    planes: NDArray[np.uint8]
    target: Target

    @cached_property
    def _tables(self) -> Mask:
        """For each plane and byte, the classes that it holds."""
        classes, values = np.arange(len(self.target.classes)), np.arange(_BYTE)[:, None]
        if self.target.has_background_logit:
            return (values == classes + 1)[None]
        return np.stack(
            [(values >> classes % 8 & 1).astype(bool) & (classes // 8 == n) for n in range(len(self.planes))]
        )

    def mask_of(self, index: int) -> Mask:
        plane = 0 if self.target.has_background_logit else index // 8
        return self._tables[plane, :, index][self.planes[plane]]

    def sizes(self) -> list[int]:
        """Each class's pixels or voxels."""
        counts = (count_values(plane).items() for plane in self.planes)
        totals = sum((n * table[byte] for table, each in zip(self._tables, counts, strict=True) for byte, n in each), 0)
        return (totals + np.zeros(len(self.target.classes), int)).tolist()

    def painted(self) -> NDArray[Any]:
        """One label map, with each class's number. Where classes overlap, the later one shows."""
        numbers = np.array(self.target.numbers, np.min_scalar_type(max(self.target.numbers)))
        painted = np.zeros_like(self.planes[0], numbers.dtype)
        for plane, table in zip(self.planes, self._tables, strict=True):
            last = numbers[table.shape[1] - 1 - table[:, ::-1].argmax(axis=1)] * table.any(axis=1)
            for into, values in slabs(painted, plane):
                np.copyto(into, last[values], where=values > 0)
        return painted

    def overlap_with(self, codes: NDArray[Any], table: Mask) -> tuple[NDArray[np.int64], ...]:
        """Each class's true, marked and shared voxels, from a label map and its `class_table`."""
        truth, is_scored = table[:, :-1], ~table[:, -1]
        marked, shared = np.zeros((2, truth.shape[1]), np.int64)
        for plane, predicted in zip(self.planes, self._tables, strict=True):
            joint = np.zeros((len(table), _BYTE), np.int64)
            for true, called in slabs(codes, plane):
                joint += np.bincount((true.astype(np.int32) * _BYTE + called).ravel("K"), minlength=joint.size).reshape(
                    joint.shape
                )
            by_code = joint @ predicted
            marked += by_code[is_scored].sum(axis=0)
            shared += (by_code * truth).sum(axis=0)
        return joint.sum(axis=1) @ truth, marked, shared
