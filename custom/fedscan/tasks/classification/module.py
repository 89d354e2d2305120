"""The Lightning module that classifies images."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedscan.artifacts.gallery import Picture
from fedscan.data.balancing import class_weights, smote
from fedscan.data.case import NORMAL, Case, UnusableFile
from fedscan.data.drawing import png, with_heat
from fedscan.data.examine import Sample
from fedscan.data.images import read_case, read_image
from fedscan.data.patches import patch_around, patch_of_tissue
from fedscan.data.regions import Mask, Pixels, lesion_boxes
from fedscan.metrics.classification import ClassificationMetric
from fedscan.metrics.estimates import Values
from fedscan.models._timm_classifier import Pooled
from fedscan.tasks.base import Rows, Task, to_array
from fedscan.tasks.classification.features import with_features
from fedscan.tasks.dataset import Batch, CaseDataset, shrunk, shrunk_batch, shrunk_mask, unpacked
from fedscan.transforms.augmentation import augment, standardise

_SMOOTHING = 0.03
_MASK_WEIGHT = 1.0
_LARGEST_READY_CUT = 3  # In patch sizes.


class Classifier(Task):
    tallier_kind = ClassificationMetric
    _class_weights: Tensor | None = None

    @property
    def recipe(self) -> str:
        study = self.study
        settings = study.image_size, study.labels, study.colour, study.classification.patch_size, self._learns_masks
        return f"classes {settings}"

    @property
    def has_fixed_features(self) -> bool:
        """Whether the head sees only `features`, which no training can change."""
        return self.study.caches_features and isinstance(next(self._head.children(), None), Pooled)

    def forward(self, images: Tensor) -> Tensor:
        """Probabilities, from images at the working size. A network that has seen flips is shown both sides."""
        return self._mean_of_views(self.logits(self._views(images))[0])

    def prepare(self, case: Case, image: Pixels, mask: Mask) -> Sample:
        if not case.label:
            raise UnusableFile(case.image, "has no label", "Add one.")
        image, mask = self._scored_part(case, image, mask)
        return self.sample_of(image, mask, case.label, has_mask=case.is_marked or case.label == NORMAL)

    def sample_of(self, image: Pixels, mask: Mask, label: str, *, has_mask: bool = False) -> Sample:
        sample: Sample = {
            "image": shrunk(image, self.study.image_size),
            "label": np.array(self.study.labels.index(label)),
        }
        if self._learns_masks:
            sample |= {"mask": shrunk_mask(mask, self.study.image_size), "has_mask": np.array(has_mask)}
        return sample

    def shelve(self, shelf: CaseDataset) -> CaseDataset:
        return with_features(shelf, self.features, self.backbone_checksum()) if self.has_fixed_features else shelf

    def balanced(self, shelf: CaseDataset) -> CaseDataset:
        if self.study.balance != "smote":
            return shelf
        everything = shelf.batch(range(len(shelf)))
        made_up = smote(everything["features"].numpy(), everything["label"].numpy(), self.study.seed)
        return shelf.joined_by(
            [{"features": row, "label": np.array(label)} for row, label in zip(*made_up, strict=True)]
        )

    def meet(self, site: str, training: CaseDataset) -> None:
        if self.study.balance == "weights":
            labels = np.array([self.study.labels.index(case.label) for case in training.cases])
            self._class_weights = torch.from_numpy(class_weights(labels, len(self.study.labels))).to(self.device)

    def loss(self, batch: Batch) -> Tensor:
        if "features" in batch:
            return self._class_loss(self._decide(batch["features"]), batch["label"])
        images, masks, _ = augment(
            unpacked(batch["image"]), self.study.augmentation, unpacked(batch["mask"]) if "mask" in batch else None
        )
        logits, where = self.logits(images)
        loss = self._class_loss(logits, batch["label"])
        if where is None or "mask" not in batch:
            return loss
        errors = functional.binary_cross_entropy_with_logits(
            where, functional.adaptive_avg_pool2d(masks, (where.shape[2], where.shape[3])), reduction="none"
        )
        return loss + _MASK_WEIGHT * (errors.mean(dim=(1, 2, 3)) * batch["has_mask"]).mean()

    def score_samples(self, batch: Batch, final: bool) -> Rows:
        if "features" in batch:
            probabilities = self._decide(batch["features"]).double().softmax(dim=1)
        else:
            images = unpacked(batch["image"])
            probabilities = self(images) if final else self.logits(standardise(images))[0].softmax(dim=1)
        rows = zip(batch["label"].tolist(), probabilities.cpu().numpy(), strict=True)
        return [{"truth": truth, "probabilities": row} for truth, row in rows]

    def illustrate(self, shelf: CaseDataset, values: Values) -> list[Picture]:
        """The surest right answer for each of a few classes, and the surest mistakes."""
        if not len(shelf):
            return []
        labels, truth, probabilities = self.study.labels, values["truth"].astype(int), values["probabilities"]
        called, surest_first = probabilities.argmax(axis=1), np.argsort(-probabilities.max(axis=1)).tolist()
        right = {truth[index]: index for index in reversed(surest_first) if called[index] == truth[index]}
        chosen = [right[label] for label in sorted(right)][-3:] + [i for i in surest_first if called[i] != truth[i]]
        cases = [shelf.cases[index] for index in chosen[:4]]
        images = [self._scored_part(case, *read_case(case))[0] for case in cases]
        return [
            Picture(
                caption=f"{case.label.capitalize()}, called {labels[row.argmax()]} ({row.max():.2f})",
                file=case.image.name,
                png=png(with_heat(image, heat), 400),
            )
            for case, image, row, heat in zip(cases, images, *self.explain(images), strict=True)
        ]

    def explain(self, images: Sequence[Pixels]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Probabilities, and Grad-CAM for the likeliest class. Gradients go only as far back as the backbone."""
        self.eval()
        batch = unpacked(shrunk_batch(images, self.study.image_size))
        with torch.no_grad():
            views = self._views(batch)
            maps = self._exact_maps(views) if self.has_fixed_features else self.run_network(views, self._encoder)
        with torch.enable_grad():
            maps.requires_grad_()
            output = self._head(maps) if self.has_fixed_features else self.run_network(maps, self._head)
            logits = (output if isinstance(output, Tensor) else output[0]).float()
            probabilities = self._mean_of_views(logits.detach().double())
            straight = logits[: len(images)]
            lead = (straight - straight.mean(dim=1, keepdim=True)).gather(1, probabilities.argmax(dim=1, keepdim=True))
            (slopes,) = torch.autograd.grad(lead.sum(), maps)
        heat = (slopes.float().mean(dim=(2, 3), keepdim=True) * maps.detach()).sum(dim=1)[: len(images)].relu()
        return to_array(probabilities), to_array(heat / heat.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12))

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """Each channel's mean, from packed images."""
        self.eval()
        return self._exact_maps(standardise(unpacked(images))).mean(dim=(2, 3)).cpu()

    def backbone_checksum(self) -> str:
        checksum = 0
        for tensor in self._encoder.state_dict().values():
            checksum = zlib.crc32(to_array(tensor).tobytes(), checksum)
        return f"{self.study.model.name} {checksum:08x}"

    @property
    def _encoder(self) -> nn.Module:
        return self.network.get_submodule("encoder")

    @property
    def _head(self) -> nn.Module:
        return self.network.get_submodule("head")

    @property
    def _learns_masks(self) -> bool:
        return self.study.model.head == "attention"

    def _exact_maps(self, images: Tensor) -> Tensor:
        """In full precision, so that every machine gets the same features from an image."""
        maps: Tensor = self._encoder(images.to(self.device, memory_format=torch.channels_last))
        return maps

    def _decide(self, features: Tensor) -> Tensor:
        logits: Tensor = self._head(features.to(self.device)[..., None, None])
        return logits

    def _views(self, images: Tensor) -> Tensor:
        images = standardise(images)
        return images if self.study.augmentation == "none" else torch.cat([images, images.flip(3)])

    def _mean_of_views(self, logits: Tensor) -> Tensor:
        return logits.unflatten(0, (1 if self.study.augmentation == "none" else 2, -1)).mean(dim=0).softmax(dim=1)

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        errors = functional.cross_entropy(logits, labels, label_smoothing=_SMOOTHING, reduction="none")
        return (errors if self._class_weights is None else errors * self._class_weights[labels]).mean()

    def _scored_part(self, case: Case, grey: Pixels, mask: Mask) -> tuple[Pixels, Mask]:
        image, size = read_image(case, colour=True) if self.study.colour else grey, self.study.classification.patch_size
        if size and mask.any():
            patch = patch_around(lesion_boxes(mask)[0], size, mask.shape)
        elif size and case.label == NORMAL:
            patch = patch_of_tissue(grey, size)
        elif size and max(mask.shape) > _LARGEST_READY_CUT * size:
            raise UnusableFile(case.image, "has no mask to cut a patch around", "Add one, or supply the patch itself.")
        else:
            return image, mask
        return image[patch.slices], mask[patch.slices]
