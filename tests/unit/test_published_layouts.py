"""On the real files where they are at hand, and otherwise on files built from each set's description."""

import csv
import itertools
import plistlib
import struct
from collections import Counter

import numpy as np
import pytest
import SimpleITK

from fedscan import api
from fedscan.layouts import recognise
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


@pytest.mark.parametrize(
    ("name", "layout", "labels", "patients", "masks"),
    [
        ("BUSI", "busi", {"benign": 360, "malignant": 175, "normal": 111}, 0, 663),
        ("BrEaST", "breast-lesions-usg", {"benign": 116, "malignant": 81, "normal": 3}, 200, 207),
        ("BUS-UCLM", "bus-uclm", {"benign": 113, "malignant": 79, "normal": 355}, 32, 547),
        ("CBIS-DDSM", "cbis-ddsm", {"benign": 37, "malignant": 14}, 20, 0),
        ("LIDC-IDRI", "lidc-idri", {"malignant": 8, "normal": 5}, 1, 0),
        ("lung-xray", "manifest", {"nodule": 121, "other": 372}, 493, 0),
        ("lung-ct-patches", "class-folders", {"nodule": 1069, "other": 5415}, 0, 0),
    ],
)
def test_real_sets(real_data, name, layout, labels, patients, masks, on_slices):
    result = api.check(real_data / name, study=on_slices)
    summary = result.summary()
    assert (result.layout, summary["labels"], summary["patients"]) == (layout, labels, patients)
    assert sum(len(case.masks) for case in result.cases) == masks
    assert len({(case.group, case.split) for case in result.cases}) == summary["groups"]
    assert max(Counter(case.group for case in result.cases).values()) <= 50


def test_busis_published_duplicates_share_a_group(real_data):
    result = api.check(real_data / "BUSI")
    ours = {case.image.name: case.group for case in result.cases}
    rows = list(csv.DictReader((real_data / "answers" / "busi_duplicate_groups.csv").read_text().splitlines()))
    pairs = [(a["image"], b["image"]) for a, b in itertools.combinations(rows, 2) if a["group"] == b["group"]]
    assert np.mean([ours[a] == ours[b] for a, b in pairs]) >= 0.95
    assert len(set(ours.values())) >= 540 / 780 * len(ours)
    assert any("exact copy" in f.cause and "conflicting" in f.cause and "(433)" in str(f) for f in result.findings)


def test_x_rays_without_patient_ids_make_no_giant_group(real_data):
    assert max(Counter(case.group for case in api.check(real_data / "lung-xray" / "images").cases).values()) <= 12


def test_all_of_breakhis_paths(real_data, data):
    for line in (real_data / "answers" / "breakhis_paths.txt").read_text().split():
        write(data / line, "")
    layout, cases = recognise(data)
    assert (layout, Counter(case.label for case in cases)) == ("breakhis", {"benign": 2480, "malignant": 5429})
    assert (len({case.patient for case in cases}), len({case.subtype for case in cases})) == (70, 8)


def test_mini_mias(data):
    for number in range(901, 905):
        write(data / "all-mias" / f"mdb{number}.pgm", texture(number, (1024, 1024)))
    rows = "mdb901 G SPIC M 410 300 45 \nmdb901 G CIRC B 100 900 10\n"
    rows += "mdb902 G NORM \nmdb903 D CALC M *NOTE 3*\nmdb904 D MISC B"
    write(data / "Info.txt", f"Films named mdbXXX follow.\n{rows}\nNOTES")
    cases = checked(data, "mini-mias").cases
    assert [(c.label, c.patient) for c in cases] == [
        ("malignant", "451"),
        ("normal", "451"),
        ("malignant", "452"),
        ("benign", "452"),
    ]
    mask = mask_of(cases[0])
    assert mask[1023 - 300, 410] and mask[1023 - 900, 100] and not cases[2].is_marked
    assert mask.sum() == pytest.approx(np.pi * (45**2 + 10**2), rel=0.02)


