"""The LightningModule that classifies whole volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.labels import LabelNames
from fedscan.data.reading import read_volume_for
from fedscan.data.volumes import Volume
from fedscan.data.volumes.planes import three_planes
from fedscan.tasks.classification.module import Classifier
from fedscan.tasks.dataset import Batch
from fedscan.transforms.volume_augmentation import augmented
from fedscan.transforms.volumes import as_input, inverted


class VolumeClassifier(Classifier):
    """Classification of volumes, each resized whole. Its samples are normalised already."""

    scoring_batch = 4

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        image = self.transforms(as_input(read_volume_for(case, self.preprocessing)))["image"]
        return {"image": image.as_tensor().half().numpy(), "label": self.truth_of(case.labels)}

    def training_view(self, sample: Sample, seed: int) -> Sample:
        return sample | augmented(self.augment_volume, seed, image=sample["image"]) if "image" in sample else sample

    def augmented_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch["image"], batch["image"][:, :0]

    def unpack(self, images: Tensor) -> Tensor:
        return images.float()

    def standardise(self, images: Tensor) -> Tensor:
        return images

    def predict_step(self, batch: Sequence[Volume], batch_idx: int = 0) -> list[tuple[NDArray[Any], NDArray[Any]]]:  # type: ignore[override]
        """Each volume's probabilities, and a mask on its grid of where Grad-CAM is above half of its peak."""
        answers = []
        for volume in batch:
            data = self.transforms(as_input(volume))
            (probabilities,), heat = self.explain(data["image"].as_tensor().half()[None])
            grown = functional.interpolate(
                torch.from_numpy(heat)[None], self.preprocessing.size.shape, mode="trilinear"
            )
            hot = inverted(self.transforms, data, grown[0], lambda slab: (slab > 0.5).to(torch.uint8))
            answers.append((probabilities, hot[0]))
        return answers

    def explained(self, case: Case) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        volume = read_volume_for(case, self.preprocessing)
        image = volume.channels[0]
        ((probabilities, hot),) = self.predict_step([volume])
        return probabilities, three_planes(image, volume.grid, hot)
