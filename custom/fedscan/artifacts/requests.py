"""The three files of an encrypted prediction: the request, the requester's key, and the site's answer."""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import ConfigDict

from fedscan.artifacts.record import Record
from fedscan.files import refuse_larger

MOST_IMAGES = 1000


class _Sealed(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    FILE: ClassVar[str]

    id: str  # Ties the three together.

    @classmethod
    def at(cls, path: Path) -> Self:
        """The file itself, or the one in that folder or in a downloaded job."""
        file = next(path.rglob(cls.FILE), path / cls.FILE) if path.is_dir() else path
        if file.exists():
            refuse_larger(file, limit_mb=2000)
        return cls.read(file)


class Request(_Sealed):
    """It shows only how many images there are."""

    FILE = "request.json"

    features: str  # Names the backbone's weights and the preprocessing.
    public_keys: bytes
    rows: list[bytes]


class RequestKey(_Sealed):
    """It never leaves the requester."""

    FILE = "secret-key.json"

    secret: bytes
    images: list[tuple[Path, int | None]]  # With the frame.


class RequestAnswer(_Sealed):
    FILE = "answer.json"

    labels: tuple[str, ...]
    scores: list[bytes]
