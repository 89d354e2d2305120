"""Joins the sites' summaries into one description, or refuses sites whose data cannot train one model."""

import statistics
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from fedscan.artifacts.summary import ChannelSummary, DatasetSummary, Fingerprint
from fedscan.config.study import Study
from fedscan.errors import StudyError

Summaries = Mapping[str, DatasetSummary]


@dataclass(frozen=True, slots=True, kw_only=True)
class PooledSummary:
    """All the sites' training cases together. With no site, it stands for grey 2D images."""

    sites: int = 0
    cases: int = 0
    usual_cases: float = 0  # At one site.
    is_volumes: bool = False
    is_colour: bool = False
    channels: list[ChannelSummary] = field(default_factory=lambda: [ChannelSummary()])
    extent: tuple[float, ...] | None = None
    spacing_mm: tuple[float, ...] | None = None
    structure_sizes: list[tuple[str, float]] = field(default_factory=list)  # In mm, as each site has them.
    has_gpus: bool = False
    has_bf16: bool = True
    network_dims: frozenset[int] = frozenset([2])

    def smallest_of(self, classes: Collection[str]) -> float | None:
        """Or of all structures, where the study has renamed them."""
        chosen = [size for name, size in self.structure_sizes if name in classes]
        return min(chosen or [size for _, size in self.structure_sizes], default=None)


def pool(study: Study, summaries: Summaries) -> PooledSummary:
    if not summaries:
        return PooledSummary(is_colour=study.colour)
    prints = {site: summary.fingerprint for site, summary in summaries.items()}
    cases = {site: summary.cases["train"] for site, summary in summaries.items()}
    _refuse_differences(study, prints)

    def mean(figure: Callable[[Fingerprint], tuple[float, ...] | None]) -> tuple[float, ...] | None:
        known = {site: values for site, each in prints.items() if (values := figure(each))}
        return tuple(np.average(list(known.values()), 0, [cases[site] for site in known]).tolist()) if known else None

    first, everyone = next(iter(prints.values())), prints.values()
    return PooledSummary(
        sites=len(prints),
        cases=sum(cases.values()),
        usual_cases=statistics.median(cases.values()),
        is_volumes=first.is_volumes,
        is_colour=study.colour if study.sets("colour") else first.is_colour,
        channels=[
            ChannelSummary(
                name=max(each.channels[number].name for each in everyone),
                is_ct=all(each.channels[number].is_ct for each in everyone),
                usual_range=mean(lambda each, number=number: each.channels[number].usual_range),  # type: ignore[misc]
            )
            for number in range(len(first.channels))
        ],
        extent=mean(lambda each: each.extent),
        spacing_mm=mean(lambda each: each.spacing_mm),
        structure_sizes=[(name, item.size) for each in everyone for name, item in each.structures.items() if item.size],
        has_gpus=all(each.has_gpu for each in everyone),
        has_bf16=all(each.has_bf16 or each.has_gpu for each in everyone),
        network_dims=frozenset.intersection(*(frozenset(each.network_dims) for each in everyone)),
    )


def _refuse_differences(study: Study, prints: Mapping[str, Fingerprint]) -> None:
    def refuse_unless_alike(describe: Callable[[Fingerprint], str], fix: str) -> None:
        """A site that is described by nothing agrees with all."""
        described = {site: text for site, each in prints.items() if (text := describe(each))}
        if len(set(described.values())) > 1:
            usual = statistics.mode(described.values())
            odd = "; ".join(f"Site {site} has {text}" for site, text in described.items() if text != usual)
            rest = ", ".join(site for site, text in described.items() if text == usual)
            raise StudyError(f"{odd}, against {usual} at {rest}. {fix}")

    def channels(each: Fingerprint) -> str:
        return f"{len(each.channels)} channel{'s' if len(each.channels) > 1 else ''}"

    refuse_unless_alike(
        lambda each: "volumes" if each.is_volumes else "2D images",
        "Give every site the same kind, or set 'slices: true' to train on each volume's slices.",
    )
    same = "Give every site the same channels, in the same order."
    refuse_unless_alike(channels, same)
    refuse_unless_alike(lambda each: ", ".join(filter(None, (channel.name for channel in each.channels))), same)
    if not study.sets("colour"):
        refuse_unless_alike(
            lambda each: "colour images" if each.is_colour else "grey images",
            "Set 'colour: false' to read them all in grey, or 'colour: true' to read them all in three channels.",
        )
    if study.normalisation == "auto" and not study.window:
        refuse_unless_alike(
            lambda each: ", ".join("CT" if c.is_ct else "no CT" for c in each.channels) if each.is_volumes else "",
            "Give every site the same modality, or set 'normalisation: zscore' to scale each case by its own values.",
        )
