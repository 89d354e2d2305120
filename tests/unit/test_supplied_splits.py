"""Splits that come with the data are kept, however they are written down."""

import pytest

from fedscan import api
from tests.made_up import answer, by_stem, lesion, write

LABELS = ("benign", "malignant")
HELD_OUT = set(range(9))


def held_out(result):
    assert len(result.cases) == 24 and not result.questions
    return {int(stem.rpartition("_")[2]) for stem, case in by_stem(result).items() if case.split == "test"}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("seg_{split}/{label}/{n}.png", ""),
        ("{split}_{label}/{n}.png", ""),
        ("{label}/{split}_{n}.png", ""),
        ("{split}_images/{n}.png", "{split}_masks/{n}.png"),
        ("Task1_{split}ing_Input/s_{n}.jpg", "Task1_{split}ing_GroundTruth/s_{n}_segmentation.png"),
    ],
)
def test_in_names(data, image, mask):
    for n in range(24):
        parts = {"split": "test" if n in HELD_OUT else "train", "label": LABELS[n % 2], "n": n}
        write(data / image.format(**parts))
        if mask:
            write(data / mask.format(**parts), lesion())
    result = api.check(data)
    assert held_out(result) == HELD_OUT
    assert set(result.summary()["labels"]) == ({""} if mask else set(LABELS))


def test_a_class_or_a_wrapper_that_mentions_a_test_is_no_split(data):
    for n in range(24):
        write(data / f"my_test_data/test_{('positive', 'negative')[n % 2]}/{n}.png")
    result = api.check(data)
    assert len(held_out(result)) < 6 and set(result.summary()["labels"]) == {"test_positive", "test_negative"}


@pytest.mark.parametrize("line", ["{label}/{n}.png", "{n}", ".\\{label}\\{n}.png 1"])
def test_in_lists(data, line):
    lines = [line.format(label=LABELS[n % 2], n=n) for n in range(24)]
    for n in range(24):
        write(data / f"{LABELS[n % 2]}/{n}.png")
    write(data / "test_list.txt", "\n".join([*lines[:9], "gone.png"]))
    write(data / "train_val_list.txt", "\n".join(lines[9:]))
    result = api.check(data)
    assert (held_out(result), [issue.detail for issue in result.findings]) == (HELD_OUT, ["gone.png"])


@pytest.mark.parametrize("name", ["labels.csv", "manifest.csv"])
@pytest.mark.parametrize(("heading", "cells"), [("Usage", ("Training", "Test")), ("is_test", (0, 1))])
def test_in_a_column_under_any_heading(data, name, heading, cells):
    rows = [f"{write(data / f'{n}.png').name},{LABELS[n % 2]},{cells[n in HELD_OUT]}" for n in range(24)]
    write(data / name, "\n".join([f"image,label,{heading}", *rows]))
    assert held_out(api.check(data)) == HELD_OUT


def test_a_cell_that_names_no_split_is_asked_about(data):
    rows = [f"{write(data / f'{n}.png').name},benign,{'External' if n in HELD_OUT else 'train'}" for n in range(24)]
    write(data / "labels.csv", "\n".join(["image,label,split", *rows]))
    (question,) = api.check(data).questions
    answer(data, question.answer)
    assert held_out(api.check(data)) == HELD_OUT
