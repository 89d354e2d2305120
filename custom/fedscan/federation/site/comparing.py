"""A site's steps for the models that the federated one is compared with."""

import numpy as np

from fedscan.artifacts.model import ENSEMBLE_MODEL, OWN_MODEL, as_ensemble, load_model
from fedscan.artifacts.results import ALONE, ENSEMBLE, GENERATED, OWN, POOLED, alone
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.config.stages import TRIAL_MODELS
from fedscan.federation.messages import Order, Reply
from fedscan.federation.protocol import MEMBER
from fedscan.federation.site.bench import Answer, Bench
from fedscan.metrics.estimates import Scores
from fedscan.metrics.summable import CaseCounts
from fedscan.tasks import trained_task
from fedscan.tasks.base import CasePredictions
from fedscan.tasks.classification.classical import CLASSICAL, fit_and_predict
from fedscan.tasks.dataset import CaseDataset
from fedscan.training.trainer import GENTLE_PACE, LocalTrainer

_GENERATED_SHARE = 0.5  # Of the real training cases.


def train_alone(bench: Bench, order: Order, _: Weights) -> Answer:
    name, simulation, reply = bench.place.name, bench.place.job.simulation, Reply()
    reply.models[alone(name)] = _train_baseline(bench, alone(name), bench.learner)
    reply.gain = _gain(bench, OWN, over=alone(name))
    for kind, evidence in _classical(bench, bench.learner.training, bench.test_shelf).items():
        reply.models[kind] = bench.remember(kind, evidence).estimates(bench.min_cases)
    if bench.place.stage.trial:
        reply.models[GENERATED] = _train_with_generated(bench)
        reply.gain_by_generating = {
            ALONE: _gain(bench, GENERATED, over=alone(name)),
            OWN: _gain(bench, GENERATED, over=OWN),
        }
    elif simulation and order.chosen == name:
        surveys = [bench.survey_of(site) for site in order.sites]
        pool = LocalTrainer(bench.task, surveys, POOLED, bench.is_stopped)
        reply.models[POOLED] = _train_baseline(bench, POOLED, pool)
        for kind, evidence in _classical(bench, pool.training, CaseDataset.of(surveys, "test")).items():
            assert isinstance(evidence, CaseCounts)
            reply.together[f"{POOLED}:{kind}"] = evidence.metric.summary(evidence.counts(), 1)
    return Answer(reply)


def share(bench: Bench, order: Order, _: Weights) -> Answer:
    """A site's member of an ensemble is its federated model after one more gentle round on its own cases."""
    if order.model == MEMBER + bench.place.name:
        bench.become(load_model(bench.place.results / OWN_MODEL)[1])
        bench.learner.restore_optimizer({}, GENTLE_PACE)
        bench.learner.train(MEMBER, (0, 1), bench.study.epochs)
        save_weights(bench.stored("models", order.model), bench.task.weights(trained_only=True))
    return Answer(Reply(), load_weights(bench.stored("models", order.model)))


def score(bench: Bench, order: Order, weights: Weights) -> Answer:
    if order.model.startswith(MEMBER):
        save_weights(bench.stored("models", order.model), weights)
        return Answer(Reply())
    bench.become(weights)
    return Answer(Reply(models={order.model: bench.test(order.model)}))


def score_ensemble(bench: Bench, order: Order, _: Weights) -> Answer:
    members = []
    for model in order.models:
        bench.become(load_weights(bench.stored("models", model)))
        members.append(bench.task.weights())
    bench.save_model(folder := bench.place.results / ENSEMBLE_MODEL, as_ensemble(members))
    evidence = trained_task(*load_model(folder)).score(bench.test_shelf, final=True)
    return Answer(Reply(models={ENSEMBLE: bench.remember(ENSEMBLE, evidence).estimates(bench.min_cases)}))


def _train_baseline(bench: Bench, model: str, learner: LocalTrainer) -> Scores:
    bench.become(bench.starting_weights())
    learner.train_alone()
    save_weights(bench.stored("models", model), bench.task.weights(trained_only=True))
    return bench.test(model)


def _gain(bench: Bench, model: str, *, over: str) -> Scores:
    return bench.recall(model).gain_over(bench.recall(over).values, bench.min_cases)


def _classical(bench: Bench, training: CaseDataset, test: CaseDataset) -> dict[str, CasePredictions]:
    if not (training.held and len(test)):
        return {}
    known = training.batch(range(len(training) + len(training.made_up)))
    unknown = bench.task.shelve(test).batch(range(len(test)))
    arrays = known["features"].numpy(), known["label"].numpy(), unknown["features"].numpy()
    answers = {
        kind: fit_and_predict(kind, *arrays, classes=len(bench.study.labels), seed=bench.study.seed)
        for kind in CLASSICAL
    }
    truth = unknown["label"].numpy()
    return {kind: bench.task.evidence({"truth": truth, "probabilities": rows}, test) for kind, rows in answers.items()}


def _train_with_generated(bench: Bench) -> Scores:
    """The generator is the one of the same fold, so it has seen none of the test cases."""
    from fedscan.tasks.classification import Classifier
    from fedscan.tasks.generation import GanModule
    from fedscan.tasks.segmentation import Segmenter

    place, task = bench.place, bench.task
    home = place.at(place.stage.fold).results
    painter = trained_task(*load_model(home))
    assert isinstance(painter, GanModule) and isinstance(task, Classifier | Segmenter)
    count = int(np.ceil(_GENERATED_SHARE * bench.training_cases))
    images, labels = painter.draw(painter.study.sites.index(place.name), count, seed=bench.study.seed)
    is_segmenter = isinstance(task, Segmenter)
    samples = [
        task.sample_of(image[0], image[-1] > 0.5, label)
        for image, label in zip(images, labels, strict=True)
        if label or is_segmenter
    ]
    learner = LocalTrainer(task, [bench.survey], place.name, bench.is_stopped)
    learner.training = bench.learner.training.joined_by(samples)
    scores = _train_baseline(bench, GENERATED, learner)
    bench.save_model(home / TRIAL_MODELS[place.stage.trial])
    return scores
