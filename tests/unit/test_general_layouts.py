import json

import numpy as np
import openpyxl
import pytest
import SimpleITK
from pydicom.sr.codedict import codes

from fedscan import api
from fedscan.errors import DataError
from tests.made_up import (
    SHAPE,
    by_stem,
    causes,
    checked,
    lesion,
    mask_of,
    segmentation_of,
    texture,
    write,
    write_dicom,
    write_scan,
)


def test_class_folders_with_splits_and_a_wrapper(data):
    for name in ("Train/Cyst/a", "Train/Solid/b", "val/Cyst/c", "TEST/Solid/d", "e"):
        write(data / "archive" / f"{name}.JPG")
    result = checked(data, "class-folders")
    expected = {"a": ("cyst", "train"), "b": ("solid", "train"), "c": ("cyst", "validation"), "d": ("solid", "test")}
    assert {stem: (case.label, case.split) for stem, case in by_stem(result).items()} == expected
    assert causes(result) == [("e.JPG", "is in no class folder")]


def test_a_folder_inside_a_class_is_one_patient_but_a_dicom_export_has_no_classes(data, tmp_path):
    for name in ("benign/p1/a", "benign/p1/b", "benign/p2/c"):
        write(data / f"{name}.png")
    assert [case.group for case in checked(data, "class-folders").cases] == ["g1", "g1", "g2"]
    for patient in ("P1", "P2"):
        write_scan(tmp_path / "export" / patient, PatientID=patient)
    assert {(case.label, case.patient) for case in checked(tmp_path / "export", "unlabelled").cases} == {
        ("", "P1"),
        ("", "P2"),
    }


def test_mask_folders(data):
    for name in "abcd":
        write(data / "Images" / f"{name}.jpg")
    write(data / "masks" / "A.png", lesion())
    write(data / "masks" / "b_mask.png", np.zeros(SHAPE, bool))
    write(data / "masks" / "c.png", lesion(shape=(20, 28)))
    write(data / "masks" / "z.png", lesion())
    result = checked(data, "mask-folders")
    assert [mask_of(case).sum() for case in result.cases] == [200, 0]
    assert causes(result) == [
        ("c.png", "mask is not the size of its image"),
        ("d.jpg", "has no mask"),
        ("z.png", "annotation has no image"),
    ]


def test_volumes_give_slices_that_stay_in_one_split(data, on_slices):
    masks = np.stack([lesion(), np.zeros(SHAPE, bool), lesion(x1=11)]).astype(np.uint8)
    for folder in ("imagesTr", "labelsTr"):
        (data / folder).mkdir(parents=True)
    for scan in range(4):
        SimpleITK.WriteImage(
            SimpleITK.GetImageFromArray(texture(scan, (3, *SHAPE))), data / f"imagesTr/s{scan}_0000.nii.gz"
        )
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(masks), data / f"labelsTr/s{scan}.nii.gz")
    cases = checked(data, "nnunet", study=on_slices).cases
    assert [(case.frame, mask_of(case).sum()) for case in cases] == [(0, 200), (1, 0), (2, 10)] * 4
    assert len({(case.image, case.split, case.group) for case in cases}) == 4


def test_masks_beside_images(data):
    write(data / "a.tif"), write(data / "a_mask.tif", lesion())
    assert np.array_equal(mask_of(checked(data, "masks-beside-images").cases[0]), lesion())


def write_yolo(data):
    write(data / "data.yaml", "names:\n  0: Benign\n  1: malignant\n")
    write(data / "labels/train/a.txt", f"1 {20 / 56} 0.25 {20 / 56} 0.25\n\n")
    write(data / "labels/train/b.txt", "")
    return "images/train"


def write_coco(data):
    images = [{"id": 7 * n, "file_name": f"{name}.png", "width": 56, "height": 40} for n, name in enumerate("ab", 1)]
    annotations = [{"image_id": 7, "category_id": 30, "bbox": [10, 5, 20, 10], "segmentation": []}]
    categories = [{"id": 4, "name": "benign"}, {"id": 30, "name": "Malignant"}]
    write(
        data / "annotations/instances_train.json",
        json.dumps({"images": images, "annotations": annotations, "categories": categories}),
    )
    return "train2017"


def write_voc(data):
    corners = "<bndbox><xmin>11</xmin><ymin>6.0</ymin><xmax>30</xmax><ymax>15</ymax></bndbox>"
    write(
        data / "Annotations/a.xml",
        f"<annotation><filename>b.png</filename><object><name>malignant</name>{corners}</object></annotation>",
    )
    write(data / "Annotations/b.xml", "<annotation><size><width>56</width><height>40</height></size></annotation>")
    return "JPEGImages"


@pytest.mark.parametrize(("layout", "annotate"), [("yolo", write_yolo), ("coco", write_coco), ("voc", write_voc)])
def test_boxes(data, layout, annotate):
    folder = data / annotate(data)
    write(folder / "a.png"), write(folder / "b.png")
    marked, normal = checked(data, layout).cases
    assert (marked.label, normal.label) == ("malignant", "normal") and np.array_equal(mask_of(marked), lesion())


