"""Both ends of an encrypted prediction. It serves classifiers with a frozen backbone and a linear head."""

import secrets
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedscan.aggregation import linear
from fedscan.artifacts.model import ModelCard, load_model
from fedscan.artifacts.requests import MOST_IMAGES, Request, RequestAnswer, RequestKey
from fedscan.config.preprocessing import ZScore
from fedscan.data.case import DataIssue
from fedscan.data.regions import Pixels
from fedscan.errors import DataError, ModelError, RunError
from fedscan.predict.pipeline import Input, predict_each
from fedscan.tasks import trained_task
from fedscan.tasks.base import Task
from fedscan.tasks.classification.module import Classifier


def refuse_unserved(card: ModelCard, source: object) -> None:
    if not card.target.exclusive or card.preprocessing.takes_volumes:
        raise ModelError(f"{source}: encrypted requests serve only 2D images with one class each. Use 'predict'.")
    if not (card.task == "classification" and card.inference.fixed_features and card.network.head == "linear"):
        raise ModelError(
            f"{source}: encrypted requests serve only classifiers with 'model.frozen: true', 'model.head: linear' "
            "and no augmentation. Train one so."
        )


def make_request(task: Task, inputs: Iterator[Input | DataIssue]) -> tuple[Request, RequestKey]:
    """Only the task's backbone is used."""
    assert isinstance(task, Classifier)

    def features(images: list[Pixels]) -> list[np.ndarray]:
        means = task.features(task.packed_pictures(images))
        return list(task.network.get_submodule("head.0")(means[..., None, None]).numpy())

    cases, rows = [], []
    for result in predict_each(inputs, features, lambda item, answers: (item.case, answers[0])):
        if isinstance(result, DataIssue):
            raise DataError(str(result))
        cases.append((result[0].image, result[0].frame))
        rows.append(result[1])
        if len(rows) > MOST_IMAGES:
            raise DataError(f"A request holds at most {MOST_IMAGES:,} images. Make several.")
    secret, public, sealed = linear.encrypt_features(np.array(rows))
    name = secrets.token_hex(8)
    request = Request(id=name, features=_feature_recipe(task), public_keys=public, rows=sealed)
    return request, RequestKey(id=name, secret=secret, images=cases)


def answer_request(model: Path, request: Request) -> RequestAnswer:
    card, weights = load_model(model)
    refuse_unserved(card, model)
    task = trained_task(card, weights)
    assert isinstance(task, Classifier)
    if request.features != (recipe := _feature_recipe(task)):
        raise RunError(
            f"the request's features are not this model's ({recipe}). Make it from the model's own model.json."
        )
    try:
        scores = linear.evaluate(
            request.public_keys, request.rows[:MOST_IMAGES], weights["head.1.weight"], weights["head.1.bias"]
        )
    except ValueError, RuntimeError:
        raise RunError("the request is damaged. Make it again.") from None
    return RequestAnswer(id=request.id, labels=card.classes, scores=scores)


def _feature_recipe(task: Classifier) -> str:
    steps = task.preprocessing
    scaling = "" if isinstance(steps.intensity[0], ZScore) else f", {steps.intensity[0].kind}"
    return (
        f"{task.backbone_checksum()}, {steps.size.shape[0]} px, colour {steps.colour}, window {steps.window}{scaling}"
    )
