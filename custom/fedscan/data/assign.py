"""Gives each case its group and split. A supplied split comes first, then a pinned one, then a new draw."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fedscan.config.answers import Answers
from fedscan.config.sections import SplitShares
from fedscan.data.case import SEPARATOR, SPLITS, DataIssue, Split, open_question
from fedscan.data.decoding import IndexedCase, about
from fedscan.data.groups import Links
from fedscan.data.split import Group, split_by_fold, split_groups
from fedscan.data.split_memory import SplitMemory


def assign_splits(
    items: Sequence[IndexedCase], links: Links, shares: SplitShares, memory: SplitMemory, answers: Answers
) -> tuple[list[IndexedCase], list[DataIssue]]:
    if shares.fold:
        return _assign_fold(items, links, shares), []
    groups, findings = _without_bridges(items, links, memory, answers)
    # A supplied split that lacks a part, as a published train and test do, gives up some training cases for it.
    supplied = {item.case.split for item in items}
    lacking = set() if None in supplied else set(SPLITS) - supplied
    open_to = [_open_splits([items[index] for index in members], memory, lacking) for members in groups]
    summaries = [summarise_group([items[index] for index in members]) for members in groups]
    splits = split_groups(summaries, open_to, shares)
    assigned = {}
    for number, (members, split) in enumerate(zip(groups, splits, strict=True), start=1):
        first = earliest(items[index].case.split for index in members)
        for index in members:
            case = items[index].case
            if case.split not in (None, first):
                cause = "its patient or a near-duplicate is on both sides of the supplied split"
                moved = f"moved from {case.split} to {split}"
                findings.append(
                    about(
                        case,
                        DataIssue(
                            file=case.image, cause=cause, fix="Give them all one split.", detail=moved, left_out=False
                        ),
                    )
                )
            assigned[index] = replace(items[index], case=replace(case, group=f"g{number}", split=split))
    return [assigned[index] for index in sorted(assigned)], findings


def in_kept_splits(
    items: Sequence[IndexedCase], assigned: Sequence[IndexedCase], links: Links, kept: Mapping[str, Split]
) -> list[IndexedCase]:
    """For a run that is under way. Whatever has been learnt since, its cases stay where they were."""
    splits = {item.fingerprint: item.case.split for item in assigned} | dict(kept)
    among = [index for index, item in enumerate(items) if item.fingerprint in splits]
    groups = {index: number for number, members in enumerate(links.groups(among), 1) for index in members}
    return [
        replace(items[n], case=replace(items[n].case, group=f"g{groups[n]}", split=splits[items[n].fingerprint]))
        for n in among
    ]


def summarise_group(members: Sequence[IndexedCase]) -> Group:
    """Several labels count one by one, since most combinations are too rare to share out."""
    labels = Counter(label for item in members for label in item.kind.split(SEPARATOR))
    return Group(fingerprint=min(item.fingerprint for item in members), labels=labels)


def _assign_fold(items: Sequence[IndexedCase], links: Links, shares: SplitShares) -> list[IndexedCase]:
    """Cross-validation tests every group once, whatever split was supplied or pinned."""
    assert shares.fold
    groups = links.groups(range(len(items)))
    summaries = [summarise_group([items[index] for index in members]) for members in groups]
    assigned = {
        index: replace(items[index], case=replace(items[index].case, group=f"g{number}", split=split))
        for number, (members, split) in enumerate(zip(groups, split_by_fold(summaries, shares), strict=True), start=1)
        for index in members
    }
    return [assigned[index] for index in sorted(assigned)]


def _without_bridges(
    items: Sequence[IndexedCase], links: Links, memory: SplitMemory, answers: Answers
) -> tuple[list[list[int]], list[DataIssue]]:
    """Leaves out whatever would tie cases of different pinned splits together, since none of those may move."""
    pinned = [None if item.case.split else memory.of_image_or_patient(item) for item in items]
    groups, findings = links.groups(range(len(items))), list[DataIssue]()
    for only_new in (True, False):  # If old cases are themselves tied, as by a corrected id, the later split gives way.
        dropped = set()
        for members in groups:
            if len(splits := {pinned[index] for index in members} - {None}) > 1:
                new = {index for index in members if not memory.of_image(items[index])}
                dropped |= new if only_new else {index for index in members if pinned[index] != earliest(splits)}
        cause, fix = "ties together cases that are already in different splits", "Check its patient id, or remove it."
        if dropped and not (only_new or answers.leave_out_leaks):
            return groups, [*findings, _leak(items[min(dropped)], len(dropped), answers)]
        findings += [
            about(items[i].case, DataIssue(file=items[i].case.image, cause=cause, fix=fix)) for i in sorted(dropped)
        ]
        if dropped:
            groups = links.groups(sorted({index for members in groups for index in members} - dropped))
    return groups, findings


def _leak(example: IndexedCase, count: int, answers: Answers) -> DataIssue:
    return open_question(
        example.case.image,
        "the split that earlier runs used has one patient, or near-duplicates, on both sides",
        f"split_afresh: {answers.split_afresh + 1}",
        "Their scores flatter, and their models have seen cases of a new test split. "
        "To keep the split, and lose those cases, write 'leave_out_leaks: true' instead.",
        f"{count} validation and test cases",
    )


def _open_splits(members: Sequence[IndexedCase], memory: SplitMemory, lacking: set[Split]) -> Sequence[Split]:
    """A group supplied on both sides goes to the earlier one, where it cannot flatter a score."""
    supplied = earliest(item.case.split for item in members)
    allowed = [
        split for split in SPLITS if not supplied or split == supplied or (supplied == "train" and split in lacking)
    ]
    pinned = earliest(memory.of_image_or_patient(item) for item in members)
    return [pinned] if pinned and pinned in allowed else allowed


def earliest(splits: Iterable[Split | None]) -> Split | None:
    return min(filter(None, splits), key=SPLITS.index, default=None)
