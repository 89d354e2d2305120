"""Reads a YAML file into a typed record, with errors that name the key and the fix."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from fedscan.errors import StudyError, suggest
from fedscan.files import read_text

# Names become folders and NVFlare addresses, where a dot or a slash means something.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
_DEEPEST = 20


class Section(BaseModel):
    """Part of a file that people type: keys and fixed choices may be in any letter case."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        tidy = {}
        for typed, value in values.items():
            key = tidy_key(typed)
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{typed}'. {suggest(key, cls.model_fields)}")
            is_choice = get_origin(cls.model_fields[key].annotation) is Literal
            if is_choice and (value := str(value).lower()) not in (
                choices := get_args(cls.model_fields[key].annotation)
            ):
                raise ValueError(f"'{key}' cannot be '{value}'. {suggest(value, choices)}")
            if value is not None or cls.model_fields[key].default is None:  # A key left empty keeps its default.
                tidy[key] = value
        return tidy


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for the schema to interpret, so that `007` and `no` stay what was typed."""

    def construct_scalar(self, node: Any) -> Any:
        is_empty = node.style is None and node.value.lower() in ("", "~", "null")
        return None if is_empty else super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [tidy_key(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"the key '{max(keys, key=keys.count)}' is given twice")
        return super().construct_mapping(node, deep)


def is_edge(name: str) -> bool:
    """Such a participant only adds. It is never given data or a key."""
    return bool(re.fullmatch(r"edge-\d+", name))


def tidy_key(key: object) -> str:
    return re.sub(r"[ -]", "_", str(key).strip().lower())


def read_document(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StudyError(f"{path}: there is no such file. Check the path.")
    values = _parse(read_text(path, limit_mb=1).replace("\N{NO-BREAK SPACE}", " "), source=path)
    if not isinstance(values, dict):
        raise StudyError(f"{path}: holds no settings. Write one 'key: value' on each line.")
    return values


def apply_settings(values: dict[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    """A copy with each `a.b=VALUE` set."""
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise StudyError(f"--set {setting}: write it as KEY=VALUE, such as rounds=10.")
        values = _with_value(values, key.split("."), _parse(text, source=f"--set {key}"))
    return values


def validated[Document: Section](kind: type[Document], values: Mapping[str, Any], source: object) -> Document:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise StudyError("\n".join(f"{source}: {_describe(problem)}" for problem in error.errors())) from None


def _parse(text: str, source: object) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST:
                raise yaml.YAMLError(f"it nests more than {_DEEPEST} levels deep")
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise StudyError(
            f"{source}{f', line {mark.line + 1}' if mark else ''}: {problem}. Write each 'key: value' once, "
            "indent with spaces, and put text with special characters in single quotes."
        ) from None


def _with_value(values: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    section = {tidy_key(key): held for key, held in values.items()} if isinstance(values, dict) else {}
    key = tidy_key(keys[0])
    return section | {key: _with_value(section.get(key), keys[1:], value)}


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{f'under {key!r}, ' if key else ''}{problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if problem["type"] == "string_pattern_mismatch":
        return f"'{key}' cannot be {problem['input']!r}. Use only letters, digits, '-' and '_'."
    given = f" cannot be {problem['input']!r}." if isinstance(problem["input"], str | int | float) else ":"
    return f"'{key}'{given} {re.sub(r'dictionary.*', 'set of keys', problem['msg'])}."
