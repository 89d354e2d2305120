"""Keeps together the images whose names share a part, as `017_1` and `017_2` do, since it may be a patient's id."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path

from fedscan.data.case import Case
from fedscan.data.folder import FEWEST_PATIENT_FOLDERS
from fedscan.data.labels import plain_id
from fedscan.data.split_names import words_in
from fedscan.layouts._nobody import WHOLE_DATE, is_nobody

_DATE = re.compile(rf"(?<!\d)({WHOLE_DATE})(?!\d)")
_TOKEN = re.compile(r"[^\W_]+")
_JOINED = re.compile(r"\d[^\W\d_]|[^\W\d_]\d")
_HASH = re.compile(r"(?:\d+[^\W\d_]+){2}\d|(?:[^\W\d_]+\d+){2}[^\W\d_]")  # Its letters and digits are no words.
_COUNTS = re.compile(r"slice|frame|view|patch|tile|crop|aug|copy|batch|fold|visit|day|week|time|class|grade|[xyz]")
_MOST_WORDS = 10
_FEWEST_NUMBERS = 5  # Few, but a number in a name is seldom a class.
_NEARLY_ALL, _MANY = 0.9, 0.2

Column = list[str]  # Each name's word at one place.


def groups_by_name(cases: Mapping[Path, Case], stems: Mapping[Path, str]) -> dict[Path, str]:
    """A wrong guess only makes the split coarser, so nobody is asked."""
    files, names = list(stems), [stem.casefold() for stem in stems.values()]
    labels, splits = [cases[file].label for file in files], [cases[file].split for file in files]
    # Splits that each count from 1 have nobody in common.
    are_numbered_alike = len(set(zip(names, splits, strict=True))) > (1 + _MANY) * len(set(names))
    homes = [f"{split}/" if are_numbered_alike else "" for split in splits]
    best: dict[Path, str] = {}
    columns, classless = _columns(names, labels)
    for keys, is_usual in _candidates(columns):
        groups = _shared(files, [home + key for home, key in zip(homes, keys, strict=True)], classless)
        if not (is_usual and len(groups) >= _MANY * len(files)):
            sides = {(key, cases[file].split) for file, key in groups.items()}
            groups = {} if len(sides) > len(set(groups.values())) else groups  # A supplied split is better evidence.
        if len(groups) >= _MANY * len(files):
            return groups
        best = best or groups
    # One name in several folders of a class, as in `cc/17.png` and `mlo/17.png`.
    namesakes = [
        f"{split or ''} {label} {name}".strip() for split, label, name in zip(splits, labels, names, strict=True)
    ]
    return (_shared(files, namesakes, files) if len(set(namesakes)) >= FEWEST_PATIENT_FOLDERS else {}) | best


def _columns(names: list[str], labels: list[str]) -> tuple[list[Column], list[str]]:
    """Without those that hold dates, views, counts or the class; and the names without the class."""
    are_joined = sum(bool(_JOINED.search(name) and not _HASH.search(name)) for name in names) > _NEARLY_ALL * len(names)
    words = [(words_in if are_joined else _TOKEN.findall)(_DATE.sub(" ", name))[:_MOST_WORDS] for name in names]
    columns = [[own[place] if place < len(own) else "" for own in words] for place in range(max(map(len, words)))]
    kept, plain = [], cache(plain_id)
    for before, column in zip([[""], *columns], columns, strict=False):
        counts = Counter(column)
        is_count = all(map(_COUNTS.fullmatch, set(before))) and all(word.isdecimal() for word in counts if word)
        is_class = 1 < len(counts) == len(set(labels)) == len(set(zip(column, labels, strict=True)))
        if is_class:  # Each class may count from 1.
            names = [name.replace(word, "", 1) for name, word in zip(names, column, strict=True)]
        # Some numbers among many look like years.
        is_no_one = all(not word or is_nobody(word) for word in counts)
        if len(counts) > 1 and not (is_count or is_class or is_no_one):
            kept.append(list(map(plain, column)))
    return kept, names


def _candidates(columns: list[Column]) -> Iterator[tuple[Column, bool]]:
    """Each way of grouping, from the likeliest, and whether it is the usual one: by how the names start."""
    starts: list[Column] = []
    for place, column in enumerate(columns):
        starts.append([f"{a}_{b}" for a, b in zip(starts[-1], column, strict=True)] if place else column)
        if len(set(starts[-1])) >= FEWEST_PATIENT_FOLDERS:
            break
    many = [column for column in columns if len(set(column)) >= FEWEST_PATIENT_FOLDERS]
    if many and _is_a_count(many[0]):  # As in `12_480113`.
        yield from ((column, False) for column in many[1:] if min(map(len, column)) > 3 and _are_numbers(column))
    if starts and len(set(starts[-1])) >= FEWEST_PATIENT_FOLDERS:
        yield starts[-1], True
    yield from ((column, False) for column in many if not _is_a_count(column))
    yield from ((start, False) for start in starts[:1] if len(set(start)) >= _FEWEST_NUMBERS and _are_numbers(start))
    yield from ((column, False) for column in many if _is_a_count(column))


def _shared(files: list[Path], keys: Column, differing: list[str] | list[Path]) -> dict[Path, str]:
    """The keys that several files have, unless one key takes too many of them."""
    members: dict[str, set[Hashable]] = defaultdict(set)
    for key, own in zip(keys, differing, strict=True):
        members[key].add(own)
    if max(Counter(keys).values()) > len(files) / 3:
        return {}
    return {file: key for file, key in zip(files, keys, strict=True) if len(members[key]) > 1}


def _are_numbers(column: Column) -> bool:
    return all(word.isdecimal() for word in set(column))


def _is_a_count(column: Column) -> bool:
    return _are_numbers(column) and max(map(len, column)) < 4 and max(map(int, column)) <= len(set(column))
