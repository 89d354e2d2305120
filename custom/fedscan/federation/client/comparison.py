"""A site's steps for the models that the federated one is compared with."""

import numpy as np

from fedscan.artifacts.model import ENSEMBLE_MODEL, OWN_MODEL, as_ensemble, load_model
from fedscan.artifacts.results import ALONE, ENSEMBLE, GENERATED, OWN, POOLED, alone
from fedscan.artifacts.weights import load_weights, save_weights
from fedscan.federation.client.session import Aggregate, Outcome, SiteSession
from fedscan.federation.messages import (
    MEMBER,
    ModelRequest,
    ModelsRequest,
    Response,
    ScoresResponse,
    TrainAloneRequest,
    TrainAloneResponse,
)
from fedscan.metrics.estimates import Scores
from fedscan.metrics.summable import CaseCounts
from fedscan.tasks import trained_task
from fedscan.tasks.base import CasePredictions
from fedscan.tasks.classification.classical import CLASSICAL, fit_and_predict
from fedscan.training.datamodule import SiteDataModule
from fedscan.training.trainer import GENTLE_LR_FACTOR, LocalTrainer

_GENERATED_SHARE = 0.5  # Of the real training cases.


def train_alone(session: SiteSession, request: TrainAloneRequest, _: Aggregate) -> Outcome[TrainAloneResponse]:
    name, simulation, response = session.context.name, session.context.job.simulation, TrainAloneResponse()
    response.models[alone(name)] = _train_baseline(session, alone(name), session.trainer)
    response.gain = _gain(session, OWN, over=alone(name))
    for kind, predictions in _classical(session, session.data).items():
        response.models[kind] = session.remember(kind, predictions).estimates(session.min_cases)
    if session.context.stage.trial:
        response.models[GENERATED] = _train_with_generated(session)
        response.gain_by_generating = {
            ALONE: _gain(session, GENERATED, over=alone(name)),
            OWN: _gain(session, GENERATED, over=OWN),
        }
    elif simulation and request.pooler == name:
        indexes = [session.index_of(site) for site in request.sites]
        pool = LocalTrainer(
            SiteDataModule(session.task, indexes, workers=session.data.workers), POOLED, session.is_stopped
        )
        response.models[POOLED] = _train_baseline(session, POOLED, pool)
        for kind, predictions in _classical(session, pool.data).items():
            assert isinstance(predictions, CaseCounts)
            response.together[f"{POOLED}:{kind}"] = predictions.metric.summary(predictions.counts(), 1)
    return Outcome(response)


def share(session: SiteSession, request: ModelRequest, _: Aggregate) -> Outcome[Response]:
    """A site's member of an ensemble is its federated model after one more gentle round on its own cases."""
    if request.model == MEMBER + session.context.name:
        session.load_weights(load_model(session.context.paths.results / OWN_MODEL)[1])
        session.trainer.restore_optimizer({}, GENTLE_LR_FACTOR)
        session.trainer.train(MEMBER, (0, 1), session.study.epochs)
        save_weights(session.stored("models", request.model), session.task.weights(trained_only=True))
    return Outcome(Response(), load_weights(session.stored("models", request.model)))


def score(session: SiteSession, request: ModelRequest, shared: Aggregate) -> Outcome[ScoresResponse]:
    if request.model.startswith(MEMBER):
        save_weights(session.stored("models", request.model), shared.weights)
        return Outcome(ScoresResponse())
    session.load_weights(shared.weights)
    return Outcome(ScoresResponse(models={request.model: session.test(request.model)}))


def score_ensemble(session: SiteSession, request: ModelsRequest, _: Aggregate) -> Outcome[ScoresResponse]:
    members = []
    for model in request.models:
        session.load_weights(load_weights(session.stored("models", model)))
        members.append(session.task.weights())
    session.save_model(folder := session.context.paths.results / ENSEMBLE_MODEL, as_ensemble(members))
    return Outcome(ScoresResponse(models={ENSEMBLE: session.test(ENSEMBLE, trained_task(*load_model(folder)))}))


def _train_baseline(session: SiteSession, model: str, trainer: LocalTrainer) -> Scores:
    session.load_weights(session.starting_weights())
    trainer.train_alone()
    save_weights(session.stored("models", model), session.task.weights(trained_only=True))
    return session.test(model)


def _gain(session: SiteSession, model: str, *, over: str) -> Scores:
    return session.recall(model).gain_over(session.recall(over).values, session.min_cases)


def _classical(session: SiteSession, data: SiteDataModule) -> dict[str, CasePredictions]:
    """Classifiers of one class from frozen features."""
    training, target = data.train_set, session.task.target
    if not (training.features and target.exclusive and len(test := data.test_set)):
        return {}
    known, unknown = training.batch(range(len(training) + len(training.synthetic))), test.batch(range(len(test)))
    arrays = known["features"].numpy(), known["label"].numpy(), unknown["features"].numpy()
    answers = {
        kind: fit_and_predict(kind, *arrays, classes=len(target.classes), seed=session.study.seed) for kind in CLASSICAL
    }
    truth = unknown["label"].numpy()
    return {
        kind: session.task.predictions({"truth": truth, "probabilities": rows}, test) for kind, rows in answers.items()
    }


def _train_with_generated(session: SiteSession) -> Scores:
    """The generator is the one of the same fold, so it has seen none of the test cases."""
    context, task = session.context, session.task
    home = context.at(context.stage.fold).paths.results
    generator = trained_task(*load_model(home))
    count = int(np.ceil(_GENERATED_SHARE * session.training_cases))
    site = generator.card.network.sites.index(context.name)
    drawn = zip(*generator.predict_step({"site": site, "count": count, "seed": session.study.seed}), strict=True)
    samples = [task.synthetic_sample(image[0], image[-1] > 0.5, label) for image, label in drawn]
    data = SiteDataModule(task, [session.index])
    data.train_set = session.data.train_set.joined_by(list(filter(None, samples)))
    scores = _train_baseline(session, GENERATED, LocalTrainer(data, context.name, session.is_stopped))
    session.save_model(session.saved_models[GENERATED])
    return scores
