import itertools
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image

from fedscan import api
from fedscan.data.case import ImageRef, UnusableFile
from fedscan.data.volumes import Grid, is_volume_file, read_label_layers, read_volume, write_nifti
from tests.made_up import write
from tests.made_up_volumes import AXIAL, OBLIQUE, SIZE, TILTED, block, labels_in, read, save_itk, save_nifti, voxels

ORIENTATIONS = [
    np.column_stack([axes, flips])
    for axes in itertools.permutations(range(3))
    for flips in itertools.product((1, -1), repeat=3)
]


@pytest.fixture
def volume(tmp_path):
    return read(save_nifti(tmp_path / "image.nii.gz", voxels()))


def moved(affine, shift=(0, 0, 0), scale=(1, 1, 1)):
    return affine @ nibabel.affines.from_matvec(np.diag(scale).astype(float), shift)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"])
def test_every_format_gives_the_same_volume(tmp_path, suffix):
    volume = read(path := save_itk(tmp_path / f"a.{suffix}", voxels().astype(np.float32)))
    assert is_volume_file(path) and volume.caveats == () and volume.slices == ()
    assert volume.channels[0].dtype == np.int16 and np.array_equal(volume.channels[0], voxels())
    assert volume.grid.affine == pytest.approx(OBLIQUE, abs=1e-5)
    assert (*volume.grid.spacing_mm, volume.grid.voxel_ml) == pytest.approx((0.7, 0.5, 2, 0.0007))


def test_nifti_scaling_and_units_apply(tmp_path):
    image = nibabel.Nifti1Image(voxels(), np.diag([0.001, 0.001, 0.002, 1]))
    image.header.set_slope_inter(0.25, 3)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    volume = read(tmp_path / "a.nii")
    assert volume.channels[0].dtype == np.float32 and np.array_equal(volume.channels[0], voxels() / 4 + 3)
    assert volume.grid.spacing_mm == pytest.approx((1, 1, 2))


def test_a_value_too_large_for_int16_in_a_late_slice_is_kept(tmp_path):
    values = voxels().astype(np.int32)
    values[0, 0, -1] = 40_000
    assert np.array_equal(read(save_nifti(tmp_path / "a.nii", values)).channels[0], values)


def test_a_mask_in_any_of_the_48_orientations_and_cropped_lands_exactly(tmp_path, volume):
    random = np.random.default_rng(0)
    for orientation in ORIENTATIONS:
        labels = random.integers(1, 5, SIZE, np.uint8)
        crop = tuple(slice(random.integers(3), size - random.integers(3)) for size in SIZE)
        nibabel.save(nibabel.Nifti1Image(labels, OBLIQUE).slicer[crop].as_reoriented(orientation), tmp_path / "m.nii")
        expected = np.zeros_like(labels)
        expected[crop] = labels[crop]
        assert np.array_equal(labels_in(tmp_path / "m.nii", volume), expected)


@pytest.mark.parametrize("size", [(17, 15, 9), (17, 15, 1)])
def test_other_grids_are_resampled_as_itk_resamples_them(tmp_path, size):
    turn = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1, 0.05, -0.08))
    affine = OBLIQUE @ np.diag([1 / 0.7, 2, 0.5, 1]) @ turn @ moved(np.eye(4), (0.31, -0.42, 2.23), (0.43, 0.31, 1.3))
    first = save_itk(tmp_path / "first.mha", voxels())
    second = save_itk(tmp_path / "second.mha", values := voxels(1, size).astype(np.float32), affine)
    mask = save_itk(tmp_path / "mask.mha", (values % 5).astype(np.uint8), affine)
    volume = read_volume([ImageRef((first,)), ImageRef((second,))])

    def by_itk(path, method, outside):
        image, onto = SimpleITK.ReadImage(path), SimpleITK.ReadImage(first)
        return SimpleITK.GetArrayFromImage(SimpleITK.Resample(image, onto, SimpleITK.Transform(), method, outside)).T

    assert volume.channels[1] == pytest.approx(by_itk(second, SimpleITK.sitkLinear, float(values.min())), abs=0.01)
    assert np.array_equal(labels_in(mask, volume), by_itk(mask, SimpleITK.sitkNearestNeighbor, 0))
    assert labels_in(mask, volume).any() and "resampled" in volume.caveats[0]


