"""Files of many patients' square grey images: TFRecords, read without TensorFlow, and NumPy stacks."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from fedscan.data.case import Window
from fedscan.data.formats.source import MAX_PIXELS, Picture, Source, windowed

_LENGTH_BYTES, _CRC_BYTES = 8, 4


class TfRecords(Source):
    is_one_patient = False

    def __init__(self, path: Path) -> None:
        self._path, self._spans = path, []
        with path.open("rb") as file:
            while length := file.read(_LENGTH_BYTES):
                # A length past the end of the file is a last, cut record. Reading it then fails.
                self._spans.append((file.tell() + _CRC_BYTES, size := int.from_bytes(length, "little")))
                if size > MAX_PIXELS or not size:
                    break
                file.seek(size + 2 * _CRC_BYTES, os.SEEK_CUR)
        self.frames = len(self._spans)

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        pixels = np.frombuffer(self.feature(frame, "image"), np.uint8)
        return windowed(pixels.reshape(math.isqrt(len(pixels)), -1), window)

    def feature(self, frame: int, name: str) -> Any:
        """The first value of a feature of that tf.train.Example: bytes, or a small number."""
        start, size = self._spans[frame]
        with self._path.open("rb") as file:
            file.seek(start)
            example = file.read(min(size, MAX_PIXELS))
        if not example or len(example) < size:
            raise ValueError("the record is cut short")
        for _, features in _fields(example):
            for entry in (dict(_fields(data)) for _, data in _fields(features)):
                if entry[1] == name.encode():
                    ((kind, values),) = _fields(entry[2])
                    first = next(_fields(values))[1]
                    return first[0] if kind == 3 and isinstance(first, bytes) else first  # Integers may be packed.
        raise ValueError(f"the record has no feature '{name}'")


class NumpyStack(Source):
    is_one_patient = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.frames, rows, columns = np.load(path, mmap_mode="r").shape[:3]
        self._declare(path, rows, columns)

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        image = np.array(np.load(self._path, mmap_mode="r")[frame])  # Mapped anew, so that memory stays flat.
        return windowed(image.reshape(image.shape[:2]), window)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's fields by number, with no schema."""
    parsed = Empty.FromString(message)
    return iter([(field.field_number, field.data) for field in UnknownFieldSet(parsed)])
