"""A table's rows are used as they were meant, or named."""

import openpyxl
import pytest

from fedscan import api
from fedscan.errors import DataError
from tests.made_up import by_stem, causes, write


def labels_of(data, name, text):
    write(data / "a.png"), write(data / "b.png"), write(data / "c.png"), write(data / name, text)
    return [case.label for case in api.check(data).cases]


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        (
            "_classes.csv",
            "filename, Mass, Cyst\na.png, 1, 1\nb.png, 0, 1\nc.png, 0, 0",
            ["cyst|mass", "cyst", "no finding"],
        ),
        ("truth.csv", "image,MEL,NV\na,1.0,0.0\nb,0.0,1.0\nc,0.0,1.0", ["mel", "nv", "nv"]),
        ("notes.csv", "image,smoker,male\na,1,1\nb,0,1\nc,0,0", ["", "", ""]),
        ("labels.csv", "image,label\na,NaN\nb,#N/A\nc,none", ["", "", "none"]),
        ("labels.csv", "patient,label\nA,x\nB,y\nC,x", ["x", "y", "x"]),
    ],
)
def test_labels(data, name, text, labels):
    assert labels_of(data, name, text) == labels


def test_rows_that_contradict_a_folder_or_each_other_are_left_out(data):
    write(data / "cyst/a.png"), write(data / "cyst/b.png"), write(data / "mass/c.png")
    write(data / "labels.csv", "image,label,patient\na,cyst,1\nb,mass,2\nc,mass,3\nc,mass,4")
    result = api.check(data)
    assert (list(by_stem(result)), causes(result)) == (
        ["a"],
        [("b.png", "its row's label contradicts its folder"), ("c.png", "has rows with different patients")],
    )


def test_ids_that_a_spreadsheet_rounded_are_named(data):
    labels_of(data, "labels.csv", "image,label,patient\na,x,1.23457E+11\nb,x,1.23457E+11\nc,y,7")
    assert [issue.detail for issue in api.check(data).findings] == ["1.23457E+11"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("_classes.csv", "filename,mass,cyst\na.png,1,0\nb.png,,1"), ("boxes.csv", "image,x0,y0,x1,y1\na.png,,5,20,20")],
)
def test_a_lost_cell_makes_no_image_normal(data, name, text):
    with pytest.raises(DataError, match=f"{name}: .*''"):
        labels_of(data, name, text)


def test_rows_on_a_second_sheet_are_not_lost(data):
    book = openpyxl.Workbook()
    for name in "ab":
        sheet = book.create_sheet(name)
        sheet.append(["image", "label"]), sheet.append([write(data / f"{name}.png").name, "x"])
    book.save(data / "manifest.xlsx")
    with pytest.raises(DataError, match="several sheets"):
        api.check(data)