def test_tiny_differences_between_headers_are_the_same_grid(tmp_path):
    paths = [save_nifti(tmp_path / f"{error}.nii", voxels(), OBLIQUE * (1 + error)) for error in (0, 1e-6)]
    volume = read_volume([ImageRef((path,)) for path in paths])
    assert volume.caveats == () and np.array_equal(*volume.channels)


def test_channels_far_apart_are_refused(tmp_path):
    paths = [save_nifti(tmp_path / f"{z}.nii", voxels(), moved(OBLIQUE, (0, 0, z))) for z in (0, 8)]
    with pytest.raises(UnusableFile, match=r"8\.nii: channel does not overlap"):
        read_volume([ImageRef((path,)) for path in paths])


@pytest.mark.parametrize(("save", "name"), [(save_nifti, "a.nii.gz"), (save_itk, "a.nrrd"), (save_itk, "a.nii")])
def test_a_fourth_axis_holds_channels_only_where_they_are_declared(tmp_path, save, name):
    path = save(tmp_path / name, values := voxels(size=(*SIZE, 3)))
    volume = read_volume([ImageRef((path,), frame) for frame in (2, 0, 1)])
    assert is_volume_file(path) and np.array_equal(np.stack(volume.channels, axis=-1), values[..., [2, 0, 1]])
    with pytest.raises(UnusableFile, match="time series"):
        read(path)
    with pytest.raises(UnusableFile, match="another number of channels"):
        read_volume([ImageRef((path,), frame) for frame in range(2)])


def test_colour_gives_three_channels(tmp_path):
    rgb = voxels(size=(*SIZE, 3)).astype(np.uint8)
    fields = rgb.view([(colour, "u1") for colour in "RGB"])[..., 0]
    for path in (save_nifti(tmp_path / "a.nii", fields), *(save_itk(tmp_path / n, rgb) for n in ("b.mha", "c.nii"))):
        assert np.array_equal(np.stack(read(path).channels, axis=-1), rgb)


def test_a_tiff_is_a_volume_with_nnunets_spacing_beside_it(tmp_path):
    for name, values in (("a_0000.tif", voxels().view(np.uint16)), ("label.tif", block().view(np.uint8))):
        first, *rest = map(Image.fromarray, np.ascontiguousarray(values.T))
        first.save(tmp_path / name, save_all=True, append_images=rest)
    assert not is_volume_file(tmp_path / "a_0000.tif")
    write(tmp_path / "a.json", '{"spacing": [5, 2, 1]}')
    volume = read(tmp_path / "a_0000.tif")
    assert is_volume_file(tmp_path / "a_0000.tif") and volume.grid.spacing_mm == (1, 2, 5)
    assert np.array_equal(volume.channels[0], voxels().view(np.uint16))
    assert np.array_equal(labels_in(tmp_path / "label.tif", volume), block())


def test_slices_pictures_and_unreadable_files_are_not_volumes(tmp_path):
    flat = save_nifti(tmp_path / "flat.nii", voxels(size=(9, 9, 1, 4)))
    broken = [write(tmp_path / f"broken.{suffix}", "x") for suffix in ("nii.gz", "nrrd", "dcm")]
    assert not any(map(is_volume_file, [flat, write(tmp_path / "a.png"), tmp_path / "absent.mha", *broken]))


def test_float_labels_come_out_unsigned_and_narrow(tmp_path, volume):
    (layer,) = read_label_layers(save_nifti(tmp_path / "m.nii", block() * 300.0), volume)
    assert layer.values.dtype == np.uint16 and np.array_equal(layer.values, block() * 300)
    assert layer.names == layer.numbers == {}


@pytest.mark.parametrize(
    ("values", "affine", "cause"),
    [
        (block() * 0.5, OBLIQUE, "not whole numbers"),
        (block() * -1.0, OBLIQUE, "negative"),
        (np.where(block(), np.nan, 0), OBLIQUE, "not numbers"),
        (np.stack([block()] * 2, axis=-1), OBLIQUE, "fourth axis"),
        (block(), moved(OBLIQUE, (0, 0, 4)), "outside its image"),
        (block(), np.eye(4), "lost its image's geometry"),
        (block(), np.diag([-1, -1, 1, 1]), "lost its image's geometry"),
        (block(), None, "lost its image's geometry"),
    ],
)
def test_bad_masks_are_refused(tmp_path, volume, values, affine, cause):
    with pytest.raises(UnusableFile, match=rf"m\.nii: .*{cause}"):
        labels_in(save_nifti(tmp_path / "m.nii", values, affine), volume)


