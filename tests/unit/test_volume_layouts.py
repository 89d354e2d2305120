"""Listing whole volumes. Nothing here decodes one."""

import csv
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import SimpleITK
from pydicom import Dataset, uid

from fedscan.data.case import Case, DataIssue, ImageRef, LabelMapRef, Region, Structure
from fedscan.data.manifest import COLUMNS, write_manifest
from fedscan.errors import DataError
from fedscan.layouts import recognise
from tests.made_up import SHAPE, lesion, segmentation_of, write, write_dicom, write_scan


def write_volumes(root, *names, shape=(4, 6, 8)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.ones(shape, np.uint8), isVector=False), root / name)


def write_rtstruct(path, *, series=None, space="1.2.3.9", patient="P1"):
    dataset, frame, study, referred = Dataset(), Dataset(), Dataset(), Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.RTStructureSetStorage, uid.generate_uid()
    dataset.Modality, dataset.PatientID, dataset.SeriesInstanceUID = "RTSTRUCT", patient, uid.generate_uid()
    referred.SeriesInstanceUID = series or uid.generate_uid()
    study.RTReferencedSeriesSequence = [referred]
    frame.FrameOfReferenceUID, frame.RTReferencedStudySequence = space, [study]
    dataset.ReferencedFrameOfReferenceSequence = [frame]
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def listed(data, layout, **options):
    """The cases, and each finding's file and cause, once the manifest has given the same cases."""
    name, listing = recognise(data, **options)
    cases = [item for item in listing if isinstance(item, Case)]
    with TemporaryDirectory() as folder:
        write_manifest(manifest := Path(folder, "manifest.csv"), cases)
        assert (name, recognise(manifest, **options)[1]) == (layout, cases)
    issues = [item for item in listing if isinstance(item, DataIssue) and item.cause != "file is not used"]
    return cases, sorted((item.file.name, item.cause) for item in issues)


def names(files):
    return [file.name for file in files]


