import struct
import subprocess
import zlib
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom import Dataset

from fedscan import api
from fedscan.data.case import Case, UnusableFile
from fedscan.data.images import read_image, read_picture, to_8_bits
from fedscan.data.masks import read_mask
from tests.made_up import SHAPE, causes, lesion, texture, write, write_dicom

PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


def read(path, **options):
    return read_image(Case.of(image=path, **options))


def shown(path, **options):
    picture = read_picture(Case.of(image=path, **options), colour=True)
    return to_8_bits(picture.values, picture.window).astype(int)


@pytest.mark.parametrize("name", ["a.png", "b.TIF", "снимок.pgm"])
def test_16_bit_files_keep_their_depth(tmp_path, name):
    assert np.array_equal(read(write(tmp_path / name, pixels := texture(0, peak=60_000))), pixels)


def test_16_bit_colour_keeps_its_depth(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([pixels := texture(0, peak=4000)] * 3))
    assert read(tmp_path / "a.png") == pytest.approx(pixels, abs=0.01)


def test_a_12_bit_pgm_keeps_its_values(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 56 40 4095\n" + (pixels := texture(0, peak=4095)).astype(">u2").tobytes())
    assert np.array_equal(read(tmp_path / "a.pgm"), pixels)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(read(write(tmp_path / "a.png", texture(0), exif=exif)), np.rot90(texture(0), -1))


def test_volumes_give_slices_of_rows_then_columns(tmp_path):
    volume = np.stack([texture(seed, peak=4000) for seed in range(3)]).astype(np.int16)
    for name in ("a.mha", "b.nii.gz"):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(volume), tmp_path / name, useCompression=True)
        assert np.array_equal(read(tmp_path / name, frame=2), volume[2])
    scaled = nibabel.Nifti1Image(volume.T, np.eye(4))
    scaled.header.set_slope_inter(2, -1000)
    scaled.to_filename(tmp_path / "c.nii")
    assert np.array_equal(read(tmp_path / "c.nii", frame=1), 2 * volume[1] - 1000)


@pytest.mark.parametrize(
    "draw",
    [
        lambda mask: mask,
        lambda mask: mask.astype(np.uint8),
        lambda mask: (mask * np.arange(1, 57) // 20 + mask).astype(np.uint8),
        lambda mask: np.dstack([0 * mask, 255 * mask, 0 * mask]).astype(np.uint8),
        lambda mask: np.dstack([np.full(SHAPE, 255)] * 3 + [255 * mask]).astype(np.uint8),
        lambda mask: np.where(mask, 255 - texture(0, peak=20), texture(1, peak=20)),
    ],
    ids=["1 bit", "0 and 1", "class numbers", "green", "transparent white", "compression noise"],
)
def test_masks_in_any_style(tmp_path, draw):
    case = Case.of(image=write(tmp_path / "a.png"), masks=(write(tmp_path / "mask.png", draw(lesion())),))
    assert np.array_equal(read_mask(case, SHAPE), lesion())


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID", "table"])
def test_rescale_window_and_inversion_match_dcmtk(tmp_path, dicom_tools, photometric, function):
    voi = {"WindowCenter": [300, 9], "WindowWidth": [2500, 9], "VOILUTFunction": function}
    if function == "table":
        table = Dataset()
        table.add_new("LUTDescriptor", "US", [4096, 0, 12])
        table.add_new("LUTData", "OW", (np.linspace(0, 1, 4096) ** 2 * 4095).astype("<u2").tobytes())
        voi = {"VOILUTSequence": [table]}
    pixels = texture(0, peak=4000) if function == "table" else texture(0, peak=4000).astype(np.int16) - 2000
    write_dicom(tmp_path / "a", pixels, photometric=photometric, bits=12, RescaleSlope=0.5, RescaleIntercept=100, **voi)
    subprocess.run(
        ["dcm2pnm", "+Wl" if function == "table" else "+Wi", "1", tmp_path / "a", tmp_path / "a.pgm"], check=True
    )
    assert np.abs(shown(tmp_path / "a") - np.array(Image.open(tmp_path / "a.pgm"))).max() <= 1


@pytest.mark.parametrize("name", ["RLE", "jpeg_ls_lossless", "jp2klossless", "bigendian", "implicit", "padded"])
def test_every_lossless_syntax_gives_the_same_image(name):
    assert np.array_equal(read(PYDICOM_FILES / f"MR_small_{name}.dcm"), read(PYDICOM_FILES / "MR_small.dcm"))


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("examples_palette", 0),
        ("examples_ybr_color", 7),
        ("SC_rgb_jpeg_dcmtk", 0),
        ("SC_ybr_full_422_uncompressed", 0),
        ("SC_rgb_jpeg_gdcm", 0),
    ],
)
def test_colour_matches_dcmtk(tmp_path, dicom_tools, name, frame):
    subprocess.run(["dcmj2pnm", "+F", str(frame + 1), PYDICOM_FILES / f"{name}.dcm", tmp_path / "a.ppm"], check=True)
    expected = to_8_bits(np.array(Image.open(tmp_path / "a.ppm")))
    assert np.abs(shown(PYDICOM_FILES / f"{name}.dcm", frame=frame) - expected).mean() < 1.5


