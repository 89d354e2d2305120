"""The plans for volumes: nnU-Net's rules (Isensee et al., 2021), scaled down to what the sites can afford."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedscan.artifacts.plan import Plan
from fedscan.config.preprocessing import Patches, Preprocessing, Resize
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.errors import StudyError
from fedscan.planning.intensity import intensity_of
from fedscan.planning.length import PIXEL_COST, VOXEL_COST, budget, length
from fedscan.planning.pictures import channel_names, make_plan
from fedscan.planning.pooling import PooledSummary
from fedscan.planning.summary import rounded
from fedscan.planning.targets import has_no_sides

Sides = NDArray[np.float64]

_THICK_RATIO, _THICK_MM = 2, 2.5  # Slices this much and this far apart tell a 3D network little.
_PATCH_VOXELS = {2: 192**2, 3: 48**3}
_GPU_PATCH_VOXELS = {2: 512**2, 3: 128**3}
_PATCHES_IN_A_CASE = {2: 1.5, 3: 8}  # With more, one patch shows too little around a structure.
_FEWEST_ACROSS = 5  # Voxels, in the smallest structure.
_MOST_VOXELS = 32_000_000  # In a usual case, at the planned spacing.
_BATCH_VOXELS = {2: 16 * 128**2, 3: 100_000}
_SITE_COST = {2: 4, 3: 1}  # Of encrypting the default network.
_TRIM = 0.85  # Of a usual case's sides. A 3D patch that overhangs its case spends its time on padding.
_3D_LEARNING_RATES = {16: 0.012, 32: 0.004}  # By width.
_FEWEST_EPOCHS = 25
_STACK, _STACK_SIDE = 16, 96  # What a classifier sees of a volume: so many slices, so wide.


def plan_patches(study: Study, data: PooledSummary, target: Target, notes: Sequence[str]) -> Plan:
    """Segmentation, on blocks of a volume or on its slices."""
    orientation, extent, native = _geometry(study, data)
    dims = _spatial_dims(study, data, native)
    most = (_GPU_PATCH_VOXELS if data.has_gpus else _PATCH_VOXELS)[dims]
    most = (
        math.prod(study.patch_size or (study.image_size,) * dims)
        if study.patch_size or study.sets("image_size")
        else most
    )
    smallest = data.smallest_of(target.classes)
    spacing = np.array(study.spacing_mm or _spacing(extent[:dims], native[:dims], most, smallest))
    shape = extent / [*spacing, *native[dims:]]
    patch = study.patch_size or _patch(study, shape[:dims], spacing, most)
    voxels, cost = math.prod(patch), math.prod(patch) * (PIXEL_COST if dims == 2 else VOXEL_COST)
    windows = shape.prod() / voxels
    affordable = budget(data) / (_FEWEST_EPOCHS * data.cases * cost)
    per_case = study.patches_per_case or max(1, round(min(windows, affordable)))
    batch = study.batch_size if study.sets("batch_size") else max(2, min(32, round(_BATCH_VOXELS[dims] / voxels)))
    settings: dict[str, Any] = {
        "spatial_dims": dims,
        "orientation": orientation,
        "spacing_mm": spacing.tolist(),
        "patch_size": list(patch),
        "patches_per_case": per_case,
        "batch_size": batch,
        "mirror": has_no_sides(target),
        **length(
            data,
            epoch_cost=data.cases * per_case * cost,
            round_cost=data.sites * _SITE_COST[dims] + study.split.validation * data.cases * windows * cost,
            steps=data.usual_cases * per_case / batch,
        ),
    }
    if dims == 2:  # A pretrained backbone soon learns a few patients' slices by heart.
        settings["augmentation"] = "strong"
    else:
        width = 32 if data.has_gpus and study.leaves_the_network_open else 16
        settings["optimizer"] = {"learning_rate": _3D_LEARNING_RATES[width]}
        if study.leaves_the_network_open:
            # Batch norm learns faster, and is steady where every patch shows much the same anatomy.
            args = {"norm_name": "batch"} if windows < 2 else {}
            settings["model"] = {"name": "dynunet", "width": width, "args": args}
    size = Patches(shape=patch)
    return make_plan(study, target, _preprocessing(study, data, dims, orientation, spacing, size), settings, notes)


def plan_whole_volumes(study: Study, data: PooledSummary, target: Target) -> Plan:
    """Classification. A 2D backbone sees a stack of slices, and a 3D one a cube."""
    orientation, extent, native = _geometry(study, data)
    if study.spatial_dims == 2 or study.model.head == "attention":
        key = "spatial_dims: 2" if study.spatial_dims == 2 else "model.head: attention"
        raise StudyError(f"'{key}' cannot classify a whole volume. Remove it, or set 'slices: true'.")
    if 3 not in data.network_dims:
        raise StudyError(f"{study.model.name} takes only 2D images. Choose another model, or set 'slices: true'.")
    side = (
        study.image_size
        if study.sets("image_size")
        else min(_STACK_SIDE, max(64, _rounded_up(max(extent[:2] / native[:2]), 32)))
    )
    shape = side, side, 2 * _STACK if study.model.name == "densenet" else min(_STACK, math.ceil(extent[2] / native[2]))
    batch = study.batch_size if study.sets("batch_size") else 8
    settings: dict[str, Any] = {"orientation": orientation, "image_size": side, "batch_size": batch, "mirror": False}
    settings |= length(
        data,
        epoch_cost=data.cases * math.prod(shape) * PIXEL_COST,
        round_cost=data.sites * _SITE_COST[2],
        steps=data.usual_cases / batch,
    )
    return make_plan(study, target, _preprocessing(study, data, 3, orientation, None, Resize(shape=shape)), settings)


def _geometry(study: Study, data: PooledSummary) -> tuple[str, Sides, Sides]:
    """The orientation that puts the axis of the thickest slices last, and the extent and spacing in its order."""
    if study.colour:
        raise StudyError("'colour' is for 2D images. A volume's channels are all used, so remove it.")
    if study.augmentation == "perspective":
        raise StudyError("'augmentation: perspective' is for 2D images. Use 'standard' or 'strong' for volumes.")
    if not (data.extent and data.spacing_mm):
        raise StudyError("No site has as many training volumes as its policy wants behind a figure. Add cases.")
    spacing = np.array(data.spacing_mm)
    thickest = int(spacing.argmax()) if spacing.max() >= _THICK_RATIO * np.median(spacing) else 2
    orientation = study.orientation or "RAS".replace("RAS"[thickest], "") + "RAS"[thickest]
    axes = ["RLAPSI".index(letter) // 2 for letter in orientation]
    return orientation, np.array(data.extent)[axes], spacing[axes]


def _spatial_dims(study: Study, data: PooledSummary, spacing: Sides) -> Literal[2, 3]:
    asked = study.spatial_dims or len(study.patch_size or study.spacing_mm or ())
    options = study.model.model_fields_set - {"pretrained"}
    wants_a_backbone = bool(study.pruning or options & {"frozen", "weights"})
    possible = {2, 3} if study.leaves_the_network_open and not wants_a_backbone else data.network_dims
    if asked and asked not in possible:
        raise StudyError(f"{study.model.name} is not a {asked}D network. Choose another, such as dynunet.")
    is_thick = spacing[2] >= max(_THICK_RATIO * spacing[:2].max(), _THICK_MM)
    # On thick slices, a pretrained 2D backbone does better in the same time than a 3D network from scratch.
    prefers_slices = is_thick and study.leaves_the_network_open and study.model.pretrained and not options
    return 2 if asked == 2 or 3 not in possible or (prefers_slices and not asked) else 3


def _spacing(extent: Sides, native: Sides, patch_voxels: int, smallest_mm: float | None) -> list[float]:
    """The sites' own, with its finest axes made coarser until a patch shows enough, unless a structure would vanish."""
    spacing = native

    def is_too_fine() -> bool:
        voxels, has_room = (extent / spacing).prod(), spacing.min() * _FEWEST_ACROSS < (smallest_mm or math.inf)
        return bool(voxels > _MOST_VOXELS or (has_room and voxels > _PATCHES_IN_A_CASE[len(extent)] * patch_voxels))

    while is_too_fine():
        spacing = np.maximum(spacing, spacing.min() * 1.05)
    return list(map(rounded, spacing))


