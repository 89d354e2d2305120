"""Where a user's cache and pinned splits lie. FEDSCAN_HOME moves both."""

import os
from pathlib import Path

import platformdirs

from fedscan.errors import DataError
from fedscan.files import private_folder


def cache_folder() -> Path:
    return _folder("cache", platformdirs.user_cache_path("fedscan"))


def splits_folder() -> Path:
    return _folder("splits", platformdirs.user_state_path("fedscan") / "splits")


def made_private(folder: Path, *, outside: Path) -> Path:
    if folder.resolve().is_relative_to(outside.resolve()):
        raise DataError(f"{outside}: would hold fedscan's own {folder}. Set FEDSCAN_HOME to a folder outside it.")
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # In a kit, it will also hold results and keys.
    return private_folder(folder)


def _folder(name: str, default: Path) -> Path:
    return Path(home, name).absolute() if (home := os.environ.get("FEDSCAN_HOME")) else default