def test_yolo_polygons_are_outlines_and_pixel_boxes_are_findings(data):
    for name, line in (("a", "0 0.25 0.25 0.75 0.25 0.25 0.75"), ("b", "0 10 5 20 10")):
        write(data / f"images/{name}.png"), write(data / f"labels/{name}.txt", line)
    result = checked(data, "yolo")
    assert mask_of(result.cases[0]).sum() == pytest.approx(28 * 20 / 2, rel=0.2)
    assert causes(result) == [("b.txt", "a line is not a YOLO box")]


def test_a_dicom_export_with_a_label_workbook(data):
    for name, patient in (("a", "00075"), ("b", "00075"), ("c", "0812"), ("d", "99"), ("e", "55")):
        write_dicom(data / "DICOM" / name, PatientID=patient)
    book = openpyxl.Workbook()
    for row in (
        ["Breast study"],
        [],
        ["Patient ID", "Diagnosis "],
        [75, "Benign"],
        [],
        ["0812", "MALIGNANT"],
        [55, "a"],
        [55, "b"],
    ):
        book.active.append(row)
    book.save(data / "labels.xlsx")
    result = checked(data, "label-table")
    assert [(case.label, case.patient) for case in result.cases] == [("benign", "00075")] * 2 + [("malignant", "0812")]
    assert causes(result) == [("d", "has no row in the table"), ("e", "has rows with different labels")]


def test_anonymised_ids_do_not_make_everyone_one_patient(data):
    for name in "ab":
        write_dicom(data / f"{name}.dcm", PatientID="Anonymous", StudyInstanceUID=f"1.2.{ord(name)}")
    assert len({case.group for case in api.check(data).cases}) == 2


@pytest.mark.parametrize("is_referenced", [True, False])
def test_dicom_seg_marks_lesions_and_not_organs_even_flipped_and_unreferenced(data, is_referenced, on_slices):
    masks = np.zeros((4, *SHAPE, 2), bool)
    masks[1, ..., 0], masks[..., 1] = lesion(), True
    sources = write_scan(data / "ct")
    categories = (codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.AnatomicalStructure)
    seg = segmentation_of(sources, masks if is_referenced else masks[:, ::-1], categories)
    if not is_referenced:
        del seg.ReferencedSeriesSequence, seg.SourceImageSequence
        seg.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0].ImageOrientationPatient = [1, 0, 0, 0, -1, 0]
        for frame in seg.PerFrameFunctionalGroupsSequence:
            del frame.DerivationImageSequence
            frame.PlanePositionSequence[0].ImagePositionPatient[1] = -10 + 39 * 0.5
    seg.save_as(data / "seg.dcm")
    cases = checked(data, "dicom-seg", study=on_slices).cases
    assert [(case.image.stem, case.label) for case in cases] == [
        ("4", "normal"),
        ("3", ""),
        ("2", "normal"),
        ("1", "normal"),
    ]
    assert np.array_equal([mask_of(case) for case in cases], masks[..., 0])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,label,patient\nscans/café.png,benign,007\n", "utf-8"),
        ("Image;LABEL;Patient ID\r\nSCANS\\Café.PNG; Benign ;007\r\n;;\r\n", "cp1252"),
        ("Our images\n\npatient\tfile name\tdiagnosis\n\n007\tscans/café.png\tbenign\n", "utf-16"),
        ("```csv\nimage,label,patient\nscans/café.png,Benign.\0,007\n```", "utf-8"),
        ("sep=;\nimage;label;patient;\nscans/cafe\u0301.png;benign;007;", "utf-8-sig"),
    ],
)
def test_manifests_as_people_save_them(data, text, encoding):
    image = write(data / "scans" / "café.png")
    (data / "Manifest.csv").write_bytes(text.encode(encoding))
    assert [(case.image, case.label, case.patient) for case in checked(data, "manifest").cases] == [
        (image, "benign", "007")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("picture,label\na.png,x", "no header row with the columns: image"),
        ("image,split\na.png,tset", "Did you mean 'test'"),
        ("image\na.png\nA.png", "twice"),
        ("image,label\na.png,x,y", "more cells"),
        ("image,label,Label\na.png,x,y", "more than one column"),
        ("image,label\n", "lists no case"),
    ],
)
def test_ambiguous_manifests_are_refused(data, text, message):
    write(data / "a.png")
    with pytest.raises(DataError, match=message):
        api.check(write(data / "manifest.csv", text))


def test_formulas_stay_text_in_a_manifest(data):
    write(data / "a.png"), write(data / "manifest.csv", "image,patient\na.png,=1+1")
    assert checked(data, "manifest").cases[0].patient == "=1+1"
    assert ",'=1+1," in (data.parent / "data-manifest.csv").read_text()
