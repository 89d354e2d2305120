import zlib

import highdicom
import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from pydicom import uid
from pydicom.sr.codedict import codes

from fedscan.data.case import UnusableFile
from fedscan.data.volumes import is_volume_file, read_label_layers
from tests.made_up_volumes import (
    AXIAL,
    OBLIQUE,
    SIZE,
    TILTED,
    TO_RAS,
    block,
    labels_in,
    masks_in,
    read,
    save_nifti,
    save_rtstruct,
    save_series,
    voxels,
)

MASKS = {"liver": block(), "spleen": block(x=(10, 13), z=(0, 7)), "tumour": block(x=(4, 6), y=(3, 8), z=(3, 4))}


@pytest.fixture
def series(tmp_path):
    return save_series(tmp_path / "ct", voxels())


def seg_of(series, masks, kind="BINARY", affine=None, **options):
    """With an affine, the masks are on a grid of their own."""
    segments = [
        highdicom.seg.SegmentDescription(number, name.title(), codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(masks, start=1)
    ]
    array = np.ascontiguousarray(np.stack(list(masks.values()), axis=-1).swapaxes(0, 2))
    if affine is not None:
        numbers = {"SegmentNumber": list(range(1, len(masks) + 1))}
        array = highdicom.Volume(array, (TO_RAS @ affine)[:, [2, 1, 0, 3]], "PATIENT", "1.2.3.9", channels=numbers)
    identity = uid.generate_uid(), 2, uid.generate_uid(), 1
    return highdicom.seg.Segmentation(list(series.values()), array, kind, segments, *identity, *"mm11", **options)


def saved(seg, folder):
    seg.save_as(folder / "seg.dcm", enforce_file_format=True)
    return folder / "seg.dcm"


def assert_same(found, expected):
    assert list(found) == list(expected)
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


def square(x0, y0, x1, y1, z):
    """Around those voxels, without the last."""
    return [(x - 0.5, y - 0.5, z) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL"])
def test_overlapping_segments_get_layers(tmp_path, series, kind):
    masks = MASKS | {"empty": block(z=(0, 0))}
    path, volume = saved(seg_of(series, masks, kind), tmp_path), read(*series)
    assert_same(masks_in(path, volume), masks)
    assert [list(layer.numbers.values()) for layer in read_label_layers(path, volume)] == [[1, 2], [3, 4]]
    assert not is_volume_file(path)


def test_a_label_maps_background_is_its_padding_value(tmp_path, series):
    masks = {name: MASKS[name] for name in ("liver", "spleen")}
    seg = seg_of(series, masks, "LABELMAP")
    assert_same(masks_in(saved(seg, tmp_path), read(*series)), masks)
    seg.PixelData = seg.PixelData.replace(b"\0", b"\x09")
    seg.PixelPaddingValue = seg.SegmentSequence[0].SegmentNumber = 9
    assert_same(masks_in(saved(seg, tmp_path), read(*series)), masks)


def test_fractions_count_from_a_half_unless_they_are_only_zero_and_one(tmp_path, series):
    seg = seg_of(series, {"liver": np.where(block(), 0.6, 0.4)}, "FRACTIONAL")
    assert np.array_equal(labels_in(saved(seg, tmp_path), read(*series)), block())
    seg.PixelData = (np.frombuffer(seg.PixelData, np.uint8) > 127).tobytes()
    assert np.array_equal(labels_in(saved(seg, tmp_path), read(*series)), block())


def test_deflated_frames_are_read(tmp_path, series):
    seg = seg_of(series, {"liver": block()})
    packed = [np.packbits(frame, bitorder="little").tobytes() for frame in seg.pixel_array]
    seg.PixelData = pydicom.encaps.encapsulate([zlib.compress(frame, wbits=-15) for frame in packed])
    seg["PixelData"].is_undefined_length, seg.file_meta.TransferSyntaxUID = True, "1.2.840.10008.1.2.8.1"
    pydicom.dcmwrite(tmp_path / "seg.dcm", seg, implicit_vr=False, little_endian=True, force_encoding=True)
    assert np.array_equal(labels_in(tmp_path / "seg.dcm", read(*series)), block())


@pytest.mark.parametrize(
    ("own", "to_image"),
    [
        (block(), [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.25]]),
        (block()[:1:-1, 1:], [[-1, 0, 0, 12], [0, 1, 0, 1], [0, 0, 1, 0]]),
        (block().transpose(1, 2, 0), [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0]]),
        (block().repeat(3, 0).repeat(3, 2), [[1 / 3, 0, 0, -1 / 3], [0, 1, 0, 0], [0, 0, 1 / 3, -1 / 3]]),
        (block(z=(1, 2), size=(13, 9, 3)), [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 3, 0]]),
    ],
    ids=["off the slices", "flipped and cropped", "sagittal", "finer", "coarser"],
)
def test_a_seg_on_its_own_grid_is_placed_by_position(tmp_path, series, own, to_image):
    seg = seg_of(series, {"liver": own}, affine=OBLIQUE @ np.vstack([to_image, (0, 0, 0, 1)]))
    assert np.array_equal(labels_in(saved(seg, tmp_path), read(*series)), block())


