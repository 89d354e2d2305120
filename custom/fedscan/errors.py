"""Errors meant for users. Each names the file, the cause and the fix, and is shown without a traceback."""

import difflib
from collections.abc import Iterable


class FedscanError(Exception):
    """Something that the user can put right."""


class StudyError(FedscanError):
    """A study file or an option is wrong. The text holds nothing about patients."""


class DataError(FedscanError):
    """A dataset is wrong. Paths can identify patients, so the text stays at its site."""


class ModelError(FedscanError):
    """A saved model or the starting weights cannot be used."""


class RunError(FedscanError):
    """A run cannot go on. The text holds nothing about patients."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or all of them when none is near."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
