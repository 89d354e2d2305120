"""What masks' values, palettes and colours mean, as tools really save them."""

import io

import matplotlib.image
import nibabel
import numpy as np
import pytest
from PIL import Image, ImageFilter

from fedscan import api
from fedscan.errors import DataError, StudyError
from tests.end_to_end.tools import run
from tests.made_up import SHAPE, answer, causes, checked, lesion, mask_of, pin, texture, write
from tests.made_up_volumes import block, save_nifti, voxels

LESION, CORE = lesion(8, 8, 40, 30), lesion(16, 14, 30, 24)


def pairs(data, mask, suffix="png", **options):
    """`mask` is an array, a picture, or a function of the case's number."""
    (data / "masks").mkdir(parents=True)
    for number in range(4):
        write(data / f"images/{number}.png")
        own = mask(number) if callable(mask) else mask
        (own if isinstance(own, Image.Image) else Image.fromarray(own)).save(
            data / f"masks/{number}.{suffix}", **options
        )
    return data


def grey(background, *layers):
    values = np.full(SHAPE, background, np.uint8)
    for marked, value in layers:
        values[marked] = value
    return values


def indexed(indices, *colours):
    picture = Image.fromarray(indices.astype(np.uint8)).convert("P")
    picture.putpalette([part for colour in colours for part in colour])
    return picture


def coloured(background, *layers):
    return np.dstack(
        [grey(background[n], *((mask, colour[n]) for mask, colour in layers)) for n in range(len(background))]
    )


def once_jpeg(values, quality):
    Image.fromarray(values).save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).copy()


WHITE, BLACK, RED, GREEN = (255, 255, 255), (0, 0, 0), (255, 0, 0), (0, 255, 0)


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (indexed(LESION, WHITE, RED), {}),
        (indexed(LESION, BLACK, BLACK), {}),
        (indexed(~LESION, WHITE, BLACK), {}),
        (lambda n: indexed(LESION * (1 + n % 2), BLACK, *[RED, GREEN][:: -1 if n % 2 else 1]), {}),
        (coloured((0, 0, 0, 0), (LESION, (0, 0, 0, 255))), {}),
        (coloured((255, 255, 255, 0), (LESION, (*RED, 128))), {}),
        (coloured((0, 0, 128), (LESION, (128, 0, 0))), {}),
        (grey(1, (LESION, 2)), {}),
        (grey(0, (LESION, 255)), {"suffix": "jpg", "quality": 98}),
        (grey(0, (LESION, 255)), {"suffix": "jpg", "quality": 60}),
        (grey(0, (LESION, 255)), {"suffix": "gif"}),
        (once_jpeg(grey(0, (LESION, 255)), 70), {}),
        (once_jpeg(grey(0, (LESION, 255)), 95), {}),
        (coloured((68, 1, 84), (LESION, (253, 231, 36))), {"suffix": "jpg", "quality": 95, "subsampling": 0}),
    ],
)
def test_one_lesion_however_it_is_saved(data, mask, options):
    result = checked(pairs(data, mask, **options), "mask-folders")
    assert (len(result.cases), len(result.structures), result.questions) == (4, 1, [])
    assert all(np.array_equal(mask_of(case), LESION) for case in result.cases)


def test_matplotlibs_empty_mask_is_empty_beside_its_others(data):
    for number, label in enumerate(["benign", "benign", "normal"]):
        write(data / f"{label}/images/{number}.png"), write(data / f"{label}/masks/{number}.png")
        matplotlib.image.imsave(data / f"{label}/masks/{number}.png", LESION & (label == "benign"))
    assert [mask_of(case).sum() for case in checked(data, "mask-folders").cases] == [LESION.sum(), LESION.sum(), 0]


def test_a_blurred_edge_is_no_class_and_a_thin_line_is_one(data, tmp_path):
    blurred = Image.fromarray(grey(0, (LESION, 255))).filter(ImageFilter.GaussianBlur(1.5))
    assert list(api.check(pairs(data, blurred)).structures) == ["1"]
    thin = pairs(tmp_path / "thin", grey(0, (CORE, 200), (lesion(0, 35, 50, 36), 3)))
    assert list(api.check(thin).structures) == ["200", "3"]


