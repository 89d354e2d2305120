"""Where a user's cache and remembered splits lie. FEDSCAN_HOME moves both."""

import os
from pathlib import Path

import platformdirs

from fedscan.errors import DataError


def cache_folder() -> Path:
    return _folder("cache", platformdirs.user_cache_path("fedscan"))


def splits_folder() -> Path:
    return _folder("splits", platformdirs.user_state_path("fedscan") / "splits")


def made_private(folder: Path, *, outside: Path) -> Path:
    if folder.resolve().is_relative_to(outside.resolve()):
        raise DataError(f"{outside}: would hold fedscan's own {folder}. Set FEDSCAN_HOME to a folder outside it.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _folder(name: str, default: Path) -> Path:
    return Path(home, name).absolute() if (home := os.environ.get("FEDSCAN_HOME")) else default