def test_a_series_is_one_case_in_slice_order_and_without_its_scout(data):
    series = write_scan(data / "ct")[0].SeriesInstanceUID
    write_dicom(data / "ct/scout.dcm", z=1, SeriesInstanceUID=series, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (case,), findings = listed(data, "unlabelled")
    assert (names(case.images[0].files), case.is_volume) == (["4.dcm", "3.dcm", "2.dcm", "1.dcm"], True)
    assert case.patient == "P1" and ("scout.dcm", "is a scout view") in findings
    assert [case.is_volume for case in listed(data, "unlabelled", slices=True)[0]] == [False] * 4


@pytest.mark.parametrize("options", [{"slices": 2}, {"Modality": "MG"}, {"ImagePositionPatient": [0, 0, 0]}])
def test_projections_and_too_few_positions_are_no_volume(data, options):
    count = len(write_scan(data, **options))
    assert [case.is_volume for case in listed(data, "unlabelled")[0]] == [False] * count


def test_each_orientation_of_a_series_is_a_volume(data):
    for z in range(3):
        write_dicom(data / f"a{z}", z=z, SeriesInstanceUID="1.2", ImageOrientationPatient=[1, z / 1e4, 0, 0, 1, 0])
        sagittal = {"ImageOrientationPatient": [0, 1, 0, 0, 0, 1], "ImagePositionPatient": [z, 0, 0]}
        write_dicom(data / f"s{z}", z=0, SeriesInstanceUID="1.2", **sagittal)
    cases, _ = listed(data, "unlabelled")
    assert [names(case.images[0].files) for case in cases] == [["a0", "a1", "a2"], ["s0", "s1", "s2"]]


def test_slices_with_masks_or_labels_of_their_own_stay_apart(data, tmp_path):
    write_scan(data / "images"), write_scan(tmp_path / "rated")
    for number in range(1, 5):
        write(data / f"masks/{number}.png", lesion())
    write(tmp_path / "rated/labels.csv", "image,label\n1,a\n2,a\n3,b\n4,a")
    assert [names(case.masks) for case in listed(data, "mask-folders")[0]] == [[f"{n}.png"] for n in range(1, 5)]
    assert [case.label for case in listed(tmp_path / "rated", "label-table")[0]] == list("aaba")


def test_a_seg_marks_the_whole_series(data):
    masks = np.zeros((4, *SHAPE), bool)
    masks[1] = lesion()
    seg = segmentation_of(write_scan(data / "ct", PatientID="R01-001"), masks)
    seg.save_as(data / "seg.dcm")
    (case,), _ = listed(data, "nsclc-radiogenomics")
    assert (case.is_volume, case.label, names(case.masks)) == (True, "malignant", ["seg.dcm"])


def test_series_with_masks_keep_their_class_folders(data):
    for patient, label in enumerate(["stable", "stable", "growing"]):
        scan = write_scan(data / label / f"p{patient}", PatientID=f"P{patient}", FrameOfReferenceUID=f"1.{patient}")
        segmentation_of(scan, np.stack([lesion()] * 4)).save_as(data / label / f"p{patient}/seg.dcm")
    cases, _ = listed(data, "dicom-seg")
    assert [(case.label, len(case.masks)) for case in cases] == [("growing", 1), ("stable", 1), ("stable", 1)]


def test_an_rtstruct_goes_by_series_then_space_then_folder(data):
    ct = write_scan(data / "ct/image")[0].SeriesInstanceUID
    write_scan(data / "pet/image"), write_scan(data / "mr/image", FrameOfReferenceUID="1.7")
    write_rtstruct(data / "pet/by-series", series=ct), write_rtstruct(data / "ct/by-space", space="1.7")
    write_rtstruct(data / "pet/mask/by-folder"), write_rtstruct(data / "unclear")
    write_rtstruct(data / "mr/unrelated", space="1.8"), write_rtstruct(data / "ct/other", space="1.8", patient="P2")
    cases, findings = listed(data, "dicom-seg")
    assert [names(case.masks) for case in cases] == [["by-series"], ["by-space", "unrelated"], ["by-folder"]]
    assert findings == [
        ("other", "annotation has no image"),
        ("unclear", "RTSTRUCT fits several series"),
        ("unrelated", "RTSTRUCT refers to no series here, so it marks its patient's nearest"),
    ]
    cases, findings = listed(data, "unlabelled", slices=True)
    assert not any(case.masks for case in cases) and ("by-series", "is DICOM, but no image") in findings


@pytest.mark.parametrize(
    ("series", "mask", "layout"),
    [
        ("images/{}", "masks/{}.nii.gz", "mask-folders"),
        ("images/{}/study/ct", "masks/{}_seg.nrrd", "mask-folders"),
        ("{}/image", "{}/mask/gtv.nii.gz", "mask-folders"),
        ("{}", "{}/mask.nii.gz", "volume-folders"),
        ("{}/DICOM", "{}/tumour.seg.nrrd", "volume-folders"),
        ("{}", "{}_mask.nii.gz", "volume-folders"),
    ],
)
def test_a_series_pairs_with_a_volume_mask(data, series, mask, layout):
    for patient in ("P1", "P2", "P3"):
        write_scan(data / series.format(patient), PatientID=patient)
    write_volumes(data, mask.format("P1"), mask.format("P2"))
    cases, findings = listed(data, layout)
    expected = [(patient, 4, (data / mask.format(patient),)) for patient in ("P1", "P2")]
    assert [(case.patient, len(case.images[0].files), case.masks) for case in cases] == expected
    assert [cause for _, cause in findings] == ["has no mask"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [("ct", "mask"), ("image", "label"), ("imaging", "segmentation"), ("{}_ct", "{}_seg"), ("scan", "tumour_mask")],
)
def test_a_folder_for_each_patient(data, image, mask):
    for patient in ("p1", "p2"):
        write_volumes(data / patient, *(f"{name.format(patient)}.nii.gz" for name in (image, mask)))
    write_volumes(data / "p3", f"{image.format('p3')}.nii.gz")
    cases, findings = listed(data, "volume-folders")
    assert [(case.patient, case.is_volume, case.masks) for case in cases] == [
        (patient, True, (data / patient / f"{mask.format(patient)}.nii.gz",)) for patient in ("p1", "p2")
    ]
    assert [cause for _, cause in findings] == ["has no mask"]


def test_volumes_in_one_folder_pair_by_name(data):
    write_volumes(data, "volume-1.nii", "segmentation-1.nii", "volume-2.nii", "segmentation-12.nii")
    (case,), findings = listed(data, "volume-folders")
    assert (case.image.name, names(case.masks)) == ("volume-1.nii", ["segmentation-1.nii"])
    assert findings == [("segmentation-12.nii", "annotation has no image"), ("volume-2.nii", "has no mask")]


@pytest.mark.parametrize("path", ["HGG/{0}/{0}_{1}.nii.gz", "{0}-{1}.nii.gz", "{0}/{1}.nii.gz"])
def test_brats_channels(data, path):
    write_volumes(data, *(path.format(case, end) for case in ("B_1", "B_2") for end in ("t1", "t1ce", "flair", "seg")))
    write_volumes(data, *(path.format("B_3", end) for end in ("t1", "flair", "seg")))
    cases, findings = listed(data, "volume-folders")
    expected = [(name, (data / path.format("B_2", name),)) for name in ("flair", "t1", "t1ce")]
    assert len(cases) == 2 and [(image.name, image.files) for image in cases[1].images] == expected
    assert [cause for _, cause in findings] == ["case has other channels than the rest"]


def test_a_file_for_each_structure(data):
    write_volumes(data / "s1", "ct.nii.gz", "segmentations/spleen.nii.gz", "segmentations/Liver.nii.gz")
    write_volumes(data / "s2", "ct.nii.gz", "segmentations/aorta.nii.gz", "segmentations/spleen.nii.gz")
    cases, findings = listed(data, "volume-folders")
    assert names(cases[0].masks) == ["Liver.nii.gz", "spleen.nii.gz"] and not findings
    assert [case.label_map.structures for case in cases] == [
        (Structure("liver", (), 2), Structure("spleen", (), 3)),
        (Structure("aorta", (), 1), Structure("spleen", (), 3)),
    ]


def test_slicer_segmentations_among_several_images(data):
    write_volumes(data, "a.nrrd", "a.seg.nrrd", "b.nrrd", "b_Segmentation.seg.nrrd", "Segmentation.seg.nrrd")
    cases, findings = listed(data, "volume-folders")
    assert [names(case.masks) for case in cases] == [["a.seg.nrrd"], ["b_Segmentation.seg.nrrd"]]
    assert findings == [("Segmentation.seg.nrrd", "annotation fits several images")]


def test_a_stray_slicer_segmentation_is_named(data):
    write(data / "a.png"), write_volumes(data, "a.seg.nrrd")
    cases, findings = listed(data, "unlabelled")
    assert len(cases) == 1 and ("a.seg.nrrd", "annotation has no image") in findings


def test_classes_of_volumes_series_and_channels(data, tmp_path):
    write_volumes(data, "benign/a.nii.gz"), write_scan(data / "malignant/b")
    write_volumes(data, "benign/flat.mha", shape=(6, 8))
    cases, _ = listed(data, "class-folders")
    assert [(case.label, case.is_volume) for case in cases] == [
        ("benign", True),
        ("benign", False),
        ("malignant", True),
    ]
    write_volumes(tmp_path / "mr", *(f"{case}_{end}.nii" for case in ("high/a", "low/b") for end in ("t2", "adc")))
    cases, _ = listed(tmp_path / "mr", "class-folders")
    assert [(c.label, [i.name for i in c.images]) for c in cases] == [("high", ["adc", "t2"]), ("low", ["adc", "t2"])]


def test_patients_folders_of_volumes_are_no_classes(data):
    write_volumes(data, "p1/ct.nii.gz", "p2/ct.nii.gz")
    assert [case.label for case in listed(data, "unlabelled")[0]] == ["", ""]


@pytest.mark.parametrize("column", ["image", "patient id"])
def test_a_label_table_names_volumes_by_file_or_folder(data, column):
    write_volumes(data / "scans", "a.nii.gz", "b/ct.nii.gz"), write_scan(data / "scans/c")
    write(data / "labels.csv", f"{column},label\na,x\nb,y\nc,z")
    cases, findings = listed(data, "label-table")
    assert [(case.label, case.is_volume) for case in cases] == [("x", True), ("y", True), ("z", True)] and not findings


def test_several_labels_in_a_label_table(data):
    write(data / "a.png"), write(data / "b.png")
    rows = "a.png,Mass|Effusion,1\na.png,Effusion|Mass,1\nb.png,Mass,2\nb.png,Hernia,2"
    write(data / "Data_Entry_2017.csv", f"Image Index,Finding Labels,Patient ID\n{rows}")
    case, issue = recognise(data)[1]
    assert (case.labels, case.patient) == ({"mass", "effusion"}, "1")
    assert issue.cause == "has rows with different labels" and "'|'" in issue.fix


def test_rows_of_a_manifest_are_never_joined(data):
    write_scan(data)
    write(data / "manifest.csv", "image,series\n" + "\n".join(f"{number}.dcm,T1|axial" for number in range(1, 5)))
    assert [case.is_volume for case in listed(data, "manifest")[0]] == [False] * 4


def test_a_manifest_as_people_type_it(data):
    write_volumes(data, "t1.nii", "t2.nii", "m.nii")
    write_scan(data / "one"), write_scan(data / "two/a"), write_scan(data / "two/b"), write_scan(data / "each", 3)
    rows = "t1.nii | t2.nii,m.nii,Liver = 1|whole=1+2>3\none,,\ntwo,,\neach/1.dcm|each/2.dcm|each/3.dcm,,"
    write(data / "manifest.csv", f"image,mask,structures\n{rows}")
    cases, findings = listed(data, "manifest")
    assert [([len(image.files) for image in case.images], case.is_volume) for case in cases] == [
        ([1, 1], True),
        ([4], True),
        ([3], True),
    ]
    assert cases[0].label_map.structures == (Structure("liver", (1,), 1), Structure("whole", (1, 2), 3))
    assert findings == [("two", "folder holds several DICOM series")]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("structures", "liver", "not a structure"),
        ("structures", "whole=1+2", "not a structure"),
        ("structures", "a=1|b=1", "share a name or a number"),
        ("structures", "a>1|b>2", "1 masks for 2 structures"),
        ("channel_names", "t1|t2", "1 channels, and 2"),
        ("channels", "b.nii|a.nii", "do not start with"),
    ],
)
def test_contradictory_rows_are_refused(data, column, cell, message):
    with pytest.raises(DataError, match=message):
        recognise(write(data / "manifest.csv", f"image,mask,{column}\na.nii,m.nii,{cell}"))


