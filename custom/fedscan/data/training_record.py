"""A site's record of what each run trained, validated and tested on. It lies beside the pinned splits, in no model."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fedscan.config.home import splits_folder
from fedscan.data.assign import earliest
from fedscan.data.case import Split
from fedscan.data.decoding import IndexedCase
from fedscan.data.split_names import split_named
from fedscan.data.tables import read_table
from fedscan.errors import DataError
from fedscan.files import write_atomically

MANIFEST_FILE = "manifest.csv"


def record_run(run: str, site: str, items: Iterable[IndexedCase], started_from: str) -> None:
    """A model has also seen what the one that it started from saw."""
    splits = {case: earliest(own) for case, own in _recorded(started_from).items() if earliest(own) != "test"}
    splits |= {item.fingerprint: item.case.split for item in items}
    write_atomically(_runs() / run / f"{site}.json", json.dumps({"format": 1, "splits": splits}), private=True)


def record_test(look: str, items: Iterable[IndexedCase]) -> int:
    """Notes that these cases are being scored, and gives how often they have been. The same look counts once."""
    cases = hashlib.sha256("".join(sorted(item.fingerprint for item in items)).encode()).hexdigest()[:32]
    write_atomically(splits_folder() / "tests" / cases / look, "", private=True)
    return len(list((splits_folder() / "tests" / cases).glob("[!.]*")))


def as_recorded(items: Sequence[IndexedCase], run: str, model: Path | None) -> tuple[list[IndexedCase], set[str]]:
    """The cases in the splits that a model's run gave them or their group, and the groups that it knew.

    The manifests in a run's folder serve as well, where the record lies in another account or was never kept.
    """
    by_fingerprint = _recorded(run)
    by_file: dict[Path, list[Split | None]] = defaultdict(list)
    for table in () if by_fingerprint or not model else _manifests_beside(model):
        for row in read_table(table, ("image", "split")):
            by_file[Path(row["image"]).resolve()].append(split_named(row["split"]))
    by_group: dict[str, list[Split | None]] = defaultdict(list)
    for item in items:
        places = {item.case.image.resolve(), item.case.source.resolve()} if by_file else ()
        by_group[item.case.group] += [
            *by_fingerprint.get(item.fingerprint, ()),
            *(s for p in places for s in by_file.get(p, ())),
        ]
    known = {group: split for group, splits in by_group.items() if (split := earliest(splits))}
    moved = [
        replace(item, case=replace(item.case, split=known.get(item.case.group, item.case.split))) for item in items
    ]
    return moved, set(known)


def seen_earlier(items: Sequence[IndexedCase], run: str) -> dict[str, Split]:
    """By fingerprint, the cases that a run had in an earlier split than they are in now, with that split."""
    then = (item.case.split for item in as_recorded(items, run, None)[0])
    return {
        item.fingerprint: split
        for item, split in zip(items, then, strict=True)
        if split and earliest([split, item.case.split]) != item.case.split
    }


def _recorded(run: str) -> dict[str, list[Split]]:
    by_fingerprint: dict[str, list[Split]] = defaultdict(list)
    for file in sorted((_runs() / run).glob("*.json")) if run else ():
        try:
            for fingerprint, split in json.loads(file.read_bytes())["splits"].items():
                by_fingerprint[fingerprint].append(split)
        except ValueError, KeyError, TypeError:
            raise DataError(f"{file}: is damaged. Restore it from a copy.") from None
    return by_fingerprint


def _runs() -> Path:
    return splits_folder() / "runs"


def _manifests_beside(model: Path) -> list[Path]:
    results = model.resolve().parent
    if not (results / "results.json").is_file():
        return []
    root = results.parents[1] if results.parent.name == "sites" else results
    return sorted({*results.glob(MANIFEST_FILE), *root.glob(f"sites/*/{MANIFEST_FILE}")})
