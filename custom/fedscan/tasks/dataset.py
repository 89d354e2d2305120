"""Prepared cases as a torch Dataset."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from fedscan.data.cache import Key, Sample
from fedscan.data.case import Case, DataIssue, UnusableFile
from fedscan.data.decoding import IndexedCase
from fedscan.data.index import DatasetIndex
from fedscan.data.labels import LabelNames
from fedscan.errors import DataError

Batch = dict[str, Tensor]


class Entry(NamedTuple):
    """One case of a dataset, and where its prepared sample is."""

    source: DatasetIndex
    item: IndexedCase
    key: Key


class Draw(NamedTuple):
    """A request for one training view of a sample. Its seed decides it, whichever worker serves it."""

    number: int
    seed: int


@dataclass(frozen=True, eq=False)
class CaseDataset(Dataset[Sample]):
    """Samples stay in the cache on disk, so that memory does not grow with the data."""

    entries: Sequence[Entry]
    view: Callable[[Sample, int], Sample] = lambda sample, seed: sample  # Such as a random patch.
    features: Sequence[Sample] = ()  # Small stand-ins for the entries' samples.
    synthetic: Sequence[Sample] = ()  # Numbered after the real ones. Only training ever has any.
    secret: bytes = b""  # A deployed site's own, since its images may be public.

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int | Draw) -> Sample:
        if isinstance(index, Draw):
            return self.view(self[index.number], index.seed)
        if index >= len(self):
            return self.synthetic[index - len(self)]
        source, item, key = self.entries[index]
        if (sample := self.features[index] if self.features else source.cache.get_sample(key)) is None:
            raise DataError(f"{item.case.image}: changed, or left the cache, during the run. Resume the run.")
        return sample

    @property
    def cases(self) -> list[Case]:
        return [entry.item.case for entry in self.entries]

    @cached_property
    def kinds(self) -> NDArray[Any]:
        return np.array([entry.item.kind for entry in self.entries])

    @property
    def resampling_seed(self) -> int:
        """From the cases' pixels and the secret, so that it repeats here and no other party can work it out."""
        fingerprints = "".join(entry.item.fingerprint for entry in self.entries)
        return int.from_bytes(hashlib.sha256(self.secret + fingerprints.encode()).digest())

    def joined_by(self, synthetic: Sequence[Sample]) -> Self:
        return replace(self, synthetic=synthetic)

    def batch(self, indices: Sequence[int]) -> Batch:
        return collate([self[index] for index in indices])

    def in_order(self, batch_size: int) -> list[range]:
        return [range(start, min(start + batch_size, len(self))) for start in range(0, len(self), batch_size)]

    def batches(self, batch_size: int = 16) -> Iterator[Batch]:
        return map(self.batch, self.in_order(batch_size))


def prepared(
    index: DatasetIndex, split: str | None, recipe: str, prepare: Callable[[Case, LabelNames], Sample]
) -> list[Entry]:
    """That split's cases, once the cache holds a sample of each under the recipe."""
    items, names = [item for item in index.usable if split in (None, item.case.split)], index.names
    recipe = f"{recipe} {names.dataset.label_map} {names.cohort.label_map} {names.unannotated}"
    keys = [Key.of_case(recipe, item.case) for item in items]

    def store(number: int, _: Key) -> bool | DataIssue:
        try:
            index.cache.put_samples([(keys[number], prepare(items[number].case, names))])
        except UnusableFile as error:
            return error.issue
        return True

    def crashed(number: int) -> bool | DataIssue:
        return DataIssue(file=items[number].case.image, cause="crashes its decoder", fix="Copy or export it again.")

    # Volumes are large and use torch, and frames share one open file.
    is_serial = any(item.case.is_volume or item.case.frame is not None for item in items)
    stored = index.cache.recall(
        range(len(items)), [key.part("stored") for key in keys], store, crashed, bool | DataIssue, serially=is_serial
    )
    if issues := [result for result in stored if isinstance(result, DataIssue)]:
        raise DataError(str(issues[0]))
    return [Entry(index, item, key) for item, key in zip(items, keys, strict=True)]


def collate(samples: Sequence[Sample]) -> Batch:
    """Lists of unequal length, such as boxes, are padded with zeros."""
    batch = {}
    for name in samples[0] if samples else ():
        arrays = [sample[name] for sample in samples]
        if len({array.shape for array in arrays}) == 1:
            batch[name] = torch.from_numpy(np.stack(arrays))
        else:
            batch[name] = pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True)
    return batch
