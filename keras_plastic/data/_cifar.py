"""CIFAR-10 and CIFAR-100: the Python or the binary version, as an archive or unpacked."""

import gzip
import io
import pickle
import re
import tarfile
import warnings
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._arrays import Source, array_source

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_PIXELS = 3 * 32 * 32


def is_cifar_folder(folder: Path) -> bool:
    return any(_BATCH.fullmatch(file.name) and file.is_file() for file in folder.iterdir())


def read_cifar(path: Path) -> Source:
    files = _folder_files(path) if path.is_dir() else _archive_files(path)
    batches: dict[str, list[tuple[Array, Array]]] = {"train": [], "test": []}
    for name in sorted(filter(_BATCH.fullmatch, files)):
        split = "test" if name.startswith("test") else "train"
        batches[split].append(_batch(name, files[name], f"{name} in {path}"))
    if not batches["train"]:
        raise ValueError(
            f"{path} holds no CIFAR training batch (data_batch_1 or train). "
            "Other archives must be unpacked first."
        )
    found = {name.removesuffix(".bin") for name in files}
    ten = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    expected = ["test"] if "train" in found else ten  # CIFAR-100 has one training batch
    missing = [name for name in expected if name not in found]
    if missing:
        warnings.warn(f"{path} is incomplete: it lacks {', '.join(missing)}.", stacklevel=5)
    pairs = {
        split: (np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts]))
        for split, parts in batches.items()
        if parts
    }
    return array_source(pairs, _class_names(files, path))


def _wanted(name: str) -> bool:
    return name in _NAMES or bool(_BATCH.fullmatch(name))


def _folder_files(folder: Path) -> dict[str, bytes]:
    return {f.name: f.read_bytes() for f in folder.iterdir() if _wanted(f.name) and f.is_file()}


def _archive_files(path: Path) -> dict[str, bytes]:
    """Read in memory: nothing is unpacked, so no member's path is ever used."""
    files = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                file = archive.extractfile(member) if member.isfile() and _wanted(name) else None
                if file:
                    files[name] = file.read()
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{path} is truncated or damaged: {reason}") from None
    return files


def _batch(name: str, content: bytes, origin: str) -> tuple[Array, Array]:
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label first
        if not content or len(content) % (label_bytes + _PIXELS):
            raise ValueError(
                f"{origin} is truncated: its {len(content)} bytes are not whole images."
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXELS)
        pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
    else:
        batch = _load_plain(content, origin)
        pixels = np.asarray(batch.get("data"))
        labels = np.asarray(batch.get("fine_labels", batch.get("labels")))
        if labels.ndim != 1 or pixels.shape != (len(labels), _PIXELS):
            raise ValueError(f"{origin} is not a CIFAR batch: its data has shape {pixels.shape}.")
    return np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels


def _class_names(files: dict[str, bytes], path: Path) -> list[str] | None:
    name = next((name for name in _NAMES if name in files), None)
    if name is None:
        return None
    if name.endswith(".txt"):
        return files[name].decode("utf-8-sig").split()
    meta = _load_plain(files[name], f"{name} in {path}")
    names = meta.get("fine_label_names", meta.get("label_names", []))
    return [n.decode() if isinstance(n, bytes) else n for n in names] or None


# The Python version is pickled. It is read without running anything that the pickle names.


class _Dtype:
    """Stands in for `numpy.dtype`; integers only, so no array can hold objects."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "ui":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    """Stands in for `numpy.ndarray` until `_load_plain` takes its value."""

    def __init__(self, *_: object) -> None:
        self.value: Array = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self.value = _from_buffer(content, dtype, shape, "F" if fortran else "C").value


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    array = _Array()
    array.value = np.frombuffer(content, dtype.dtype).reshape(shape, order=order)
    return array


def _text(value: str | bytes) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            ("numpy", "dtype"): _Dtype,
            ("numpy", "ndarray"): _Array,
            ("numpy", "_reconstruct"): _Array,
            ("numpy", "_frombuffer"): lambda *args: _from_buffer(*args),
            ("numpy", "scalar"): lambda dtype, content: np.frombuffer(content, dtype.dtype).item(),
            ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
        }
        key = (module.partition(".")[0], name)
        if key not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return stand_ins[key]


def _load_plain(content: bytes, origin: str) -> dict[str, Any]:
    """A pickled dict of lists, text and integer arrays, from Python 2 or 3."""
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {_text(k): v.value if isinstance(v, _Array) else v for k, v in loaded.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"{origin} is damaged, or is not plain data: {error}") from None
