"""Predictions that the site which makes them cannot read."""

from collections.abc import Sequence
from pathlib import Path

from fedscan.artifacts.requests import Request, RequestAnswer, RequestKey
from fedscan.config.site import refuse_bad_site_names
from fedscan.config.study import load_study
from fedscan.config.target import Target
from fedscan.errors import FedscanError, RunError
from fedscan.files import refuse_existing, refuse_occupied, write_atomically


def request(study: str | Path, inputs: Sequence[str | Path], out: str | Path, *, settings: Sequence[str] = ()) -> Path:
    """Encrypts the images' features under a new key. `study` may also be a model's folder, or its `model.json`."""
    from fedscan.artifacts.model import CARD_FILE, ModelCard, load_model
    from fedscan.data.naming import case_stems
    from fedscan.predict.inputs import inputs_for
    from fedscan.tasks import task_kind

    source, folder, weights = Path(study), Path(out), None
    if source.is_dir():
        card, weights = load_model(source)
    elif source.name == CARD_FILE:
        card = ModelCard.read(source)
    else:
        loaded = load_study(source, settings)
        card = (kind := task_kind(loaded.task)).model_card(loaded, kind.plan(loaded, {}))
    stems = case_stems(inputs_for(card.preprocessing, [Path(path) for path in inputs]))
    refuse_occupied(folder)

    from fedscan.predict.pipeline import read_inputs
    from fedscan.predict.requests import make_request, refuse_unserved
    from fedscan.tasks import trained_task

    refuse_unserved(card, source)
    task = trained_task(card, weights) if weights else task_kind(card.task).module_for(card)(card, start=True)
    sealed, key = make_request(task, read_inputs(stems, card))
    write_atomically(folder / RequestKey.FILE, key.model_dump_json(), private=True)
    sealed.write(folder / Request.FILE)
    return folder / Request.FILE


def answer(model: str | Path, request: str | Path, out: str | Path) -> Path:
    """At the site: evaluates the model's head on a request, without reading it."""
    sealed = Request.at(Path(request))
    refuse_existing([Path(out)])

    from fedscan.predict.requests import answer_request

    try:
        answer_request(Path(model), sealed).write(Path(out))
    except RunError as error:
        raise FedscanError(f"{request}: {error}") from None
    return Path(out)


def export_request(request: str | Path, out: str | Path, *, site: str, model: str) -> Path:
    """Writes an NVFlare job that takes a request to a site, which must offer a model of that name."""
    from fedscan.federation.export import write_request_job

    sealed = Request.at(Path(request))
    refuse_bad_site_names([site])
    refuse_occupied(Path(out))
    write_request_job(sealed, Path(out), site=site, model=model)
    return Path(out)


def read_answer(key: str | Path, answer: str | Path, out: str | Path) -> Path:
    """At the requester: opens an answer, and writes `predictions.csv` in that folder."""
    from scipy.special import softmax

    from fedscan.aggregation.linear import decrypt_scores
    from fedscan.data.case import Case
    from fedscan.predict.probabilities import Classified, write_probabilities

    held, sealed, table = RequestKey.at(Path(key)), RequestAnswer.at(Path(answer)), Path(out, "predictions.csv")
    refuse_existing([table])
    if sealed.id != held.id:
        raise FedscanError(f"{answer}: answers another request than {key}. Name the folder that it was made in.")
    try:
        logits = decrypt_scores(held.secret, sealed.scores).reshape(len(held.images), len(sealed.labels))
    except ValueError, RuntimeError:
        logits = None
    if logits is None or abs(logits).max() > 1e4:  # CKKS opens a damaged ciphertext as huge numbers.
        raise FedscanError(f"{answer}: is damaged. Ask the site for it again.")
    rows = zip(held.images, softmax(logits, axis=1).tolist(), strict=True)
    write_probabilities(
        table,
        [Classified(Case.of(image=image, frame=frame), [row]) for (image, frame), row in rows],
        Target(classes=sealed.labels),
    )
    return table
