"""Each command imports what it needs when it runs, so that `--help` and mistakes answer at once."""

import itertools
import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedscan import __version__
from fedscan.errors import DataError, FedscanError, StudyError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

StudyArgument = Annotated[Path, typer.Argument(help="A study file, or the name of a shipped study.")]
ModelArgument = Annotated[Path, typer.Argument(help="A model folder, or a run.")]
DataArgument = Annotated[Path, typer.Argument(help="A dataset's folder, or a manifest.")]
Inputs = Annotated[list[Path], typer.Argument(help="Images, folders or manifests.")]
RequestArgument = Annotated[Path, typer.Argument(help="A request.json, or its folder.")]
Sites = Annotated[list[str] | None, typer.Option("--site", metavar="NAME=DATA", help="A simulated site. Repeat it.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Changes a study key. Repeat it.")
]
Preflight = Annotated[bool, typer.Option("--preflight", help="Only asks each site about its data.")]
AsJson = Annotated[bool, typer.Option("--json", help="Prints JSON instead.")]


@app.callback(invoke_without_command=True)
def fedscan(version: Annotated[bool, typer.Option("--version", help="Prints the version.")] = False) -> None:
    """Hospitals train one imaging model together without moving an image."""
    if version:
        print(f"fedscan {__version__}")
        raise typer.Exit


@app.command()
def demo(out: Annotated[Path | None, typer.Option(help="A new folder. By default, runs/demo.")] = None) -> None:
    """Trains across three synthetic hospitals, and writes a report."""
    from fedscan import api
    from fedscan.cli import display

    candidates = (Path("runs", f"demo-{number}" if number > 1 else "demo") for number in itertools.count(1))
    out = out or next(path for path in candidates if not path.exists())
    print("Drawing synthetic ultrasound for three made-up hospitals.")
    with display.training() as on_progress:
        results = api.demo(out, on_progress=on_progress)
    display.outcome(results, out)


@app.command()
def new(
    study: Annotated[
        Path | None, typer.Argument(help="The file to write. Without it, lists the shipped studies.")
    ] = None,
    like: Annotated[str, typer.Option(help="The shipped study to copy.")] = "breast-ultrasound-segmentation",
) -> None:
    """Starts a study of your own from a shipped one."""
    from fedscan import api

    if study is None:
        print("\n".join(f"{name:34}{description}" for name, description in api.shipped_studies().items()))
        print("Copy one with: fedscan new my-study.yaml --like NAME")
        return
    written = shlex.quote(str(api.new(study, like=like)))
    print(f"Wrote {written}. Edit it, then run: fedscan simulate {written} --site NAME=DATA --out RUN")


@app.command()
def schema() -> None:
    """Prints the JSON schema of study files, for editors."""
    from fedscan import api

    print(api.schema(), end="")


@app.command()
def check(
    data: DataArgument,
    study: Annotated[Path | None, typer.Option(help="Applies that study's labels, window and split.")] = None,
    manifest: Annotated[Path | None, typer.Option(help="Writes one row for each usable case.")] = None,
    preview: Annotated[Path | None, typer.Option(help="Writes each image and mask as it is read.")] = None,
    as_json: AsJson = False,
) -> None:
    """Says what a dataset holds, what is wrong with it, and how to fix that."""
    from fedscan import api
    from fedscan.cli import display

    checked = api.check(data, study=study, manifest=manifest, preview=preview)
    if as_json:
        print(json.dumps(checked.summary(), indent=1))
    else:
        display.dataset(checked)
    if checked.questions:
        raise DataError(f"{data}: has an open question, so no run starts on it. Answer it, and check again.")
    if not checked.cases:
        raise DataError(f"{data}: no case is usable. Put the findings right, and check again.")


