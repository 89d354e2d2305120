"""A dataset's answers to the open questions of `fedscan check`."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fedscan.config.document import Section, read_document, validated
from fedscan.config.sections import Label

ANSWERS_FILE = "fedscan-answers.yaml"
NONE = "none"


class Answers(Section):
    """How to read what the files do not settle. A key that is left out is worked out, or asked."""

    mask_background: Label | None = None
    mask_ignore: Label | None = None
    mask_names: Label | None = None
    mask_instances: bool | None = None
    all_normal: bool = False
    patient_column: str | None = None
    patient_folder: Label | None = None
    blank_patients: Literal["ask", "above", "unknown"] = "ask"
    split_folders: dict[Label, Label] = Field(default_factory=dict)
    split_afresh: int = Field(0, ge=0)
    leave_out_leaks: bool = False

    @field_validator("mask_background", "mask_ignore")
    @classmethod
    def _is_a_mask_value(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(rf"[0-9]{{1,5}}|#[0-9a-f]{{6}}|{NONE}", value):
            raise ValueError(f"'{value}' is no mask value. Write a number, a colour in quotes as '#440154', or none.")
        return value

    @field_validator("patient_folder")
    @classmethod
    def _is_a_level(cls, level: str | None) -> str | None:
        if level is not None and not re.fullmatch(rf"[1-9]|{NONE}", level):
            raise ValueError(f"'{level}' is no level of folders. Write the number that 'fedscan check' gives, or none.")
        return level

    @field_validator("split_folders")
    @classmethod
    def _names_splits(cls, folders: dict[str, str]) -> dict[str, str]:
        if unknown := sorted(set(folders.values()) - {"train", "validation", "test", "any"}):
            raise ValueError(f"'{unknown[0]}' is no split. Write train, validation, test or any.")
        return folders


def answers_file(data: Path) -> Path:
    """In the dataset's folder, or beside its manifest."""
    return (data if data.is_dir() else data.parent) / ANSWERS_FILE


def answers_beside(data: Path) -> Answers:
    file = answers_file(data.expanduser())
    return validated(Answers, read_document(file), file) if file.is_file() else Answers()
