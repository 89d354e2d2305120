import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

from fedscan.data.phantoms import SCANNERS, write_phantoms

os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # Tests run side by side, and spinning threads would starve each other.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Keeps the tests' cache and remembered splits apart from the user's."""
    os.environ["FEDSCAN_HOME"] = str(tmp_path_factory.mktemp("home"))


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
        "dataset: phantoms\nmodel: {name: unet, width: 8}\nimage_size: 32\nrounds: 6\nepochs: 2\nbatch_size: 8\n"
        "optimizer: {learning_rate: 0.004}\n"
    )
    return path


@pytest.fixture(scope="session")
def on_slices(tmp_path_factory):
    """A study that takes each slice of a volume as a 2D image."""
    path = tmp_path_factory.mktemp("study") / "slices.yaml"
    path.write_text("dataset: mine\nslices: true\n")
    return path


@pytest.fixture(scope="session")
def dicom_tools():
    if not (shutil.which("dsrdump") and shutil.which("dciodvfy")):
        pytest.skip("dcmtk and dicom3tools are not installed")
