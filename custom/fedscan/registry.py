"""Finds parts by name: a file in one of our packages, or another package's entry point."""

import importlib.util
import pkgutil
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType

from fedscan.errors import StudyError, suggest


@cache
def registered(package: str) -> dict[str, str]:
    """Each registered name with its module, without importing any of them."""
    spec = importlib.util.find_spec(package)
    files = pkgutil.iter_modules(spec.submodule_search_locations if spec else [])
    ours = {file.name.replace("_", "-"): f"{package}.{file.name}" for file in files if not file.name.startswith("_")}
    return {point.name: point.module for point in entry_points(group=package)} | ours


def module_name(package: str, name: str) -> str:
    known = registered(package)
    if name not in known:
        raise StudyError(f"'{name}' is not one of the installed {package.split('.')[-1]}. {suggest(name, known)}")
    return known[name]


def model_module(task: str, name: str) -> str:
    """Any timm name is a classifier."""
    if task == "classification" and name not in registered("fedscan.models"):
        return "fedscan.models._timm_classifier"
    return module_name("fedscan.models", name)


def load(package: str, name: str) -> ModuleType:
    return importlib.import_module(module_name(package, name))
