"""Plans from made-up summaries, and summaries of made-up data."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedscan.artifacts.summary import ChannelSummary, DatasetSummary, Fingerprint, StructureSummary
from fedscan.config.preprocessing import Window, ZScore
from fedscan.config.site import Dataset
from fedscan.config.study import Study, load_study
from fedscan.errors import StudyError
from fedscan.layouts import index_dataset
from fedscan.planning.summary import summarise
from fedscan.tasks import build_task, task_kind
from tests.made_up import write
from tests.made_up_organs import organs, write_volume

CT = ChannelSummary(name="ct", is_ct=True, usual_range=(-50, 250))


def site(structures=None, *, shape=(512, 512, 300), spacing=(0.8, 0.8, 1.0), size=60, **others):
    structures = {"liver": 1} if structures is None else structures
    found = {name: StructureSummary(number=number, cases=20, size=size) for name, number in structures.items()}
    known = {"is_volumes": True, "channels": [CT], "extent": np.multiply(shape, spacing), "spacing_mm": spacing}
    fingerprint = Fingerprint(**known | others, structures=found)
    return DatasetSummary(cases={"train": 40, "validation": 8, "test": 8}, fingerprint=fingerprint)


def pictures(structures, **others):
    return site(structures, is_volumes=False, channels=[ChannelSummary()], extent=(300, 400), spacing_mm=None, **others)


def plan_for(*sites, **keys):
    study = Study(dataset="d", **keys)
    return task_kind(study.task).plan(study, dict(zip("abc", sites, strict=False)))


def test_ct_keeps_its_values_and_other_channels_take_each_cases_own():
    plan = plan_for(site(channels=[CT, ChannelSummary(name="pet", usual_range=(0, 9))]))
    assert plan.preprocessing.intensity == (Window(low=-50, high=250), ZScore())
    assert plan_for(site(), window=(0, 80)).preprocessing.intensity == (Window(low=0, high=80),)


@pytest.mark.parametrize(("spacing", "orientation"), [((1, 1, 5), "RAS"), ((5, 1, 1), "ASR"), ((1, 5, 1), "RSA")])
def test_thick_slices_are_taken_in_their_own_plane(spacing, orientation):
    steps = plan_for(site(spacing=spacing, shape=np.divide(160, spacing))).preprocessing
    assert (steps.spatial_dims, steps.orientation, steps.spacing_mm, steps.size.shape) == (
        2,
        orientation,
        (1, 1),
        (160, 160),
    )


def test_a_large_volume_is_made_coarser_but_not_until_a_structure_vanishes():
    organ, nodule = (plan_for(site(size=size)).preprocessing.spacing_mm for size in (100, 8))
    assert min(organ) > 3 and max(nodule) < 1.7


def test_one_processor_without_bf16_shortens_the_plan_unless_its_site_has_a_gpu():
    def epochs(**hardware):
        settings = plan_for(site(), site(**hardware)).settings
        return settings["rounds"] * settings["epochs"] * settings["patches_per_case"]

    assert epochs(has_bf16=False) < epochs() / 2
    assert epochs(has_bf16=False, has_gpu=True) == epochs()


@given(st.tuples(*[st.integers(8, 600)] * 3), st.tuples(*[st.floats(0.3, 6)] * 3))
def test_any_geometry_gives_an_affordable_patch_that_its_network_takes(shape, spacing):
    plan = plan_for(site(shape=shape, spacing=spacing), model={"pretrained": False, "width": 2})
    assert math.prod(plan.preprocessing.size.shape) <= 48**3 and 10 <= plan.settings["rounds"] <= 60
    network = build_task(Study(dataset="d", model={"width": 2}), plan).network
    strides = np.prod(network.strides, axis=0)
    assert not np.any(plan.preprocessing.size.shape % strides) and min(plan.preprocessing.size.shape / strides) >= 2


def test_what_a_study_sets_is_kept_and_a_plan_can_set_nothing_else():
    keys = {"rounds": 3, "batch_size": 5, "patch_size": (32, 32, 16), "optimizer": {"learning_rate": 0.1}}
    plan = plan_for(site(), **keys)
    planned = Study(dataset="d", **keys).planned(plan.settings | {"rounds": 50})
    assert (planned.rounds, planned.batch_size, planned.optimizer.learning_rate) == (3, 5, 0.1)
    assert plan.preprocessing.size.shape == (32, 32, 16) and not plan.settings.keys() & keys.keys()
    with pytest.raises(StudyError, match="cannot set 'encryption'"):
        Study(dataset="d").planned({"encryption": False})


@pytest.mark.parametrize(
    ("sites", "keys", "classes"),
    [
        ([{"1": 1, "2": 2}, {"2": 2}], {}, {"1": 1, "2": 2}),
        ([{"1": 1}, {"2": 2}], {}, {"1": 1, "2": 2}),
        ([{"1": 1}, {"#00ff00": 0}], {}, {"lesion": 1}),
        ([{"1": 1, "4": 4}], {"labels": ("liver", "tumour")}, {"liver": 1, "tumour": 4}),
        ([{"liver": 3, "spleen": 7}, {"7": 7}], {}, {"liver": 3, "spleen": 7}),
        ([{"liver": 3, "spleen": 7, "couch": 9}], {"labels": ("spleen", "liver")}, {"spleen": 7, "liver": 3}),
        ([{"liver": 1}, {"liver": 2, "spleen": 2}], {}, {"liver": 2, "spleen": 1}),
    ],
)
def test_classes_follow_from_the_masks_of_all_the_sites(sites, keys, classes):
    target = plan_for(*map(pictures, sites), **keys).target
    assert dict(zip(target.classes, target.numbers, strict=True)) == classes


@pytest.mark.parametrize(
    ("structures", "mirror"),
    [({"liver": 1, "tumour": 2}, True), ({"kidney_l": 1, "kidney_r": 2}, False), ({"1": 1, "2": 2}, False)],
)
def test_classes_that_may_have_a_side_are_never_mirrored(structures, mirror):
    assert plan_for(site(structures)).settings["mirror"] is mirror


@pytest.mark.parametrize(
    ("sites", "keys", "cause"),
    [
        ([site(), site(), pictures({"liver": 1})], {}, "Site c has 2D images, against volumes at a, b"),
        ([site(), site(channels=[ChannelSummary()])], {}, "Site b has no CT, against CT at a"),
        ([pictures({}), pictures({}, is_colour=True)], {}, "Site b has colour images"),
        ([pictures({"1": 1, "2": 2}), pictures({"128": 128, "255": 255})], {}, "Site b: its masks hold 128, 255"),
        ([site()], {"labels": ("livre",)}, "Did you mean 'liver'"),
        ([site({"liver": 1, "spleen": 2}, unannotated=["splen"])], {}, "Did you mean 'spleen'"),
        ([site({"a": 1, "b": 2}, overlaps=True)], {"exclusive": True}, "Site a has structures that overlap"),
        ([site()], {"segmentation": {"gmm": True}}, "'segmentation.gmm' is for 2D images"),
        ([site()], {"spatial_dims": 3, "model": {"name": "unet"}}, "not a 3D network"),
        ([pictures({})], {"patch_size": (64, 64)}, "'patch_size' is for volumes"),
    ],
)
def test_what_cannot_be_served_is_refused(sites, keys, cause):
    with pytest.raises(StudyError, match=cause):
        plan_for(*sites, **keys)


@pytest.mark.parametrize(
    ("study", "setting"),
    [
        ("demo", "proximal_mu=0.5"),
        ("demo", "edge_rounds=2"),
        ("demo", "model.weights=backbone.safetensors"),
        ("demo", "model.head=dense"),
        ("demo", "model.args={dropout: 0.1}"),
        ("breast-ultrasound-classification", "segmentation.gmm=true"),
        ("breast-ultrasound-classification", "model.width=8"),
        ("breast-detection-yolov6", "spacing_mm=[1, 1]"),
        ("lung-shared-generator", "augmentation=strong"),
    ],
)
def test_a_key_that_could_have_no_effect_is_refused(study, setting):
    with pytest.raises(StudyError, match=f"'{setting.partition('=')[0]}' would have no effect"):
        load_study(study, [setting])


def test_a_setting_may_switch_off_what_a_files_key_belongs_to():
    assert load_study("mammography-transfer-learning", ["topology=star"]).topology == "star"


def test_a_summary_holds_no_one_cases_figure_and_no_rare_name(data):
    sides = [16, 18, 20, 22, 30, 34, 40]
    rows = ["image,mask,structures,split"]
    for side in sides:
        for kind, values in zip(("image", "mask"), organs(side, (side, 20, 12)), strict=True):
            write_volume(data / f"{kind}{side}.nii.gz", values)
        rows.append(f"image{side}.nii.gz,mask{side}.nii.gz,,train")
    names = {"2": "ball", "5": "seen by dr x"}
    study = Study(dataset="d", split={"validation": 0.01, "test": 0.01})
    index = index_dataset(Dataset(path=write(data / "manifest.csv", "\n".join(rows)), label_map=names), study.cohort)
    enough, few = (summarise(index, study, min_cases).fingerprint for min_cases in (5, 8))
    assert 24 < enough.extent[0] < 60 and all(abs(enough.extent[0] - 1.5 * side) > 0.1 for side in sides)
    assert set(enough.structures) == set(names.values())
    assert (few.extent, few.spacing_mm, few.structures, few.channels[0].usual_range) == (None, None, {}, None)
