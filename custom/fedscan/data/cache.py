"""Keeps what was decoded from a dataset on disk, and decodes the rest in parallel. A changed file is read again."""

import base64
import hashlib
import os
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_type_hints

import filelock
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from fedscan.config.bundled import PACKAGE
from fedscan.config.home import cache_folder, made_private
from fedscan.data.case import Case
from fedscan.data.parallel import map_in_parallel
from fedscan.errors import DataError
from fedscan.files import replacing

_FILE = "images.sqlite"
_ARRAYS = "arrays"
_STORED_AT_ONCE = 256
_LARGE_BYTES = 2**19
PIXEL_FILES = {".mhd": (".raw", ".zraw"), ".nhdr": (".raw", ".raw.gz")}  # Beside their headers.

Sample = dict[str, NDArray[Any]]  # What training keeps of a case.
StoredVector = Annotated[
    NDArray[np.float32],
    PlainValidator(lambda text: np.frombuffer(base64.b64decode(text), np.float32)),
    PlainSerializer(lambda vector: base64.b64encode(vector.tobytes())),
]
_IN_A_FILE = ".npy"


class Key(NamedTuple):
    name: bytes  # What is stored. A newer version takes its place, so the cache does not grow with changes.
    version: bytes

    @classmethod
    def of(cls, what: str, files: Iterable[Path]) -> Key:
        return cls(_digest(what), _digest(repr([_code_version(), *map(_version_of, files)])))

    @classmethod
    def of_case(cls, what: str, case: Case) -> Key:
        """Who a case belongs to changes nothing in its pixels, so a folder and its manifests share what is cached."""
        files = [*(file for image in case.images for file in image.files), *case.masks]
        files += [file.with_suffix(end) for file in files for end in PIXEL_FILES.get(file.suffix.lower(), ())]
        read = case.images, case.is_volume, case.label_map, case.regions, case.window
        return cls.of(f"{what} {read} {case.label} {case.subtype} {case.stratum}", files)

    def part(self, index: object) -> Key:
        return Key(_digest(f"{self.name!r} {index}"), self.version)


class Cache:
    """Typed JSON and safetensors in an SQLite file, in a folder that only its owner can enter."""

    def __init__(self, dataset: Path) -> None:
        self._path = made_private(cache_folder(), outside=dataset) / _FILE
        self._connections: dict[tuple[int, int], sqlite3.Connection] = {}

    def put_samples(self, samples: Iterable[tuple[Key, Sample]]) -> None:
        """A volume gets a file of its own, so that a patch of it can be read without the rest."""

        def entries(key: Key, sample: Sample) -> Iterator[tuple[str, NDArray[Any]]]:
            for name, array in sample.items():
                if array.ndim > 3 and array.nbytes > _LARGE_BYTES:
                    with replacing(self._array_file(key, name)) as draft, draft.open("wb") as file:
                        np.save(file, np.asfortranarray(array))
                    name, array = name + _IN_A_FILE, np.empty(0)
                yield name, np.asarray(array, order="C")

        self._put([(key, safetensors.numpy.save(dict(entries(key, sample)))) for key, sample in samples])

    def get_sample(self, key: Key) -> Sample | None:
        with suppress(FileNotFoundError, safetensors.SafetensorError):
            sample = safetensors.numpy.load(self._get(key))
            for name in [name.removesuffix(_IN_A_FILE) for name in sample if name.endswith(_IN_A_FILE)]:
                del sample[name + _IN_A_FILE]
                sample[name] = np.load(self._array_file(key, name), "r")
            return sample
        return None

    def recall[Item, Value](
        self,
        items: Sequence[Item],
        keys: Sequence[Key],
        compute: Callable[[Item, Key], Value],
        crashed: Callable[[Item], Value],
        kind: Any,
        *,
        are_large: bool = False,
        serially: bool = False,
    ) -> list[Value]:
        """Each item's value, from the cache or else computed and stored. `kind` is the values' type."""
        adapter = _adapter(kind)

        def stored(key: Key) -> Any:
            try:
                return adapter.validate_json(text) if (text := self._get(key)) else None
            except ValidationError:
                return None

        values = list(map(stored, keys))
        missing = [index for index, value in enumerate(values) if value is None]
        self._disconnect()  # SQLite's connections must not cross a fork.

        def work(index: int) -> bytes:
            return adapter.dump_json(compute(items[index], keys[index]), warnings=False)

        def instead(index: int) -> bytes:
            return adapter.dump_json(crashed(items[index]))

        computed = map(work, missing) if serially else map_in_parallel(work, missing, instead, are_large=are_large)
        unstored = []
        for index, text in zip(missing, computed, strict=True):
            values[index] = adapter.validate_json(text)
            unstored.append((keys[index], text))
            if len(unstored) == _STORED_AT_ONCE or index == missing[-1]:
                self._put(unstored)
                unstored = []
        return values

    def about_files[Value](self, files: Sequence[Path], read: Callable[[Path], Value], fallback: Value) -> list[Value]:
        keys = [Key.of(f"{read.__qualname__} {file}", [file]) for file in files]
        return self.recall(files, keys, lambda file, _: read(file), lambda _: fallback, get_type_hints(read)["return"])

    def _get(self, key: Key) -> bytes:
        """Empty if it is not there."""
        with self._connection() as connection:
            row = connection.execute("SELECT value FROM kept WHERE name = ? AND version = ?", key).fetchone()
        return row[0] if row else b""

    def _put(self, entries: Sequence[tuple[Key, bytes]]) -> None:
        with self._connection() as connection, connection:
            connection.executemany("REPLACE INTO kept VALUES (?, ?, ?)", [(*key, value) for key, value in entries])

    def _array_file(self, key: Key, name: str) -> Path:
        return self._path.with_name(_ARRAYS) / f"{key.name.hex()}-{name}{_IN_A_FILE}"

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        owner = os.getpid(), threading.get_ident()
        try:
            if owner not in self._connections:
                self._connections[owner] = _connect(self._path)
            yield self._connections[owner]
        except sqlite3.DatabaseError as error:
            raise DataError(
                f"{self._path}: the cache failed ({error}). Make room on its disk, or run 'fedscan clear-cache'."
            ) from None

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()


def clear_cache() -> int:
    """Gives the bytes freed."""
    files = [*cache_folder().glob(f"{_FILE}*"), *cache_folder().glob(f"{_ARRAYS}/*")]
    freed = sum(file.stat().st_size for file in files)
    for file in files:
        file.unlink()
    shutil.rmtree(cache_folder() / _ARRAYS, ignore_errors=True)
    return freed


def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind | None, config=ConfigDict(ser_json_inf_nan="constants"))


def _connect(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.touch(0o600)
    connection = sqlite3.connect(path, timeout=120, isolation_level="IMMEDIATE", check_same_thread=False)
    with filelock.FileLock(f"{path}.lock", mode=0o600):  # SQLite does not wait its turn to change the journal mode.
        connection.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS kept (name BLOB PRIMARY KEY, version BLOB, value BLOB)"
        )
    return connection


def _version_of(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns  # Copying can keep the first two, not the third.
    return ()


@cache
def _code_version() -> int:
    """Any change to how images are read or prepared outdates what was stored."""
    files = sorted(
        file for layer in ("data", "layouts", "transforms", "tasks") for file in (PACKAGE / layer).rglob("*.py")
    )
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
