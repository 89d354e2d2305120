"""Keys that cannot go together, each with the reason and the fix."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedscan import registry
from fedscan.config.document import is_edge

if TYPE_CHECKING:
    from fedscan.config.study import Study

MAX_GENERATOR_SITES = 32  # Each site holds a discriminator for every other.


def conflicts(study: Study) -> Iterator[str]:
    for rules in (_of_any_study(study), _of_the_task(study), _of_volumes(study), _of_privacy(study)):
        yield from (reason for is_broken, reason in rules if is_broken)
    yield from registry.load("fedscan.strategies", study.strategy).STRATEGY.conflicts(study)


def _of_any_study(study: Study) -> Iterator[tuple[object, str]]:
    for key, names in (("labels", study.labels), ("sites", study.sites), ("strata", study.strata)):
        yield (
            len(set(names)) < len(names),
            f"'{key}' names '{max(names, key=names.count, default='')}' twice. Remove one.",
        )
    yield (
        study.window and study.window[0] >= study.window[1],
        "'window' is the lowest and the highest value to show, such as [-1000, 400].",
    )
    yield (
        study.pruning and study.last_dense_round >= study.rounds,
        "'pruning.after_round' leaves no round to fine-tune in. Lower it, or raise 'rounds'.",
    )
    yield (
        any(map(is_edge, study.sites)),
        "'sites' names an edge. List only hospitals: the edges are edge-1, edge-2 and so on.",
    )
    yield (
        study.balance == "smote" and not study.caches_features,
        "'balance: smote' mixes cached features, so it needs a classifier with 'model.frozen: true' "
        "and no augmentation. Use 'oversample' instead.",
    )


def _of_the_task(study: Study) -> Iterator[tuple[object, str]]:
    task, size = study.task, study.image_size
    yield task != "classification" and size % 32, f"'image_size' cannot be {size}. For {task}, use a multiple of 32."
    yield (
        task == "classification" and len(study.labels) < 2,
        "classification needs at least two 'labels', such as [benign, malignant]. 'fedscan check' lists a dataset's.",
    )
    yield (
        task == "detection" and not set(study.labels) - {"normal"},
        "detection needs 'labels' with a kind of lesion, such as [normal, benign, malignant], or just [lesion].",
    )
    yield (
        task == "detection" and study.augmentation == "perspective",
        "boxes cannot follow 'augmentation: perspective'. Use 'standard' or 'strong'.",
    )
    yield (
        study.classification.positive and not set(study.classification.positive) < set(study.labels),
        "'classification.positive' must name some of the 'labels', and not all of them.",
    )
    yield study.ensemble and task != "detection", "'ensemble' merges boxes, so it needs 'task: detection'. Remove it."
    for owner in ("classification", "generation"):
        yield (
            owner in study.model_fields_set and "task" not in study.model_fields_set,
            f"it has keys under '{owner}' and names no task, so it would train {task}. Write 'task: {owner}'.",
        )
    by_case = task in ("classification", "detection")
    yield study.strata and not by_case, f"{task} gives no scores by stratum. Remove 'strata'."
    yield study.balance == "weights" and task != "classification", "'balance: weights' needs classification."
    if task != "generation":
        return
    yield size not in (32, 64, 128, 256), f"'image_size' cannot be {size}. A generator draws 32, 64, 128 or 256 px."
    yield study.colour, "a generator draws grey images. Remove 'colour'."
    yield len(study.sites) > MAX_GENERATOR_SITES, f"a shared generator serves at most {MAX_GENERATOR_SITES} sites."
    unused = {"pruning": study.pruning, "warm_up_passes": study.warm_up_passes, "balance": study.balance != "none"}
    for key, value in (
        unused | {"fine_tune_epochs": study.fine_tune_epochs, "model.frozen": study.model.frozen}
    ).items():
        yield value, f"'{key}' does not apply to a generator. Remove it."


def _of_volumes(study: Study) -> Iterator[tuple[object, str]]:
    axes = sorted("RLAPSI".find(letter) // 2 for letter in study.orientation or "RAS")
    yield axes != [0, 1, 2], "'orientation' has one of R or L, of A or P, and of S or I, such as RAS."
    dims = {len(sides) for sides in (study.patch_size, study.spacing_mm) if sides} | {study.spatial_dims} - {None}
    yield len(dims) > 1, "'patch_size' and 'spacing_mm' each need one number for each of 'spatial_dims'."


def _of_privacy(study: Study) -> Iterator[tuple[object, str]]:
    if not study.privacy:
        return
    outside_the_budget = "trains on the same images outside the privacy budget"
    reasons = {
        "balance=none": (study.balance != "none", "oversampling or balancing changes how much one image counts"),
        "warm_up_passes=0": (study.warm_up_passes, f"the warm-up {outside_the_budget}"),
        "fine_tune_epochs=0": (study.fine_tune_epochs, f"fine-tuning {outside_the_budget}"),
        "ensemble=false": (study.ensemble, f"an ensemble {outside_the_budget}"),
        "baselines=false": (study.baselines, f"a baseline {outside_the_budget}"),
        "cross_validation=null": (study.cross_validation, f"each fold {outside_the_budget}"),
        "privacy=null": (study.task == "generation", "a generator's ICA and class shares read real images unclipped"),
    }
    for fix, (is_set, reason) in reasons.items():
        yield is_set, f"under differential privacy, {reason}. Use --set {fix}."
