"""Fits the config files in `app/` to one study."""

from collections.abc import Callable
from typing import Any

from fedscan.config.study import Study
from fedscan.federation.steps import STEPS, Role, Step
from fedscan.strategies import strategy_of

# Where NVFlare wants a list of task names, `app/` has one of these descriptions.
_TASK_LISTS: dict[str, Callable[[Step[Any, Any]], bool]] = {
    "the steps that use the site's data": lambda step: step.role is Role.STUDY,
    "the steps that add other sites' updates": lambda step: step.role is Role.ADDER,
    "the steps that agree on the run's key": lambda step: step.role is Role.KEY_KEEPER,
    "the steps that receive weights or counts": lambda step: step.expects is not None,
    "the steps that send a round's update": lambda step: step.sends_packed and step.omits_local_layers,
    "the other steps that send weights or counts": lambda step: step.sends_packed and not step.omits_local_layers,
}


def configured(template: dict[str, Any], study: Study) -> dict[str, Any]:
    """Without the components that the study does not use, and with each list of tasks spelt out."""
    is_used = {
        **dict.fromkeys(("Encrypt", "Decrypt", "KeyKeeper"), study.encryption),
        "FedBN": strategy_of(study).keeps_batch_norm_local,
        "Adder": study.topology != "star",
    }

    def is_kept(item: Any) -> bool:
        path = item.get("executor", item).get("path", "") if isinstance(item, dict) else ""
        return is_used.get(path.rpartition(".")[2], True)

    def filled(key: str, value: Any) -> Any:
        if key == "tasks":
            return [name for name, step in STEPS.items() if _TASK_LISTS[value](step)]
        if key == "encrypted":
            return study.encryption
        if isinstance(value, list):
            return [filled("", item) for item in value if is_kept(item)]
        return {name: filled(name, inner) for name, inner in value.items()} if isinstance(value, dict) else value

    return {key: filled(key, value) for key, value in template.items()}
