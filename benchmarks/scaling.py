"""How a simulated run grows with its sites, its rounds and its weights."""

from benchmarks.measure import Places, Rows, phantom_sites, simulate
from benchmarks.rounds import median_round
from fedscan.artifacts.results import RESULTS_FILE, Results

HEADER = ("Run, encrypted", "A round", "Up from a site", "Down to a site", "The server's memory")
_BRIEF = ("image_size=32", "epochs=1", "baselines=false", "rounds=2")
_HUGE = ("task=classification", "labels=[normal,benign,malignant]", "model={name: wide_resnet101_2, pretrained: false}")


def sites_rounds_and_weights(places: Places) -> Rows:
    everyone = list(phantom_sites(places.scratch, 30, patients=4).items())
    runs = {
        "3 sites, 2.5 M weights": (3, ["model.width=16"]),
        "30 sites": (30, ["model.width=16"]),
        "3 sites, 40 rounds": (3, ["model.width=16", "rounds=40"]),
        "2 sites, 125 M weights": (2, _HUGE),
    }
    for number, (title, (sites, settings)) in enumerate(runs.items()):
        out = places.scratch / f"run-{number}"
        usage = simulate("demo", dict(everyone[:sites]), out, *_BRIEF, *settings)
        last = Results.read(out / RESULTS_FILE).rounds[-1]
        traffic = (f"{total / sites / 1e6:.0f} MB" for total in (last.bytes_up, last.bytes_down))
        yield title, f"{median_round(out):.1f} s", *traffic, f"{usage.server_gb:.2f} GB"
