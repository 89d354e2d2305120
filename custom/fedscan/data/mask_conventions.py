"""Decides, for a dataset as a whole, which of its masks' values is the background and which is not to be scored."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fedscan.config.answers import NONE, Answers
from fedscan.config.target import LESION
from fedscan.data.cache import Cache
from fedscan.data.case import NORMAL, Case, DataIssue, Structure, all_empty, open_question
from fedscan.data.decoding import IndexedCase, about, decode
from fedscan.data.mask_files import HIGHEST_CLASS_NUMBER, MaskLook
from fedscan.data.mask_values import NO_BACKGROUND, WHITE, value_name, value_named

_NEARLY_ALL = 0.9
_EVERYTHING, _MOST_OF_IT, _MUCH_OF_IT = 0.999, 0.8, 0.4  # Shares of an image.
_LOWEST_IGNORED, _FEWEST_COUNTS = 99, 4
_VOC_VOID = WHITE, value_named("#e0e0c0")

Results = list[IndexedCase | DataIssue]


def decode_by_convention(
    cases: Sequence[Case], cache: Cache, answers: Answers, rename: Callable[[str], str]
) -> Results:
    """Masks are first read with zero as their background, and again if together they show something else."""
    issues = []
    results = decode(cases, cache)
    for settle in (_background, _ignored_value, _instances):
        items = [item for item in results if isinstance(item, IndexedCase) and _is_undeclared(item.case)]
        meaning, issue = settle(items, answers, rename) if items else ({}, None)
        issues += [issue] if issue else []
        if meaning:
            cases = [_meaning(case, meaning) for case in cases]
            results = decode(cases, cache)
    is_settled = answers.mask_background or any(issue.answer for issue in issues)
    return [*(results if is_settled else _without_full_masks(results)), *issues, *_all_empty(results, answers)]


def _is_undeclared(case: Case) -> bool:
    return bool(case.label_map and not case.label_map.structures)


def _meaning(case: Case, meaning: dict[str, Any]) -> Case:
    return (
        replace(case, label_map=case.label_map._replace(**meaning)) if case.label_map and _is_undeclared(case) else case
    )


def _background(
    items: Sequence[IndexedCase], answers: Answers, _: Callable[[str], str]
) -> tuple[dict[str, Any], DataIssue | None]:
    items = [item for item in items if item.case.label_map and not item.case.label_map.background]
    looks = [look for item in items for look in item.mask_looks]
    # Programs that shrink PNG files give each its own palette, and then only the colours mean anything.
    by_colour = _have_own_palettes(looks)
    meaning: dict[str, Any] = {"by_colour": True} if by_colour else {}
    if given := answers.mask_background:
        return meaning | {"background": value_named(given), "by_colour": by_colour or given.startswith("#")}, None
    looks = [_in_colours(look) for look in looks] if by_colour else looks
    edge, count = next(iter(Counter(look.edge for look in looks).most_common(1)), (0, 0))
    has_zero, example = any(look.has_zero for look in looks), next(iter(items), None)
    are_full = len(items) > 1 and sum(item.marked_share > _MOST_OF_IT for item in items) >= _NEARLY_ALL * len(items)
    is_usual = 2 * count > len(looks) and (edge == WHITE or are_full)
    if not example or not edge or (has_zero and not is_usual):
        return meaning, None
    mask, name = example.case.masks[0], value_name(edge)
    has_others = not all(look.is_uniform for look in looks)
    if not has_zero and has_others and count >= _NEARLY_ALL * len(looks):
        cause, fix = "the masks have no zero, so the value around their edges is the background", "Nothing needs doing."
        return meaning | {"background": edge}, DataIssue(file=mask, cause=cause, fix=fix, detail=name, left_out=False)
    if has_zero:
        cause, fix = "the masks are marked all around their edges", "If black is the background, write 0."
    else:
        cause, fix = "the masks cover everything", f"If every value is a class, write {NONE}."
    return meaning, open_question(mask, cause, f"mask_background: {name if name.isdecimal() else repr(name)}", fix)


def _ignored_value(
    items: Sequence[IndexedCase], answers: Answers, rename: Callable[[str], str]
) -> tuple[dict[str, Any], DataIssue | None]:
    if answers.mask_ignore:
        value = value_named(answers.mask_ignore)
        return {} if value == NO_BACKGROUND else {"ignore": value}, None
    white = str(WHITE)
    if any(_VOC_VOID in look.palette for item in items for look in item.mask_looks if white in item.structures):
        return {"ignore": WHITE}, None
    names = {name for item in items for name in item.structures}
    high = [name for name in names if not name.isdecimal() or not 0 < int(name) <= HIGHEST_CLASS_NUMBER]
    if len(high) != 1 or not high[0].isdecimal() or int(high[0]) < _LOWEST_IGNORED or rename(high[0]) != high[0]:
        return {}, None
    # Several files for one case may each mark its lesion in their own way.
    for item in (item for item in items if high[0] in item.structures and len(item.structures) > len(item.case.masks)):
        cause = "the masks hold one high value beside small class numbers, as places not to be scored often do"
        return {}, open_question(
            item.case.masks[0], cause, f"mask_ignore: {high[0]}", f"If it is a class, write {NONE}."
        )
    return {}, None


def _instances(
    items: Sequence[IndexedCase], answers: Answers, rename: Callable[[str], str]
) -> tuple[dict[str, Any], DataIssue | None]:
    """Masks that number their cells or lesions from 1 each stop at another number."""
    if answers.mask_instances is not None:
        numbers = {int(name) for item in items for name in item.structures if name.isdecimal()}
        one_class = Structure(LESION, tuple(sorted(numbers)), 1)
        return {"structures": (one_class,)} if answers.mask_instances and numbers else {}, None
    held = {frozenset(item.structures) for item in items if item.structures}
    are_counts = all(names == set(map(str, range(1, len(names) + 1))) for names in held)
    if are_counts and len(held) >= _FEWEST_COUNTS and len(max(held, key=len)) > _FEWEST_COUNTS and rename("2") == "2":
        cause, fix = "the masks' values may count objects of one class", "If each value is a class, write false."
        return {}, open_question(items[0].case.masks[0], cause, "mask_instances: true", fix)
    return {}, None


def _have_own_palettes(looks: Sequence[MaskLook]) -> bool:
    """Whether an index changes its colour from file to file, or a colour its index."""
    entries = {entry for look in looks for entry in look.palette}
    colours = Counter(colour for _, colour in entries if colour)
    repeated = {colour for look in looks for colour, n in Counter(dict(look.palette).values()).items() if n > 1}
    return len(dict(entries)) < len(entries) or any(n > 1 and colour not in repeated for colour, n in colours.items())


def _in_colours(look: MaskLook) -> MaskLook:
    colours = dict(look.palette)
    return MaskLook(colours[look.edge], 0 in colours.values(), look.is_uniform) if colours else look


def _without_full_masks(results: Results) -> Iterator[IndexedCase | DataIssue]:
    """Among patches of tissue, some lie wholly inside a structure, and others nearly do."""
    shares = [item.marked_share for item in results if isinstance(item, IndexedCase)]
    are_patches = any(_MOST_OF_IT < share < _EVERYTHING for share in shares)
    # A few masks that are nearly full, where all the others are nearly empty, have been inverted.
    full = sum(share > _MOST_OF_IT for share in shares)
    are_inverted = full == sum(share > _MUCH_OF_IT for share in shares) < sum(map(bool, shares)) / 3
    least, are_patches = (_MOST_OF_IT, False) if are_inverted else (_EVERYTHING, are_patches)
    for item in results:
        meaning = item.case.label_map if isinstance(item, IndexedCase) else None
        is_suspect = meaning and not (meaning.structures or meaning.background == NO_BACKGROUND or are_patches)
        if isinstance(item, IndexedCase) and is_suspect and item.marked_share >= least and _reaches_its_edge(item):
            fix = "Export it with the background of the others. If it is right, answer 'mask_background: 0'."
            cause = "mask covers the whole image" if item.marked_share >= _EVERYTHING else "mask looks inverted"
            yield about(item.case, DataIssue(file=item.case.masks[0], cause=cause, fix=fix))
        else:
            yield item


def _reaches_its_edge(item: IndexedCase) -> bool:
    return item.marked_share >= _EVERYTHING or any(look.edge for look in item.mask_looks)


def _all_empty(results: Results, answers: Answers) -> Iterator[DataIssue]:
    masked = [item for item in results if isinstance(item, IndexedCase) and item.case.masks]
    has_marks = any(item.structures for item in results if isinstance(item, IndexedCase))
    if len(masked) > 1 and not (has_marks or answers.all_normal or all(item.case.label == NORMAL for item in masked)):
        yield all_empty(masked[0].case.masks[0])
