"""Finding patients, keeping them and their copies on one side, and accounting for every file and column."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from fedscan import api
from fedscan.errors import DataError
from tests.made_up import answer, by_stem, checked, lesion, pin, texture, write, write_dicom
from tests.made_up_volumes import block, save_nifti, voxels

LABELS = ("benign", "malignant")


def groups_of(result, number_of=lambda case: int(case.image.read_bytes()[-3:])):
    """The images' numbers in each group."""
    groups = defaultdict(set)
    for case in result.cases:
        groups[case.group].add(number_of(case))
    return sorted(map(sorted, groups.values()))


def numbered(path, number):
    """An image that tells its number, in bytes that no decoder reads."""
    write(path, texture(number)).write_bytes(path.read_bytes() + b"%03d" % number)


IN_THREES = [[n, n + 1, n + 2] for n in range(0, 36, 3)]


@pytest.mark.parametrize(
    ("path", "are_named"),
    [
        ("{label}/P{patient:03}_{view}.png", True),
        ("{label}/scan_patient-{patient}_{view}.png", True),
        ("{label}/{view}/Subject {patient}.png", True),
        ("{label}/{patient:04}/{view}.png", True),
        ("{label}/{year}/{letters}/{view}.png", True),
        ("{letters}/{label}/{view}.png", True),
        ("export/{patient}/{year}-01-0{index}/{label}/a.png", True),
        ("{label}/{patient:05}_{index:03}.png", False),
        ("{label}/{letters} ({index}).png", False),
        ("{label}/us_{patient}_{view}.png", False),
        ("{year}/{label}/{patient}/a.png", True),
        ("{label}/{spelt}_{index}.png", True),
        ("{label}/{view}_{patient}7.png", False),
        ("{label}/{year}-01-0{index}_{patient}.png", False),
        ("{label}/{number:04}_ID{patient:03}.png", False),
        ("{label}/{number}_48{patient:02}.png", False),
        ("{label}/slice{index}_vol{patient}.png", False),
        ("{label}/{patient}{side}.png", False),
        ("{label}/{letters}{index}.png", False),
        ("{label}/{view}/{patient}.png", False),
    ],
)
def test_patients_in_folders_and_names(data, path, are_named):
    for number in range(36):
        patient, index = divmod(number, 3)
        parts = {"label": LABELS[patient % 2], "view": ("CC", "MLO", "spot")[index], "year": 2019 + index}
        parts |= {"number": number, "side": "abc"[index], "spelt": ("P%03d", "p%d", "P-%02d")[index] % patient}
        numbered(
            data / path.format(patient=patient, index=index + 1, letters=f"ab{chr(99 + patient)}z", **parts), number
        )
    result = api.check(data)
    assert (groups_of(result), result.questions) == (IN_THREES, [])
    assert result.summary()["patients"] == 12 * are_named and set(result.summary()["labels"]) == set(LABELS)