def test_a_manifest_keeps_cases_that_cannot_be_read(data):
    structures = (Structure("anterior", (1,), 2), Structure("whole", (1, 2, 3), 1))
    images = tuple(ImageRef((data / "gone.nii.gz",), frame, name) for frame, name in enumerate(("t1", "")))
    cases = [
        Case(images=images, is_volume=True, label_map=LabelMapRef((data / "m.nii.gz",), structures, 4)),
        replace(
            Case.of(data / "a.png", frame=3, label="b|a"), label_map=LabelMapRef((data / "m.png",), (), None, True)
        ),
    ]
    write_manifest(table := data / "manifest.csv", cases)
    assert recognise(table)[1] == cases and "anterior=1>2|whole=1+2+3>1" in table.read_text()


def test_a_series_row_names_its_folder_and_can_give_its_slices(data):
    series = write_scan(data / "ct", 3)[0].SeriesInstanceUID
    write_scan(data / "ct/other")
    files = tuple(data / f"ct/{number}.dcm" for number in (3, 2, 1))
    region = Region("box", ((1, 1, 5, 5),), "benign", files[1])
    case = Case(images=(ImageRef(files),), is_volume=True, patient="P1").with_label("benign", regions=(region,))
    write_manifest(table := data / "manifest.csv", [case.with_masks([write_rtstruct(data / "rs.dcm")])])
    (row,) = csv.DictReader(table.read_text().splitlines())
    assert (list(row), row["image"], row["series"]) == ([*COLUMNS, "series", "regions"], str(data / "ct"), series)
    *slices, issue = recognise(table, slices=True)[1]
    assert issue.cause == "is DICOM, but no image" and slices == [
        Case.of(files[0], label="normal", patient="P1"),
        Case.of(files[1], label="benign", patient="P1", regions=(replace(region, file=None),)),
        Case.of(files[2], label="normal", patient="P1"),
    ]