@app.command()
def simulate(
    study: StudyArgument,
    out: Annotated[Path, typer.Option(help="A new folder for the run.")],
    site: Sites = None,
    data: Annotated[Path | None, typer.Option(help="One dataset, to deal out by patient.")] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites to deal it to.")] = None,
    skew: Annotated[float, typer.Option(help="0 deals labels evenly; 0.9 gathers each at a few sites.")] = 0,
    settings: Settings = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Also trains each site alone, and all pooled.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Goes on from the last finished round.")] = False,
    preflight: Preflight = False,
) -> None:
    """Runs a study on this machine, in NVFlare's simulator."""
    from fedscan import api
    from fedscan.cli import display

    if bool(site) == (sites is not None):
        raise StudyError("Give either --site NAME=DATA for each site, or --data DATA with --sites N.")
    with display.training() as on_progress:
        results = api.simulate(
            study,
            out,
            sites=_pairs(site) if sites is None else sites,
            data=data,
            skew=skew,
            settings=[*(settings or []), *(["baselines=true"] if baselines else [])],
            resume=resume,
            preflight=preflight,
            on_progress=on_progress,
        )
    display.outcome(results, out)


@app.command()
def export(
    study: StudyArgument,
    out: Annotated[Path, typer.Option(help="A new folder for the job.")],
    site: Sites = None,
    settings: Settings = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Updates an exported job, to give its run more rounds.")
    ] = False,
    preflight: Preflight = False,
) -> None:
    """Writes a study as an NVFlare job. With --site, it is complete for 'nvflare simulator'."""
    from fedscan import api

    job = api.export(study, out, sites=_pairs(site), settings=settings or [], resume=resume, preflight=preflight)
    print(f"Wrote the job to {out}. Sites that list approved studies need: {job.study.fingerprint}")


@app.command()
def provision(
    project: Annotated[Path, typer.Argument(help="An NVFlare project file, such as provisioning/project.yml.")],
    out: Annotated[Path, typer.Option(help="Where kits and the root key are kept. Use the same one every time.")],
    renew: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Issues a new certificate. Repeat it.")
    ] = None,
) -> None:
    """Makes a startup kit for the server, each hospital and the coordinator."""
    from fedscan import api

    kits = api.provision(project, out, renew=renew or [])
    print(f"Kits are in {kits}: {', '.join(sorted(kit.name for kit in kits.iterdir() if kit.is_dir()))}.")
    print(f"Give each participant its own, privately. Keep {kits.parent / 'state'} secret: it holds the root key.")


@app.command()
def poc(
    study: StudyArgument,
    out: Annotated[Path, typer.Option(help="A new folder for the POC workspace.")],
    site: Sites = None,
    port: Annotated[int, typer.Option(help="The server's port, on loopback.")] = 8002,
) -> None:
    """Prepares NVFlare's POC mode, with each site offering the study's dataset."""
    from fedscan import api

    kits = api.poc(study, out, sites=_pairs(site), port=port)
    print(f"Kits are in {kits}. Next:")
    print(f"  export NVFLARE_POC_WORKSPACE={shlex.quote(str(out.absolute()))}\n  nvflare poc start")
    print(f"  fedscan export {shlex.quote(str(study))} --out job\n  nvflare job submit -j job")


@app.command()
def check_site(kit: Annotated[Path, typer.Argument(help="This hospital's startup kit.")]) -> None:
    """Checks a hospital's kit, versions, data and connection before it joins."""
    from fedscan import api

    verdicts = api.check_site(kit)
    for verdict in verdicts:
        print(f"{'ok  ' if verdict.passed else 'FAIL'}  {verdict.subject}: {verdict.detail}")
    if not all(verdict.passed for verdict in verdicts):
        raise FedscanError(f"{kit}: is not ready to join. Put right each line marked FAIL.")


@app.command()
def report(run: Annotated[Path, typer.Argument(help="A run, a downloaded job, or a site's results.")]) -> None:
    """Writes report.html."""
    from fedscan import api

    print(f"Report: {api.report(run)}")


@app.command()
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    split: Annotated[str | None, typer.Option(help="Scores only train, validation or test cases.")] = None,
    as_json: AsJson = False,
) -> None:
    """Scores a model on labelled data."""
    from fedscan import api
    from fedscan.cli import display

    evaluation = api.evaluate(model, data, split=split)
    if as_json:
        print(json.dumps(evaluation.summary(), indent=1))
    else:
        display.evaluation(evaluation)


