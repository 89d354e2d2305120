"""A run's plan in words, for the terminal and the report."""

from collections.abc import Iterable

from fedscan.artifacts.results import Results
from fedscan.config.preprocessing import Intensity, Patches, Percentiles, Preprocessing, Window
from fedscan.config.target import Target


def plan_rows(results: Results) -> dict[str, str]:
    """Each part's title and what it is. Empty before there is a plan."""
    if not (plan := results.plan):
        return {}
    keys, steps = results.study.model_dump(), plan.preprocessing
    each = f" of {keys['patches_per_case']} patches a case" if (keys.get("patches_per_case") or 1) > 1 else ""
    mirrored = (
        "" if keys["augmentation"] == "none" else ", never mirrored" if keys.get("mirror") is False else ", mirrored"
    )
    planned = [key for key, value in plan.settings.items() if not isinstance(value, dict)]
    planned += [f"{key}.{inner}" for key, value in plan.settings.items() if isinstance(value, dict) for inner in value]
    rows = {
        "Classes": _classes(plan.target),
        "Input": _input(steps),
        "Intensity": _intensities(steps),
        "Network": f"{results.study.model.name}, in batches of {keys['batch_size']}",
        "Augmentation": keys["augmentation"] + mirrored,
        "Length": f"{_counted(results.study.rounds, 'round')}, each {_counted(keys['epochs'], 'epoch')}{each}",
        "Planned keys": ", ".join(planned),
        "Notes": " ".join(plan.notes),
    }
    return {title: text for title, text in rows.items() if text}


def by(sides: Iterable[float]) -> str:
    return "×".join(f"{side:g}" for side in sides)


def _classes(target: Target) -> str:
    has_values = len(target.numbers) > 1
    names = (
        [f"{name} ({n})" for name, n in zip(target.classes, target.numbers, strict=True)]
        if has_values
        else target.classes
    )
    return ", ".join(names) + ("" if target.exclusive else "; a case or a place can have several")


def _input(steps: Preprocessing) -> str:
    size = by(steps.size.shape)
    if not steps.takes_volumes:
        kind = "colour" if steps.colour else "grey" if steps.channels == 1 else f"{steps.channels}-channel"
        return f"{kind} 2D images, resized to {size}"
    if not isinstance(steps.size, Patches):
        return f"volumes turned to {steps.orientation}, resized to {size}"
    pieces = "3D patches" if steps.spatial_dims == 3 else "2D patches of their slices,"
    return f"volumes turned to {steps.orientation} at {by(steps.spacing_mm or ())} mm, in {pieces} {size}"


def _intensities(steps: Preprocessing) -> str:
    kinds = list(map(_intensity, steps.intensity))
    if len(set(kinds)) == 1:
        return kinds[0] + (f" ({', '.join(steps.channel_names)})" if steps.channel_names else "")
    return "; ".join(
        f"{name}: {kind}" for name, kind in zip(steps.channel_names or range(len(kinds)), kinds, strict=False)
    )


def _intensity(kind: Intensity) -> str:
    if isinstance(kind, Window):
        return f"the values from {kind.low:g} to {kind.high:g}"
    if isinstance(kind, Percentiles):
        return f"each case's percentiles {kind.low:g} to {kind.high:g}"
    return "each case's own mean and deviation"


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