def test_inbreast(data):
    for name in ("90000001_0123abcd_MG_L_ML", "90000002_0123abcd_MG_R_CC", "90000003_ffff0000_MG_L_FB"):
        write_dicom(data / "AllDICOMs" / f"{name}_ANON.dcm", PatientID="")
    rows = "".join(f"removed;L;9000000{n}; ;{rating}\n" for n, rating in enumerate(("4b", "1", "2"), 1))
    write(data / "INbreast.csv", f"Patient ID;Laterality;File Name;ACR;Bi-Rads\n{rows}")
    square = ["(10.0, 5.25)", "(29, 5)", "(29, 14)", "(10, 14)"]
    regions = [{"Name": "Mass", "Point_px": square}, {"Name": "Calcifications", "Point_px": ["(50.2, 30)"]}]
    write(data / "AllXML" / "90000001.xml", plistlib.dumps({"Images": [{"ROIs": regions}]}).decode())
    cases = checked(data, "inbreast").cases
    assert [(c.label, c.patient) for c in cases] == [
        ("malignant", "0123abcd"),
        ("normal", "0123abcd"),
        ("benign", "ffff0000"),
    ]
    assert np.array_equal(mask_of(cases[0]), lesion() | lesion(50, 30, 51, 31))
    study = write(data.parent / "masses.yaml", "dataset: d\nlabel_map: {calcification: ignore}")
    assert np.array_equal(mask_of(api.check(data, study=study).cases[0]), lesion())


def test_cbis_ddsm_with_mammograms_and_masks(data):
    view, masks = "Mass-Training_P_00001_LEFT_CC", (lesion(), lesion(40, 20, 50, 30))
    write_dicom(data / "CBIS-DDSM" / view / "study" / "full" / "1-1.dcm")
    lines = ["patient_id,abnormality type,pathology,image file path,cropped image file path,ROI mask file path"]
    for number, (mask, pathology) in enumerate(zip(masks, ("BENIGN_WITHOUT_CALLBACK", "MALIGNANT"), strict=True), 1):
        folder = data / "CBIS-DDSM" / f"{view}_{number}" / "study" / "ROI mask images"
        write_dicom(folder / f"1-{number}.dcm", mask.astype(np.uint8) * 255)
        write_dicom(folder / f"1-{3 - number}.dcm", texture(number, (9, 9), 60_000))
        lines.append(
            f'P_00001,mass,{pathology},{view}/1/2/0.dcm,{view}_{number}/1/3/0.dcm,"{view}_{number}/1/3/1.dcm\n"'
        )
    write(data / "mass_case_description_train_set.csv", "\n".join(lines))
    result = checked(data, "cbis-ddsm")
    assert [(c.label, c.subtype, c.patient) for c in result.cases] == [("malignant", "malignant mass", "P_00001")]
    assert np.array_equal(mask_of(result.cases[0]), masks[0] | masks[1]) and not causes(result)


def field(number, payload):
    size, length = len(payload), b""
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def record(image, label):
    values = {"label_normal": field(3, field(1, bytes([label > 0]))), "image": field(1, field(1, image.tobytes()))}
    values["label"] = field(3, field(1, bytes([label])))
    example = field(1, b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in values.items()))
    return struct.pack("<QI", len(example), 0) + example + bytes(4)


def test_ddsm_tfrecords(data):
    data.mkdir()
    images = [texture(label, (299, 299)) for label in range(8)]
    (data / "training10_0.tfrecords").write_bytes(
        b"".join(map(record, images[:6], [0, 1, 2, 3, 4, 0], strict=True))[:-99]
    )
    np.save(data / "cv10_data.npy", np.stack(images[6:])[..., None]), np.save(data / "cv10_labels.npy", [0, 4])
    result = checked(data, "ddsm-tfrecords")
    assert [case.label for case in result.cases] == [
        "normal",
        "benign",
        "benign",
        "malignant",
        "malignant",
        "normal",
        "malignant",
    ]
    assert [case.split == "test" for case in result.cases] == [False] * 5 + [True] * 2
    assert causes(result) == [("training10_0.tfrecords", "a record is cut short or has no label")]
    study = write(data.parent / "five.yaml", "dataset: d\nlabels: [normal, benign, malignant, benign mass]")
    assert [case.label for case in api.check(data, study=study).cases[1:3]] == ["benign", "benign mass"]