def test_real_rtstructs_go_to_their_own_series(real_data):
    cases, findings = listed(real_data / "sarcoma-rtstruct", "dicom-seg")
    assert [case.masks for case in cases] == [(case.image.parents[1] / "mask/RS.dcm",) for case in cases]
    assert [len(case.images[0].files) for case in cases] == [48, 35, 48, 51, 47, 51] and not findings
    assert Counter(case.patient for case in cases) == {"STS_002": 3, "STS_003": 3}


def test_real_lidc_scan_carries_its_slices_regions(real_data, tmp_path):
    (case,), _ = listed(real_data / "LIDC-IDRI", "lidc-idri")
    assert (case.label, len(case.images[0].files), len({region.file for region in case.regions})) == (
        "malignant",
        13,
        8,
    )
    write_manifest(tmp_path / "written.csv", [case])
    *slices, licence = recognise(real_data / "LIDC-IDRI", slices=True)[1]
    assert set(recognise(tmp_path / "written.csv", slices=True)[1]) == set(slices) and licence.file.name == "LICENSE"


def test_real_slicer_export(real_data):
    (case,), findings = listed(real_data / "slicer-chest", "volume-folders")
    assert (case.image.name, case.is_volume, len(case.masks), findings) == ("CTChest4.nrrd", True, 2, [])


def test_real_findings(real_data):
    cases, _ = listed(real_data / "lung-xray-findings.csv", "manifest")
    assert (len(cases), sum(len(case.labels) > 1 for case in cases)) == (493, 189)
