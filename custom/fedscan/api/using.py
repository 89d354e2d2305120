"""Scoring and predicting with a saved model."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedscan.api.sites import dataset_at
from fedscan.config.stages import TRIAL_MODELS
from fedscan.data.case import SPLITS, DataIssue
from fedscan.errors import DataError, FedscanError, ModelError, StudyError, suggest
from fedscan.files import private_files, refuse_existing, refuse_occupied

if TYPE_CHECKING:
    from fedscan.artifacts.model import ModelCard
    from fedscan.artifacts.weights import Weights
    from fedscan.metrics.catalogue import Catalogue
    from fedscan.metrics.estimates import Scores
    from fedscan.predict.pipeline import GivenBoxes

Progress = Callable[[int, int], None]
_INDEX_FILES = {"segmentation": "masks.csv", "classification": "predictions.csv", "detection": "boxes.csv"}
_MOST_SAMPLES = 999_999


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """A model's scores on a dataset."""

    scores: Scores
    catalogue: Catalogue
    cases: int
    findings: list[DataIssue]
    in_true_regions: bool  # The model was shown where each lesion is.
    seen_scored: int  # Cases that it was trained or validated on, or whose patient was.
    seen_left_out: int
    has_record: bool  # Of some of these cases in the model's run.

    @property
    def scope(self) -> str:
        if not self.has_record:
            return f"Scored {self.cases} cases. No record here says that the model was trained on any of this data."
        if self.seen_scored:
            return f"Scored {self.cases} cases, and the model was trained or validated on {self.seen_scored} of them."
        left_out = f" Left out {self.seen_left_out} that it had." if self.seen_left_out else ""
        return f"Scored {self.cases} cases that the model had not seen in training or validation.{left_out}"

    def summary(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        return {
            **{name: estimate.value for name, estimate in self.scores.items()},
            "intervals": {name: estimate.model_dump() for name, estimate in self.scores.items()},
            "cases": self.cases,
            "seen_scored": self.seen_scored,
            "seen_left_out": self.seen_left_out,
            "has_record": self.has_record,
            "in_true_regions": self.in_true_regions,
            "findings": [str(issue) for issue in self.findings],
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    """What `predict` wrote."""

    images: list[Any]  # Each has its `case`, and its `mask`, `probabilities` or `boxes`.
    table: Path
    summary: str
    findings: list[DataIssue]


def evaluate(model: str | Path, data: str | Path, *, split: str | None = None) -> Evaluation:
    """Scores a model on the labelled cases that it has not seen, or on one split as its run had it."""
    from fedscan.artifacts.model import model_folder
    from fedscan.data.training_record import as_recorded
    from fedscan.layouts import index_dataset
    from fedscan.tasks import task_kind, trained_task

    if split not in (None, *SPLITS):
        raise StudyError(f"'{split}' is not a split. {suggest(str(split), SPLITS)}")
    card, weights = _predictor(Path(model))
    index = index_dataset(dataset_at(data, card.cohort.dataset), card.cohort)  # A wrong path does not wait for PyTorch.
    index = index.suited_to(lambda item: task_kind(card.task).require(item, card.cohort, card.inference))
    items, known = as_recorded(index.usable, card.run, model_folder(Path(model)))
    seen = {item.case.group for item in items if item.case.group in known and item.case.split != "test"}
    seen_in_all = sum(item.case.group in seen for item in items)
    index = replace(index, usable=[i for i in items if (i.case.split == split if split else i.case.group not in seen)])
    if seen and not (split or index.usable):
        raise DataError(f"{data}: the model was trained or validated on every case. To score them, add --split train.")
    if not (cases := len(index.usable)):
        raise DataError(f"{data}: has no case to score. {next(iter(index.findings), 'Choose another split.')}")
    files = 1 if card.preprocessing.colour else card.preprocessing.channels
    if found := {len(item.channels) for item in index.usable} - {files}:
        raise DataError(f"{data}: has cases of {min(found)} channels, and the model takes {files}. Name other data.")
    outside, held = index.structures_outside(card.target), {name for item in index.usable for name in item.structures}
    if outside and len(outside) == len(held):
        raise DataError(
            f"{data}: its masks hold {', '.join(sorted(held))}, and the model knows {', '.join(card.classes)}. "
            "Name a site file whose 'label_map' maps them."
        )

    from fedscan.training import loops
    from fedscan.training.datamodule import SiteDataModule

    task = trained_task(card, weights)
    return Evaluation(
        scores=loops.test(task, SiteDataModule(task, [index], test_split=None)).estimates(),
        catalogue=task.catalogue,
        cases=cases,
        findings=[*index.findings, *outside],
        in_true_regions=card.inference.uses_true_regions,
        seen_scored=sum(item.case.group in seen for item in index.usable),
        seen_left_out=0 if split else seen_in_all,
        has_record=bool(known),
    )


@private_files()
def predict(
    model: str | Path,
    inputs: Sequence[str | Path],
    out: str | Path,
    *,
    box: str | None = None,
    boxes: str | Path | None = None,
    gmm: bool = False,
    on_progress: Progress = lambda done, total: None,
) -> Prediction:
    """Writes each image's or volume's mask, class or boxes, with a picture. An unreadable one becomes a finding."""
    from fedscan.data.naming import case_stems, existing_outputs
    from fedscan.predict.inputs import inputs_for

    card, weights = _predictor(Path(model))
    folder, stems = Path(out), case_stems(inputs_for(card.preprocessing, [Path(path) for path in inputs]))
    given = _given_boxes(card, model, [case.image for case in stems], box, boxes)
    if gmm and not (card.task == "segmentation" and len(card.classes) == 1 and not card.preprocessing.takes_volumes):
        raise StudyError(f"{model}: draws no 2D masks of one class for --gmm to threshold. Leave it out.")
    refuse_existing([table := folder / _INDEX_FILES[card.task], *existing_outputs(folder, stems.values())])

    from fedscan.predict.writers import writer_of
    from fedscan.tasks import trained_task

    task = trained_task(card, weights)
    writer = writer_of(task)(task, stems, folder, given, gmm)
    folder.mkdir(parents=True, exist_ok=True)
    images, findings, done = list[Any](), list[DataIssue](), set()
    for result in writer.each():
        (findings if isinstance(result, DataIssue) else images).append(result)
        done.add(result.file if isinstance(result, DataIssue) else result.case.image)
        on_progress(min(len(done), len(stems)), len(stems))
    summary = writer.index(table, images)
    return Prediction(images=images, table=table, summary=summary, findings=[*findings, *writer.extras(images)])


@private_files()
def generate(
    model: str | Path,
    out: str | Path,
    *,
    site: str,
    count: int,
    label: str | None = None,
    seed: int = 0,
    on_progress: Progress = lambda done, total: None,
) -> list[Path]:
    """Writes PNG samples like that site's images, each marked as synthetic, and a manifest of them."""
    from fedscan.artifacts.model import load_model

    own = Path(model, "sites", site)
    card, weights = load_model(own if own.is_dir() else Path(model))
    if card.task != "generation":
        raise ModelError(f"{model}: is a model for {card.task}, and draws no images. Name a shared generator.")
    if site not in card.network.sites:
        raise StudyError(f"{model}: knows no site '{site}'. {suggest(site, card.network.sites)}")
    if card.only_site not in (None, site):
        raise ModelError(f"{model}: shared only embeddings, so it draws only for {card.only_site}. Name {site}'s own.")
    if not (1 <= count <= _MOST_SAMPLES and seed >= 0):
        raise StudyError(f"The count is from 1 to {_MOST_SAMPLES:,}, and the seed is not negative.")
    refuse_occupied(Path(out))

    from fedscan.predict.samples import write_samples
    from fedscan.tasks import trained_task
    from fedscan.tasks.generation.module import GanModule

    task, files = trained_task(card, weights), list[Path]()
    assert isinstance(task, GanModule)
    for file in write_samples(task, site, Path(out), count=count, seed=seed, label=label and label.lower()):
        files.append(file)
        on_progress(len(files), count)
    return files


def onnx(model: str | Path, out: str | Path) -> Path:
    """Writes the model as one ONNX file, whose metadata describes the preprocessing."""
    card, weights = _predictor(Path(model))
    refuse_existing([Path(out)])
    if not importlib.util.find_spec("onnxscript"):
        raise FedscanError("ONNX export is an extra. In fedscan's checkout, run: pip install '.[onnx]'")

    from fedscan.predict.onnx_export import export_onnx

    export_onnx(card, weights, Path(out))
    return Path(out)


def _predictor(model: Path) -> tuple[ModelCard, Weights]:
    """A site's generator stands for the classifier or the segmenter that it trained with it."""
    from fedscan.artifacts.model import load_model, model_folder

    card, weights = load_model(model)
    if card.task != "generation":
        return card, weights
    for trained in filter(Path.exists, (model_folder(model).with_name(name) for name in TRIAL_MODELS.values())):
        return load_model(trained)
    raise ModelError(f"{model}: is a generator. Use 'fedscan generate', or name a site's classifier or segmenter.")


def _given_boxes(
    card: ModelCard, model: object, images: list[Path], box: str | None, boxes: str | Path | None
) -> GivenBoxes:
    from fedscan.predict.inputs import parse_box, read_boxes

    if (box or boxes) and not card.inference.uses_true_regions:
        raise StudyError(f"{model}: this model looks at whole images, and takes no box. Leave it out.")
    if (box and boxes) or (card.inference.roi_margin is not None and not (box or boxes)):
        raise StudyError(f"{model}: this model looks at a lesion in a box. Give --box x0,y0,x1,y1 or --boxes TABLE.")
    if box:
        return {image: [parse_box(box.split(","), "--box")] for image in images}
    return read_boxes(Path(boxes), images) if boxes else None
