"""The positive classes of a classifier: those that sensitivity and its threshold are about."""

import re
from collections.abc import Sequence

_HEALTHY = re.compile(
    r"\b(normal|healthy|negative|controls?|none|no|not|without|absent|free|other)\b"
    r"|\bnon(?![- ]?(small|invasive|melanoma|muscle|hodgkin))(\b|[cmt])"
)
_GRAVE = re.compile(r"(?<!pre)(?<!pre[- ])(malignan|carcinoma|cancer|nodule)")
_MAY_BE_GRAVE = re.compile(r"malignan|cancer|omas?\b|tumou?r|neoplas|metasta|leuk|\bmass|suspicious|in situ|dcis")


def plain_positive(labels: Sequence[str]) -> tuple[str, ...]:
    """The classes whose names leave no doubt. Empty where only the study's author can say."""
    names = {label: label.replace("_", " ") for label in labels}
    abnormal = tuple(label for label, name in names.items() if not _HEALTHY.search(name))
    serious = tuple(label for label in abnormal if "benign" not in label)
    grave = tuple(label for label in serious if _GRAVE.search(label))
    if any(_MAY_BE_GRAVE.search(names[label]) for label in serious if label not in grave):
        grave = ()
    candidates = (grave, *(only for only in (serious, abnormal) if len(only) == 1))
    return next((classes for classes in candidates if 0 < len(classes) < len(labels)), ())
