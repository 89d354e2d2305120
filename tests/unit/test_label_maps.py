"""What masks mean, and the losses and scores of several classes."""

import cv2
import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_dice
from monai.transforms import SpatialResample
from PIL import Image

from fedscan import api
from fedscan.config.preprocessing import Patches, Preprocessing, Resize, Window
from fedscan.config.target import Target
from fedscan.data.case import Case, ImageRef
from fedscan.data.masks import read_labels
from fedscan.data.volumes import read_volume
from fedscan.metrics.segmentation import score_structures
from fedscan.models._instance_norm import ChannelsLastInstanceNorm3d
from fedscan.tasks.segmentation.losses import structure_loss
from fedscan.tasks.segmentation.segmentation import Segmentation, discretise
from fedscan.transforms import preprocessing_transforms
from fedscan.transforms.pictures import standardise
from fedscan.transforms.volume_augmentation import RandCopyChanneld
from fedscan.transforms.volumes import as_input
from tests.made_up import SHAPE, lesion, texture, write
from tests.made_up_organs import write_volume


def structures_of(folder, mask, name="mask.png"):
    return read_labels(Case.of(write(folder / "a.png"), masks=[write(folder / name, mask)]), SHAPE).sizes


def test_many_values_are_classes_and_a_soft_edge_or_jpeg_noise_is_not(tmp_path):
    bands = (np.arange(56) // 4 * 15 * np.ones((40, 1))).astype(np.uint8)
    assert structures_of(tmp_path, bands) == {str(15 * n): 160 for n in range(1, 14)}
    white = lesion().astype(np.uint8) * 255
    assert structures_of(tmp_path, cv2.GaussianBlur(white, (0, 0), 1)) == {"1": pytest.approx(200, abs=6)}
    assert structures_of(tmp_path, white, "mask.jpg") == {"1": 200}


def test_colours_and_palette_indices_are_classes(tmp_path):
    red, green = lesion(), lesion(y0=20, y1=25)
    assert structures_of(tmp_path, np.dstack([red, green, red & green]).astype(np.uint8) * 255) == {
        "#ff0000": 200,
        "#00ff00": 100,
    }
    indexed = Image.fromarray((red * 3 + green * 7).astype(np.uint8))
    indexed.putpalette([0, 0, 0] + [200, 10, 10] * 255)
    indexed.save(tmp_path / "indexed.png")
    case = Case.of(tmp_path / "a.png", masks=[tmp_path / "indexed.png"])
    assert read_labels(case, SHAPE).sizes == {"3": 200, "7": 100}


def test_a_volume_of_41_structures_keeps_every_voxel(data, tmp_path):
    labels = np.random.default_rng(0).integers(42, size=(12, 14, 10), dtype=np.uint8)
    write_volume(data / "images/ct.nii.gz", texture(0, labels.shape, 4000).astype(np.int16) - 1000, "LPS")
    write_volume(data / "masks/ct.nii.gz", labels, "PIR")
    assert len(api.check(data, preview=tmp_path / "seen").structures) == 41
    assert np.array_equal(nibabel.as_closest_canonical(nibabel.load(tmp_path / "seen/ct_mask.nii.gz")).dataobj, labels)


@given(st.integers(0, 1000), st.integers(1, 11), st.booleans())
def test_dice_of_each_class_is_monais(seed, classes, exclusive):
    random = np.random.default_rng(seed)
    target = Target(classes=tuple(map(str, range(classes))), exclusive=exclusive, numbers=tuple(range(1, classes + 1)))
    logits = torch.tensor(random.normal(size=(classes + target.has_background_logit, 6, 7, 5)))
    table = np.c_[np.eye(classes + 1, classes, -1) if exclusive else random.random((9, classes)) < 0.4].astype(bool)
    codes = random.integers(len(table), size=(6, 7, 5))
    found = Segmentation(discretise(logits, target).numpy(), target)
    scores = score_structures(*found.overlap_with(codes, np.pad(table, [(0, 0), (0, 1)])), target.classes)
    marked = (
        logits.argmax(0) == torch.arange(1, classes + 1).view(-1, 1, 1, 1)
        if target.has_background_logit
        else logits > 0
    )
    expected = compute_dice(marked[None], torch.tensor(table[codes]).movedim(3, 0)[None])[0]
    assert (
        scores["dice"] == pytest.approx(expected.numpy(), nan_ok=True)
        and found.sizes() == marked.sum((1, 2, 3)).tolist()
    )


@pytest.mark.parametrize("exclusive", [True, False])
def test_ignored_places_and_unannotated_classes_teach_nothing(exclusive):
    target = Target(classes=("a", "b"), exclusive=exclusive)
    logits = torch.randn(2, 2 + exclusive, 8, 8, requires_grad=True)
    masks = torch.zeros(2, 3, 8, 8)
    masks[:, 0, :2], masks[:, 2, 6:] = 1, 1
    structure_loss(logits, masks, torch.tensor([[True, True], [True, False]]), target).backward()
    assert (
        not logits.grad[:, :, 6:].any() and (logits.grad[0, -1, 2:6] > 0).all() and (logits.grad[1, -1, 2:6] <= 0).all()
    )


def test_a_window_keeps_calibrated_values_apart():
    steps = Preprocessing(size=Resize(shape=(32, 32)), intensity=(Window(low=0, high=15),))
    faint, bright = (
        preprocessing_transforms(steps)({"image": texture(0) / np.float32(255 / top)})["image"] for top in (1, 15)
    )
    assert bright == pytest.approx(15 * faint, rel=1e-4)
    assert standardise(torch.tensor(faint)[None], steps).max() < standardise(torch.tensor(bright)[None], steps).mean()


def test_resampling_puts_each_value_where_monais_spacing_does(tmp_path):
    ramp = np.tensordot([1, 2, 3], np.indices((20, 24, 12)), 1).astype(np.float32)
    steps = Preprocessing(
        spatial_dims=3,
        orientation="RAS",
        spacing_mm=(3, 0.75, 1),
        size=Patches(shape=(8, 8, 8)),
        intensity=(Window(low=0, high=100),),
    )
    source = as_input(read_volume([ImageRef((write_volume(tmp_path / "a.nii.gz", ramp, "PIL"),))]))
    ours = preprocessing_transforms(steps)(dict(source))["image"]
    theirs = SpatialResample()(source["image"], ours.affine, ours.shape[1:])
    assert ours.shape[1:] == (10, 48, 24) and ours.pixdim == pytest.approx([3, 0.75, 1])
    assert (ours.numpy()[:, 1:-1] + 2) * 25 == pytest.approx(theirs.numpy()[:, 1:-1], abs=0.01)


def test_channels_last_instance_norm_is_pytorchs():
    values = torch.randn(3, 4, 5, 6, 7).contiguous(memory_format=torch.channels_last_3d)
    ours = ChannelsLastInstanceNorm3d(4, affine=True)(values)
    torch.testing.assert_close(ours, torch.nn.InstanceNorm3d(4, affine=True)(values))
    assert ours.is_contiguous(memory_format=torch.channels_last_3d)


@pytest.mark.parametrize("exclusive", [True, False])
def test_a_missed_small_structure_counts_in_a_batch_of_slices(exclusive):
    target = Target(classes=("a", "b"), numbers=(1, 2), exclusive=exclusive)
    masks, annotated = torch.zeros(3, 3, 32, 32), torch.ones(3, 2, dtype=bool)
    masks[0, 0], masks[1, 0, :3, :3] = 1, 1
    logits = torch.full((3, 2, 32, 32), -20.0)
    logits[0, 0] = 20
    logits = torch.cat([0 * logits[:, :1], logits], 1) if exclusive else logits
    alone, together = (structure_loss(logits, masks, annotated, target, slices=slices) for slices in (True, False))
    assert alone - together == pytest.approx((0 + 9 / 10) / 2, abs=1e-3)


def test_strong_augmentation_sometimes_copies_one_channel_over_another():
    image, copy = np.arange(3.0).reshape(3, 1, 1), RandCopyChanneld("image", 0.2).set_random_state(0)
    kept = [len(np.unique(copy({"image": image})["image"])) for _ in range(200)]
    assert set(kept) == {2, 3} and kept.count(2) == pytest.approx(40, abs=15)
