"""Settles a study's classes from what the sites' masks and labels hold."""

import re

from fedscan.artifacts.summary import StructureSummary
from fedscan.config.study import NORMAL, Study
from fedscan.config.target import LESION, MAX_CLASSES, Target
from fedscan.data.label_maps import distinct_numbers, is_unnamed
from fedscan.errors import StudyError, suggest
from fedscan.planning.pooling import Summaries

_SIDED = re.compile(r"left|right|(?<![a-z])(l|r|lt|rt|[lr][vaul]l?|lml|rml)(?![a-z])")
_NO_STRUCTURE = {"background", NORMAL}
_ANY_MARK = Target(classes=(LESION,), numbers=(1,), takes_any_mark=True)

Structures = dict[str, StructureSummary]


def label_target(study: Study, summaries: Summaries) -> Target:
    exclusive = _is_exclusive(study, summaries, "cases with several labels or none")
    if not exclusive and (study.classification.positive or study.balance not in ("none", "weights")):
        raise StudyError(
            "A case here can have several labels, so 'classification.positive' and resampling by 'balance' cannot "
            "apply. Remove them, or use 'balance: weights'."
        )
    return Target(classes=study.labels, exclusive=exclusive, positive=study.positive if exclusive else ())


def mask_target(study: Study, summaries: Summaries) -> tuple[Target, list[str]]:
    """The classes, and notes on what is left out of them."""
    by_site = {site: found for site, summary in summaries.items() if (found := summary.fingerprint.structures)}
    case_labels = {label for summary in summaries.values() for label in summary.labels} - {NORMAL}
    asked = [label for label in study.labels if label not in _NO_STRUCTURE]
    if _is_one_unnamed_class(by_site):
        _refuse_unknown_unannotated(summaries, {LESION})
        if len(asked) == 1 and not case_labels & set(asked):
            return _ANY_MARK.model_copy(update={"classes": tuple(asked)}), []
        return _ANY_MARK, []
    found = _joined(by_site)
    if not set(asked) & set(found) and case_labels & set(asked):
        asked = []  # They are the cases' labels.
    chosen = _chosen(asked, found) if asked else found
    if len(chosen) > MAX_CLASSES:
        raise StudyError(f"The masks hold over {MAX_CLASSES} structures. List the ones to learn under 'labels'.")
    exclusive = _is_exclusive(study, summaries, "structures that overlap")
    if not (exclusive or asked or any(item.is_region for item in chosen.values())):
        # So that one mask shows a small structure on top of the large one that holds it.
        chosen = dict(sorted(chosen.items(), key=lambda entry: -(entry[1].size or 0)))
    _refuse_unknown_unannotated(summaries, {*found, *chosen})
    others = [name for name, item in found.items() if not any(item is kept for kept in chosen.values())]
    notes = [f"Taught as background, since 'labels' does not list them: {', '.join(others)}."] if others else []
    return Target(
        classes=tuple(chosen), exclusive=exclusive, numbers=distinct_numbers([item.number for item in chosen.values()])
    ), notes


def has_no_sides(target: Target) -> bool:
    """Whether a mirror image keeps its classes. Values with no names may be a left and a right."""
    if len(target.numbers) > 1 and any(map(is_unnamed, target.classes)):
        return False
    return not any(_SIDED.search(name) for name in target.classes)


def _is_exclusive(study: Study, summaries: Summaries, what: str) -> bool:
    overlapping = [site for site, summary in summaries.items() if summary.fingerprint.overlaps]
    if study.exclusive and overlapping:
        raise StudyError(f"Site {overlapping[0]} has {what}, and the study says 'exclusive: true'. Remove that key.")
    return not overlapping if study.exclusive is None else study.exclusive


def _is_one_unnamed_class(by_site: dict[str, Structures]) -> bool:
    """Tools differ in the value or colour of a binary mask, but 1 at one site and 2 at another are two classes."""
    if not all(len(found) == 1 and is_unnamed(next(iter(found))) for found in by_site.values()):
        return False
    return len({item.number for found in by_site.values() for item in found.values() if 0 < item.number < 100}) <= 1


def _joined(by_site: dict[str, Structures]) -> Structures:
    """A value with no name is the structure that other sites give that number. A site may lack any."""
    named = [entry for found in by_site.values() for entry in found.items() if not is_unnamed(entry[0])]
    by_number = {str(item.number): name for name, item in named if item.number}
    joined: Structures = {}
    for site, found in sorted(by_site.items(), key=lambda entry: (is_unnamed(max(entry[1])), -len(entry[1]))):
        own = {by_number.get(name, name): item for name, item in found.items()}
        lacks_one = all(map(is_unnamed, [*joined, *own])) and all(0 < i.number < 100 for i in (joined | own).values())
        if joined and not lacks_one and not own.keys() & joined.keys():
            raise StudyError(
                f"Site {site}: its masks hold {', '.join(found)}, and other sites' hold {', '.join(joined)}. Give "
                f"them the same names under 'label_map', such as {{'{next(iter(found))}': '{next(iter(joined))}'}}."
            )
        joined |= {name: item for name, item in own.items() if name not in joined}
    is_ordered = any(item.is_region for item in joined.values())
    return joined if is_ordered else dict(sorted(joined.items(), key=lambda entry: (entry[1].number, entry[0])))


def _chosen(asked: list[str], found: Structures) -> Structures:
    """`labels` picks among the structures, or names all the unnamed values in their order."""
    if set(asked) <= set(found):
        return {name: found[name] for name in asked}
    if len(asked) == len(found) and all(name.isdecimal() for name in found):
        return dict(zip(asked, found.values(), strict=True))
    missing = next(name for name in asked if name not in found)
    raise StudyError(
        f"'labels' lists '{missing}', which no site's training masks hold. {suggest(missing, found)} "
        "Name a mask's values under 'label_map', such as {1: liver}."
    )


def _refuse_unknown_unannotated(summaries: Summaries, known: set[str]) -> None:
    """A misspelt name would leave its structure taught as background."""
    for site, summary in summaries.items():
        if known <= set(summary.fingerprint.unannotated):
            raise StudyError(f"Site {site}: has annotated none of the study's structures. Leave that site out.")
        if unknown := sorted(set(summary.fingerprint.unannotated) - known):
            raise StudyError(
                f"Site {site}: lists '{unknown[0]}' as unannotated, and no site's masks hold it. "
                f"{suggest(unknown[0], known)}"
            )