@pytest.mark.parametrize(
    "path",
    [
        "{label}/{year}/{number}.png",
        "{year}/{label}/{number}.png",
        "{label}/batch{third}/{label} ({number}).png",
        "{label}/{view}/IMG_{number:04}.png",
        "{label}/case{half}.png",
        "{label}/{label} ({half}).png",
        "{label}/delivery_{third}/{number}.png",
        "{label}/2021{month:02}05_{number}.png",
    ],
)
def test_a_year_a_view_a_batch_or_a_count_is_no_patient(data, path):
    for number in range(36):
        parts = {"year": 2019 + number % 3, "view": ("L-CC", "R-CC", "MLO")[number % 3], "month": 1 + number // 3}
        numbered(
            data / path.format(label=LABELS[number % 2], number=number, third=number % 3, half=number // 2, **parts),
            number,
        )
    result = api.check(data)
    assert (len(groups_of(result)), result.summary()["patients"], result.questions) == (36, 0, [])
    assert set(result.summary()["labels"]) == set(LABELS)


@pytest.mark.parametrize(
    ("image", "mask", "groups", "have_ids"),
    [
        ("imagesTr/patient{p:03}_frame{k}_0000.nii", "labelsTr/patient{p:03}_frame{k}.nii", 12, True),
        ("imagesTr/GLI-{p:05}-{k:03}_0000.nii", "labelsTr/GLI-{p:05}-{k:03}.nii", 12, False),
        ("imagesTr/liver_{p}{k}_0000.nii", "labelsTr/liver_{p}{k}.nii", 24, False),
        ("{p}_{k}/ct.nii", "{p}_{k}/mask.nii", 12, False),
        ("202{k}/{p}/ct.nii", "202{k}/{p}/mask.nii", 12, True),
        ("{town}/{p}{k}/ct.nii", "{town}/{p}{k}/mask.nii", 24, False),
    ],
)
def test_a_patients_volumes_stay_together_and_a_cases_name_is_no_id(data, image, mask, groups, have_ids):
    for number in range(24):
        parts = {"p": number // 2, "k": number % 2, "town": ("north", "south", "east")[number % 3]}
        save_nifti(data / image.format(**parts), voxels(number))
        save_nifti(data / mask.format(**parts), block().astype(np.uint8))
    manifest = data.parent / "written.csv"
    for result in (api.check(data, manifest=manifest), api.check(manifest)):
        assert (result.summary()["groups"], {case.has_patient_id for case in result.cases}) == (groups, {have_ids})


@pytest.mark.parametrize(("above", "groups", "have_ids"), [("patient{}", 6, True), ("export", 12, False)])
def test_a_study_stands_in_for_an_anonymised_patient(data, above, groups, have_ids):
    for study, index in np.ndindex(12, 2):
        path = data / above.format(study // 2) / f"IM{study}{index}.dcm"
        write_dicom(path, PatientID="anonymous", StudyInstanceUID=f"1.2.{study}")
    result = api.check(data)
    assert (result.summary()["groups"], {case.has_patient_id for case in result.cases}) == (groups, {have_ids})


def test_a_table_beside_a_manifest_names_its_patients(data):
    manifest(data, "label", lambda n: "benign"), manifest(data, "patient", lambda n: n // 3, "patients.csv")
    assert groups_of(checked(data, "manifest")) == IN_THREES


def test_a_few_large_numbered_folders_are_asked_about(data):
    for number in range(66):
        numbered(data / f"{LABELS[number % 2]}/x{number % 3}/{number}.png", number)
    assert [question.answer for question in api.check(data).questions] == ["patient_folder: 1"]
    for line, groups in (("patient_folder: 1", 3), ("patient_folder: none", 66)):
        answer(data, line)
        assert (len(groups_of(result := api.check(data))), result.questions) == (groups, [])


def manifest(data, header, cell, name="manifest.csv"):
    for number in range(36):
        numbered(data / f"images/{number}.png", number)
    return write(data / name, "\n".join([f"image,{header}", *(f"images/{n}.png,{cell(n)}" for n in range(36))]))


@pytest.mark.parametrize(
    ("header", "cell", "line"),
    [
        ("Patient No.", lambda n: f"P{n // 3}", None),
        ("patient", lambda n: (f"{n // 3 + 1:05}", n // 3 + 1, f"{n // 3 + 1}.0")[n % 3], None),
        ("patient", lambda n: "" if n % 3 else f"P{n}", "blank_patients: above"),
        ("patient", lambda n: "-" if n % 3 else f"P{n}", "blank_patients: above"),
        ("donor", lambda n: n // 3, "patient_column: 'donor'"),
        ("patient,subject id", lambda n: f"{n},{n // 3}", "patient_column: 'subject id'"),
        ("Fall-Nr", lambda n: n // 3, "patient_column: 'Fall-Nr'"),
        ("age,who's", lambda n: f"{40 + n // 3},K{n // 3}", "patient_column: 'who''s'"),
    ],
)
def test_patients_in_a_table(data, header, cell, line):
    result = api.check(manifest(data, header, cell))
    assert [question.answer for question in result.questions] == [line] * bool(line)
    if line:
        answer(data, line)
        result = api.check(data)
    assert (groups_of(result), result.questions) == (IN_THREES, [])


def test_other_columns_and_files_are_named_and_raise_no_question(data):
    manifest(data, "Age,Scanner", lambda n: f"{40 + n // 3},ge")
    write(data / "images/new.png"), write(data / "scans.zip", "PK")
    result = api.check(data)
    assert [(issue.file.name, issue.detail) for issue in result.findings] == [
        ("manifest.csv", "Age, Scanner"),
        ("scans.zip", ""),
        ("new.png", ""),
    ]
    assert not result.questions


@pytest.mark.parametrize("header", ["patient,label", "subject id,notes"])
def test_a_table_beside_masks_is_used(data, header):
    manifest(data, header, lambda n: f"P{n // 3},benign", "clinical.csv")
    for number in range(36):
        write(data / f"masks/{number}.png", lesion())
    result = api.check(data)
    assert (result.layout, groups_of(result)) == ("mask-folders", IN_THREES)
    assert {case.label for case in result.cases} == {"benign" * ("label" in header)}


@pytest.mark.parametrize("heading", ["image", "Aufnahme"])
def test_one_table_names_the_patients_and_another_labels_them(data, heading):
    table = manifest(data, "patient", lambda n: f"P{n // 3}", "images.csv")
    write(table, table.read_text().replace("image,", f"{heading},"))
    write(data / "patients.csv", "patient,label\n" + "".join(f"P{n},{LABELS[n % 2]}\n" for n in range(12)))
    result = api.check(data)
    assert (groups_of(result), result.summary()["labels"], result.findings) == (
        IN_THREES,
        dict.fromkeys(LABELS, 18),
        [],
    )


def test_a_few_patients_are_not_grouped_by_their_slices(data):
    for number in range(72):
        numbered(data / f"{300 + number // 12}_{number % 12}.png", number)
    assert groups_of(api.check(data)) == [list(range(start, start + 12)) for start in range(0, 72, 12)]


def test_many_classes_in_names_are_no_groups(data):
    for number in range(36):
        kind = f"kind{chr(97 + number % 12)}"
        numbered(data / f"{kind}/{kind}_{number}.png", number)
    assert len(groups_of(api.check(data))) == 36


def test_a_stray_quote_stops_at_its_line_and_a_note_of_two_lines_does_not(data):
    with pytest.raises(DataError, match="line 6: a quote"):
        api.check(manifest(data, "label,notes", lambda n: "benign," + ('"3 cm' if n == 4 else "none")))
    assert len(api.check(manifest(data, "label,notes", lambda n: 'benign,"3 cm,\nround, dark"')).cases) == 36


@pytest.mark.parametrize("count", [8, 40])
def test_flipped_and_turned_copies_stay_together(data, count):
    for number in range(count):
        picture = Image.fromarray(texture(number, (10, 14))).resize((84, 60), Image.Resampling.BICUBIC)
        write(data / f"a{number}.png", np.asarray(picture))
        write(data / f"b{number}.jpg", np.asarray(picture.transpose(number % 7)) // 2 + 9, quality=85)
    assert groups_of(api.check(data), lambda case: case.image.stem) == sorted([f"a{n}", f"b{n}"] for n in range(count))


def test_only_training_pins_a_split_and_a_pinned_leak_has_two_ways_out(data):
    def sizes():
        result = api.check(data)
        assert not result.questions
        return [sum(counts.values()) for counts in result.summary()["splits"].values()]

    manifest(data, "label", lambda n: "benign")
    assert sizes() == [26, 5, 5]
    manifest(data, "label,patient", lambda n: f"benign,P{n // 3}")
    assert sizes() == [24, 6, 6]
    manifest(data, "label", lambda n: "benign"), pin(data)
    trained = {stem for stem, case in by_stem(api.check(data)).items() if case.split == "train"}
    manifest(data, "label,patient", lambda n: f"benign,P{n // 3}")
    assert [question.answer for question in api.check(data).questions] == ["split_afresh: 1"]
    answer(data, "split_afresh: 1")
    assert sizes() == [24, 6, 6]
    answer(data, "leave_out_leaks: true")
    assert {stem for stem, case in by_stem(api.check(data)).items() if case.split == "train"} == trained
    assert sum(sizes()) < 36


@pytest.mark.parametrize(("name", "line"), [("Hold-out", None), ("external", "split_folders: {'external': test}")])
def test_a_folder_beside_the_training_split_never_trains_unasked(data, name, line):
    for number in range(24):
        write(data / (name if number < 6 else "train") / LABELS[number % 2] / f"{number}.png")
    assert [question.answer for question in api.check(data).questions] == [line] * bool(line)
    answer(data, line or "all_normal: false")
    result = api.check(data)
    assert {int(stem) for stem, case in by_stem(result).items() if case.split == "test"} == set(range(6))
    assert set(result.summary()["labels"]) == set(LABELS) and not result.questions
