"""Starting a study of one's own."""

import json
from pathlib import Path

from fedscan.config.bundled import bundled
from fedscan.config.study import Study, find_study
from fedscan.files import read_text, refuse_existing, write_atomically

SCHEMA_FILE = "study.schema.json"


def new(out: str | Path, *, like: str | Path = "breast-ultrasound-segmentation") -> Path:
    """Copies a shipped study, and puts the schema that editors read beside it."""
    text, path = read_text(find_study(Path(like)), limit_mb=1), Path(out)
    path = path if path.suffix.lower() in (".yaml", ".yml") else path.with_name(f"{path.name}.yaml")
    refuse_existing([path])
    write_atomically(path, text)
    if not path.with_name(SCHEMA_FILE).exists():
        write_atomically(path.with_name(SCHEMA_FILE), schema())
    return path


def shipped_studies() -> dict[str, str]:
    """Each one's name, and the comment that describes it."""
    return {
        file.stem: next(line for line in file.read_text("utf-8").splitlines() if "$schema" not in line).lstrip("# ")
        for file in sorted(bundled("jobs").glob("*.yaml"))
    }


def schema() -> str:
    """A study file's JSON schema."""
    return json.dumps(Study.model_json_schema(), indent=1) + "\n"
