"""The LightningModule that finds lesions. Boxes' corners run from 0 to 1, which changes no overlap."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedscan.artifacts.gallery import Picture
from fedscan.artifacts.model import members_of
from fedscan.artifacts.weights import Weights
from fedscan.data.cache import Sample
from fedscan.data.case import NORMAL, Case
from fedscan.data.drawing import png, with_boxes
from fedscan.data.labels import LabelNames
from fedscan.data.masks import read_mask
from fedscan.data.reading import read_picture_for
from fedscan.data.regions import Box, Mask, Pixels, draw_regions, lesion_boxes
from fedscan.metrics.detection import Boxes, DetectionMetric, score_boxes
from fedscan.metrics.estimates import Values
from fedscan.metrics.summable import Array
from fedscan.models._backbone import fold_norms
from fedscan.models._repvgg import fuse_units
from fedscan.tasks.base import Rows, Task
from fedscan.tasks.dataset import Batch, CaseDataset
from fedscan.tasks.detection.losses import detection_loss
from fedscan.tasks.detection.merging import merge_boxes
from fedscan.transforms.pictures import unpacked

_STRIDES = (8, 16, 32)
_SPECK = 0.01  # A piece of a mask this small beside its largest is a slip of the pen.
_WORTH_DRAWING = 0.3


class Detector(Task):
    """Detection of lesions in 2D images, with a class for each box."""

    metric_kind = DetectionMetric
    background = NORMAL
    ensemble: Sequence[nn.Module] = ()  # If there are any, these answer in the network's place.

    def forward(self, images: Tensor, flips: bool = True) -> tuple[Tensor, Tensor]:
        """Corners and class probabilities, as (image, view, point, …). A view is one network on one side."""
        images, views = self.standardise(images), []
        for network in self.ensemble or [self.network]:
            views.append(self._decoded(images, network))
            if flips and self.inference.average_flips:
                corners, logits = self._decoded(images.flip(3), network)
                x0, y0, x1, y1 = corners.unbind(2)
                views.append((torch.stack([1 - x1, y0, 1 - x0, y1], dim=2), logits))
        corners, logits = (torch.stack(part, dim=1) for part in zip(*views, strict=True))
        return corners.clamp(0, 1), logits.sigmoid()

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        image, classes = read_picture_for(case, self.preprocessing), self.target.classes
        rows, columns = image.shape[:2]
        lesions = _lesions(case, read_mask(case, (rows, columns)))
        boxes = [[*np.divide(box, (columns, rows) * 2), classes.index(name) if name else 0] for box, name in lesions]
        label = classes.index(case.label) if case.label in classes else boxes[0][4] if boxes else -1
        return {
            "image": self.packed_picture(image),
            "boxes": np.array(boxes or [[0] * 5], np.float32),
            "label": np.array(label),
        }

    def loss(self, batch: Batch) -> Tensor:
        augmented = self.augment(unpacked(batch["image"]))
        corners, logits = self._decoded(augmented.images, self.network)
        return detection_loss(
            logits,
            corners,
            _grid(self.card.network.image_size, self.device)[0],
            augmented.boxes(batch["boxes"][..., :4]),
            batch["boxes"][..., 4].long(),
            box_loss=getattr(self.network, "box_loss", "giou"),
            cell=_STRIDES[0] / self.card.network.image_size,
        )

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        return self._scores(batch, flips=False)

    def test_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        return self._scores(batch, flips=True)

    def _scores(self, batch: Batch, *, flips: bool) -> Rows:
        answers = zip(self._found(batch["image"], flips=flips), batch["boxes"].numpy(), batch["label"], strict=True)
        return [
            score_boxes(found, _true_boxes(boxes), label=int(label), classes=len(self.target.classes))
            for found, boxes, label in answers
        ]

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        if not len(dataset):
            return []
        has_lesion, is_found = values["lesions"].sum(axis=1) > 0, values["hits"][:, 0, 0] > 0
        order = np.argsort(-values["scores"][:, 0])
        found, missed, normal = (
            order[kind[order]].tolist() for kind in (is_found, has_lesion & ~is_found, ~has_lesion)
        )
        chosen = {
            "The surest find": found[:1],
            "A middling find": found[len(found) // 2 :][:1],
            "A miss": missed[:1],
            "The surest box on a normal image": normal[:1],
        }
        return [self._picture(caption, dataset, index) for caption, indices in chosen.items() for index in indices]

    def predict_step(self, batch: Sequence[Pixels], batch_idx: int = 0) -> list[Boxes]:
        """In each image's own pixels."""
        return [
            Boxes(found.corners * (image.shape[1::-1] * 2), found.classes, found.scores)
            for found, image in zip(self._found(self.packed_pictures(batch), flips=True), batch, strict=True)
        ]

    def captioned(self, found: Boxes) -> list[tuple[Box, str]]:
        """The boxes that are sure enough to draw."""
        return [
            (Box(*map(round, corners)), f"{self.target.classes[kind]} {score:.2f}")
            for corners, kind, score in zip(found.corners, found.classes, found.scores, strict=True)
            if score >= _WORTH_DRAWING
        ]

    def deploy(self, weights: Weights) -> None:
        """The task's own network stays in its training form."""
        networks = []
        for member in members_of(weights):
            super().deploy(member)
            networks.append(network := copy.deepcopy(self.network).eval())
            fuse_units(network)
            fold_norms(network)
        self.ensemble = networks

    @torch.no_grad()
    def _found(self, images: Tensor, *, flips: bool) -> list[Boxes]:
        corners, probabilities = self.eval()(unpacked(images), flips)
        # A blank image, such as a volume's last slice, is like nothing that the network has seen.
        is_shown = images.numpy().any(axis=(1, 2, 3), keepdims=True)
        return list(map(merge_boxes, corners.cpu().numpy(), probabilities.cpu().numpy() * is_shown, strict=True))

    def _decoded(self, images: Tensor, network: nn.Module) -> tuple[Tensor, Tensor]:
        logits, distances = self.run_network(images, network)
        points, cells = _grid(self.card.network.image_size, self.device)
        before, after = (distances.float() * cells).chunk(2, dim=2)
        return torch.cat([points - before, points + after], dim=2), logits.float()

    def _picture(self, caption: str, dataset: CaseDataset, index: int) -> Picture:
        case = dataset.cases[index]
        image = read_picture_for(case, self.preprocessing)
        truth = _true_boxes(dataset.batch([index])["boxes"][0].numpy()).corners * (image.shape[1::-1] * 2)
        drawn = with_boxes(image, self.captioned(*self.predict_step([image])), [Box(*map(round, box)) for box in truth])
        return Picture(caption=caption, file=case.image.name, png=png(drawn, 400))


