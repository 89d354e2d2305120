"""Fills the page from a folder's results, and from whatever pictures of cases that folder holds."""

import base64
from pathlib import Path

import jinja2
import yaml
from rich.filesize import decimal

from fedscan.artifacts.gallery import GALLERY_FILE, Gallery
from fedscan.artifacts.results import GLOBAL, OWN, POOLED, RESULTS_FILE, Results, alone
from fedscan.errors import FedscanError
from fedscan.files import write_atomically
from fedscan.metrics.catalogue import METRICS, across_sites
from fedscan.report import plots
from fedscan.report.verdict import headline, verdict

REPORT_FILE = "report.html"


def write_report(folder: Path) -> Path:
    folder = find_results(folder)
    results = Results.read(folder / RESULTS_FILE)
    galleries = [
        Gallery.read(path) for path in (*folder.glob(GALLERY_FILE), *sorted(folder.glob(f"sites/*/{GALLERY_FILE}")))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"size": decimal, "base64": lambda data: base64.b64encode(data).decode(), "verdict": verdict}
    overall = results.overall(OWN)
    page = environment.get_template("page.html").render(
        results=results,
        study=results.study,
        headline=headline(results),
        overall=overall,
        gain=across_sites((site.gain for site in results.sites.values()), bounds=(-1, 1)),
        metrics={name: metric for name, metric in METRICS.items() if name in overall},
        models=_model_titles(results),
        alone=alone,
        curves=plots.learning_curves(results) if results.rounds else None,
        profiles=plots.site_profiles(results),
        galleries=galleries,
        settings=yaml.safe_dump(results.study.model_dump(mode="json"), sort_keys=False),
    )
    write_atomically(folder / REPORT_FILE, page)
    return folder / REPORT_FILE


def find_results(folder: Path) -> Path:
    """The folder itself, or the one run below it: a download, a simulator's workspace, or a kit."""
    if folder.name == RESULTS_FILE:
        return folder.parent
    for pattern in (RESULTS_FILE, f"server/*/{RESULTS_FILE}", f"**/{RESULTS_FILE}"):
        match sorted(folder.glob(pattern)):
            case [only]:
                return only.parent
            case [first, second, *_]:
                raise FedscanError(
                    f"{folder}: holds several runs, such as {first.parent} and {second.parent}. Name one."
                )
    raise FedscanError(f"{folder}: holds no {RESULTS_FILE}. Name a run, a downloaded job or a site's results.")


def _model_titles(results: Results) -> dict[str, str]:
    scored = {model for site in results.sites.values() for model in site.models}
    own = "Federated, then fine-tuned" if results.study.fine_tune_epochs else "Federated"
    titles = {
        OWN: own + (", each site's own" if GLOBAL in scored else ""),
        GLOBAL: "Federated, the global model",
        POOLED: "All data pooled",
        **{alone(site): f"{site} alone" for site in results.sites},
    }
    return {model: title for model, title in titles.items() if model in scored}
