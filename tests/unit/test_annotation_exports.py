"""What CVAT, LabelMe, Roboflow and the usual formats of boxes write."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as reference

from fedscan import api
from fedscan.data.case import Region, gravest
from fedscan.data.regions import draw_regions
from fedscan.errors import DataError
from fedscan.layouts import coco
from tests.made_up import SHAPE, by_stem, causes, checked, lesion, mask_of, texture, write

ROWS, COLUMNS = SHAPE
SQUARE = [10, 5, 30, 5, 30, 15, 10, 15]  # Around `lesion()`.


def write_coco(data, *annotations):
    images = [{"id": n, "file_name": write(data / f"{n}.png").name, "width": COLUMNS, "height": ROWS} for n in (1, 2)]
    listed = [{"image_id": 1.0, "category_id": "1"} | annotation for annotation in annotations]
    content = {"images": images, "categories": [{"id": 1, "name": "Mass"}], "annotations": listed}
    write(data / "coco.json", json.dumps(content))
    return data


@given(st.integers(0, 2**32), st.floats(0.02, 0.98), st.booleans())
def test_run_lengths_give_what_pycocotools_encoded(seed, share, is_coarse):
    mask = np.random.default_rng(seed).random((8, 8) if is_coarse else SHAPE) < share
    mask = mask.repeat(5, 0).repeat(7, 1) if is_coarse else mask
    code = reference.encode(np.asfortranarray(mask, np.uint8))
    lengths = coco._decompressed(code["counts"].decode())
    assert np.array_equal(np.repeat(np.arange(len(lengths)) % 2, lengths).reshape(COLUMNS, ROWS).T, mask)


def test_coco_objects_in_parts_in_runs_and_in_crowds(data):
    ring = lesion() & ~lesion(14, 8, 20, 12)
    runs = reference.encode(np.asfortranarray(ring, np.uint8))
    parts = {"segmentation": [SQUARE, [n + 20 for n in SQUARE]]}
    write_coco(data, parts, {"image_id": 2, "segmentation": runs | {"counts": runs["counts"].decode()}})
    first, second = checked(data, "coco").cases
    expected = reference.decode(reference.merge(reference.frPyObjects(parts["segmentation"], *SHAPE)))
    assert len(first.regions) == 1 and np.array_equal(mask_of(first), expected) and expected.sum() == 400
    assert np.array_equal(mask_of(second), ring)
    crowd = api.check(write_coco(data, parts, parts | {"image_id": 2, "iscrowd": 1}))
    assert causes(crowd) == [("2.png", "has an object that is marked as not to be scored")]
    with pytest.raises(DataError, match="image_id 7"):
        api.check(write_coco(data, parts | {"image_id": 7}))


@given(st.integers(0, 80), st.integers(1, 9))
def test_a_box_keeps_its_width_wherever_it_starts(quarters, width):
    assert draw_regions([Region("box", ((quarters / 4, 0, quarters / 4 + width, 1),))], SHAPE).sum() == width


@pytest.mark.parametrize(
    "labels", [["benign_mass", "malignant_mass"], ["cyst", "invasive cancer"], ["benign", "non-malignant", "other"]]
)
def test_an_image_has_its_gravest_label(labels):
    assert gravest(labels) == labels[-1]


def test_voc_keeps_its_image_sets_and_does_not_score_a_difficult_object(data):
    corners = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>30</xmax><ymax>15</ymax></bndbox>"
    for number in range(7):
        write(data / f"JPEGImages/{number}.jpg")
        item = f"<object><name>mass</name><difficult>{int(number == 6)}</difficult>{corners}</object>"
        write(data / f"Annotations/{number}.xml", f"<annotation>{item}</annotation>")
    for name, lines in {"test": "0\r\n1", "val": "2", "trainval": "2\n3\n4\n5\n6\n", "mass_train": "0 1"}.items():
        write(data / f"ImageSets/Main/{name}.txt", lines)
    result = checked(data, "voc")
    assert [case.split for case in result.cases] == ["test", "test", "validation", "train", "train", "train"]
    assert causes(result) == [("6.jpg", "has an object that is marked as not to be scored")]


def test_yolo_with_keypoints_and_a_misnamed_folder(data):
    write(data / "data.yaml", "names: [mass]\nkpt_shape: [1, 3]\n")
    for number, (images, labels) in enumerate([("train", "train"), ("val", "val_labels")]):
        write(data / f"images/{images}/{number}.png")
        write(
            data / f"labels/{labels}/{number}.txt", f"0 {20 / COLUMNS} {10 / ROWS} {20 / COLUMNS} {10 / ROWS} .3 .3 2"
        )
    result = checked(data, "yolo")
    assert [np.array_equal(mask_of(case), lesion()) for case in result.cases] == [True]
    assert causes(result) == [
        ("1.png", "has no label file in the matching folder"),
        ("1.txt", "annotation has no image"),
    ]
    write(data / "labels/train/0.txt", "")
    assert [question.answer for question in api.check(data).questions] == ["all_normal: true"]


def test_labelme(data, tmp_path):
    painted = base64.b64encode(write(tmp_path / "m.png", np.ones((10, 20), bool)).read_bytes()).decode()
    shapes = [
        {"points": np.reshape(SQUARE, (-1, 2)).tolist()},
        {"shape_type": "rectangle", "points": [[30, 15], [10, 5]]},
        {"shape_type": "mask", "points": [[10, 5], [29, 14]], "mask": painted},
        {"shape_type": "line", "points": [[0, 0], [5, 5]]},
    ]
    for number, shape in enumerate(shapes):
        write(data / f"{number}.png")
        write(data / f"{number}.json", json.dumps({"shapes": [shape | {"label": "Mass"}], "imagePath": "old.png"}))
    write(data / "bare.png")
    result = checked(data, "labelme")
    assert [(case.label, np.array_equal(mask_of(case), lesion())) for case in result.cases] == [("mass", True)] * 3
    assert causes(result) == [("3.json", "has a shape that encloses nothing"), ("bare.png", "has no JSON file")]


def test_cvat_for_images(data):
    shapes = [
        '<polygon label="mass" points="10,5;30,5;30,15;10,15"/>',
        '<box label="mass" xtl="10" ytl="5" xbr="30" ybr="15"/>',
        '<box label="mass" xtl="15" ytl="0" xbr="25" ybr="20" rotation="90"/>',
        '<mask label="mass" rle="0, 200, 20" left="10" top="5" width="20" height="11"/>',
        '<ellipse label="mass" cx="25" cy="20" rx="15" ry="10"/>',
        "",
    ]
    entries = [
        f'<image name="{write(data / f"images/{n}.png").name}">{shape}</image>' for n, shape in enumerate(shapes)
    ]
    write(data / "annotations.xml", f"<annotations><version>1.1</version>{''.join(entries)}</annotations>")
    *exact, ellipse, normal = checked(data, "cvat").cases
    assert [np.array_equal(mask_of(case), lesion()) for case in exact] == [True] * 4
    assert mask_of(ellipse).sum() == pytest.approx(np.pi * 150, rel=0.02) and normal.label == "normal"


def test_cvats_segmentation_masks_have_its_names(data):
    write(
        data / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nCyst:0,9,0::\ntumour:250,0,120::\n"
    )
    for kind in ("SegmentationClass", "SegmentationObject"):
        write(data / f"{kind}/a.png", lesion()[..., None] * np.array([250, 0, 120], np.uint8))
    write(data / "JPEGImages/a.jpg"), write(data / "ImageSets/Segmentation/default.txt", "a")
    result = checked(data, "colour-masks")
    assert result.structures == {"tumour": 1} and np.array_equal(mask_of(result.cases[0]), lesion())


def test_roboflows_masks_and_its_copies_of_one_source(data):
    write(data / "train/_classes.csv", "Pixel Value, Class\n0, background\n1, Polyp\n")
    for name in ("a_jpg.rf.01", "a_jpg.rf.02", "b_jpg.rf.03"):
        write(data / f"train/{name}.jpg"), write(data / f"train/{name}_mask.png", lesion().astype(np.uint8))
    result = checked(data, "masks-beside-images")
    assert (result.structures, result.summary()["groups"]) == ({"polyp": 3}, 2)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "56,40,mass,10,5,30,15"),
        ("image;label;x1;y1;x2;y2", "mass;10;5;30;15"),
        ("File Name,Class,X,Y,Width,Height", "Mass,10,5,20,10"),
    ],
)
def test_a_table_of_boxes(data, header, row):
    write(data / "a.png"), write(data / "b.png")
    write(data / "_annotations.csv", f"{header}\na.png{header[5] if ';' in header else ','}{row}\nb.png")
    marked, normal = checked(data, "box-table").cases
    assert (marked.label, normal.label) == ("mass", "normal") and np.array_equal(mask_of(marked), lesion())


@pytest.mark.parametrize(("image", "mask"), [("Test_Image_{}", "mask_{}"), ("scan{}", "scan{}-GT"), ("{}a", "seg_{}a")])
def test_masks_that_are_named_in_other_ways(data, image, mask):
    for number in (1, 11):
        write(data / f"{image.format(number)}.png"), write(data / f"{mask.format(number)}.png", lesion(x1=20 + number))
    cases = by_stem(checked(data, "masks-beside-images"))
    assert [mask_of(cases[image.format(number)]).sum() for number in (1, 11)] == [110, 210]


def test_every_picture_format_is_read(data):
    kinds = {
        "jfif": "JPEG",
        "webp": "WEBP",
        "gif": "GIF",
        "jp2": "JPEG2000",
        "avif": "AVIF",
        "tga": "TGA",
        "ppm": "PPM",
    }
    for number, (suffix, kind) in enumerate(kinds.items()):
        write(data / f"{number}.{suffix}", np.dstack([texture(number)] * 3), format=kind)
    write(data / "turned.tif", texture(9), tiffinfo={274: 6})
    api.check(data, preview=data.parent / "preview")
    for number in range(len(kinds)):
        shown = np.asarray(Image.open(data.parent / f"preview/{number}.png").convert("L"))
        assert np.corrcoef(shown.ravel(), texture(number).ravel())[0, 1] > 0.97
    turned = np.asarray(Image.open(data.parent / "preview/turned.png").convert("L"))
    assert np.corrcoef(turned.ravel(), np.rot90(texture(9), -1).ravel())[0, 1] > 0.99


def test_cocos_patients_are_used_and_its_boxes_must_be_sizes_in_pixels(data):
    def check(corners):
        content = {
            "images": [{"id": 1, "file_name": write(data / "a.png").name, "patient_id": 7}],
            "categories": [{"id": 1, "name": "mass"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": corners}],
        }
        return api.check(write(data / "coco.json", json.dumps(content)).parent)

    assert check([30, 20, 10, 10]).cases[0].patient == "7"
    assert causes(check([0.3, 0.2, 0.1, 0.1])) == [("a.png", "a box or an outline is in fractions of the image")]
    with pytest.raises(DataError, match="width and height"):
        check([30, 20, 45, 35])
