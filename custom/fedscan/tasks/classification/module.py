"""The LightningModule that classifies 2D images."""

import zlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fedscan.artifacts.gallery import Picture
from fedscan.data.balancing import class_weights, positive_weights, smote
from fedscan.data.cache import Sample
from fedscan.data.case import NORMAL, Case
from fedscan.data.drawing import png, with_heat
from fedscan.data.images import read_image
from fedscan.data.index import DatasetIndex
from fedscan.data.labels import LabelNames
from fedscan.data.masks import read_mask
from fedscan.data.patches import patch_around, patch_of_tissue
from fedscan.data.reading import read_picture_for
from fedscan.data.regions import Mask, Pixels, lesion_boxes
from fedscan.metrics.classification import ClassificationMetric
from fedscan.metrics.estimates import Values
from fedscan.metrics.multilabel import MultiLabelMetric, called_labels
from fedscan.metrics.summable import SummableMetric
from fedscan.models import BACKBONE
from fedscan.models._timm_classifier import Pooled
from fedscan.tasks.base import Rows, Task
from fedscan.tasks.classification.features import with_features
from fedscan.tasks.dataset import Batch, CaseDataset
from fedscan.tasks.network_module import to_array
from fedscan.transforms.pictures import packed_mask, unpacked
from fedscan.transforms.volume_augmentation import mirror_axis

_SMOOTHING = 0.03
_MASK_WEIGHT = 1.0


