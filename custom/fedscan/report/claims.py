"""What a run's test scores rest on, in sentences that are true of its own data."""

from collections.abc import Iterator

from fedscan.artifacts.results import GLOBAL, OWN, Results


def claims(results: Results) -> Iterator[str]:
    yield _patients(results)
    if len(results.sites) > 1:
        yield _across_sites(results.copies_across_sites)
    if looks := max((site.test_looks for site in results.sites.values()), default=0):
        yield "No earlier run has scored these same test cases." if looks == 1 else _looked_at(looks)
    yield "They are never balanced."
    if any(GLOBAL in site.models for site in results.sites.values()):
        own = "fine-tuned model" if results.study.fine_tune_epochs else "model, with its own BatchNorm"
        yield f"The headline scores each site's own {own}. The run's shared model is scored further down."


def cautions(results: Results) -> Iterator[str]:
    """What flatters the test scores, or narrows them."""
    if not any(site.models.get(OWN) for site in results.sites.values()):
        return
    if unnamed := _sites_with(results, "none", "some"):
        yield f"Patient ids are lacking at {unnamed}. If a patient has several images there, the scores may flatter."
    for split in ("validation", "test") if results.study.task != "generation" else ():
        if empty := ", ".join(name for name, site in results.sites.items() if not site.data.cases.get(split)):
            yield f"There is no {split} case at {empty}, so the {split} scores are of the other sites alone."


def resampled_unit(results: Results) -> str:
    if all(site.data.patient_ids == "all" for site in results.sites.values()):
        return "patients"
    return "patients where they are known, and otherwise groups of similar images"


def _patients(results: Results) -> str:
    named, unnamed = _sites_with(results, "all"), _sites_with(results, "none", "some")
    if named and not unnamed:
        return "At each site, test cases share no patient and no near-duplicate with training."
    known = f"At {named}, test cases share no patient with training. " if named else ""
    lacking = f"At {unnamed}, not every case has a patient id, so one patient may be on both sides. " if unnamed else ""
    return f"{known}{lacking}Within a site, the near-duplicates that were found lie on one side of the split."


def _across_sites(copies: int | None) -> str:
    if copies is None:
        return "The sites' images and patients were not compared with each other's."
    found = f"{copies} images have a copy at another site, and each lies on one side of the split"
    return f"{found if copies else 'No image has a copy at another site'}; patient ids were not compared across sites."


def _looked_at(looks: int) -> str:
    return f"These test cases have now been scored by {looks} runs or resumed runs, so choosing among those flatters."


def _sites_with(results: Results, *kinds: str) -> str:
    return ", ".join(name for name, site in results.sites.items() if site.data.patient_ids in kinds)
