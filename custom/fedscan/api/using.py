"""Scoring and predicting with a saved model."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedscan.api.sites import dataset_at
from fedscan.data.case import SPLITS, Finding
from fedscan.errors import DataError, FedscanError, StudyError, suggest
from fedscan.files import refuse_existing
from fedscan.metrics.estimates import Scores

if TYPE_CHECKING:
    from fedscan.predict.masks import Marked

_INDEX_FILE = "masks.csv"


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    scores: Scores
    cases: int
    findings: list[Finding]
    in_true_regions: bool  # The model was shown where each lesion is.

    def summary(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        return {
            **{name: estimate.value for name, estimate in self.scores.items()},
            "intervals": {name: estimate.model_dump() for name, estimate in self.scores.items()},
            "cases": self.cases,
            "in_true_regions": self.in_true_regions,
            "findings": [str(finding) for finding in self.findings],
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    marked: list["Marked"]
    findings: list[Finding]


def evaluate(model: str | Path, data: str | Path, *, split: str | None = None) -> Evaluation:
    """Scores a model on all of a labelled dataset, or on one split as the model's study would make it."""
    from fedscan.artifacts.model import load_model
    from fedscan.layouts import recognise, survey_dataset

    if split not in (None, *SPLITS):
        raise StudyError(f"'{split}' is not a split. {suggest(str(split), SPLITS)}")
    card, weights = load_model(Path(model))
    dataset = dataset_at(data, card.study)
    recognise(dataset.path)  # A wrong path should not wait for PyTorch.

    from fedscan.tasks import trained_task

    task = trained_task(card.study, weights)
    survey = survey_dataset(dataset, card.study, task)
    if not (cases := [case for case in survey.cases if split in (None, case.split)]):
        raise DataError(f"{data}: has no case to score. {next(iter(survey.findings), 'Choose another split.')}")
    in_true_regions = card.preprocessing.roi_margin is not None
    scores = task.score_cases(cases).estimates()
    return Evaluation(scores=scores, cases=len(cases), findings=survey.findings, in_true_regions=in_true_regions)


def predict(
    model: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    *,
    box: str | None = None,
    boxes: str | Path | None = None,
    gmm: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Prediction:
    """Writes `STEM_mask.png` and `STEM_overlay.png` for each image. An unreadable one becomes a finding."""
    from fedscan.artifacts.model import load_model
    from fedscan.data.naming import existing_outputs, output_stems
    from fedscan.data.tables import write_table
    from fedscan.predict.inputs import list_images, parse_box, read_boxes

    card, weights = load_model(Path(model))
    images, folder = list_images([Path(path) for path in inputs]), Path(out)
    if card.preprocessing.roi_margin is None and (box or boxes):
        raise StudyError(f"{model}: this model finds lesions in whole images, and takes no box. Leave it out.")
    if card.preprocessing.roi_margin is not None and bool(box) == bool(boxes):
        raise StudyError(f"{model}: this model outlines a lesion in a box. Give --box x0,y0,x1,y1 or --boxes TABLE.")
    given = read_boxes(Path(boxes), images) if boxes else None
    given = {image: [parse_box(box.split(","), "--box")] for image in images} if box else given

    from fedscan.predict.dicom_results import write_dicom_results
    from fedscan.predict.masks import Marked, write_masks
    from fedscan.tasks import trained_task
    from fedscan.tasks.segmentation import Segmenter

    stems = output_stems(images)
    refuse_existing([folder / _INDEX_FILE, *existing_outputs(folder, stems.values())])
    task = trained_task(card.study, weights)
    assert isinstance(task, Segmenter)
    folder.mkdir(parents=True, exist_ok=True)
    prediction, done = Prediction(marked=[], findings=[]), set()
    for result in write_masks(task, stems, folder, boxes=given, gmm=gmm):
        if isinstance(result, Marked):
            prediction.marked.append(result)
            done.add(result.case.image)
        else:
            prediction.findings.append(result)
            done.add(result.file)
        on_progress(len(done), len(images))
    rows = [(str(item.case.image), item.case.frame, item.mask.name, item.lesion_pixels) for item in prediction.marked]
    write_table(folder / _INDEX_FILE, ("image", "frame", "mask", "lesion_pixels"), rows)
    prediction.findings.extend(write_dicom_results(prediction.marked, stems, folder, card))
    return prediction


def onnx(model: str | Path, out: str | Path) -> Path:
    """Writes the model as one ONNX file, whose metadata describes the preprocessing."""
    from fedscan.artifacts.model import load_model

    card, weights = load_model(Path(model))
    refuse_existing([Path(out)])
    if not importlib.util.find_spec("onnxscript"):
        raise FedscanError("ONNX export is an extra. In fedscan's checkout, run: pip install '.[onnx]'")

    from fedscan.predict.onnx_export import export_onnx

    export_onnx(card, weights, Path(out))
    return Path(out)
