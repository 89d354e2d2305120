"""A site's steps from the kept round to its report."""

from fedscan.artifacts.gallery import GALLERY_FILE, Gallery
from fedscan.artifacts.model import (
    CARD_FILE,
    GLOBAL_MODEL,
    OWN_MODEL,
    UNPRUNED_MODEL,
    ModelCard,
    global_model_in,
    load_model,
)
from fedscan.artifacts.results import ALONE, GLOBAL, OWN, RESULTS_FILE, UNPRUNED, alone
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.federation.messages import Order, Reply
from fedscan.federation.site.bench import Answer, Bench
from fedscan.metrics.classification import ClassificationMetric
from fedscan.metrics.summable import CaseCounts, Counts, part_of
from fedscan.tasks.dataset import CaseDataset

_VALIDATION = "validation"  # The own model's answers there, for choosing its threshold.


def average_norms(bench: Bench, order: Order, average: Weights) -> Answer:
    """Under FedBN, gives the kept round's BatchNorm for one final average."""
    bench.restore(order.round * bench.study.legs, average)
    save_weights(bench.stored("kept", str(order.round)), bench.task.weights(trained_only=True))
    return Answer(Reply(), bench.task.local_weights())


def test(bench: Bench, order: Order, average: Weights) -> Answer:
    study, task, folder, models = bench.study, bench.task, bench.place.results, {}
    if (folder / UNPRUNED_MODEL).exists():
        bench.become(load_model(folder / UNPRUNED_MODEL)[1])
        models[UNPRUNED] = bench.test(UNPRUNED)
    kept = load_weights(bench.stored("kept", str(order.round))) if study.strategy == "fedbn" else {}
    if kept:
        bench.become(kept | average)
    else:
        bench.restore(order.round * study.legs, average)
    if kept or study.fine_tune_epochs:
        bench.save_model(folder / GLOBAL_MODEL)
        models[GLOBAL] = bench.test(GLOBAL)
        bench.become(kept or average)
    if study.fine_tune_epochs:
        bench.learner.fine_tune(study.fine_tune_epochs)
    task.meet(bench.place.name, bench.learner.training)
    bench.save_model(folder / OWN_MODEL)
    models[OWN] = bench.test(OWN)
    if isinstance(task.metric, ClassificationMetric):
        bench.remember(_VALIDATION, bench.learner.validate(final=True)[0])
    if not bench.place.stage.fold:
        findings = [str(issue) for issue in bench.survey.findings if not bench.place.stage.trial]
        pictures = task.illustrate(bench.test_shelf, bench.recall(OWN).values)
        Gallery(site=bench.place.name, findings=findings, pictures=pictures).write(folder / GALLERY_FILE)
    return Answer(Reply(models=models))


def tally(bench: Bench, order: Order, _: Weights) -> Answer:
    """Counts of each model's answers, for the encrypted sum. Too few cases count as none."""

    def counts(model: str, shelf: CaseDataset, *, draws: bool) -> Counts:
        evidence = bench.recall(alone(bench.place.name) if model == ALONE else model, shelf)
        assert isinstance(evidence, CaseCounts)
        is_enough = len(shelf) >= bench.min_cases
        return {f"{model}/{name}": counted * is_enough for name, counted in evidence.counts(draws=draws).items()}

    tallies: Counts = {}
    for model in order.models:
        tallies |= counts(model, bench.test_shelf, draws=":" not in model)  # Not for each site's at every other.
    if isinstance(bench.task.metric, ClassificationMetric):
        tallies |= counts(_VALIDATION, bench.learner.validation[0], draws=False)
    return Answer(Reply(), tallies)


def summarise(bench: Bench, order: Order, average: Weights) -> Answer:
    """Turns the summed counts into finished scores, and gives the site's model its threshold."""
    task, reply = bench.task, Reply()
    summed = {name: (mean * order.contributors).round(6) for name, mean in average.items()}
    plain = task.metric
    if isinstance(plain, ClassificationMetric):
        task.threshold = plain.choose_threshold(part_of(summed, f"{_VALIDATION}/exact/"))
        card_file = bench.place.results / OWN_MODEL / CARD_FILE
        ModelCard.read(card_file).model_copy(update={"threshold": task.threshold}).write(card_file)
        reply.models[OWN] = bench.recall(OWN).estimates(bench.min_cases)
    for model in order.models if order.chosen == bench.place.name else ():
        metric = task.metric if model == OWN else plain
        assert metric
        reply.together[model] = metric.summary(part_of(summed, f"{model}/"), bench.min_cases)
    task.threshold = None
    return Answer(reply)


def close(bench: Bench, order: Order, _: Weights) -> Answer:
    from fedscan.report.page import write_report  # Plotting is slow to import, and only this step needs it.

    assert order.results is not None
    folder = bench.place.results
    order.results.write(folder / RESULTS_FILE)
    write_report(folder)
    is_releasing = bench.study.release_model and order.chosen == bench.place.name
    return Answer(Reply(), load_model(global_model_in(folder))[1] if is_releasing else None)
