"""One file a round, written atomically. A damaged file counts as missing, so the round before it is used."""

from collections.abc import Collection
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fedscan.artifacts.weights import Weights, load_weights, save_weights


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def rounds(self) -> list[int]:
        """The rounds whose files are whole, oldest first."""
        return sorted(number for number in self._numbers() if self.note(number) is not None)

    def save(self, number: int, tensors: Weights, note: str = "") -> None:
        save_weights(self._path(number), tensors, {"format": "1", "note": note})

    def tensors(self, number: int) -> Weights:
        return load_weights(self._path(number))

    def note(self, number: int) -> str | None:
        try:
            with safe_open(self._path(number), "numpy") as file:
                return str(file.metadata()["note"])
        except OSError, SafetensorError:
            return None

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in set(self._numbers()) - set(numbers):
            self._path(number).unlink()
        for draft in self._folder.glob(".*"):  # Left by a process that was killed while writing.
            draft.unlink()

    def _numbers(self) -> list[int]:
        return [int(path.stem.removeprefix("round-")) for path in self._folder.glob("round-*.safetensors")]

    def _path(self, number: int) -> Path:
        return self._folder / f"round-{number}.safetensors"
