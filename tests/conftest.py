import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

from fedscan.data.phantoms import SCANNERS, write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEDSCAN_REAL_DATA", "unset"))
    if not folder.is_dir():
        pytest.skip("FEDSCAN_REAL_DATA is not set")
    return folder.resolve()


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """Three synthetic hospitals of unequal size. Tests that change one copy it first."""
    root = tmp_path_factory.mktemp("hospitals")
    for seed, (name, patients, scanner) in enumerate(zip("abc", (36, 26, 20), SCANNERS.values(), strict=True)):
        write_phantoms(root / name, replace(scanner, patients=patients), seed)
    return {name: root / name for name in "abc"}


@pytest.fixture(scope="session")
def tiny_study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "tiny.yaml"
    path.write_text(
        "dataset: phantoms\nmodel: {name: unet, width: 4}\nimage_size: 32\nrounds: 6\nepochs: 2\nbatch_size: 8\n"
        "optimizer: {learning_rate: 0.01}\n"
    )
    return path
