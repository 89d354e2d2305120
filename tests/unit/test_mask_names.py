"""Masks are paired with their images under the names that people give them, and never learnt as images."""

import pytest

from fedscan import api
from fedscan.errors import DataError
from tests.made_up import answer, causes, checked, lesion, mask_of, write
from tests.made_up_volumes import block, save_nifti, voxels


def pairs(data, image, *masks):
    for n in range(6):
        write(data / image.format(n))
        for place, mask in enumerate(masks):
            write(data / mask.format(n), lesion(y0=5 + 10 * place, y1=15 + 10 * place))
    return data


@pytest.mark.parametrize(
    ("image", "mask", "line"),
    [
        ("Original/{}.png", "Ground Truth/{}.png", None),
        ("ultrasound/{}.png", "masks/{}.png", None),
        ("{}.png", "masks/{}.png", None),
        ("images/img_{}.png", "masks/mask_{}.png", None),
        ("images/{}_training.tif", "1st_manual/{}_manual1.gif", None),
        ("{}_HC.png", "{}_HC_Annotation.png", None),
        ("scans/{}.png", "outlines/{}.png", "mask_names: 'outlines'"),
        ("benign/{}.png", "benign/{}_tumor.png", "mask_names: 'tumor'"),
    ],
)
def test_masks_under_other_names(data, image, mask, line):
    assert [question.answer for question in api.check(pairs(data, image, mask)).questions] == [line] * bool(line)
    answer(data, line or "all_normal: false")
    result = api.check(data)
    assert ([mask_of(case).sum() for case in result.cases], result.findings) == ([200] * 6, [])


@pytest.mark.parametrize("mask", ["masks/{{}}_{}.png", "masks/{}/{{}}.png", "{}_masks/{{}}.png"])
def test_a_file_for_each_structure(data, mask):
    pairs(data, "images/{}.png", mask.format("liver"), mask.format("tumour"))
    assert checked(data, "mask-folders").structures == {"liver": 6, "tumour": 6}


def test_a_stray_mask_is_no_structure(data):
    write(pairs(data, "images/{}.png", "masks/{}.png") / "masks/3_old.png", lesion())
    result = api.check(data)
    assert (result.structures, causes(result)) == ({"255": 6}, [("3_old.png", "annotation has no image")])


def test_an_answer_that_pairs_no_mask_is_refused(data):
    answer(pairs(data, "scans/{}.png", "outlines/{}.png"), "mask_names: outline")
    with pytest.raises(DataError, match="no mask called 'outline'"):
        api.check(data)


def test_two_sets_of_masks_are_not_merged(data):
    (question,) = api.check(pairs(data, "images/{}.png", "masks/{}.png", "gt/{}.png")).questions
    answer(data, question.answer)
    result = api.check(data)
    assert ({case.masks[0].parent.name for case in result.cases}, mask_of(result.cases[0]).sum()) == ({"masks"}, 200)
    assert {issue.file.parent.name for issue in result.findings} == {"gt"} and not result.questions


@pytest.mark.parametrize(("image", "mask"), [("ct/{}.nii", "contours/{}.nii"), ("{}.nii", "{}_roi.nii")])
def test_volumes_masks_under_other_names(data, image, mask):
    for n in range(4):
        save_nifti(data / image.format(n), voxels(n))
        save_nifti(data / mask.format(n), block().astype("uint8"))
    (question,) = api.check(data).questions
    answer(data, question.answer)
    assert api.check(data).structures == {"1": 4}


def test_a_manifests_labels_may_be_its_masks(data):
    pairs(data, "a/{}.png", "b/{}.png")
    write(data / "manifest.csv", "image,label\n" + "".join(f"a/{n}.png,b/{n}.png\n" for n in range(6)))
    assert [(case.label, mask_of(case).sum()) for case in api.check(data).cases] == [("", 200)] * 6
