"""Decoded images on disk, from which data larger than memory is read batch by batch."""

import dataclasses
import hashlib
import json
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from keras_plastic._base import file_io
from keras_plastic._base.types import Array
from keras_plastic.data._arrays import Source
from keras_plastic.data._dataset import Rows, Split

_FORMAT = 1
_MEMORY_LIMIT = 2**30


def cache_folder() -> Path:
    """`$KERAS_PLASTIC_CACHE`, or keras_plastic in the user's cache folder."""
    folder = os.environ.get("KERAS_PLASTIC_CACHE")
    if folder:
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keras_plastic"


class FileRows:
    """uint8 images of one shape, back to back in a file. Holds none of them in memory."""

    dtype: np.dtype[np.generic] = np.dtype(np.uint8)

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileRows, (Path(self._file.name).absolute(), self.shape)

    def __getitem__(self, indices: Array) -> Array:
        size = math.prod(self.shape[1:])
        rows = np.empty((len(indices), size), np.uint8)
        with self._lock:
            for row, index in zip(rows, indices.tolist(), strict=True):
                self._file.seek(index * size)
                if self._file.readinto(row.data) != size:
                    raise OSError(f"{self._file.name} was cut short while it was in use.")
        return rows.reshape(len(indices), *self.shape[1:])


@dataclasses.dataclass
class Decoding:
    """Images that have yet to be decoded.

    Attributes:
        examples: (split, image, label), decoded as it is iterated.
        count: At most this many.
        skipped: Gains a line for each file that could not be used.
    """

    class_names: list[str]
    shape: tuple[int, int, int]
    count: int
    examples: Iterable[tuple[str, Array, int]]
    skipped: list[str] = dataclasses.field(default_factory=list)

    def index(self, store: Callable[[bytes], object]) -> dict[str, Any]:
        """Decode every image into `store`, and return what else there is to know."""
        splits: dict[str, dict[str, list[int]]] = {}
        for position, (split, image, label) in enumerate(self.examples):
            store(image.tobytes())
            entry = splits.setdefault(split, {"positions": [], "labels": []})
            entry["positions"].append(position)
            entry["labels"].append(label)
        count = sum(len(entry["labels"]) for entry in splits.values())
        return {
            "class_names": self.class_names,
            "shape": [count, *self.shape],
            "splits": splits,
            "skipped": self.skipped,
        }


def decoded(
    key: str,
    version: str,
    start: Callable[[], Decoding],
    *,
    in_memory: bool | None,
    cache_small: bool,
) -> tuple[Source, list[str]]:
    """The images of `start()` and the lines about skipped files, from the cache if they are there.

    Args:
        key: Names the cache entry.
        version: An entry of another version is replaced.
        start: Called only if the images must be decoded.
        in_memory: None means if they take at most 1 GiB.
        cache_small: Whether to write an entry for images that will be held in memory.
    """

    def fits(size: int) -> bool:
        return size <= _MEMORY_LIMIT if in_memory is None else in_memory

    entry = cache_folder() / "decoded" / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]
    version = f"{_FORMAT}/{version}"
    decoding = None
    if not cache_small and _index(entry, version) is None:
        decoding = start()
        if fits(decoding.count * math.prod(decoding.shape)):
            content = bytearray()
            index = decoding.index(content.extend)
            return _source(np.frombuffer(content, np.uint8).reshape(index["shape"]), index)
    try:
        entry.mkdir(mode=0o700, parents=True, exist_ok=True)  # the photos may be private
        lock = filelock.FileLock(entry / "lock").acquire()
    except OSError as error:
        raise OSError(
            f"Cannot write to the data cache ({error}). Set KERAS_PLASTIC_CACHE to another folder."
        ) from None
    with lock:
        index = _index(entry, version) or _write(entry, version, decoding or start())
        if fits(math.prod(index["shape"])):
            return _source(np.fromfile(entry / "images", np.uint8).reshape(index["shape"]), index)
        return _source(FileRows(entry / "images", tuple(index["shape"])), index)


def _index(entry: Path, version: str) -> dict[str, Any] | None:
    """The index of a whole and current entry."""
    try:
        index: dict[str, Any] = json.loads((entry / "index.json").read_bytes())
        whole = (entry / "images").stat().st_size == math.prod(index["shape"])
        return index if whole and index["version"] == version else None
    except (OSError, ValueError, KeyError):
        return None


def _write(entry: Path, version: str, decoding: Decoding) -> dict[str, Any]:
    file_io.remove_partial_files(entry)
    (entry / "index.json").unlink(missing_ok=True)
    with file_io.replacing(entry / "images") as temporary, temporary.open("wb") as file:
        index = {**decoding.index(file.write), "version": version}
    file_io.write_text(entry / "index.json", json.dumps(index))
    return index


def _source(rows: Rows, index: dict[str, Any]) -> tuple[Source, list[str]]:
    splits: dict[str, Any] = {
        name: Split(rows, np.array(entry["labels"], int), np.array(entry["positions"], int))
        for name, entry in {"train": {"labels": [], "positions": []}, **index["splits"]}.items()
    }
    return Source(index["class_names"], **splits), index["skipped"]