def _patch(study: Study, shape: Sides, spacing: Sides, most_voxels: int) -> tuple[int, ...]:
    """The whole of a usual case, with its longest side in mm cut back until it is affordable."""
    if len(shape) == 2 and (study.sets("image_size") or not study.leaves_the_network_open):  # It may need a square.
        return (
            study.image_size
            if study.sets("image_size")
            else min(_rounded_up(shape.max(), 32), math.isqrt(most_voxels)),
        ) * 2
    step = 32 if len(shape) == 2 else 8
    patch = np.array([max(16, _rounded_up(side * (_TRIM if len(shape) == 3 else 1), step)) for side in shape])
    while patch.prod() > most_voxels and patch.max() > 2 * step:
        patch[(patch * spacing * (patch > 2 * step)).argmax()] -= step
    return tuple(patch.tolist())


def _preprocessing(
    study: Study,
    data: PooledSummary,
    dims: Literal[2, 3],
    orientation: str,
    spacing: Sides | None,
    size: Resize | Patches,
) -> Preprocessing:
    intensity = tuple(intensity_of(each, study, is_only_channel=len(data.channels) == 1) for each in data.channels)
    if study.window and not any(each.kind == "window" for each in intensity):
        raise StudyError("'window' applies to none of these volumes' channels. Remove it, or 'normalisation'.")
    return Preprocessing(
        channel_names=channel_names(data),
        spatial_dims=dims,
        orientation=orientation,
        spacing_mm=None if spacing is None else tuple(spacing.tolist()),
        size=size,
        intensity=intensity,
    )


def _rounded_up(side: float, step: int) -> int:
    return step * math.ceil(side / step - 0.02)  # The summaries are rounded, so 128 may arrive as 128.3.
