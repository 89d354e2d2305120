"""The plan for 2D images, which are resized whole."""

import math
from collections.abc import Sequence
from typing import Any

from fedscan.artifacts.plan import Plan
from fedscan.config.applicability import VOLUME_KEYS
from fedscan.config.preprocessing import Preprocessing, Resize, Window
from fedscan.config.study import Study
from fedscan.config.target import Target
from fedscan.errors import StudyError
from fedscan.planning.intensity import intensity_of
from fedscan.planning.length import PIXEL_COST, budget, length
from fedscan.planning.pooling import PooledSummary
from fedscan.planning.targets import has_no_sides

_STEP, _SMALLEST, _USUAL, _LARGEST, _LARGEST_ON_GPUS = 32, 64, 128, 256, 512  # Sides, in pixels.
_WANTED_EPOCHS = 40
_SITE_COST = 4  # Of encrypting the default network.


def plan_pictures(study: Study, data: PooledSummary, target: Target, notes: Sequence[str] = ()) -> Plan:
    if data.sites and (idle := [key for key in VOLUME_KEYS if getattr(study, key) not in (None, 2)]):
        raise StudyError(f"'{idle[0]}' is for volumes, and the sites have 2D images. Remove it.")
    if data.is_colour and len(data.channels) > 1:
        raise StudyError("'colour' reads one file in three channels, and each case has several files. Remove it.")
    settings: dict[str, Any] = {"colour": data.is_colour, "mirror": has_no_sides(target)}
    # A study that names its network keeps the size that it was chosen at.
    if data.extent and study.leaves_the_network_open:
        affordable = math.sqrt(budget(data) / (data.cases * _WANTED_EPOCHS * PIXEL_COST))
        side = min(max(data.extent), max(_USUAL, affordable), _LARGEST_ON_GPUS if data.has_gpus else _LARGEST)
        settings["image_size"] = max(_SMALLEST, _STEP * round(side / _STEP))
    size = study.planned(settings).image_size
    if data.sites and study.leaves_the_network_open and not study.sets("rounds"):
        settings |= length(
            data,
            epoch_cost=data.cases * size**2 * PIXEL_COST,
            round_cost=data.sites * _SITE_COST,
            steps=data.usual_cases / study.batch_size,
        )
    intensity = [intensity_of(channel, study, is_only_channel=len(data.channels) == 1) for channel in data.channels]
    only = intensity[0] if len(intensity) == 1 else None
    preprocessing = Preprocessing(
        window=(only.low, only.high) if isinstance(only, Window) else study.window,
        colour=data.is_colour,
        only_scan_area=bool(data.sites),
        channel_names=channel_names(data),
        size=Resize(shape=(size, size)),
        intensity=tuple(intensity * 3 if data.is_colour else intensity),
    )
    return make_plan(study, target, preprocessing, settings, notes)


def channel_names(data: PooledSummary) -> tuple[str, ...]:
    return tuple(filter(None, (channel.name for channel in data.channels)))


def make_plan(
    study: Study, target: Target, preprocessing: Preprocessing, settings: dict[str, Any], notes: Sequence[str] = ()
) -> Plan:
    """It records only the settings that the study left to it."""
    left_open = _without(settings, study.as_written())
    return Plan(target=target, preprocessing=preprocessing, settings=left_open, notes=tuple(notes))


def _without(settings: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if isinstance(value, dict) or written.get(key) is None}
    kept |= {key: _without(value, written.get(key, {})) for key, value in kept.items() if isinstance(value, dict)}
    return {key: value for key, value in kept.items() if value != {}}
