"""DICOM's own rules for what is shown, what a SEG marks on a slice, and what is no image to learn from."""

import numpy as np
import pytest
from pydicom import Dataset, encaps, uid
from pydicom.sr.codedict import codes

from fedscan import api
from fedscan.config.preprocessing import Preprocessing, Resize
from fedscan.data.case import Case
from fedscan.data.images import read_image
from fedscan.data.reading import read_picture_for
from tests.made_up import causes, lesion, mask_of, segmentation_of, texture, write, write_dicom, write_scan
from tests.made_up_volumes import item


def test_what_is_not_for_training_is_left_out_and_named(data):
    mammogram = uid.DigitalMammographyXRayImageStorageForPresentation
    write_dicom(data / "shown.dcm", SOPClassUID=mammogram, Modality="MG")
    write_dicom(data / "raw.dcm", SOPClassUID=f"{mammogram}.1", Modality="MG")
    write_dicom(data / "screen.dcm", Modality="CT", ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"])
    write_dicom(data / "report.dcm", SeriesDescription="Dose Report")
    write_dicom(data / "grid.dcm", SOPClassUID=uid.RTDoseStorage, Modality="RTDOSE")
    write(data / "labels.csv", "patient_id,label\nP1,malignant\n")
    result = api.check(data)
    assert [case.image.stem for case in result.cases] == ["shown"]
    assert [name for name, _ in causes(result)] == ["grid.dcm", "raw.dcm", "report.dcm", "screen.dcm"]


def test_a_network_sees_only_an_ultrasounds_region(data):
    corners = {f"RegionLocation{end}": at for end, at in {"MinX0": 10, "MinY0": 5, "MaxX1": 29, "MaxY1": 14}.items()}
    regions = [item(RegionSpatialFormat=1, **corners)]
    write_dicom(
        data / "a.dcm", texture(0), Modality="US", BurnedInAnnotation="YES", SequenceOfUltrasoundRegions=regions
    )
    seen = read_picture_for(Case.of(data / "a.dcm"), Preprocessing(size=Resize(shape=(32, 32)), only_scan_area=True))
    assert np.array_equal(seen, np.where(lesion(), texture(0), texture(0)[lesion()].min()))
    assert any("burned into" in issue.cause for issue in api.check(data).findings)


@pytest.mark.parametrize(("padding", "limit"), [(-32768, None), (30000, 32767)])
def test_padding_takes_no_contrast(tmp_path, padding, limit):
    stored = np.where(lesion(), limit or padding, texture(0).astype(np.int16) + 20)
    tags = {"PixelPaddingValue": padding} | ({"PixelPaddingRangeLimit": limit} if limit else {})
    write_dicom(tmp_path / "a.dcm", stored.astype(np.int16), Modality="MR", **tags)
    assert np.array_equal(read_image(Case.of(tmp_path / "a.dcm")), np.where(lesion(), 20, stored))


def test_a_table_in_a_functional_group_is_followed(tmp_path):
    table = item(LUTDescriptor=[256, 0, 16])
    table.add_new("LUTData", "OW", (np.arange(256, dtype=np.uint16) ** 2).tobytes())
    groups = [item(FrameVOILUTSequence=[item(VOILUTSequence=[table])])]
    write_dicom(tmp_path / "a.dcm", texture(0), SharedFunctionalGroupsSequence=groups)
    assert np.array_equal(read_image(Case.of(tmp_path / "a.dcm")), texture(0).astype(float) ** 2)


def test_each_slice_of_a_reprocessed_pet_is_corrected_to_its_series_start(data):
    drug = item(RadionuclideTotalDose=1e8, RadionuclideHalfLife=3600, RadiopharmaceuticalStartTime="090000")
    tags = {"Modality": "PT", "Units": "BQML", "DecayCorrection": "START", "PatientWeight": 50, "SeriesTime": "150000"}
    for time in ("100000", "103000"):
        tags |= {"RadiopharmaceuticalInformationSequence": [drug], "SeriesInstanceUID": "1.2", "AcquisitionTime": time}
        write_dicom(data / f"{time}.dcm", texture(0), **tags)
    assert read_image(Case.of(data / "103000.dcm")) == pytest.approx(texture(0) * (50_000 / 1e8 * 2))


def stale(seg):
    for frame in seg.PerFrameFunctionalGroupsSequence:
        frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID = uid.generate_uid()


def shared_derivation(seg):
    frames = seg.PerFrameFunctionalGroupsSequence
    images = [
        item(ReferencedSOPInstanceUID=i.ReferencedSOPInstanceUID)
        for i in seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    ]
    seg.SharedFunctionalGroupsSequence[0].DerivationImageSequence = [item(SourceImageSequence=images)]
    for frame in frames:
        del frame.DerivationImageSequence


def half_a_millimetre_off(seg):
    for frame in seg.PerFrameFunctionalGroupsSequence:
        del frame.DerivationImageSequence
        x, y, z = frame.PlanePositionSequence[0].ImagePositionPatient
        frame.PlanePositionSequence[0].ImagePositionPatient = [x, y, z + 0.5]


def fractions_of_one(seg):
    seg.PixelData = seg.pixel_array.astype(np.uint8).tobytes()
    seg.update(
        {
            "SegmentationType": "FRACTIONAL",
            "MaximumFractionalValue": 255,
            "BitsAllocated": 8,
            "BitsStored": 8,
            "HighBit": 7,
        }
    )


def label_map_on_seven(seg):
    fractions_of_one(seg)
    seg.PixelData = bytes(7 - 6 * value for value in seg.PixelData)
    seg.SegmentationType = "LABELMAP"
    seg.add_new("PixelPaddingValue", "US", 7)


def long_code(seg):
    code = seg.SegmentSequence[0].SegmentedPropertyCategoryCodeSequence[0]
    code.LongCodeValue = code.pop("CodeValue").value


def run_lengths(seg, pack=lambda frame: np.packbits(frame, bitorder="little")):
    def encoded(frame):
        (row := Dataset()).set_pixel_data(pack(frame)[None], "MONOCHROME2", 8)
        row.compress(uid.RLELossless)
        return encaps.get_frame(row.PixelData, 0)

    seg.PixelData = encaps.encapsulate(list(map(encoded, seg.pixel_array)))
    seg.file_meta.TransferSyntaxUID, seg["PixelData"].is_undefined_length = uid.RLELossless, True


def run_lengths_of_bytes(seg):
    run_lengths(seg, np.ravel)


@pytest.mark.parametrize(
    "change",
    [
        stale,
        shared_derivation,
        half_a_millimetre_off,
        fractions_of_one,
        label_map_on_seven,
        long_code,
        run_lengths,
        run_lengths_of_bytes,
    ],
)
def test_a_seg_marks_the_right_slices(data, on_slices, change):
    change(seg := segmentation_of(write_scan(data), np.stack([lesion() & (z in (1, 2)) for z in range(4)])))
    seg.save_as(data / "seg.dcm")
    assert [mask_of(case).sum() for case in api.check(data, study=on_slices).cases] == [0, 200, 200, 0]


def test_an_organ_in_a_seg_of_its_own_is_no_lesion_on_a_slice(data, on_slices):
    scan = write_scan(data)
    segmentation_of(scan, np.stack([lesion() & (z == 1) for z in range(4)])).save_as(data / "lesion.dcm")
    segmentation_of(scan, np.stack([lesion(0, 0)] * 4), [codes.SCT.AnatomicalStructure]).save_as(data / "organ.dcm")
    assert api.check(data, study=on_slices).structures == {"1": 1, "part": 4}


def test_a_tiled_seg_marks_a_slides_tiles(data):
    tiled = {"DimensionOrganizationType": "TILED_FULL", "TotalPixelMatrixRows": 80, "TotalPixelMatrixColumns": 100}
    slide = write_dicom(data / "slide.dcm", np.stack([texture(tile) for tile in range(4)]), Modality="SM", **tiled)
    marks = np.stack([lesion() & (tile in (1, 2)) for tile in range(4)])
    seg = segmentation_of(write_scan(data.parent / "other"), marks)
    del seg.PerFrameFunctionalGroupsSequence, seg.SharedFunctionalGroupsSequence, seg.FrameOfReferenceUID
    seg.update(tiled | {"NumberOfFrames": 4, "PixelData": np.packbits(marks, bitorder="little").tobytes()})
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [item(ReferencedSOPInstanceUID=slide.SOPInstanceUID)]
    seg.save_as(data / "seg.dcm")
    assert [mask_of(case).sum() for case in api.check(data).cases] == [0, 200, 200, 0]
    seg.TotalPixelMatrixRows, seg.TotalPixelMatrixColumns = 40, 200
    seg.save_as(data / "seg.dcm")
    assert {cause for _, cause in causes(api.check(data))} == {"SEG is not tiled as its image is"}
