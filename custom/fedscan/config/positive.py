"""The positive classes of a classifier: those that sensitivity and its threshold are about."""

import re
from collections.abc import Sequence

_HEALTHY = re.compile(r"\b(normal|healthy|negative|controls?|none|no|not|non|without|absent|other)\b|^non[cmt]")
_GRAVE = re.compile(r"malignan|carcinoma|cancer|nodule")


def plain_positive(labels: Sequence[str]) -> tuple[str, ...]:
    """The classes whose names leave no doubt. Empty where only the study's author can say."""
    names = {label: label.replace("_", " ") for label in labels}
    abnormal = tuple(label for label, name in names.items() if not _HEALTHY.search(name))
    serious = tuple(label for label in abnormal if "benign" not in label)
    grave = tuple(label for label in serious if _GRAVE.search(label))
    candidates = (grave, *(only for only in (serious, abnormal) if len(only) == 1))
    return next((classes for classes in candidates if 0 < len(classes) < len(labels)), ())
