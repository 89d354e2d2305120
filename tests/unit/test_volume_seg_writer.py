import subprocess
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import uid

from fedscan.predict.dicom_objects import results_for, scans_among
from fedscan.predict.dicom_volume_seg import write_series_seg
from tests.made_up import lesion, write_dicom
from tests.made_up_volumes import AXIAL, OBLIQUE, TILTED, block, masks_in, read, save_enhanced, save_series, voxels

MASKS = {"empty": block(z=(0, 0)), "liver": block(), "tumeur hépatique": block(x=(4, 6), y=(3, 8), z=(3, 7))}
ODD_HEADERS = [
    {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
    {"SpecificCharacterSet": ""},
    {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "10:35:00"},
    {"FrameOfReferenceUID": ""},
    {"PixelSpacing": None},
]


def card_of(*classes):
    return SimpleNamespace(name="study", fedscan="1", classes=classes)


def written(folder, files, masks=MASKS):
    volume, path = read(*files), folder / "seg.dcm"
    volume.channels.clear()
    write_series_seg(path, volume, {name: mask.copy for name, mask in masks.items()}, algorithm="study", version="1")
    return path, volume


def errors_in(path):
    lines = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr.splitlines()
    return [line for line in lines if line.startswith("Error")]


@pytest.mark.parametrize("affine", [AXIAL, OBLIQUE, TILTED])
def test_a_series_seg_is_read_back_by_us_and_by_highdicom(tmp_path, affine):
    series = save_series(tmp_path / "ct", voxels(), affine)
    path, volume = written(tmp_path, series)
    found, seg = masks_in(path, volume), highdicom.seg.segread(path)
    assert list(found) == list(MASKS) and np.array_equal(list(found.values()), list(MASKS.values()))
    pixels = seg.get_pixels_by_source_instance(
        [image.SOPInstanceUID for image in series.values()], assert_missing_frames_are_empty=True
    )
    assert np.array_equal(pixels.T, list(MASKS.values()))
    assert [segment.SegmentDescription for segment in seg.SegmentSequence] == ["0.000 ml", "0.059 ml", "0.028 ml"]


def test_highdicom_finds_the_same_places(tmp_path):
    path, volume = written(tmp_path, save_series(tmp_path / "ct", voxels()))
    theirs = highdicom.seg.segread(path).get_volume(segment_numbers=[2])
    places = theirs.map_indices_to_reference(np.argwhere(theirs.array[..., 0])) * (-1, -1, 1)
    assert sorted(volume.grid.indices(places).round(2).tolist()) == np.argwhere(block()).tolist()


def test_an_enhanced_images_seg_refers_to_its_frames(tmp_path):
    order = [3, 0, 6, 1, 5, 2, 4]
    image = save_enhanced(tmp_path / "ct.dcm", save_series(tmp_path / "ct", voxels()), order)
    path, volume = written(tmp_path, [tmp_path / "ct.dcm"])
    pixels = highdicom.seg.segread(path).get_pixels_by_source_frame(
        image.SOPInstanceUID, range(1, 8), assert_missing_frames_are_empty=True
    )
    assert np.array_equal(pixels.T, [mask[..., order] for mask in MASKS.values()])
    assert np.array_equal(list(masks_in(path, volume).values()), list(MASKS.values()))


@pytest.mark.parametrize("at", [[0, 1, 2, 4, 5, 6], [0, 1, 2, 3.3, 4, 5, 6]])
def test_frames_lie_only_on_slices_that_were_scanned(tmp_path, at):
    series = save_series(tmp_path / "ct", voxels()[..., : len(at)], at=at)
    path, volume = written(tmp_path, series, {"liver": block()})
    frames = pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    scanned = [image.ImagePositionPatient for image, z in zip(series.values(), at, strict=True) if 2 <= z < 5]
    assert np.allclose([frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames], scanned)
    assert np.array_equal(masks_in(path, volume)["liver"], block())


def test_a_scan_with_nothing_found_still_gets_a_seg(tmp_path):
    path, volume = written(tmp_path, save_series(tmp_path / "ct", voxels()), {"liver": MASKS["empty"]})
    assert not masks_in(path, volume)["liver"].any() and not highdicom.seg.segread(path).pixel_array.any()


@pytest.mark.parametrize("header", [{}, *ODD_HEADERS])
def test_the_seg_is_valid_whatever_the_scanner_wrote(tmp_path, dicom_tools, header):
    series = save_series(tmp_path / "ct", voxels(), **header)
    save_enhanced(tmp_path / "ct.dcm", series)
    for files in (series, [tmp_path / "ct.dcm"]):
        path, _ = written(tmp_path, files)
        assert errors_in(path) == []
        assert pydicom.dcmread(path).PatientName == header.get("PatientName", "Synthetic^Phantom")


@pytest.mark.parametrize(
    "header", [*ODD_HEADERS, {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage, "NumberOfFrames": 1}]
)
def test_a_single_images_results_are_valid_whatever_the_scanner_wrote(tmp_path, dicom_tools, header):
    write_dicom(tmp_path / "a.dcm", z=None if "NumberOfFrames" in header else 0, **header)
    (scan,) = scans_among([tmp_path / "a.dcm"])
    results = results_for(list(scan.values()), lesion()[None, ..., None], card_of("lesion"))
    for kind, result in results.items():
        result.save_as(tmp_path / kind, enforce_file_format=True)
        assert errors_in(tmp_path / kind) == []
    assert np.array_equal(pydicom.dcmread(tmp_path / "seg").pixel_array, lesion())


def test_rounding_and_a_frame_count_of_one_do_not_split_a_scan(tmp_path):
    orientation = {"ImageOrientationPatient": lambda z: [1, 0, 0, 0, 1, z % 2 * 1e-6]}
    series = save_series(tmp_path, voxels(), AXIAL, NumberOfFrames=1, **orientation)
    (scan,) = scans_among(list(series))
    masks = np.stack([block()[..., 3].T] * len(scan))[..., None]
    assert results_for(list(scan.values()), masks, card_of("lesion"))["seg"].NumberOfFrames == 7


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("names", [["kidney"], ["kidney", "cyst"]])
def test_each_class_in_a_clip_is_its_own_segment_and_none_is_called_a_lesion(tmp_path, dicom_tools, frames, names):
    masks = np.random.default_rng(0).random((frames, *lesion().shape, len(names))) < 0.3
    pixels = np.zeros(masks.shape[:3], np.uint8)
    write_dicom(tmp_path / "a.dcm", pixels.squeeze(), z=None, SOPClassUID=uid.UltrasoundMultiFrameImageStorage)
    (scan,) = scans_among([tmp_path / "a.dcm"])
    (seg,) = results_for(list(scan.values()), masks, card_of(*names)).values()
    seg.save_as(tmp_path / "seg.dcm", enforce_file_format=True)
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    assert errors_in(tmp_path / "seg.dcm") == [] and [item.SegmentLabel for item in seg.SegmentSequence] == names
    assert {item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning for item in seg.SegmentSequence} == {"Tissue"}
    assert np.array_equal(seg.pixel_array.reshape(len(names), *pixels.shape), np.moveaxis(masks, 3, 0))