@pytest.mark.parametrize(("shift", "is_named"), [(2, False), (3, True)])
def test_a_mask_that_reaches_outside_its_image_is_named(tmp_path, shift, is_named):
    save_nifti(tmp_path / "a.nii", voxels())
    save_nifti(tmp_path / "a_mask.nii", block(), moved(OBLIQUE, (0, 0, shift)))
    result = api.check(tmp_path)
    assert len(result.cases) == 1
    assert any("reaches outside" in issue.cause for issue in result.findings) == is_named


def test_bad_images_are_refused(tmp_path):
    whole = save_nifti(tmp_path / "whole.nii.gz", voxels()).read_bytes()
    (tmp_path / "cut.nii.gz").write_bytes(whole[:-200])
    (tmp_path / "damaged.nii.gz").write_bytes(whole[:-8] + bytes(4) + whole[-4:])
    save_nifti(tmp_path / "inf.nii", np.where(block(), np.inf, 0))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    causes = {"cut.nii.gz": "cannot be read", "damaged.nii.gz": "cannot be read", "inf.nii": "not numbers"}
    for name, cause in (causes | {"huge.nii": "too many pixels", "absent.nrrd": "missing"}).items():
        with pytest.raises(UnusableFile, match=cause):
            read(tmp_path / name)


@pytest.mark.parametrize("is_old", [False, True])
def test_slicer_layers_overlap_reuse_values_and_are_cropped(tmp_path, volume, is_old):
    masks = block(), block(x=(5, 11))
    fields = {"Segment0_Name": "Liver", "Segment1_Name": "Tumour"}
    if not is_old:
        fields |= {"Segment0_Layer": 0, "Segment1_Layer": 1, "Segment0_LabelValue": 1, "Segment1_LabelValue": 1}
        fields |= {"Segment2_Name": "Unused", "Segment2_Layer": 0, "Segment2_LabelValue": 4}
    cropped = np.stack(masks, axis=-1).view(np.uint8)[2:, 1:, 2:]
    path = save_itk(tmp_path / "a.seg.nrrd", cropped, moved(OBLIQUE, (2, 1, 2)), **fields)
    first, second = read_label_layers(path, volume)
    assert np.array_equal([first.values, second.values], masks)
    assert (first.names, second.names) == ({1: "liver"} | ({} if is_old else {4: "unused"}), {1: "tumour"})
    assert second.numbers == {1: 2 if is_old else 1}


@pytest.mark.parametrize(("peak", "dtype"), [(1, np.uint8), (300, np.uint16)])
def test_written_labels_have_both_forms_and_itk_agrees(tmp_path, peak, dtype):
    write_nifti(tmp_path / "m.nii.gz", block() * peak, Grid(SIZE, OBLIQUE))
    image, by_itk = nibabel.load(tmp_path / "m.nii.gz"), SimpleITK.ReadImage(tmp_path / "m.nii.gz")
    assert image.get_data_dtype() == dtype and np.array_equal(image.dataobj, block() * peak)
    for affine, code in (image.get_qform(coded=True), image.get_sform(coded=True)):
        assert code and affine == pytest.approx(OBLIQUE, abs=1e-5)
    assert by_itk.TransformIndexToPhysicalPoint((3, 4, 5)) == pytest.approx((OBLIQUE @ (3, 4, 5, 1))[:3] * (-1, -1, 1))


def test_a_sheared_grid_survives_writing(tmp_path):
    write_nifti(tmp_path / "m.nii.gz", block(), Grid(SIZE, TILTED))
    assert read(tmp_path / "m.nii.gz").grid.matches(Grid(SIZE, TILTED))


def test_reading_makes_no_wide_copy(tmp_path):
    size = (128, 128, 100)
    save_nifti(tmp_path / "a.nii", voxels(size=size).astype(np.float64), AXIAL)
    save_nifti(tmp_path / "m.nii", block(size=size).astype(np.float64), AXIAL)
    tracemalloc.start()
    labels_in(tmp_path / "m.nii", read(tmp_path / "a.nii"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * np.prod(size)


def test_importing_loads_no_heavy_library():
    code = "import sys, fedscan.api, fedscan.data.volumes.planes; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "monai", "nibabel", "SimpleITK", "pydicom", "highdicom", "scipy", "nvflare"} & set(loaded)
