from pathlib import Path

import pytest

from fedscan.data.case import Case, ImageRef
from fedscan.data.naming import case_stems, existing_outputs
from fedscan.errors import DataError
from fedscan.predict.inputs import list_images, list_inputs
from tests.made_up import lesion, write, write_scan
from tests.unit.test_nnunet_layout import write_cases
from tests.unit.test_volume_layouts import write_rtstruct, write_volumes


def stems(cases):
    return list(case_stems(cases).values())


def test_a_dataset_gives_its_test_images_and_not_its_labels(data):
    write_cases(data, "a")
    write_volumes(data, "imagesTs/t_0000.nii.gz", "imagesTs/t_0001.nii.gz", "labelsTr/orphan.nii.gz")
    cases = list_inputs([data], channels=2, volumes=True)
    assert stems(cases) == ["a", "t"]
    assert {(len(case.images), case.is_volume, case.masks, case.patient) for case in cases} == {(2, True, (), "")}


@pytest.mark.parametrize(
    "named", [["."], ["a_0000.nii.gz"], ["a_0001.nii.gz", "a_0000.nii.gz"], [".", "a_0000.nii.gz"]]
)
def test_numbered_channels_are_one_input(data, named):
    write_volumes(data, "a_0000.nii.gz", "a_0001.nii.gz")
    images = tuple(ImageRef((data / f"a_000{channel}.nii.gz",)) for channel in range(2))
    assert list_inputs([data / name for name in named], channels=2, volumes=True) == [
        Case(images=images, is_volume=True)
    ]


def test_a_missing_channel_keeps_its_place(data):
    write_volumes(data, "a_0000.nii.gz", "a_0002.nii.gz")
    (case,) = list_inputs([data], channels=3, volumes=True)
    assert [image.files[0].exists() for image in case.images] == [True, False, True]


def test_numbered_cases_are_no_channels(data):
    write_volumes(data, "one_0000.nii", *(f"scan_{number:04}.nii" for number in (0, 1, 20)))
    assert stems(list_inputs([data], channels=1, volumes=True)) == ["one", "scan_0000", "scan_0001", "scan_0020"]


def test_a_4d_file_stands_for_every_channel(data):
    write_volumes(data, "a.nii.gz", shape=(3, 4, 6, 8))
    (case,) = list_inputs([data], channels=3, volumes=True)
    assert [image.frame for image in case.images] == [0, 1, 2] and stems([case]) == ["a"]


def test_named_channels_keep_their_names(data):
    write_volumes(data, *(f"{case}/{case}_{end}.nii.gz" for case in ("B1", "B2") for end in ("t1", "flair")))
    write_volumes(data, "B1/B1_seg.nii.gz")
    cases = list_inputs([data], channels=2, volumes=True)
    assert [[image.name for image in case.images] for case in cases] == [["flair", "t1"]] * 2
    assert stems(cases) == ["B1", "B2"]


def test_slices_are_assembled_from_folders_files_and_manifests(data):
    write_scan(data / "chest"), write_rtstruct(data / "rs.dcm")
    table = write(data.parent / "inputs.csv", "image,label\ndata/chest,x")
    files = tuple(data / f"chest/{number}.dcm" for number in (4, 3, 2, 1))
    for inputs in ([data], sorted(files), [table], [table, data]):
        assert list_inputs(inputs, channels=1, volumes=True) == [Case(images=(ImageRef(files),), is_volume=True)]
    assert stems(list_inputs([data], channels=1, volumes=True)) == ["chest"]
    assert len(list_inputs([table], channels=1, volumes=False)) == 4


def test_pictures_are_a_case_each_unless_the_model_takes_several(data):
    write(data / "a_0000.png"), write(data / "a_0001.png")
    assert list_inputs([data], channels=1, volumes=False) == [Case.of(image) for image in list_images([data])]
    assert stems(list_inputs([data], channels=1, volumes=False)) == ["a_0000", "a_0001"]
    assert stems(list_inputs([data], channels=2, volumes=False)) == ["a"]


def test_a_folder_without_images_is_refused(data):
    write(data / "notes.md", "none")
    with pytest.raises(DataError, match="holds no images"):
        list_inputs([data], channels=1, volumes=True)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["p1/ct.nii.gz", "p2/ct.nii.gz", "p3/mr.nii.gz"], ["p1", "p2", "mr"]),
        (["p1/ct.nii", "p1/mr.nii", "p2/ct.nii", "p2/mr.nii"], ["p1_ct", "p1_mr", "p2_ct", "p2_mr"]),
        (["a/x.png", "b/X.png", "x.seg.nrrd"], ["x", "X-2", "x-3"]),
        (["a/ct.nii", "a/ct.nrrd"], ["ct", "ct-2"]),
    ],
)
def test_stems_never_collide(files, expected):
    assert stems([Case.of(Path("/data", file)) for file in files]) == expected


def test_frames_of_one_file_have_stems_of_their_own():
    assert stems([Case.of(Path("clip.dcm"), frame=frame) for frame in (0, 1)]) == ["clip_frame0000", "clip_frame0001"]


def test_volume_outputs_are_seen(data):
    for name in ("a_mask.nii.gz", "a_mask_left_lung.nii.gz", "ab_mask.nii.gz", "a.nii.gz"):
        write(data / name, "")
    write(data / "a_mask.png", lesion())
    found = sorted(file.name for file in existing_outputs(data, ["A"]))
    assert found == ["a_mask.nii.gz", "a_mask.png", "a_mask_left_lung.nii.gz"]


def test_real_series_are_named_after_their_folders(real_data):
    cases = list_inputs([real_data / "sarcoma-rtstruct"], channels=1, volumes=True)
    assert stems(cases) == [f"STS_00{patient}_{kind}" for patient in (2, 3) for kind in ("CT", "MR_T1", "PET")]


def test_a_manifests_row_that_training_leaves_out_is_still_an_input(data):
    write_scan(data, 1, PresentationIntentType="FOR PROCESSING")
    table = write(data / "inputs.csv", "image\n1.dcm\ngone.png")
    assert list_images([table]) == [data / "1.dcm", data / "gone.png"]
