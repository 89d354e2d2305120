"""Reads what format 1 left unsaid from the study keys that it stored."""

import re
from collections.abc import Mapping
from typing import Any

from fedscan.config.target import LESION, Target


def target_of(study: Mapping[str, Any]) -> Target:
    labels = tuple(study["labels"])
    if study["task"] == "segmentation":
        return Target(classes=(LESION,), numbers=(1,), takes_any_mark=True)
    if study["task"] != "classification":
        return Target(classes=tuple(label for label in labels if label != "normal" or study["task"] == "generation"))
    # Its thresholds and its sensitivities were for these classes.
    grave = tuple(label for label in labels if re.match("malignant|carcinoma|nodule", label))
    positive = study["classification"]["positive"] or (grave if 0 < len(grave) < len(labels) else labels[-1:])
    return Target(classes=labels, positive=positive)


def migrated_card(card: Mapping[str, Any]) -> dict[str, Any]:
    """A `model.json` of format 1, as format 2."""
    study = card["study"]
    task, size, channels = study["task"], [study["image_size"]] * 2, 3 if study["colour"] else 1
    target, segmentation = target_of(study), study["segmentation"]
    network = study["model"] | {
        "task": task,
        "channels": channels,
        "classes": target.classes,
        "outputs": 1 + study["generation"]["masks"] if task == "generation" else len(target.classes),
        "size": size,
        "sites": study["sites"],
        "seed": study["seed"],
        "is_private": study["privacy"] is not None,
        "may_be_pruned": study["pruning"] is not None,
    }
    preprocessing = {
        "window": study["window"],
        "colour": study["colour"],
        "size": {"kind": "resize", "shape": size},
        "intensity": [{"kind": "zscore"}] * channels,
    }
    inference = {
        "precision": study["precision"],
        "average_flips": segmentation["average_flips"] if task == "segmentation" else study["augmentation"] != "none",
        "lesion_threshold": segmentation["lesion_threshold"],
        "roi_margin": segmentation["roi_margin"] if task == "segmentation" else None,
        "patch_size": study["classification"]["patch_size"] if task == "classification" else None,
        "draws_masks": study["generation"]["masks"],
        "calls_at_threshold": False,
        "gmm": segmentation["gmm"],
        "fixed_features": study["model"]["frozen"] and study["augmentation"] == "none",
    }
    cohort = {key: study[key] for key in ("dataset", "labels", "label_map", "window", "split")}
    cohort |= {"slices": True, "background": "normal" if task == "detection" else None}
    parts = {"network": network, "target": target, "preprocessing": preprocessing, "inference": inference}
    return {**card, **parts, "format": 2, "name": study["name"], "cohort": cohort, "strata": study["strata"]}
