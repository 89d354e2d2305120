"""Fills the page from a folder's results, and from whatever pictures of cases that folder holds."""

import base64
from pathlib import Path

import jinja2
import yaml
from rich.filesize import decimal

from fedscan.artifacts.gallery import GALLERY_FILE, Gallery
from fedscan.artifacts.results import OWN, RESULTS_FILE, Results
from fedscan.config.stages import TRIAL_MODELS
from fedscan.errors import FedscanError
from fedscan.files import write_atomically
from fedscan.report import plots
from fedscan.report.claims import claims, resampled_unit
from fedscan.report.folds import fold_rows
from fedscan.report.plan import by, plan_rows
from fedscan.report.score_plots import score_curves
from fedscan.report.titles import model_titles
from fedscan.report.verdict import headline, verdict, warnings

REPORT_FILE = "report.html"


def write_report(folder: Path) -> Path:
    folder = find_results(folder)
    results = Results.read(folder / RESULTS_FILE)
    places = (GALLERY_FILE, f"sites/*/{GALLERY_FILE}")
    galleries = [
        Gallery.read(path)
        for place in places
        for site in sorted(folder.glob(place))
        for path in (site, *sorted(site.parent.glob(f"*/{GALLERY_FILE}")))
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"size": decimal, "base64": lambda data: base64.b64encode(data).decode(), "verdict": verdict}
    environment.globals |= {"model_titles": model_titles, "by": by}
    together = results.together.get(OWN)
    page = environment.get_template("page.html").render(
        results=results,
        study=results.study,
        plan=plan_rows(results),
        target=results.target,
        catalogue=results.catalogue,
        headline=headline(results),
        warnings=list(warnings(results)),
        claims=list(claims(results)),
        resampled_unit=resampled_unit(results),
        overall=results.overall(OWN),
        together=together,
        trials={task: results.stages[task] for task in TRIAL_MODELS if task in results.stages},
        fold_rows=list(fold_rows(results)),
        score_curves=score_curves(together) if together else None,
        curves=plots.learning_curves(results) if results.rounds else None,
        profiles=plots.site_profiles(results),
        galleries=galleries,
        settings=yaml.safe_dump(results.study.model_dump(mode="json"), sort_keys=False),
    )
    write_atomically(folder / REPORT_FILE, page, private=bool(galleries))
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
