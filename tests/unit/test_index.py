"""Leaks, pinned splits, label maps, exclusions and the cache."""

import json
import os

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedscan import api
from fedscan.config.home import cache_folder
from fedscan.config.site import Dataset
from fedscan.config.study import Study
from fedscan.data import decoding, duplicates
from fedscan.data.naming import output_stems
from fedscan.errors import DataError, FedscanError
from fedscan.layouts import index_dataset
from fedscan.planning.summary import summarise
from tests.end_to_end.tools import run
from tests.made_up import by_stem, causes, pin, texture, write


def splits(result):
    return {stem: case.split for stem, case in by_stem(result).items()}


@pytest.fixture
def data(tmp_path):
    for number in range(30):
        write(tmp_path / "data" / ("benign", "malignant")[number % 2] / f"{number}.png", texture(number))
    return tmp_path / "data"


def test_adding_cases_moves_no_old_one_even_when_a_new_one_resembles_both_sides(data):
    before = splits(api.check(data))
    pin(data)
    train, test = (next(int(stem) for stem, its in before.items() if its == split) for split in ("train", "test"))
    write(data / "benign" / "bridge.png", texture(train) // 2 + texture(test) // 2)
    twin = next(int(stem) for stem, its in before.items() if its == "validation")
    write(data / "benign" / "twin.png", cv2.blur(texture(twin), (2, 1)))
    for number in range(30, 60):
        write(data / "benign" / f"{number}.png", texture(number))
    api.clear_cache()
    result = api.check(data)
    assert splits(result).items() >= (before | {"twin": "validation"}).items()
    assert causes(result) == [("bridge.png", "ties together cases that are already in different splits")]
    assert list(splits(result).values()).count("test") == pytest.approx(9, abs=1)
    assert splits(api.check(data)) == splits(result)


def test_a_patient_on_both_sides_of_a_supplied_split_is_named_and_kept_out_of_the_test(data):
    rows = ("benign/0.png,p,train", "benign/2.png,P,test", "benign/4.png,q,test", "benign/6.png,r,val")
    result = api.check(write(data / "manifest.csv", "\n".join(["image,patient,split", *rows])))
    assert splits(result) == {"0": "train", "2": "train", "4": "test", "6": "validation"}
    assert [(f.file.name, "both sides" in f.cause) for f in result.findings] == [("2.png", True)]


def test_copies_share_a_group_and_conflicting_labels_are_named(data):
    write(data / "malignant" / "copy.bmp", texture(0))
    result = api.check(data)
    assert by_stem(result)["copy"].group == by_stem(result)["0"].group
    assert [issue.cause for issue in result.findings] == ["is an exact copy of an image with a conflicting label"]


def test_sketches_of_a_large_set_find_the_same_pairs(monkeypatch):
    images = [texture(seed).astype(np.float32) for seed in range(600)]
    images += [image + 0.9 * texture(1000 + seed) for seed, image in enumerate(images[:200])]
    thumbnails, unnamed = np.array([duplicates.thumbnail(image) for image in images]), np.zeros(800, bool)
    exact = duplicates.near_duplicates(thumbnails, unnamed, unnamed)
    monkeypatch.setattr(duplicates, "_EXACT_UP_TO", 0)
    assert len(exact) == 200 and np.array_equal(duplicates.near_duplicates(thumbnails, unnamed, unnamed), exact)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_groups_match_scipys(links):
    pairs = np.array(links, np.intp).reshape(-1, 2)
    ours, (_, theirs) = (
        duplicates.connected(30, pairs),
        connected_components(coo_array((np.ones(len(pairs)), pairs.T), (30, 30))),
    )
    assert np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_labels_are_mapped_ignored_or_refused_and_patients_excluded(data, tmp_path):
    rows = ("benign/0.png,Cyst,007", "benign/2.png,cancer,8", "benign/4.png,unclear,9", "benign/6.png,cyst,0010")
    write(data / "manifest.csv", "\n".join(["image,label,patient", *rows]))
    study = write(tmp_path / "study.yaml", "dataset: d\nlabels: [benign, malignant]\nlabel_map: {cancer: malignant}")
    with pytest.raises(DataError, match="its label 'cyst' is not one of the study's"):
        api.check(data, study=study)
    text = "datasets:\n  d:\n    path: data\n    label_map: {CYST: benign, unclear: ignore}\n    exclude_patients: [%s]"
    result = api.check(write(tmp_path / "site.yaml", text % "010"), study=study)
    assert [case.label for case in result.cases] == ["benign", "malignant"]
    assert causes(result) == [("4.png", "has a label that is mapped to ignore"), ("6.png", "its patient is excluded")]
    with pytest.raises(DataError, match="has no patient '11'"):
        api.check(write(tmp_path / "site.yaml", text % "11"), study=study)


def test_only_a_changed_file_is_read_again(data, monkeypatch):
    api.check(data)
    changed = data / "benign" / "0.png"
    times = changed.stat()
    os.utime(write(changed, texture(99)), ns=(times.st_atime_ns, times.st_mtime_ns))
    monkeypatch.setattr(decoding, "thumbnail", lambda image: decoding.open_image(data / "absent"))
    result = api.check(data)
    assert (len(result.cases), len(result.findings)) == (29, 1)


def test_the_cache_is_private_outside_the_data_and_emptied_by_one_command(data, monkeypatch):
    api.check(data)
    files = list(cache_folder().iterdir())
    assert files and not any(path.stat().st_mode & 0o077 for path in (cache_folder(), *files))
    run("fedscan", "clear-cache")
    assert not list(cache_folder().iterdir())
    monkeypatch.setenv("FEDSCAN_HOME", str(data / "home"))
    with pytest.raises(DataError, match="outside it"):
        api.check(data)


def test_a_decoder_that_crashes_costs_one_file():
    script = (
        "import os; from fedscan.data.parallel import map_in_parallel\n"
        "print(list(map_in_parallel(lambda n: os._exit(1) if n == 37 else n, range(99), lambda n: -n)))"
    )
    assert json.loads(run("python", "-c", script)) == [-n if n == 37 else n for n in range(99)]


def test_a_census_names_no_rare_or_unknown_label(data):
    for number in range(8):
        write(data / ("normal" if number < 2 else "a surname") / f"x{number}.png")
    survey = index_dataset(Dataset(path=data), (study := Study(dataset="d")).cohort)
    census = summarise(survey, study, min_cases=5)
    assert (census.labels, census.widths) == ({"benign": 15, "malignant": 15, "other": 8}, [56] * 3)
    assert census.intensities == pytest.approx([1 / 16] * 16, abs=0.01)
    assert summarise(survey, study, min_cases=50).model_dump(exclude_defaults=True).keys() == {
        "cases",
        "fingerprint",
        "patient_ids",
    }


def test_check_from_the_command_line(data, tmp_path):
    write(data / "benign" / "[red]cut.png", "cut")
    assert "[red]cut.png" in run("fedscan", "check", data)
    assert json.loads(run("fedscan", "check", data, "--json"))["usable"] == 30
    assert "no case is usable" in run("fedscan", "check", data / "benign" / "[red]cut.png", succeeds=False)
    with pytest.raises(FedscanError, match="nothing is overwritten"):
        api.check(data, preview=data / "benign")


def test_check_rewrites_its_own_manifest_and_no_other_table(data, tmp_path):
    api.check(data, manifest=write(tmp_path / "ours.csv", ""))
    api.check(data, manifest=tmp_path / "ours.csv")
    assert len(api.check(tmp_path / "ours.csv").cases) == 30
    with pytest.raises(FedscanError, match="nothing is overwritten"):
        api.check(data, manifest=write(tmp_path / "labels.csv", "patient,label"))


def test_names_that_are_not_text_and_endless_folders_are_refused(data):
    write(data / os.fsdecode(b"caf\xe9.txt"), "")
    with pytest.raises(DataError, match="not UTF-8"):
        api.check(data)
    data.joinpath(*"x" * 60).mkdir(parents=True)
    with pytest.raises(DataError, match="50 levels"):
        api.check(data)


def test_outputs_never_share_a_name(tmp_path):
    names = ("a/x.png", "b/X.jpg", "x-2.png", "x_mask.png", "x_frame0001.png", "y.nii.gz")
    assert list(output_stems(tmp_path / name for name in names).values()) == [
        "x",
        "X-3",
        "x-2",
        "x_mask-2",
        "x_frame0001-2",
        "y",
    ]
