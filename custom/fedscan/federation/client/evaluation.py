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
from fedscan.artifacts.weights import load_weights, save_weights
from fedscan.data.training_record import record_test
from fedscan.federation.client.session import Aggregate, Outcome, SiteSession, validation_of
from fedscan.federation.messages import (
    CloseRequest,
    ModelsRequest,
    Response,
    RoundRequest,
    SummariseRequest,
    SummariseResponse,
    TestResponse,
    UpdateRequest,
)
from fedscan.metrics.summable import CaseCounts, Counts, part_of
from fedscan.strategies import strategy_of
from fedscan.tasks.dataset import CaseDataset


def average_norms(session: SiteSession, request: UpdateRequest, average: Aggregate) -> Outcome[Response]:
    """Under FedBN, gives the kept round's BatchNorm for one final average."""
    session.restore(request.round * session.study.local_rounds, average.weights)
    save_weights(session.stored("kept", str(request.round)), session.task.weights(trained_only=True))
    return Outcome(Response(), session.task.local_weights())


def test(session: SiteSession, request: RoundRequest, average: Aggregate) -> Outcome[TestResponse]:
    study, task, folder, models = session.study, session.task, session.context.paths.results, {}
    if (folder / UNPRUNED_MODEL).exists():
        session.load_weights(load_model(folder / UNPRUNED_MODEL)[1])
        models[UNPRUNED] = session.test(UNPRUNED)
    has_own_norms = strategy_of(study).keeps_batch_norm_local
    kept = load_weights(session.stored("kept", str(request.round))) if has_own_norms else {}
    if kept:
        session.load_weights(kept | average.weights)
    else:
        session.restore(request.round * study.local_rounds, average.weights)
    if kept or study.fine_tune_epochs:
        session.save_model(folder / GLOBAL_MODEL)
        models[GLOBAL] = session.test(GLOBAL)
        session.load_weights(kept or average.weights)
    if study.fine_tune_epochs:
        session.trainer.fine_tune(study.fine_tune_epochs)
    task.setup_site(session.context.name, session.data.train_set)
    session.save_model(folder / OWN_MODEL)
    models[OWN] = session.test(OWN)
    if not session.context.stage.fold:
        findings = [str(issue) for issue in session.findings if not session.context.stage.trial]
        pictures = task.illustrate(session.data.test_set, session.recall(OWN).values)
        Gallery(site=session.context.name, findings=findings, pictures=pictures).write(folder / GALLERY_FILE)
    looks = record_test(f"{session.context.job.run}-{study.rounds}", session.index.of_split("test"))
    return Outcome(TestResponse(models=models, looks=looks))


def tally(session: SiteSession, request: ModelsRequest, _: Aggregate) -> Outcome[Response]:
    """Counts of each model's answers, for the encrypted sum. Too few cases count as none."""

    def counts(model: str, dataset: CaseDataset, *, draws: bool) -> Counts:
        predictions = session.recall(alone(session.context.name) if model == ALONE else model, dataset)
        assert isinstance(predictions, CaseCounts)
        is_enough = len(dataset) >= session.min_cases
        return {f"{model}/{name}": counted * is_enough for name, counted in predictions.counts(draws=draws).items()}

    tallies: Counts = {}
    for model in request.models:
        tallies |= counts(model, session.data.test_set, draws=":" not in model)  # Not for each site's at every other.
    for model in _with_thresholds(session, request):
        tallies |= counts(validation_of(model), session.data.validation_set, draws=False)
    return Outcome(Response(), tallies)


def summarise(session: SiteSession, request: SummariseRequest, average: Aggregate) -> Outcome[SummariseResponse]:
    """Turns the summed counts into finished scores, and gives each saved model its threshold."""
    task, response = session.task, SummariseResponse()
    summed = {name: (mean * average.contributors).round(6) for name, mean in average.weights.items()}
    plain, metrics = task.metric, {}
    for model in _with_thresholds(session, request):
        assert plain
        task.threshold = plain.choose_threshold(part_of(summed, f"{validation_of(model)}/exact/"))
        card_file, metrics[model] = session.saved_models[model] / CARD_FILE, task.metric
        ModelCard.read(card_file).model_copy(update={"threshold": task.threshold}).write(card_file)
        response.models[model] = session.recall(model).estimates(session.min_cases)
    if request.summariser == session.context.name:
        for model in request.models:
            metric = metrics.get(model, plain)
            assert metric
            response.together[model] = metric.summary(part_of(summed, f"{model}/"), session.min_cases)
    task.threshold = None
    return Outcome(response)


def _with_thresholds(session: SiteSession, request: ModelsRequest) -> list[str]:
    metric = session.task.metric
    return [model for model in request.models if model in session.saved_models and metric and metric.has_threshold]


def close(session: SiteSession, request: CloseRequest, _: Aggregate) -> Outcome[Response]:
    from fedscan.report.page import write_report  # Plotting is slow to import, and only this step needs it.

    folder = session.context.paths.results
    request.results.write(folder / RESULTS_FILE)
    write_report(folder)
    is_releasing = session.study.release_model and request.releaser == session.context.name
    return Outcome(Response(), load_model(global_model_in(folder))[1] if is_releasing else None)
