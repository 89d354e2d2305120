import json

import numpy as np
import pytest

from fedscan.data.case import ImageRef, Structure
from fedscan.errors import DataError
from fedscan.layouts import recognise
from tests.made_up import write
from tests.made_up_volumes import block, save_nifti, voxels
from tests.unit.test_volume_layouts import listed, write_volumes

V2 = {"channel_names": {"1": "FLAIR", "0": "T1"}, "labels": {"background": 0, "Tumour": 1}}
V1 = {"modality": {"0": "T1", "1": "FLAIR"}, "labels": {"0": "background", "1": "Tumour"}}


def write_cases(root, *cases, declared=V2, part="Tr", channels=2):
    for case in cases:
        write_volumes(root / f"images{part}", *(f"{case}_{channel:04}.nii.gz" for channel in range(channels)))
        write_volumes(root / f"labels{part}", f"{case}.nii.gz")
    if declared:
        write(root / "dataset.json", json.dumps(declared))


@pytest.mark.parametrize(("declared", "names"), [(V2, ["t1", "flair"]), (V1, ["t1", "flair"]), (None, ["", ""])])
def test_channels_and_structures(data, declared, names):
    write_cases(root := data / "Dataset004_Brain", "A_1", "A_2", declared=declared)
    cases, findings = listed(data, "nnunet")
    assert [(case.patient, case.is_volume, case.split) for case in cases] == [("A_1", True, None), ("A_2", True, None)]
    assert cases[0].images == tuple(
        ImageRef((root / f"imagesTr/A_1_000{channel}.nii.gz",), name=name) for channel, name in enumerate(names)
    )
    assert cases[0].label_map.structures == ((Structure("tumour", (1,), 1),) if declared else ()) and not findings
    as_slices, _ = listed(data, "nnunet", slices=True)
    assert [(c.images, c.label_map, c.patient, c.is_volume) for c in as_slices] == [
        (c.images, c.label_map, "", False) for c in cases
    ]


def test_regions_keep_their_order(data):
    labels = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "enhancing": 3, "ignore": 4}
    write_cases(data, "a", declared=V2 | {"labels": labels, "regions_class_order": [2, 1, 3]})
    (case,), _ = listed(data, "nnunet")
    assert case.label_map.structures == (("whole", (1, 2, 3), 2), ("core", (2, 3), 1), ("enhancing", (3,), 3))
    assert case.label_map.ignore == 4


def test_decathlon_channels_lie_on_a_fourth_axis(data):
    write_volumes(data, "imagesTr/img_0001.nii.gz", shape=(2, 4, 6, 8)), write_volumes(data, "labelsTr/l1.nii.gz")
    training = [{"image": f"./imagesTr/img_000{n}.nii.gz", "label": f"./labelsTr/l{n}.nii.gz"} for n in (1, 2)]
    write(data / "dataset.json", json.dumps(V1 | {"training": training, "numTraining": 2}))
    (case,), findings = listed(data, "nnunet")
    assert case.is_volume and [(image.frame, image.name) for image in case.images] == [(0, "t1"), (1, "flair")]
    assert [cause for _, cause in findings] == [
        "lists a case that has no image",
        "numTraining is not the number of cases",
    ]


def test_an_rgb_picture_is_one_image(data):
    write(data / "imagesTr/a_0000.png"), write(data / "labelsTr/a.png")
    write(data / "dataset.json", json.dumps(V2 | {"channel_names": dict(enumerate("RGB"))}))
    (case,), _ = listed(data, "nnunet")
    assert (case.images, case.is_volume) == ((ImageRef((data / "imagesTr/a_0000.png",), name="rgb"),), False)


def test_a_fourth_axis_holds_channels_even_with_no_description(data):
    save_nifti(data / "imagesTr/a.nii.gz", np.stack([voxels(), voxels(1)], axis=3))
    save_nifti(data / "labelsTr/a.nii.gz", block())
    (case,), _ = listed(data, "nnunet")
    assert [image.frame for image in case.images] == [0, 1]


