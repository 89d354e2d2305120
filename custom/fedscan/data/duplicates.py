"""Finds images that are nearly the same picture."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.regions import Pixels

_ALIKE = 0.6
_COPY = 0.97  # Only a copy overrules two different patient ids.
# Different patients' X-rays and CT slices can all be alike. Where a chain of look-alikes passes a size, its links
# must close that share of the gap between their images' usual similarity and 1.
_STRICTER = ((12, 0.75), (50, 0.85), (200, 0.93))
_ALL_ALIKE = 0.3  # A usual similarity that calls for the first of those at once.
_SIDE, _TERMS, _SAME_TERMS = 32, 10, 0.9
_NEIGHBOURS = 16
_BLOCK = 512
_EXACT_UP_TO, _SKETCH_SIZE = 8192, 192

Pairs = NDArray[np.intp]


def thumbnail(image: Pixels) -> Pixels:
    """A unit vector of the image's coarse texture. Two of them multiply to a correlation."""
    small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    texture = (small - cv2.GaussianBlur(small, (0, 0), 4)).ravel()
    texture = texture - texture.mean()
    return (texture / (np.linalg.norm(texture) or 1)).astype(np.float32)


def volume_thumbnail(volume: NDArray[Any]) -> Pixels:
    """A unit vector of its finest texture. Different patients' scans share their coarse anatomy, and not that."""
    x, y, z = (
        np.linspace(0.2 * side, 0.8 * side - 1, n).astype(int) for side, n in zip(volume.shape, (16, 8, 8), strict=True)
    )
    texture = np.sign(volume[np.ix_(x + 1, y, z)].astype(np.float32) - volume[np.ix_(x, y, z)]).ravel()
    return (texture / (np.linalg.norm(texture) or 1)).astype(np.float32)


def near_duplicates(thumbnails: Pixels, has_patient: NDArray[np.bool_], is_volume: NDArray[np.bool_]) -> Pairs:
    """Pairs of indices. Volumes' thumbnails are in one orientation already."""
    count = len(thumbnails)
    if count < 2:
        return np.empty((0, 2), np.intp)
    usual = (thumbnails @ thumbnails.sum(axis=0) - 1) / (count - 1)
    needed = np.where(usual > _ALL_ALIKE, _stricter(usual, _STRICTER[0][1]), _ALIKE)
    pairs = _candidates(thumbnails, np.full(count, _COPY) if has_patient.all() else needed)
    blocks = np.array_split(pairs, len(pairs) // 8192 + 1)
    similarity = np.concatenate([np.einsum("ij,ij->i", *thumbnails[block.T]) for block in blocks])
    is_kept = similarity > np.where(has_patient[pairs].all(axis=1), _COPY, needed[pairs].max(axis=1))
    for size, share in _STRICTER:
        group = connected(count, pairs[is_kept])
        in_chain = np.bincount(group)[group[pairs[:, 0]]] > size
        is_kept &= ~in_chain | (similarity > _stricter(usual, share)[pairs].max(axis=1))
    pictures = np.flatnonzero(~is_volume)
    turned = pictures[_turned_copies(thumbnails[pictures] if is_volume.any() else thumbnails)]
    return np.unique(np.concatenate([pairs[is_kept], turned]), axis=0) if len(turned) else pairs[is_kept]


def connected(count: int, pairs: Pairs) -> NDArray[np.intp]:
    """Each item's group, named by its lowest member. SciPy's version takes longer to import than a check takes."""
    group = np.arange(count)
    while (ends := group[pairs]).size and (ends[:, 0] != ends[:, 1]).any():
        np.minimum.at(group, ends.max(axis=1), ends.min(axis=1))
        while (group != (shorter := group[group])).any():
            group = shorter
    return group


def _turned_copies(thumbnails: Pixels) -> Pairs:
    """Mirror images and quarter turns. Neither changes the sizes of a picture's cosine terms, which find candidates."""
    if len(thumbnails) < 2:
        return np.empty((0, 2), np.intp)
    squares = thumbnails.reshape(-1, _SIDE, _SIDE)
    cosines = np.cos(np.outer(np.arange(_TERMS), np.arange(_SIDE) + 0.5) * np.pi / _SIDE).astype(np.float32)
    sizes = np.abs(cosines @ squares @ cosines.T)
    sizes = (sizes + sizes.transpose(0, 2, 1))[:, *np.triu_indices(_TERMS)]
    if len(sizes) > _NEIGHBOURS:  # What all of them share tells none apart.
        sizes = (sizes - sizes.mean(axis=0)) / np.sqrt(sizes.std(axis=0).clip(1e-6))
    sizes /= np.linalg.norm(sizes, axis=1, keepdims=True).clip(1e-9)
    found = [np.empty((0, 2), np.intp)]
    for pairs in np.array_split(
        all_pairs := _candidates(sizes, np.full(len(sizes), _SAME_TERMS)), len(all_pairs) // 8192 + 1
    ):
        first, second = squares[pairs.T]
        turns = [np.rot90(side, turn, (1, 2)) for side in (second, second[:, ::-1]) for turn in range(4)][1:]
        found.append(pairs[np.max([np.einsum("nij,nij->n", first, turn) for turn in turns], axis=0) > _COPY])
    return np.concatenate(found)


def _stricter(usual: Pixels, share: float) -> Pixels:
    return np.minimum(usual + share * (1 - usual), _COPY).astype(np.float32)


def _candidates(thumbnails: Pixels, needed: NDArray[np.floating]) -> Pairs:
    """Each image's nearest later images. Large sets are compared as short sketches, with room for their error."""
    if len(thumbnails) > _EXACT_UP_TO and thumbnails.shape[1] > _SKETCH_SIZE:
        thumbnails = thumbnails @ np.random.default_rng(0).standard_normal(
            (thumbnails.shape[1], _SKETCH_SIZE), np.float32
        )
        thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True).clip(1e-9)
        needed = needed - 4 * (1 - needed**2) / np.sqrt(_SKETCH_SIZE)
    pairs = [np.empty((0, 2), np.intp)]
    for start in range(0, len(thumbnails), _BLOCK):
        similarity = thumbnails[start : start + _BLOCK] @ thumbnails[start:].T
        similarity[np.tril_indices(len(similarity))] = -1
        for row in np.flatnonzero(similarity.max(axis=1) > needed[start : start + _BLOCK]):
            near = np.flatnonzero(similarity[row] > np.float32(needed[start + row]))
            if len(near) > _NEIGHBOURS:
                near = near[np.argpartition(similarity[row, near], -_NEIGHBOURS)[-_NEIGHBOURS:]]
            pairs.append(start + np.stack([np.full(len(near), row), near], axis=1))
    return np.concatenate(pairs)
