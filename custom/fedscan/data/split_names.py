"""The names that people give to splits, alone and inside longer names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from unicodedata import normalize

from fedscan.data.case import Split

SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
_WORD = re.compile(r"\d+|[^\W\d_]+")


def words_in(name: str) -> list[str]:
    """Its runs of letters and of digits, in lower case."""
    return _WORD.findall(name.lower())


@cache
def split_named(name: str) -> Split | None:
    return SPLIT_SPELLINGS.get(re.sub(r"[_ .-]|(\d{4}|set|data|images|split)$", "", normalize("NFKC", name).lower()))


def split_within(name: str) -> Split | None:
    """The first that any of its words names, as in `instances_val2017` or `train_val_list`."""
    return next((SPLIT_SPELLINGS[word] for word in words_in(name) if word in SPLIT_SPELLINGS), None)


def without_splits(name: str) -> list[str]:
    return [word for word in words_in(name) if word not in SPLIT_SPELLINGS]


def compound_names(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The split and the rest of each name such as `train_masks`, if two of them differ only in their split."""
    splits = {name: split for name in names if (split := split_within(name))}
    alike = defaultdict(set)
    for name, split in splits.items():
        alike[tuple(without_splits(name))].add(split)
    if not any("train" in found and len(found) > 1 for found in alike.values()):
        return {}
    rests = {name: [word for word in without_splits(name) if word not in ("set", "data", "split")] for name in splits}
    return {
        name: (splits[name], "_".join(rest))
        for name, rest in rests.items()
        if not all(word.isdecimal() and len(word) == 4 for word in rest)
    }
