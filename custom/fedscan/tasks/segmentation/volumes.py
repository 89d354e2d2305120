"""The LightningModule that segments volumes: it trains on patches, and predicts by sliding window."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from numpy.typing import NDArray
from torch import Tensor

from fedscan.artifacts.gallery import Picture
from fedscan.data.balancing import Indices
from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.drawing import png
from fedscan.data.label_maps import class_table, read_volume_labels
from fedscan.data.labels import LabelNames
from fedscan.data.reading import read_volume_for
from fedscan.data.regions import Mask
from fedscan.data.volumes import Volume
from fedscan.data.volumes.planes import three_planes
from fedscan.metrics.estimates import Values
from fedscan.models import takes_any_shape
from fedscan.tasks.base import Rows
from fedscan.tasks.dataset import Batch, CaseDataset, Entry
from fedscan.tasks.segmentation.losses import structure_loss
from fedscan.tasks.segmentation.segmentation import Segmentation
from fedscan.tasks.segmentation.structures import StructureSegmenter, telling_cases
from fedscan.transforms.volume_augmentation import augmented, draw_patch, foreground_places
from fedscan.transforms.volumes import as_input, inverted

OVERLAP, _VALIDATION_OVERLAP = 0.5, 0.1
_WINDOW_VOXELS = 400_000  # In one pass of the network.
_WHOLE_UP_TO = 3  # Patches. A volume that small is quicker in one window than in eight that overlap.
_MOST_LOGITS = 100_000_000  # Held at once.


class VolumeSegmenter(StructureSegmenter):
    """Segmentation of whole volumes, by a 3D network on blocks or a 2D network on slices."""

    scoring_batch = 1

    def forward(self, patches: Tensor, flips: bool = True) -> Tensor:
        """Logits, from normalised patches."""
        return self.mean_logits(patches, flips=flips)

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        volume, codes, table = self._read(case, names)
        data = self.transforms(as_input(volume, codes))
        codes = data["label"].numpy().astype(codes.dtype)
        return {
            "image": data["image"].as_tensor().half().numpy(),
            "codes": codes,
            "table": table,
            "places": foreground_places(codes[0], table[:, :-1]),
            "annotated": self.annotated(names),
        }

    def epoch_of(self, order: Indices, random: np.random.Generator) -> Indices:
        return random.permutation(np.repeat(order, self.study.patches_per_case or 1))

    def training_view(self, sample: Sample, seed: int) -> Sample:
        arrays, shape = [sample["image"], sample["codes"]], self.preprocessing.size.shape
        image, codes = draw_patch(arrays, sample["places"], shape, np.random.default_rng(seed))
        patch = augmented(self.augment_volume, seed, image=image, label=codes)
        masks = np.take(sample["table"].T, patch["label"][0].astype(np.intp), axis=1)
        return {"image": patch["image"], "mask": masks, "annotated": sample["annotated"]}

    def loss(self, batch: Batch) -> Tensor:
        logits, slices = self.logits(batch["image"])[0], self.preprocessing.spatial_dims == 2
        return structure_loss(logits, batch["mask"].float(), batch["annotated"], self.target, slices=slices)

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        """At the planned spacing."""
        answer, is_discrete = self._answer(batch["image"][0].float(), is_final=False)
        found = Segmentation((answer if is_discrete else self.discretise(answer)).numpy(), self.target)
        return [
            self.scores(found, batch["codes"][0, 0].numpy(), batch["table"][0].numpy(), batch["annotated"][0].numpy())
        ]

    def test_step(self, batch: Entry, batch_idx: int) -> Rows:  # type: ignore[override]
        volume, codes, table = self._read(batch.item.case, batch.source.names)
        return [self.scores(self.predict_step([volume])[0], codes, table, self.annotated(batch.source.names))]

    def predict_step(self, batch: Sequence[Volume], batch_idx: int = 0) -> list[Segmentation]:
        """On each volume's own grid. The volumes give up their channels."""
        found = []
        for volume in batch:
            data = self.transforms(as_input(volume))
            answer, is_discrete = self._answer(data["image"].as_tensor(), is_final=True)
            planes = inverted(self.transforms, data, answer, None if is_discrete else self.discretise)
            found.append(Segmentation(planes, self.target))
        return found

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        pictures = []
        for caption, (source, item, _) in telling_cases(dataset, values):
            volume, codes, table = self._read(item.case, source.names)
            image = volume.channels[0]
            drawn = three_planes(
                image, volume.grid, self.predict_step([volume])[0].painted(), self.true_labels(codes, table)
            )
            pictures.append(Picture(caption=caption, file=item.case.image.name, png=png(drawn, 900)))
        return pictures

    def _read(self, case: Case, names: LabelNames) -> tuple[Volume, NDArray[Any], Mask]:
        volume = read_volume_for(case, self.preprocessing)
        labels = read_volume_labels(case, volume)
        return volume, labels.codes, class_table(labels.members, self.target, names.rename)

    @torch.no_grad()
    def _answer(self, image: Tensor, *, is_final: bool) -> tuple[Tensor, bool]:
        """Its logits. Where those would not fit in memory it gives classes instead, a slab at a time, and says so."""
        depth = max(1, _MOST_LOGITS // (self.card.network.outputs * image[0, ..., 0].numel()))
        if depth >= image.shape[3]:
            return self._slide(image, is_final), False
        margin = [*self.preprocessing.size.shape, 0][2] // 4
        parts = []
        for start in range(0, image.shape[3], depth):
            first = max(0, start - margin)
            logits = self._slide(image[..., first : start + depth + margin], is_final)
            parts.append(self.discretise(logits[..., start - first :][..., :depth]))
        return torch.cat(parts, dim=3), True

    def _slide(self, image: Tensor, is_final: bool) -> Tensor:
        patch, is_2d = self.preprocessing.size.shape, self.preprocessing.spatial_dims == 2
        if not is_2d and takes_any_shape(self.card.network) and image[0].numel() <= _WHOLE_UP_TO * math.prod(patch):
            steps = [max(8, math.gcd(side, 2 ** int(math.log2(side / 4)))) for side in patch]
            patch = tuple(
                max(own, step * math.ceil(side / step))
                for own, side, step in zip(patch, image.shape[1:], steps, strict=True)
            )
        logits = sliding_window_inference(
            image.movedim(3, 0) if is_2d else image[None],
            patch,
            max(1, _WINDOW_VOXELS // math.prod(patch)),
            partial(self.eval(), flips=is_final),
            overlap=OVERLAP if is_final else _VALIDATION_OVERLAP,
            mode="gaussian",
            device="cpu",
        )
        assert isinstance(logits, Tensor)
        return logits.movedim(0, 3) if is_2d else logits[0]
