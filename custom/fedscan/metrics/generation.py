"""How like real images a generator's samples are, and whether they copy its training images."""

import numpy as np

from fedscan.metrics.summable import Array

_COPY = 0.5  # As a share of the distance from a usual real image to its nearest training image.
MOST_COPIES = 0.02


def frechet_distance(first: Array, second: Array) -> float:
    """Between Gaussians fitted to two sets of features."""
    ours, theirs = ((rows - rows.mean(axis=0)) / np.sqrt(max(1, len(rows) - 1)) for rows in (first, second))
    # The trace of the square root of the covariances' product, in a form that needs neither to be invertible.
    shared = np.linalg.norm(np.linalg.qr(ours).R @ np.linalg.qr(theirs).R.T, "nuc")
    shift = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return max(0.0, float(shift + np.square(ours).sum() + np.square(theirs).sum() - 2 * shared))


def copying(samples: Array, training: Array, held_out: Array | None) -> dict[str, float]:
    """All are unit vectors. Without held-out images, each training image is set against the others."""
    generated = _nearest(samples, training)
    real = _nearest(training[:1000], training, skip_own=True) if held_out is None else _nearest(held_out, training)
    usual = max(float(np.median(real)), 1e-6)
    return {
        "copies": float(np.mean(generated < _COPY * usual)),
        "real_copies": float(np.mean(real < _COPY * usual)),
        "nearness": float(np.median(generated)) / usual,
    }


def _nearest(images: Array, training: Array, *, skip_own: bool = False) -> Array:
    best = []
    for start in range(0, len(images), 256):
        likeness = images[start : start + 256] @ training.T
        if skip_own:
            np.fill_diagonal(likeness[:, start:], -1)
        best.append(likeness.max(axis=1))
    return np.sqrt((2 - 2 * np.concatenate(best)).clip(0))
