"""One span of a site's training: the generator against its own discriminator, and against its copies of the others'."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedscan.config.study import Study
from fedscan.models.shared_generator import NOISE, SharedGenerator

_OTHERS_IN_A_STEP = 2
_OTHERS_SHARE = 0.25  # Of the batch size, and of the site's own weight in the loss.
_ICA_COMPONENTS, _ICA_WEIGHT = 16, 0.1
_ATTENTION_RANGE = 0.5  # Of its logits, so that no discriminator is ever ignored.
_SHIFT = 1 / 16


class AdversarialLoss:
    """The non-saturating GAN losses of one site, with attention over the discriminators."""

    def __init__(self, network: SharedGenerator, study: Study, site: int, class_weights: Tensor) -> None:
        self._network, self._study, self._site, self._class_weights = network, study, site, class_weights
        self._parts: list[Any] = list(network.sites)
        # No real image of another site comes here. What the round's generator draws for that site stands in for them.
        self._received = copy.deepcopy(network.generator).requires_grad_(False)
        self._others = [index for index, part in enumerate(self._parts) if index != site and part.class_shares.any()]
        self._selected: Tensor | None = None

    @torch.no_grad()
    def select_features(self, real: Tensor, classes: Tensor) -> None:
        """Keeps the independent components of its discriminator's features in which real and drawn differ most."""
        from sklearn.decomposition import FastICA

        own = self._parts[self._site]
        drawn = self._network.generator(_noise(classes), own.embedding, classes)
        features = torch.cat([own.discriminator(images, classes)[1] for images in (real, drawn)]).cpu().double()
        features += 0.01 * features.std() * torch.randn_like(features)  # Dead channels would be whitened to infinity.
        ica = FastICA(
            min(_ICA_COMPONENTS, len(real), features.shape[1]), max_iter=50, whiten_solver="eigh", random_state=0
        )
        with warnings.catch_warnings(action="ignore"):
            sources = ica.fit_transform(features.numpy())
        gaps = np.abs(sources[: len(real)].mean(axis=0) - sources[len(real) :].mean(axis=0))
        kept = np.argsort(-gaps)[: max(2, len(classes.unique()))]
        self._selected = torch.from_numpy(ica.components_[kept]).to(real)

    def losses(self, real: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's and the discriminators'. Both come from one pass over each drawn image."""
        site_losses = [self._site_losses(self._site, real, classes)]
        for index in torch.randperm(len(self._others))[:_OTHERS_IN_A_STEP].tolist():
            other = self._parts[self._others[index]]
            theirs = other.class_shares.multinomial(max(2, int(len(real) * _OTHERS_SHARE)), replacement=True)
            site_losses.append(
                self._site_losses(
                    self._others[index], self._received(_noise(theirs), other.embedding.detach(), theirs), theirs
                )
            )
        generator_loss, discriminator_loss, features, gaps = (
            torch.stack(part) for part in zip(*site_losses, strict=True)
        )
        shares = generator_loss.new_tensor([1] + [_OTHERS_SHARE] * (len(site_losses) - 1))
        discriminator_loss = discriminator_loss.sum()
        if self._study.generation.attention:
            attention = len(site_losses) * (
                _ATTENTION_RANGE * self._network.attention(features.detach()).float()[:, 0]
            ).softmax(0)
            # It learns to favour who has most to teach.
            discriminator_loss = discriminator_loss - (attention * generator_loss.detach()).mean()
            shares = shares * attention.detach()
        loss = (shares * generator_loss).sum()
        if self._selected is not None:
            gap = (self._selected @ gaps[0]).float()
            loss = loss + _ICA_WEIGHT * functional.smooth_l1_loss(gap, torch.zeros_like(gap))
        return loss, discriminator_loss

    def _site_losses(self, site: int, real: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        part, is_own = self._parts[site], site == self._site
        drawn = self._network.generator(_noise(classes), part.embedding if is_own else part.embedding.detach(), classes)
        (on_real, real_features), (on_drawn, features) = (
            part.discriminator(diff_augment(x), classes) for x in (real, drawn)
        )
        weights = self._class_weights[classes] if is_own else 1
        generator_loss = (weights * functional.softplus(-on_drawn)).mean()
        discriminator_loss = (weights * (functional.softplus(-on_real) + functional.softplus(on_drawn))).mean()
        return (
            generator_loss,
            discriminator_loss,
            features.mean(dim=0),
            features.mean(dim=0) - real_features.detach().mean(dim=0),
        )


def _noise(classes: Tensor) -> Tensor:
    return torch.randn(len(classes), NOISE, device=classes.device)


def diff_augment(images: Tensor) -> Tensor:
    """DiffAugment (Zhao et al., 2020): random translation and brightness, against discriminator overfitting."""
    count, _, side, _ = images.shape
    margin = int(side * _SHIFT)
    padded = functional.pad(images, [margin] * 4, mode="replicate")
    x, y = torch.randint(2 * margin + 1, (2,)).tolist()
    shifted = padded[..., y : y + side, x : x + side] + images.new_empty(count, 1, 1, 1).uniform_(-0.1, 0.1)
    return shifted.contiguous(memory_format=torch.channels_last)
