"""Every command for every task, on a small input and on one with ten times the images."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import Places, Rows, fedscan, phantom_sites, seconds, simulate
from fedscan import api

HEADER = ("Task", "Command", "Command, 60 images", "Call, 60 images", "Call, 600 images", "Call, 10× the pixels")
_STUDIES = {
    "Segmentation": "breast-ultrasound-segmentation",
    "Classification": "breast-ultrasound-classification",
    "Detection": "breast-detection-yolov6",
    "Generation": "lung-shared-generator",
}
_SETTINGS = ["rounds=1", "image_size=64", "labels=[normal,benign,malignant]", "warm_up_passes=0", "sites=[site-0]"]


def small_and_large(places: Places) -> Rows:
    scratch = places.scratch
    inputs = [
        phantom_sites(scratch / "small", 1, patients=30),
        phantom_sites(scratch / "many", 1, patients=300),
        phantom_sites(scratch / "large", 1, patients=30, shape=(405, 405)),
    ]
    small = inputs[0]["site-0"]

    def calls(work: Callable[[Path, Path], object], name: str, count: int = 3) -> list[str]:
        """`work` takes a dataset and a new path."""
        times = [seconds(lambda n=n: work(inputs[n]["site-0"], scratch / f"{name}{n}")) for n in range(count)]
        return [f"{time:.2f} s" for time in times] + [""] * (3 - count)

    def command(*arguments: object) -> str:
        return f"{fedscan(*arguments).seconds:.1f} s"

    yield "Any", "`--help`", f"{seconds(lambda: fedscan('--help'), 3):.2f} s", "", "", ""
    yield "Any", "`check`", command("check", small), *calls(lambda data, _: api.check(data), "check")
    for task, study in _STUDIES.items():
        run, settings = scratch / task, _SETTINGS + ["generation.steps=10"] * (task == "Generation")
        first = f"{simulate(study, inputs[0], run, *settings).seconds:.1f} s"

        def simulated(data: Path, out: Path, study: str = study, settings: list[str] = settings) -> None:
            api.simulate(study, out, sites={"site-0": data}, settings=settings)

        many = seconds(lambda task=task: simulated(inputs[1]["site-0"], scratch / f"{task}-many"))
        yield task, "`simulate`", first, "", f"{many:.1f} s", ""
        uses: dict[str, tuple[list[object], Callable[[Path, Path], object], int]] = {
            "export": ([study, "--out", run / "j"], lambda _, out, study=study: api.export(study, out), 1),
            "report": ([run], lambda *_, run=run: api.report(run), 1),
            "evaluate": ([run, small], lambda data, _, run=run: api.evaluate(run, data), 3),
            "predict": ([run, small, "--out", run / "p"], lambda data, out, run=run: api.predict(run, [data], out), 3),
        }
        if task == "Generation":
            del uses["evaluate"], uses["predict"]
            uses["generate"] = (
                [run, "--site=site-0", "--count=60", "--out", run / "g"],
                lambda data, out, run=run: api.generate(
                    run, out, site="site-0", count=len(list(data.glob("images/*")))
                ),
                2,
            )
        for name, (arguments, work, count) in uses.items():
            yield "", f"`{name}`", command(name, *arguments), *calls(work, f"{task}-{name}", count)
