"""A site's steps from joining to the last round."""

from fedscan.artifacts.model import UNPRUNED_MODEL
from fedscan.artifacts.weights import Weights
from fedscan.federation.messages import Order, Reply
from fedscan.federation.site.bench import Answer, Bench
from fedscan.federation.site.census import take_census
from fedscan.metrics.catalogue import catalogue_of
from fedscan.tasks.base import WARM_UP


def join(bench: Bench, order: Order, _: Weights) -> Answer:
    legs = bench.study.legs
    bench.place.forget_other_folds()
    return Answer(
        Reply(
            census=take_census(bench.survey, bench.study, bench.min_cases),
            held_rounds=[leg // legs for leg in bench.checkpoints.rounds() if leg % legs == 0],
            shares_own_model=bench.place.policy.share_own_model,
            privacy=bench.account.spending() if bench.account else None,
        )
    )


def warm_up(bench: Bench, order: Order, passed_on: Weights) -> Answer:
    bench.restore(0, passed_on)
    bench.stray()
    bench.learner.train(f"warm-up {order.round}", (0, WARM_UP), bench.study.epochs)
    return Answer(Reply(), bench.task.update())


def validate(bench: Bench, order: Order, average: Weights) -> Answer:
    """Scores the last round's average, before any local training."""
    legs = bench.study.legs
    before = (order.round - 1) * legs + order.leg - 1
    bench.checkpoints.keep_only({bench.last_held(leg) for leg in (before, *(n * legs for n in order.keep_rounds))})
    bench.restore(before, average)
    if order.round == 1 or order.leg > 1:
        return Answer(Reply())
    scores = bench.learner.validate()[0].means(bench.min_cases)
    return Answer(
        Reply(validation={name: scores[name] for name in catalogue_of(bench.study).headlines if name in scores})
    )


def train(bench: Bench, order: Order, average: Weights) -> Answer:
    study, reply = bench.study, validate(bench, order, average).reply
    leg = (order.round - 1) * study.legs + order.leg
    if study.pruning and study.last_dense_round and leg == study.last_dense_round * study.legs + 1:
        bench.save_model(bench.place.results / UNPRUNED_MODEL)
    if bench.account:
        bench.learner.noise_multiplier = bench.account.charge_one_leg()
        reply.privacy = bench.account.spending()
    bench.stray()
    loss = bench.learner.train_leg(leg, proximal=study.strategy == "fedprox")
    bench.save_checkpoint(leg)
    reply.loss = loss if bench.training_cases >= bench.min_cases and not study.privacy else None
    return Answer(reply, bench.task.update())
