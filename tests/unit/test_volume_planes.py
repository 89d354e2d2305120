import tracemalloc

import nibabel
import numpy as np
import pytest

from fedscan.data.volumes import Grid
from fedscan.data.volumes.planes import colour_of, label_overlay, three_planes
from tests.made_up_volumes import AXIAL, SIZE, block, voxels

CUBE = Grid((20, 20, 10), np.diag([1.0, 1, 2, 1]))


def outline(picture, value=1):
    return np.argwhere((picture == colour_of(value)[::-1]).all(axis=-1))


def test_the_patients_right_front_and_head_are_at_the_left_and_top():
    labels = block((14, 18), (14, 18), (7, 9), CUBE.shape).view(np.uint8)
    picture = three_planes(np.zeros(CUBE.shape, np.int16), CUBE, labels)
    assert picture.shape == (260, 3 * 260 + 8, 3) and picture.dtype == np.uint8
    for left in (0, 264, 528):
        drawn = outline(picture[:, left : left + 260])
        assert (drawn.min(axis=0).tolist(), drawn.max(axis=0).tolist()) == ([26, 26], [77, 77])


@pytest.mark.parametrize("orientation", [[[2, -1], [0, 1], [1, -1]], [[1, 1], [0, -1], [2, 1]]])
def test_the_files_order_of_voxels_makes_no_difference(orientation):
    image, labels = voxels(), block(y=(1, 6)).view(np.uint8)
    turned = [nibabel.Nifti1Image(values, AXIAL).as_reoriented(np.array(orientation)) for values in (image, labels)]
    picture = three_planes(turned[0].dataobj, Grid(turned[0].shape, turned[0].affine), turned[1].dataobj)
    assert np.array_equal(picture, three_planes(image, Grid(SIZE, AXIAL), labels))


def test_the_truth_decides_where_to_cut():
    labels, truth = (block((low, low + 3), (low, low + 3), (low, low + 2), CUBE.shape) for low in (1, 6))
    picture = three_planes(np.zeros(CUBE.shape), CUBE, labels, truth)
    assert len(outline(picture)) == 0 and (picture[..., 0] != picture[..., 2]).any()


def test_the_volume_is_not_copied():
    grid = Grid((256, 256, 256), AXIAL)
    image, labels = np.zeros(grid.shape, np.int16), np.ones(grid.shape, np.uint8)
    three_planes(image, grid)
    tracemalloc.start()
    three_planes(image, grid, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < labels.nbytes / 2


@pytest.mark.parametrize("colours", [(), (3,)])
def test_touching_labels_each_keep_an_outline_of_their_own(colours):
    labels = np.zeros((20, 30), np.uint8)
    labels[5:15, 5:15], labels[5:15, 15:25] = 1, 2
    picture = label_overlay(np.zeros((20, 30, *colours), np.float32), labels)
    assert len(outline(picture, 1)) == len(outline(picture, 2)) == 36 and not picture[labels == 0].any()