@app.command()
def predict(
    model: ModelArgument,
    inputs: Inputs,
    out: Annotated[Path, typer.Option(help="A folder for the results.")],
    box: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="The lesion, for a model of regions.")] = None,
    boxes: Annotated[Path | None, typer.Option(help="A table of boxes: image, x0, y0, x1, y1.")] = None,
    gmm: Annotated[bool, typer.Option("--gmm", help="Thresholds by a Gaussian mixture, and draws saliency.")] = False,
) -> None:
    """Writes each image's mask, class or boxes, with a picture of it."""
    from fedscan import api
    from fedscan.cli import display

    with display.counting("Predicting") as on_progress:
        prediction = api.predict(model, inputs, out, box=box, boxes=boxes, gmm=gmm, on_progress=on_progress)
    print(f"Answered {len(prediction.images)} inputs, as listed in {prediction.table}. {prediction.summary}")
    if prediction.findings:
        raise DataError("\n".join(["Some results could not be written.", *map(str, prediction.findings)]))


@app.command()
def generate(
    model: ModelArgument,
    site: Annotated[str, typer.Option(help="The site whose images the samples resemble.")],
    count: Annotated[int, typer.Option(help="How many.")],
    out: Annotated[Path, typer.Option(help="A new folder for the samples.")],
    label: Annotated[str | None, typer.Option(help="One class. By default, the site's own mix.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other samples.")] = 0,
) -> None:
    """Draws synthetic images with a shared generator."""
    from fedscan import api
    from fedscan.cli import display

    with display.counting("Drawing") as on_progress:
        files = api.generate(model, out, site=site, count=count, label=label, seed=seed, on_progress=on_progress)
    print(f"Wrote {len(files)} synthetic images to {out}.")


@app.command()
def request(
    study: Annotated[Path, typer.Argument(help="The model's study, or its model.json.")],
    inputs: Inputs,
    out: Annotated[Path, typer.Option(help="A new folder for the request and its key.")],
    settings: Settings = None,
) -> None:
    """Encrypts images' features, so that a site can classify them unseen."""
    from fedscan import api

    print(f"Send {api.request(study, inputs, out, settings=settings or [])}. Keep secret-key.json, beside it, private.")


@app.command()
def export_request(
    request: RequestArgument,
    site: Annotated[str, typer.Option(help="The site that answers.")],
    model: Annotated[str, typer.Option(help="The name that its site file gives the model.")],
    out: Annotated[Path, typer.Option(help="A new folder for the job.")],
) -> None:
    """Writes an NVFlare job that takes a request to a site, and brings its answer back."""
    from fedscan import api

    print(f"Wrote the job to {api.export_request(request, out, site=site, model=model)}. It holds no secret key.")


@app.command()
def answer(
    model: ModelArgument, request: RequestArgument, out: Annotated[Path, typer.Option(help="A new file.")]
) -> None:
    """Answers an encrypted request, without being able to read it."""
    from fedscan import api

    print(f"Send back {api.answer(model, request, out)}.")


@app.command()
def read_answer(
    key: Annotated[Path, typer.Argument(help="The folder that 'fedscan request' wrote.")],
    answer: Annotated[Path, typer.Argument(help="The site's answer, or the downloaded job.")],
    out: Annotated[Path, typer.Option(help="A folder for predictions.csv.")],
) -> None:
    """Opens the answer to an encrypted request."""
    from fedscan import api

    print(f"Wrote {api.read_answer(key, answer, out)}.")


@app.command()
def onnx(model: ModelArgument, out: Annotated[Path, typer.Option(help="A new .onnx file.")]) -> None:
    """Exports a model to ONNX, with its preprocessing described in the file."""
    from fedscan import api

    print(f"Wrote {api.onnx(model, out)}.")


@app.command()
def clear_cache() -> None:
    """Deletes the decoded images that fedscan keeps. Pinned splits stay."""
    from fedscan import api

    print(f"Emptied the cache: {api.clear_cache() / 1e6:.0f} MB.")


def _pairs(sites: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in sites or []:
        name, _, data = text.partition("=")
        if not data or name in pairs:
            raise StudyError(f"--site {text}: write each site once, as NAME=DATA.")
        pairs[name] = data
    return pairs