class Classifier(Task):
    """Classification into one of several classes, or into any number of labels."""

    _class_weights: Tensor | None = None

    @property
    def metric_kind(self) -> type[SummableMetric]:  # type: ignore[override]
        return ClassificationMetric if self.target.exclusive else MultiLabelMetric

    @property
    def has_fixed_features(self) -> bool:
        """Whether the head sees only `features`, which no training can change."""
        return self.inference.fixed_features and isinstance(next(self._head.children(), None), Pooled)

    def forward(self, images: Tensor) -> Tensor:
        """Probabilities, from images at the working size. A network that has seen flips is shown both sides."""
        return self._probabilities(self.logits(self._views(images))[0].unflatten(0, (self._view_count, -1)).mean(dim=0))

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        return self._sample_of(*self._read(case), case.labels, has_mask=case.is_marked or case.label == NORMAL)

    def synthetic_sample(self, image: Pixels, mask: Mask, label: str) -> Sample | None:
        return self._sample_of(image, mask, {label}, has_mask=False) if label else None

    def truth_of(self, labels: Collection[str]) -> NDArray[Any]:
        """Its class's index, or a flag for each label."""
        flags = np.array([name in labels for name in self.target.classes], np.float32)
        return np.array(flags.argmax()) if self.target.exclusive else flags

    def dataset(self, indexes: Sequence[DatasetIndex], split: str | None, secret: bytes = b"") -> CaseDataset:
        dataset = super().dataset(indexes, split, secret)
        return with_features(dataset, self.features, self.backbone_checksum()) if self.has_fixed_features else dataset

    def balanced(self, training: CaseDataset) -> CaseDataset:
        if self.study.balance != "smote":
            return training
        everything = training.batch(range(len(training)))
        made_up = smote(everything["features"].numpy(), everything["label"].numpy(), self.study.seed)
        return training.joined_by([{"features": row, "label": np.array(n)} for row, n in zip(*made_up, strict=True)])

    def setup_site(self, site: str, training: CaseDataset) -> None:
        if self.study.balance == "weights":
            truth = np.array([self.truth_of(case.labels) for case in training.cases])
            weights = (
                class_weights(truth, len(self.target.classes)) if self.target.exclusive else positive_weights(truth)
            )
            self._class_weights = torch.from_numpy(weights).to(self.device)

    def augmented_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.augment(unpacked(batch["image"]), unpacked(batch["mask"]) if "mask" in batch else None)[:2]

    def unpack(self, images: Tensor) -> Tensor:
        return unpacked(images)

    def loss(self, batch: Batch) -> Tensor:
        if "features" in batch:
            return self._class_loss(self._decide(batch["features"]), batch["label"])
        images, masks = self.augmented_batch(batch)
        logits, where = self.logits(images)
        loss = self._class_loss(logits, batch["label"])
        if where is None or "mask" not in batch:
            return loss
        errors = functional.binary_cross_entropy_with_logits(
            where, functional.adaptive_avg_pool2d(masks, (where.shape[2], where.shape[3])), reduction="none"
        )
        return loss + _MASK_WEIGHT * (errors.mean(dim=(1, 2, 3)) * batch["has_mask"]).mean()

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        if "features" in batch:
            return self.test_step(batch, batch_idx)
        return _rows(batch, self._probabilities(self.logits(self.standardise(self.unpack(batch["image"])))[0]))

    def test_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        if "features" in batch:
            return _rows(batch, self._probabilities(self._decide(batch["features"]).double()))
        return _rows(batch, self(self.unpack(batch["image"])))

    def predict_step(self, batch: Sequence[Pixels], batch_idx: int = 0) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        """Each image's probabilities, and its Grad-CAM."""
        return list(zip(*self.explain(self.packed_pictures(batch)), strict=True))

    def explained(self, case: Case) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """Its probabilities, and a picture of what counted towards them."""
        image = self._read(case)[0]
        ((probabilities, heat),) = self.predict_step([image])
        return probabilities, with_heat(image, heat)

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        """The surest right answer for each of a few classes, and the surest mistakes."""
        if not len(dataset):
            return []
        cases, probabilities = dataset.cases, values["probabilities"]
        truth = [sorted(case.labels & set(self.target.classes)) for case in cases]
        called = [sorted(called_labels(row, self.target)) for row in probabilities]
        surest_first = np.argsort(-probabilities.max(axis=1)).tolist()
        right = {tuple(truth[index]): index for index in reversed(surest_first) if called[index] == truth[index]}
        chosen = [right[label] for label in sorted(right)][-3:] + [i for i in surest_first if called[i] != truth[i]]
        pictures = []
        for index in chosen[:4]:
            row, drawn = self.explained(cases[index])
            names = (", ".join(each[index]) or "nothing" for each in (truth, called))
            caption = "{}, called {} ({:.2f})".format(*names, row.max()).capitalize()
            pictures.append(
                Picture(
                    caption=caption,
                    file=cases[index].image.name,
                    png=png(drawn, 900 if cases[index].is_volume else 400),
                )
            )
        return pictures

    def explain(self, samples: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
        """Probabilities, and Grad-CAM for the likeliest class.

        Unlike MONAI's `GradCAM`, it shares the prediction's one pass, and goes back only as far as the backbone.
        """
        self.eval()
        with torch.inference_mode(False), torch.no_grad():
            views = self._views(self.unpack(samples))
            maps = self._exact_maps(views) if self.has_fixed_features else self.run_network(views, self._encoder)
            with torch.enable_grad():
                maps.requires_grad_()
                output = self._head(maps) if self.has_fixed_features else self.run_network(maps, self._head)
                logits = (output if isinstance(output, Tensor) else output[0]).float().unflatten(0, (-1, len(samples)))
                probabilities = self._probabilities(logits.detach().double().mean(dim=0))
                lead = logits[0] - logits[0].mean(dim=1, keepdim=True) * self.target.exclusive
                (slopes,) = torch.autograd.grad(lead.gather(1, probabilities.argmax(dim=1, keepdim=True)).sum(), maps)
            space = tuple(range(2, maps.ndim))
            heat = (slopes.float().mean(dim=space, keepdim=True) * maps).sum(dim=1, keepdim=True)[: len(samples)].relu()
            return to_array(probabilities), to_array(heat / heat.amax(dim=space, keepdim=True).clamp(min=1e-12))[:, 0]

    @torch.no_grad()
    def features(self, samples: Tensor) -> Tensor:
        """Each channel's mean."""
        self.eval()
        maps = self._exact_maps(self.standardise(self.unpack(samples)))
        return maps.mean(dim=tuple(range(2, maps.ndim))).cpu()

    def backbone_checksum(self) -> str:
        checksum = 0
        for tensor in self._encoder.state_dict().values():
            checksum = zlib.crc32(to_array(tensor).tobytes(), checksum)
        return f"{self.card.network.name} {checksum:08x}"

    @property
    def _encoder(self) -> nn.Module:
        return self.network.get_submodule(BACKBONE)

    @property
    def _head(self) -> nn.Module:
        return self.network.get_submodule("head")

    @property
    def _view_count(self) -> int:
        return 1 + self.inference.average_flips

    def _exact_maps(self, images: Tensor) -> Tensor:
        """In full precision, so that every machine gets the same features from an image."""
        maps: Tensor = self._encoder(self.on_device(images))
        return maps

    def _decide(self, features: Tensor) -> Tensor:
        logits: Tensor = self._head(features.to(self.device)[..., None, None])
        return logits

    def _views(self, images: Tensor) -> Tensor:
        images, axis = self.standardise(images), 2 + (mirror_axis(self.preprocessing) or 0)
        return torch.cat([images, images.flip(axis)]) if self.inference.average_flips else images

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1) if self.target.exclusive else logits.sigmoid()

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if not self.target.exclusive:
            return functional.binary_cross_entropy_with_logits(logits, labels, pos_weight=self._class_weights)
        errors = functional.cross_entropy(logits, labels, label_smoothing=_SMOOTHING, reduction="none")
        return (errors if self._class_weights is None else errors * self._class_weights[labels]).mean()

    def _sample_of(self, image: Pixels, mask: Mask | None, labels: Collection[str], *, has_mask: bool) -> Sample:
        sample = {"image": self.packed_picture(image), "label": self.truth_of(labels)}
        if self.card.network.attends_to_masks and mask is not None:
            sample |= {"mask": packed_mask(mask, self.preprocessing.size.shape), "has_mask": np.array(has_mask)}
        return sample

    def _read(self, case: Case) -> tuple[Pixels, Mask | None]:
        """The part that is classified, and its mask if that is needed."""
        image, size = read_picture_for(case, self.preprocessing), self.inference.patch_size
        mask = read_mask(case, image.shape[:2]) if size or self.card.network.attends_to_masks else None
        if not size or mask is None or not (mask.any() or case.label == NORMAL):
            return image, mask
        if mask.any():
            patch = patch_around(lesion_boxes(mask)[0], size, mask.shape)
        else:
            patch = patch_of_tissue(image if image.ndim == 2 else read_image(case), size)
        return image[patch.slices], mask[patch.slices]


def _rows(batch: Batch, probabilities: Tensor) -> Rows:
    rows = zip(batch["label"].tolist(), probabilities.cpu().numpy(), strict=True)
    return [{"truth": truth, "probabilities": row} for truth, row in rows]