def _grid(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each cell's centre and its size, row by row and level by level."""
    counts = [size // stride for stride in _STRIDES]
    centres = [(torch.arange(count, device=device) + 0.5) / count for count in counts]
    points = torch.cat([torch.stack(torch.meshgrid(line, line, indexing="xy"), 2).flatten(0, 1) for line in centres])
    return points, torch.cat([points.new_full((count**2, 1), 1 / count) for count in counts])


def _lesions(case: Case, mask: Mask) -> Iterator[tuple[Box, str]]:
    """From its regions or its mask. A labelled image with neither is one lesion, as a whole."""
    if case.regions and not case.masks:
        for region in case.regions:
            if pieces := lesion_boxes(draw_regions([region], mask.shape)):
                x0, y0, x1, y1 = zip(*pieces, strict=True)
                yield Box(min(x0), min(y0), max(x1), max(y1)), region.label or case.label
    elif case.masks:
        boxes = lesion_boxes(mask)
        yield from ((box, case.label) for box in boxes if box.area >= _SPECK * boxes[0].area)
    elif case.label != NORMAL:
        yield Box(0, 0, mask.shape[1], mask.shape[0]), case.label


def _true_boxes(padded: Array) -> Boxes:
    boxes = padded[padded[:, 2] > 0]
    return Boxes(boxes[:, :4], boxes[:, 4].astype(int), np.ones(len(boxes)))
