"""Where a user's cache and remembered splits lie. FEDSCAN_HOME moves both."""

import hashlib
import os
from pathlib import Path

import platformdirs

from fedscan.errors import DataError


def cache_folder() -> Path:
    return _folder("cache", platformdirs.user_cache_path("fedscan"))


def splits_folder() -> Path:
    return _folder("splits", platformdirs.user_state_path("fedscan") / "splits")


def file_for(dataset: Path, folder: Path, ending: str) -> Path:
    """A dataset's own file in one of those folders, which only their owner can enter."""
    if folder.resolve().is_relative_to(dataset.resolve()):
        raise DataError(
            f"{dataset}: would hold fedscan's own folder, {folder}. Set FEDSCAN_HOME to a folder outside it."
        )
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder / f"{hashlib.sha256(os.fsencode(dataset.resolve())).hexdigest()[:24]}{ending}"


def _folder(name: str, default: Path) -> Path:
    return Path(home, name).absolute() if (home := os.environ.get("FEDSCAN_HOME")) else default