def test_all_of_pydicoms_files_are_read_or_named(on_slices):
    result = api.check(PYDICOM_FILES, study=on_slices)
    usable = {case.image.name for case in result.cases}
    assert {"CT_small.dcm", "JPEG2000.dcm", "ExplVR_BigEnd.dcm"} <= usable
    assert ("rtdose.dcm", "is a dose grid") in causes(result)
    assert ("MR_truncated.dcm", "cannot be read as an image") in causes(result)


def test_dicom_without_a_suffix_or_a_header_is_found_and_litter_is_not(tmp_path):
    dataset = write_dicom(tmp_path / "1.2.840.7", texture(0))
    del dataset.file_meta
    dataset.preamble = None
    dataset.save_as(tmp_path / "IM0001", implicit_vr=True, little_endian=True)
    for litter in (".DS_Store", "._a.dcm", "Thumbs.db", "__MACOSX/a.png", "README"):
        write(tmp_path / litter, "litter " * 40)
    result = api.check(tmp_path, preview=tmp_path.parent / "seen")
    assert [case.image.name for case in result.cases] == ["1.2.840.7", "IM0001"] and not causes(result)
    assert sorted(path.name for path in tmp_path.parent.glob("seen/*")) == ["1.2.840.7.png", "IM0001.png"]


def test_a_studys_window_replaces_the_files(tmp_path):
    write_dicom(
        tmp_path / "a.dcm",
        texture(0, peak=4000),
        z=0,
        RescaleSlope=1,
        RescaleIntercept=-1024,
        WindowCenter=40,
        WindowWidth=80,
    )
    assert np.array_equal(
        read(tmp_path / "a.dcm", window=(-1000, 400)), (texture(0, peak=4000) - 1024.0).clip(-1000, 400)
    )


def test_suv_decays_across_midnight_and_needs_a_weight(tmp_path):
    drug = Dataset()
    drug.update({"RadiopharmaceuticalStartTime": "233000", "RadionuclideTotalDose": 2e8, "RadionuclideHalfLife": 3600})
    pet = {"Modality": "PT", "Units": "BQML", "DecayCorrection": "START", "SeriesTime": "003000", "RescaleSlope": 3}
    write_dicom(tmp_path / "a.dcm", texture(0), RadiopharmaceuticalInformationSequence=[drug], PatientWeight=50, **pet)
    write_dicom(tmp_path / "b.dcm", texture(1), RadiopharmaceuticalInformationSequence=[drug], **pet)
    assert read(tmp_path / "a.dcm") == pytest.approx(texture(0) * 3.0 * 50_000 / 1e8)
    assert [(f.file.name, f.cause[:17]) for f in api.check(tmp_path).findings[1:]] == [("b.dcm", "PET is not in SUV")]
    with pytest.raises(UnusableFile, match="window is in SUV"):
        read(tmp_path / "b.dcm", window=(0, 10))


def test_real_pet_is_in_suv_and_in_order(real_data, on_slices):
    cases = api.check(real_data / "pet", study=on_slices).cases
    heights = [float(pydicom.dcmread(case.image, stop_before_pixels=True).ImagePositionPatient[2]) for case in cases]
    assert len(cases) == 267 and heights == sorted(heights)
    assert max(read_image(case).max() for case in cases) == pytest.approx(66.5, abs=0.05)


def test_bad_images_are_findings(tmp_path):
    write(tmp_path / "good.png")
    write(tmp_path / "blank.png", np.full(SHAPE, 7, np.uint8))
    write(tmp_path / "nan.tif", np.where(lesion(), np.nan, texture(0)).astype(np.float32))
    write_dicom(tmp_path / "huge.dcm", Rows=65_000, Columns=65_000)
    write_dicom(tmp_path / "cut.dcm")
    for name in ("cut.mha", "cut.nii"):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(texture(0)), tmp_path / name)
    cut = [
        write(tmp_path / "cut.png"),
        write(tmp_path / "cut.jpg"),
        *(tmp_path / f"cut.{s}" for s in ("dcm", "mha", "nii")),
    ]
    for path in cut:
        path.write_bytes(path.read_bytes()[:-500])
    png = write(tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + png[24:29]
    (tmp_path / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    result = api.check(tmp_path)
    expected = {path.name: "cannot be read as an image" for path in cut}
    expected |= {"blank.png": "image is blank", "nan.tif": "holds values that are not numbers"}
    assert dict(causes(result)) == expected | dict.fromkeys(("huge.dcm", "huge.png"), "declares too many pixels")
    assert len(result.cases) == 1