def test_test_images_are_cases_only_with_labels(data):
    write_cases(data, "a"), write_volumes(data, "imagesTs/t_0000.nii.gz", "imagesTs/t_0001.nii.gz")
    case, issue, other_channel = recognise(data)[1]
    assert (other_channel.file.name, other_channel.cause) == ("t_0001.nii.gz", "file is not used")
    assert (case.split, issue.fix, issue.left_out) == (None, "Nothing needs doing.", False)
    write_cases(data, "t", part="Ts")
    assert [(case.patient, case.split) for case in listed(data, "nnunet")[0]] == [("a", "train"), ("t", "test")]


def test_incomplete_cases_are_named(data):
    write_cases(data, "good"), write_cases(data, "short", channels=1), write_cases(data, "long", channels=3)
    write_volumes(data, "imagesTr/bare_0000.nii.gz", "labelsTr/orphan.nii.gz", "stray.nii.gz")
    cases, findings = listed(data, "nnunet")
    assert [case.patient for case in cases] == ["good"] and findings == [
        ("bare_0000.nii.gz", "has no mask"),
        ("long_0002.nii.gz", "is a channel that the dataset does not have"),
        ("orphan.nii.gz", "annotation has no image"),
        ("short_0000.nii.gz", "case lacks a channel"),
        ("stray.nii.gz", "is outside nnU-Net's folders"),
    ]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ('{"labels": ', "not valid JSON"),
        ("[]", "missing or not valid"),
        ('{"labels": {}}', "'channel_names' is missing"),
        ({"channel_names": {"1": "T1"}}, "not numbered from 0"),
        ({"labels": {"background": 0}}, "no label but the background"),
        ({"labels": {"background": 1, "a": 2}}, "Give the background 0"),
        ({"labels": {"a": "one"}}, "has no number"),
        ({"labels": {"a": 1, "b": 1}}, "the same value"),
        ({"labels": {"a": 1, "A": 2}}, "two labels named"),
        ({"labels": {"a": 1, "ignore": 1}}, "'ignore' is not one value of its own"),
        ({"labels": {"a": [1, 2], "b": 2}}, "regions_class_order"),
        ({"labels": {"a": [1, 2], "b": 2}, "regions_class_order": [1]}, "regions_class_order"),
        ({"labels": {"core": 2, "whole": [1, 2]}, "regions_class_order": [1, 2]}, "'whole' would hide all of 'core'"),
    ],
)
def test_a_damaged_description_is_refused(data, declared, message):
    write_cases(data, "a")
    write(data / "dataset.json", declared if isinstance(declared, str) else json.dumps(V2 | declared))
    with pytest.raises(DataError, match=rf"dataset\.json: .*{message}"):
        recognise(data)


def test_datasets_that_differ_are_not_pooled(data):
    write_cases(data / "one", "a"), write_cases(data / "two", "b", declared=V2 | {"labels": {"liver": 1}})
    with pytest.raises(DataError, match="declare different channels or labels"):
        recognise(data)


@pytest.mark.parametrize(
    ("name", "count", "channels", "structures"),
    [
        ("hippocampus", 209, ("mri",), (("anterior", (1,), 1), ("posterior", (2,), 2))),
        ("glioma/DU", 36, ("t1", "flair", "t1c"), (("tumour", (1,), 1),)),
        ("glioma", 87, ("t1", "flair", "t1c"), (("tumour", (1,), 1),)),
    ],
)
def test_real_sets(real_data, name, count, channels, structures):
    cases, findings = listed(real_data / name, "nnunet")
    assert (len(cases), len({case.patient for case in cases}), findings) == (count, count, [])
    found = {(tuple(image.name for image in c.images), c.label_map.structures, c.is_volume) for c in cases}
    assert found == {(channels, structures, True)}
