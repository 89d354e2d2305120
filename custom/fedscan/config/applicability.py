"""Keys that a study sets and that could have no effect on it, each with the reason."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedscan import registry
from fedscan.config.document import Section

if TYPE_CHECKING:
    from fedscan.config.study import Study

VOLUME_KEYS = ("spatial_dims", "spacing_mm", "orientation", "patch_size", "patches_per_case")
_PRETRAINED = {"frozen", "pretrained", "weights"}
# The keys under `model` that each shipped network reads. Another package's network is given them all.
_NETWORK_KEYS = {
    **dict.fromkeys(("unet", "unet2plus", "unet3plus"), {"width"}),  # noqa: RUF024  Never changed.
    **dict.fromkeys(("dynunet", "segresnet", "densenet"), {"width", "args"}),  # noqa: RUF024
    **dict.fromkeys(("unet-convnext", "unet-dinov2"), _PRETRAINED | {"drop_path"}),
    **dict.fromkeys(("yolov6-n", "yolov6-s"), _PRETRAINED | {"backbone", "drop_path"}),
    "unet-resnet18": _PRETRAINED,
    "small-cnn": {"frozen"},
    "shared-generator": {"width", "backbone", "pretrained", "weights"},
}
_TIMM_CLASSIFIER_KEYS = _PRETRAINED | {"stages", "head", "drop_path"}


def idle_keys(study: Study) -> dict[str, str]:
    """By dotted key. A key left at its default asks for nothing, and so is never idle."""
    changed = set(_changed_keys(study))
    return {
        key: reason
        for prefixes, reason in _idle_sections(study)
        for key in sorted(changed)
        if key in prefixes or key.partition(".")[0] in prefixes
    }


def _idle_sections(study: Study) -> Iterator[tuple[set[str], str]]:
    task = study.task
    yield {"segmentation", "classification", "generation"} - {task}, f"the task is {task}"
    if study.strategy != "fedprox":
        yield {"proximal_mu"}, f"the strategy is {study.strategy}"
    if study.topology != "edges":
        yield {"edges", "edge_rounds"}, f"the topology is {study.topology}"
    if study.takes_slices:
        yield set(VOLUME_KEYS), "this study takes 2D images, and volumes slice by slice"
    if task != "segmentation":
        yield {"spacing_mm", "patch_size", "patches_per_case"}, "only segmentation trains on patches"
    if task in ("detection", "generation"):
        yield {"exclusive"}, f"the classes of {task} are always exclusive"
    if task == "generation":
        yield {"augmentation", "mirror", "normalisation"}, "a generator learns its images as they are"
    if study.augmentation == "none" and task != "segmentation":
        yield {"mirror"}, "there is no augmentation"
    if study.model.frozen:
        yield {"optimizer.backbone_factor"}, "the backbone is frozen"
    if not study.model.pretrained:
        yield {"model.weights"}, "'model.pretrained' is false"
    name = study.model.name
    is_timm = task == "classification" and name not in registry.registered("fedscan.models")
    read = _TIMM_CLASSIFIER_KEYS if is_timm else _NETWORK_KEYS.get(name)
    if read is None or study.leaves_the_network_open:
        return
    if name.startswith("yolov6") and not study.model.backbone:
        read = {"frozen"}
    # Turning off weights that a network never had asks for nothing.
    unread = set(type(study.model).model_fields) - read - {"name", "start_from", "pretrained"}
    yield {f"model.{key}" for key in unread}, f"{name} has no such option"


def _changed_keys(section: Section, prefix: str = "") -> Iterator[str]:
    for key in section.model_fields_set:
        value, default = getattr(section, key), type(section).model_fields[key].get_default(call_default_factory=True)
        if isinstance(value, Section):
            yield from _changed_keys(value, f"{prefix}{key}.")
        elif value != default:
            yield prefix + key