def test_a_seg_marks_a_converted_image(tmp_path, series):
    volume = read(save_nifti(tmp_path / "a.nii", voxels()))
    assert_same(masks_in(saved(seg_of(series, MASKS), tmp_path), volume), MASKS)


def test_positions_or_references_suffice(tmp_path, series):
    stale, unplaced, volume = seg_of(series, MASKS), seg_of(series, MASKS), read(*series)
    for frame in stale.PerFrameFunctionalGroupsSequence:
        frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID = "1.2.3"
    for frame in unplaced.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence
    for seg in (stale, unplaced):
        assert_same(masks_in(saved(seg, tmp_path), volume), MASKS)
    stale.FrameOfReferenceUID = "1.2.4"
    del unplaced.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence
    for seg, cause in ((stale, "drawn on another scan"), (unplaced, "does not say which images")):
        with pytest.raises(UnusableFile, match=cause):
            masks_in(saved(seg, tmp_path), volume)


def test_a_slice_that_the_image_lacks_keeps_its_own_mask(tmp_path, series):
    volume = read(*(path for z, path in enumerate(series) if z != 3))
    assert_same(masks_in(saved(seg_of(series, MASKS), tmp_path), volume), MASKS)


@pytest.mark.parametrize("affine", [AXIAL, OBLIQUE, TILTED])
def test_contours_have_holes_and_markers_are_skipped(tmp_path, affine):
    rois = {
        "Ring": [square(*corners, z) for z in (2, 4) for corners in ((1, 1, 9, 8), (3, 3, 5, 6))],
        "Isocentre": [[(3, 3, 3)]],
        "Core": [square(3, 3, 5, 6, 2)],
        "Undrawn": [],
    }
    ring = block((1, 9), (1, 8), (2, 5)) & ~block((3, 5), (3, 6), (0, 7)) & ~block((0, 13), (0, 9), (3, 4))
    volume = read(*save_series(tmp_path, voxels(), affine))
    (layer,) = read_label_layers(save_rtstruct(tmp_path / "rt.dcm", rois, affine), volume)
    assert np.array_equal(layer.values, ring + 2 * block((3, 5), (3, 6), (2, 3)))
    assert (layer.names, layer.numbers) == ({1: "ring", 2: "core", 3: "undrawn"}, {1: 11, 2: 13, 3: 14})


def test_contours_are_filled_at_pixel_centres_as_matplotlib_fills_them(tmp_path, series):
    polygons = np.random.default_rng(1).uniform(-1, (13, 9), (7, 11, 2))
    rois = {"a": [np.column_stack([points, np.full(11, z)]) for z, points in enumerate(polygons)]}
    centres = np.argwhere(np.ones(SIZE[:2]))
    expected = np.stack([Polygon(points).contains_points(centres).reshape(SIZE[:2]) for points in polygons], axis=-1)
    assert np.array_equal(labels_in(save_rtstruct(tmp_path / "rt.dcm", rois), read(*series)), expected)


def test_contours_across_the_slices_or_from_a_coarser_scan_leave_no_gaps(tmp_path, series):
    sagittal = [[(x, y, z) for y, z, x in square(1, 2, 5, 5, x)] for x in range(2, 9)]
    coarse = [square(2, 1, 9, 5, z) for z in (2.3, 3.9)]
    for contours in (sagittal, coarse):
        assert np.array_equal(labels_in(save_rtstruct(tmp_path / "rt.dcm", {"a": contours}), read(*series)), block())


def test_structures_need_not_share_their_planes(tmp_path, series):
    rois = {name: [square(2, 1, 9, 5, z + off) for z in (2, 3, 4)] for name, off in (("on", 0), ("off", 0.2))}
    assert_same(masks_in(save_rtstruct(tmp_path / "rt.dcm", rois), read(*series)), {"on": block(), "off": block()})


@pytest.mark.parametrize(("z", "space", "cause"), [(30, "1.2.3.9", "outside its image"), (3, "1.2.4", "another scan")])
def test_another_scans_contours_are_refused(tmp_path, series, z, space, cause):
    with pytest.raises(UnusableFile, match=cause):
        labels_in(save_rtstruct(tmp_path / "rt.dcm", {"a": [square(1, 1, 5, 5, z)]}, space=space), read(*series))