@pytest.mark.parametrize(
    ("mask", "line", "structures", "marked"),
    [
        (grey(0, (LESION, 255), (CORE, 1)), "mask_ignore: 255", ["1"], CORE),
        (grey(255, (LESION, 128), (CORE, 0)), "mask_background: 255", ["0", "128"], LESION),
        (grey(0, (LESION, 250), (CORE, 1)), "mask_ignore: 250", ["1"], CORE),
        (
            lambda n: (LESION * (1 + np.arange(SHAPE[1]) // 4 % (3 + n))).astype(np.uint8),
            "mask_instances: true",
            ["lesion"],
            LESION,
        ),
        (grey(1, (CORE, 0)), "mask_background: 1", ["0"], CORE),
        (~LESION, "mask_background: 255", ["0"], LESION),
        (grey(0), "all_normal: true", [], grey(0)),
        (coloured((68, 1, 84)), "mask_background: '#440154'", [], grey(0)),
    ],
)
def test_an_open_question_stops_a_run_until_its_line_is_written(data, mask, line, structures, marked):
    (question,) = api.check(pairs(data, mask)).questions
    assert question.answer == line
    with pytest.raises(DataError, match=f"open question(?s:.*){line}"):
        pin(data)
    answer(data, line, *["all_normal: true"] * (not structures and "all_normal" not in line))
    result = api.check(data)
    assert (list(result.structures), result.questions) == (structures, [])
    assert np.array_equal(mask_of(result.cases[0]), marked)


def test_the_command_prints_the_line_and_writes_no_manifest(data, tmp_path):
    pairs(data, grey(0, (LESION, 255), (CORE, 1)))
    output = run("fedscan", "check", data, "--manifest", tmp_path / "m.csv", succeeds=False)
    assert "\n    mask_ignore: 255\n" in output and f"{data}/fedscan-answers.yaml" in output
    assert not (tmp_path / "m.csv").exists()
    site = write(tmp_path / "site.yaml", f"datasets:\n  any: {{path: {data}, mask_ignore: none}}")
    assert list(api.check(site).structures) == ["1", "255"]
    answer(data, "mask_ignore: white")
    with pytest.raises(StudyError, match=r"fedscan-answers\.yaml.*no mask value"):
        api.check(data)


def test_vocs_void_is_not_scored_and_nobody_is_asked(data):
    result = checked(
        pairs(data, indexed(grey(0, (LESION, 255), (CORE, 1)), BLACK, *[RED] * 254, (224, 224, 192))), "mask-folders"
    )
    assert (list(result.structures), result.questions, result.cases[0].label_map.ignore) == (["1"], [], 255)


def test_a_map_with_no_background_is_asked_about(data):
    pairs(data, lambda n: grey(1 + n % 2, (LESION, 3)))
    assert api.check(data).questions[0].cause == "the masks cover everything"
    answer(data, "mask_background: none")
    result = api.check(data)
    assert (len(result.cases), list(result.structures), result.questions) == (4, ["1", "2", "3"], [])


@pytest.mark.parametrize(
    ("odd", "suffix", "cause"),
    [
        (grey(255), "png", "mask covers the whole image"),
        (CORE.astype(np.int32) - lesion(0, 0, 4, 4), "tif", "mask holds negative values beside zero"),
        (grey(255, (CORE, 0)), "png", "mask looks inverted"),
        (
            Image.fromarray(grey(0, (LESION, 128), (lesion(8, 8, 24, 30), 255))).filter(ImageFilter.GaussianBlur(0.7)),
            "png",
            "mask has several classes, whose edges are blurred together",
        ),
        (texture(1), "png", "mask looks like an image"),
        (
            grey(0, (LESION, 128), (lesion(0, 0, 12, 12), 255)),
            "jpg",
            "mask has several classes, which JPEG blurs together",
        ),
        (coloured(BLACK, (LESION, RED), (CORE, GREEN)), "jpg", "mask has several classes, which JPEG blurs together"),
        (grey(0, (LESION, 1)), "jpg", "mask's small values are lost in JPEG's noise"),
    ],
)
def test_a_mask_that_cannot_be_right_is_left_out(data, odd, suffix, cause):
    result = api.check(
        pairs(
            data,
            lambda n: odd if n == 2 else grey(0, (LESION, 255)),
            suffix,
            **{"quality": 95} if suffix == "jpg" else {},
        )
    )
    assert (len(result.cases), causes(result)) == (3, [(f"2.{suffix}", cause)])


def test_volumes_numbered_from_one_and_exchanged_with_their_masks(data):
    for number in range(3):
        image, mask = (voxels(number) % 200).astype(np.uint8), 1 + block().astype(np.uint8)
        save_nifti(data / f"images/{number}.nii", image if number else mask)
        save_nifti(data / f"masks/{number}.nii", mask if number else image)
    result = api.check(data)
    assert (result.structures, causes(result)) == ({"2": 2}, [("0.nii", "mask looks like an image")])


def test_inverted_volumes(data):
    for number in range(3):
        save_nifti(data / f"images/{number}.nii", voxels(number))
        save_nifti(data / f"masks/{number}.nii", 1 - block().astype(np.uint8))
    answer(data, api.check(data).questions[0].answer)
    result = api.check(data, preview=data.parent / "preview")
    assert (result.structures, result.questions) == ({"0": 3}, [])
    assert np.array_equal(nibabel.load(data.parent / "preview/0_mask.nii.gz").get_fdata() > 0, block() > 0)
