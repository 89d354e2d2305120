"""Gaussian mixtures over one image's lesion probabilities (the UNet3+ paper's post-processing)."""

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 4096


def gmm_threshold(probability: NDArray[np.float32]) -> float:
    """Halfway between the means of a background and a lesion component."""
    means = _means(probability, components=2)
    return float(means.mean()) if len(means) == 2 else 0.5


def gmm_saliency(probability: NDArray[np.float32], components: int = 5) -> NDArray[np.uint8]:
    """Each pixel's component, from 0 (background) up to the surest core of the lesion."""
    means = _means(probability, components)
    return np.digitize(probability, (means[1:] + means[:-1]) / 2).astype(np.uint8)


def _means(probability: NDArray[np.float32], components: int) -> NDArray[np.float64]:
    from sklearn.mixture import GaussianMixture  # Slow to import, and most studies have no use for it.

    # Evenly spaced ranks stand for all the pixels, whatever the image's size.
    sample = np.sort(probability.ravel())[np.linspace(0, probability.size - 1, _SAMPLES).astype(int)].astype(float)
    components = min(components, len(np.unique(sample.round(3))))
    mixture = GaussianMixture(components, random_state=0).fit(sample[:, None])
    return np.sort(mixture.means_.ravel())
