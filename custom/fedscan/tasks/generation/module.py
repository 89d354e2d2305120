"""The LightningModule of the shared generator. Its images run from -1 to 1, and a second channel is the mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedscan.artifacts.gallery import Picture
from fedscan.artifacts.weights import Weights
from fedscan.data.balancing import Indices, class_weights
from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.drawing import grid, overlay, png
from fedscan.data.duplicates import thumbnail
from fedscan.data.images import read_picture, to_8_bits
from fedscan.data.labels import LabelNames
from fedscan.data.masks import read_mask
from fedscan.data.regions import Pixels, resized
from fedscan.metrics.estimates import CaseScores, Values
from fedscan.metrics.generation import copying, frechet_distance
from fedscan.models.shared_generator import NOISE, SharedGenerator
from fedscan.tasks.base import Rows, Task
from fedscan.tasks.dataset import Batch, CaseDataset
from fedscan.tasks.generation.losses import AdversarialLoss
from fedscan.tasks.hardware import mixed_precision
from fedscan.tasks.network_module import to_array
from fedscan.transforms.pictures import packed, packed_mask, unpacked

_PRESENT = "present"  # In an update: which site it is from. In an average: each site's share of it.
_MEASURED, _FOR_ICA, _AT_ONCE = 500, 128, 100


class GanModule(Task):
    """A conditional GAN with one generator for all sites, and a discriminator and an embedding for each."""

    is_validated = False
    betas = (0.0, 0.99)
    network: SharedGenerator

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        """Grey levels keep their meaning where the file gives them one: in a window, or in 8 bits."""
        picture, shape = read_picture(case), self.preprocessing.size.shape
        image = np.asarray(picture.values, np.float32)
        low, high = picture.window or ((0, 255) if picture.values.dtype == np.uint8 else (image.min(), image.max()))
        channels = [packed(((resized(image, shape) - low) / (high - low)).clip(0, 1)[None])]
        if self.inference.draws_masks:
            channels.append(packed_mask(read_mask(case, image.shape), shape))
        return {"image": np.concatenate(channels), "label": np.array(self._class_of(case.label))}

    def setup_site(self, site: str, training: CaseDataset) -> None:
        self._site, self._training = self.study.sites.index(site), training
        classes, count = np.array([self._class_of(case.label) for case in training.cases]), len(self.target.classes) + 1
        self._part(self._site).class_shares.copy_(
            torch.from_numpy(np.bincount(classes, minlength=count) / len(classes))
        )
        self._class_weights = torch.from_numpy(class_weights(classes, count)).to(self.device)

    def epoch_of(self, order: Indices, random: np.random.Generator) -> Indices:
        """Every site takes the same number of steps."""
        wanted = self.study.generation.steps * self.study.batch_size
        return np.concatenate([random.permutation(order) for _ in range(wanted // len(order) + 1)])[:wanted]

    def on_train_start(self) -> None:
        self._losses = AdversarialLoss(self.network, self.study, self._site, self._class_weights)
        if self.study.generation.ica:
            batch = self._training.batch(torch.randint(len(self._training), (_FOR_ICA,)).tolist())
            self._losses.select_features(_centred(batch["image"].to(self.device)), batch["label"].to(self.device))

    def loss(self, batch: Batch) -> Tensor:
        """The generator's. The discriminators' comes from the same pass, and `backward` takes both."""
        with mixed_precision(self.inference.precision, self.device):
            loss, self._discriminator_loss = self._losses.losses(_centred(batch["image"]), batch["label"])
        return loss

    def backward(self, loss: Tensor, *_: Any, **__: Any) -> None:
        judges = [p for name, p in self.network.named_parameters() if "discriminator" in name or "attention" in name]
        self._discriminator_loss.backward(inputs=judges, retain_graph=True)
        loss.backward(inputs=[*self.network.generator.parameters(), self._part(self._site).embedding])

    def frozen_layers(self) -> list[nn.Module]:
        return list(self.network.encoder.modules())

    def update(self) -> Weights:
        """A site's own parts are not averaged, so it sends zeros in the other sites' places."""
        is_whole = self.study.generation.share == "generator"
        sent = ("generator.", "sites.") if is_whole else ("sites.",)
        return {_PRESENT: np.eye(len(self.study.sites), dtype=np.float32)[self._site]} | {
            name: tensor if _owner(name) in (None, self._site) else np.zeros_like(tensor)
            for name, tensor in self.local_weights().items()
            if name.startswith(sent) and (is_whole or "discriminator" not in name)
        }

    def scales_after(self, last_peaks: Mapping[str, float]) -> Mapping[str, float]:
        """In an average, a part that one site owns is diluted by the others' zeros."""
        return {name: peak * len(self.study.sites) for name, peak in last_peaks.items()}

    def take_in(self, average: Weights) -> None:
        shares = dict(enumerate(average.get(_PRESENT, ()))) | {None: 1}
        owned = {name: shares[_owner(name)] for name in average if name != _PRESENT}
        super().take_in({name: average[name] / share for name, share in owned.items() if share})

    def local_weights(self) -> Weights:
        return self.weights(trained_only=True)

    @torch.no_grad()
    def draw(self, site: int, count: int, *, seed: int, label: str | None = None) -> tuple[Pixels, list[str]]:
        """Images from 0 to 1 as (N, channel, H, W), and their labels. By default, classes come as at that site."""
        random, part = torch.Generator().manual_seed(seed), self._part(site)
        shares = part.class_shares.cpu() if label is None else torch.eye(len(part.class_shares))[self._class_of(label)]
        classes = shares.multinomial(count, replacement=True, generator=random)
        noise = torch.randn(count, NOISE, generator=random)
        pieces = zip(noise.to(self.device).split(_AT_ONCE), classes.to(self.device).split(_AT_ONCE), strict=True)
        images = torch.cat([self.network.generator(z, part.embedding, kinds) for z, kinds in pieces])
        return to_array((images + 1) / 2), [(*self.target.classes, "")[kind] for kind in classes.tolist()]

    def class_shares(self, site: int) -> dict[str, float]:
        return dict(zip((*self.target.classes, ""), self._part(site).class_shares.tolist(), strict=True))

    def predict_step(self, batch: Mapping[str, Any], batch_idx: int = 0) -> tuple[Pixels, list[str]]:
        """A batch here is the arguments of `draw`."""
        return self.draw(**batch)

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        """No score of one image says how good a generator is."""
        return [{} for _ in batch["label"]]

    def test_batches(self, dataset: CaseDataset) -> list[CaseDataset]:
        return [dataset]

    def test_step(self, dataset: CaseDataset, batch_idx: int) -> Rows:  # type: ignore[override]
        """Against all the test cases at once, or the training cases at a site that has none."""
        real, drawn = self._reference(dataset), self.draw(self._site, _MEASURED, seed=0)[0][:, :1]
        training = np.concatenate([_thumbnails(unpacked(batch["image"]).numpy()) for batch in self._training.batches()])
        figures = copying(_thumbnails(drawn), training, _thumbnails(real) if len(dataset) else None)
        figures["frechet"] = frechet_distance(self._features(real), self._features(drawn))
        figures["variance"] = float(drawn.var(axis=0).mean() / max(1e-12, real.var(axis=0).mean()))
        return [figures] * len(real)

    def predictions(self, values: Values, dataset: CaseDataset) -> CaseScores:
        """Each figure is of the whole set, so it has no interval."""
        return CaseScores(values, [""] * len(next(iter(values.values()), ())))

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        real = unpacked((dataset or self._training).batch(_evenly(len(dataset or self._training), 24))["image"]).numpy()
        sets = {"Real": real, "Generated": self.draw(self._site, 24, seed=0)[0]}
        return [
            Picture(caption=caption, file="", png=png(grid(np.array(list(map(_shown, images))), 6)))
            for caption, images in sets.items()
        ]

    def _reference(self, test: CaseDataset) -> Pixels:
        dataset = test or self._training
        return unpacked(dataset.batch(_evenly(len(dataset), min(len(dataset), 2 * _MEASURED)))["image"])[:, :1].numpy()

    def _features(self, images: Pixels) -> NDArray[Any]:
        pieces = (torch.from_numpy(images).to(self.device) * 2 - 1).split(_AT_ONCE)
        return to_array(torch.cat([self.network.encoder(piece).mean(dim=(2, 3)) for piece in pieces]).double())

    def _part(self, site: int) -> Any:
        return self.network.sites[site]

    def _class_of(self, label: str) -> int:
        """Unlabelled images have the last class."""
        return self.target.classes.index(label) if label in self.target.classes else len(self.target.classes)


def _owner(name: str) -> int | None:
    return int(name.split(".")[1]) if name.startswith("sites.") else None


def _centred(images: Tensor) -> Tensor:
    return unpacked(images) * 2 - 1


def _evenly(cases: int, count: int) -> list[int]:
    return [index * cases // count for index in range(count)]


def _thumbnails(images: Pixels) -> Pixels:
    return np.array([thumbnail(image[0]) for image in images])


def _shown(image: Pixels) -> NDArray[np.uint8]:
    return to_8_bits(image[0], (0, 1)) if len(image) == 1 else overlay(image[0], image[1] > 0.5, weight=1)
