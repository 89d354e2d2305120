"""DICOM results and ONNX, from an untrained model, which marks plenty."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import highdicom
import numpy as np
import onnxruntime
import pydicom
import pytest
import torch
from PIL import Image

from fedscan import api
from fedscan.artifacts.model import load_model, save_model
from fedscan.config.study import load_study
from fedscan.data.regions import lesion_boxes
from fedscan.tasks import build_task, trained_task
from fedscan.tasks.segmentation.lesions import SegmentationOutput
from tests.made_up import SHAPE, mask_of, texture, write_dicom, write_scan

PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


def untrained(folder, *settings):
    study = load_study("demo", ["image_size=32", "precision=fp32", *settings])
    task = build_task(study)
    save_model(folder, task.card, task.weights())
    return task


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Marks the brightest part of each image, so that masks differ from slice to slice."""
    untrained(tmp_path / "model")

    def outline(self, images):
        smooth = [cv2.GaussianBlur(image, (0, 0), 4) for image in images]
        return [SegmentationOutput((image > np.quantile(image, 0.95)).astype(np.float32), True) for image in smooth]

    monkeypatch.setattr("fedscan.tasks.segmentation.lesions.LesionSegmenter.predict_step", outline)
    return tmp_path / "model"


def masks_of(prediction):
    return np.stack([np.array(Image.open(item.mask)) > 0 for item in prediction.images])


def tool(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def test_a_scan_gets_one_seg_and_one_report_that_other_tools_read(model, tmp_path, dicom_tools, on_slices):
    sources = write_scan(tmp_path / "ct")[::-1]
    prediction = api.predict(model, [tmp_path / "ct"], tmp_path / "out")
    seg, report, masks = tmp_path / "out" / "1_seg.dcm", tmp_path / "out" / "1_sr.dcm", masks_of(prediction)
    assert not prediction.findings and sorted(tmp_path.glob("out/*.dcm")) == [seg, report]
    assert [
        line for file in (seg, report) for line in tool("dciodvfy", file).splitlines() if line.startswith("Error")
    ] == []

    tool("dcmdump", "+W", tmp_path, seg)
    frames = np.unpackbits(np.fromfile(next(tmp_path.glob("*.raw")), np.uint8), bitorder="little").reshape(-1, *SHAPE)
    referenced = re.findall(r"\(5200,9230\)\S+ UI \[([\d.]+)\]", tool("dcmdump", "+p", "+P", "0008,1155", seg))
    uids = [source.SOPInstanceUID for source in sources]
    assert np.array_equal(frames[[referenced.index(uid) for uid in uids]], masks)

    text = tool("dsrdump", "+Pl", "+Pu", report)
    assert all(uid in text for uid in uids)
    assert all(f"{b.x0}/{b.y0},{b.x1}/{b.y0},{b.x1}/{b.y1}" in text for mask in masks for b in lesion_boxes(mask))

    seg.rename(tmp_path / "ct" / "seg.dcm")
    assert np.array_equal([mask_of(case) for case in api.check(tmp_path / "ct", study=on_slices).cases], masks[::-1])


@pytest.mark.parametrize(
    "name", ["CT_small", "MR_small", "examples_palette", "examples_ybr_color", "SC_rgb_rle_2frame", "JPEG2000"]
)
def test_real_dicom_of_many_kinds(model, tmp_path, name):
    prediction = api.predict(model, [PYDICOM_FILES / f"{name}.dcm"], tmp_path / "out")
    assert not prediction.findings
    assert highdicom.seg.segread(tmp_path / "out" / f"{name}_seg.dcm").pixel_array.sum() == masks_of(prediction).sum()
    shutil.copy(PYDICOM_FILES / f"{name}.dcm", tmp_path / "out" / "source.dcm")
    cases = [case for case in api.check(tmp_path / "out").cases if case.image.name == "source.dcm"]
    assert np.array_equal([mask_of(case) for case in cases], masks_of(prediction))
    assert highdicom.sr.srread(tmp_path / "out" / f"{name}_sr.dcm").content.get_planar_roi_measurement_groups()


def test_a_normal_image_gets_an_empty_seg_and_says_normal(tmp_path, dicom_tools):
    untrained(tmp_path / "model", "segmentation.lesion_threshold=0.9999")
    write_dicom(tmp_path / "a.dcm")
    assert not api.predict(tmp_path / "model", [tmp_path / "a.dcm"], tmp_path / "out").findings
    assert not pydicom.dcmread(tmp_path / "out" / "a_seg.dcm").pixel_array.any()
    assert '"Normal"' in tool("dsrdump", tmp_path / "out" / "a_sr.dcm")


@pytest.mark.parametrize("name", ["unet3plus", "unet-resnet18", "unet-convnext", "unet-dinov2"])
def test_onnx_agrees_when_used_as_its_metadata_says(tmp_path, name):
    task = untrained(tmp_path / "model", f"model.name={name}")
    session = onnxruntime.InferenceSession(api.onnx(tmp_path / "model", tmp_path / "model.onnx"))
    size = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["image_size"]
    images = [texture(seed, peak=4000).astype(np.float32) for seed in range(3)]
    batch = np.stack([cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA) for image in images])[:, None]
    probability, has_lesion = session.run(None, {"image": batch})
    assert has_lesion.shape == (3,)
    for ours, theirs in zip(task.predict_step(images), probability[:, 0], strict=True):
        assert cv2.resize(theirs, SHAPE[::-1]) == pytest.approx(ours.probability, abs=1e-3)
    assert str(Path(__file__).parents[2]).encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "settings", [["task=classification", "model.name=small-cnn"], ["task=detection", "model.name=yolov6-n"]]
)
def test_classifiers_and_detectors_export_to_onnx(tmp_path, settings):
    untrained(tmp_path / "model", "labels=[benign, malignant]", "colour=true", *settings)
    session = onnxruntime.InferenceSession(api.onnx(tmp_path / "model", tmp_path / "model.onnx"))
    images, task = torch.rand(3, 3, 32, 32), trained_task(*load_model(tmp_path / "model"))
    ours = task(images)
    for expected, found in zip(
        ours if isinstance(ours, tuple) else [ours], session.run(None, {"image": images.numpy()}), strict=True
    ):
        assert found == pytest.approx(expected.detach().numpy(), abs=1e-4)