def test_gallbladder(data):
    for name in (
        "1Gallstones/1Gallstones/a1 (1)",
        "1Gallstones/1Gallstones/a1 (2)",
        "8Carcinoma/h91 (12)",
        "8Carcinoma/h9 (1)",
    ):
        write(data / f"{name}.jpg")
    expected = [("gallstones", "a1"), ("gallstones", "a1"), ("carcinoma", "h9"), ("carcinoma", "h91")]
    assert [(case.label, case.patient) for case in checked(data, "gallbladder").cases] == expected


def test_node21(data):
    for version in ("original_data", "proccessed_data"):
        write(
            data / version / "metadata.csv",
            ",height,img_name,label,width,x,y\n0,10,n1.mha,1,20,10,5\n1,0,c2.mha,0,0,0,0\n",
        )
        (data / version / "images").mkdir()
        for seed, name in enumerate(("n1", "c2")):
            SimpleITK.WriteImage(
                SimpleITK.GetImageFromArray(texture(seed, peak=4000)), data / version / "images" / f"{name}.mha"
            )
    result = checked(data, "node21")
    cases = by_stem(result)
    assert (len(result.cases), cases["n1"].label, cases["c2"].label) == (2, "nodule", "normal") and not causes(result)
    assert np.array_equal(mask_of(cases["n1"]), lesion())


def test_lidc_takes_what_half_of_the_readers_marked(data, on_slices):
    slices = write_scan(data / "LIDC-IDRI-9001")

    def roi(x0, y0, x1, y1, inclusion="TRUE"):
        corners = ((x0, y0), (x1, y0), (x1, y1), (x0, y1))
        edges = "".join(f"<edgeMap><xCoord>{x}</xCoord><yCoord>{y}</yCoord></edgeMap>" for x, y in corners)
        return f"<roi><imageZposition>2.0</imageZposition><inclusion>{inclusion}</inclusion>{edges}</roi>"

    views = [
        (roi(9, 4, right, 15) + roi(12, 7, 15, 10, "FALSE"), rating) for right, rating in ((25, 1), (30, 2), (45, 5))
    ]
    sessions = "".join(
        f"<readingSession><unblindedReadNodule><characteristics><malignancy>{rating}</malignancy></characteristics>"
        f"{outlines}</unblindedReadNodule></readingSession>"
        for outlines, rating in views
    )
    header = f"<ResponseHeader><SeriesInstanceUid>{slices[0].SeriesInstanceUID}</SeriesInstanceUid></ResponseHeader>"
    write(data / "xml" / "069.xml", f'<LidcReadMessage xmlns="http://www.nih.gov">{header}{sessions}</LidcReadMessage>')
    cases = checked(data, "lidc-idri", study=on_slices).cases
    assert [case.label for case in cases] == ["normal", "benign", "normal", "normal"]
    assert np.array_equal(mask_of(cases[1]), lesion() & ~lesion(13, 8, 15, 10))


def test_nsclc_radiogenomics(data):
    ct = write_scan(data / "R01-001" / "ct", 2, PatientID="R01-001")
    write_scan(data / "R01-001" / "pet", 2, PatientID="R01-001", Modality="PT", Units="GML")
    segmentation_of(ct, np.stack([lesion(), np.zeros(SHAPE, bool)])).save_as(data / "R01-001" / "seg.dcm")
    cases = checked(data, "nsclc-radiogenomics").cases
    assert [case.label for case in cases] == ["malignant", "normal", "", ""] and len(
        {case.group for case in cases}
    ) == 1
    assert np.array_equal(mask_of(cases[0]), lesion())
