"""The IDX files of MNIST and its relatives, gzipped or not."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from keras_plastic._base.types import Array
from keras_plastic.data._arrays import Source, array_source

_NAME = re.compile(r"(?P<set>[^.]*?)(?P<split>train|t10k|test)-images[-.]idx3-ubyte(\.gz)?")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def image_files(path: Path) -> list[Path]:
    """The IDX image files in a folder; for one such file, those of the same set."""
    if path.is_dir():
        return list(_matches(sorted(path.iterdir())))
    named = _NAME.fullmatch(path.name)
    if named is None:
        return []
    siblings = _matches(sorted(path.parent.iterdir()))
    return [file for file, match in siblings.items() if match["set"] == named["set"]]


def _matches(files: list[Path]) -> dict[Path, re.Match[str]]:
    matches = {file: _NAME.fullmatch(file.name) for file in files}
    return {file: match for file, match in matches.items() if match and file.is_file()}


def read_idx_set(files: list[Path], class_names: list[str] | None = None) -> Source:
    """Read `image_files()` and the label files beside them."""
    matches = _matches(files)
    sets = sorted({match["set"] for match in matches.values()})
    if len(sets) > 1:
        raise ValueError(
            f"{files[0].parent} holds several IDX data sets ({', '.join(sets)}). Pass the path of "
            "the training images of the one you want."
        )
    by_split = {"train" if m["split"] == "train" else "test": f for f, m in matches.items()}
    if "train" not in by_split:
        raise FileNotFoundError(f"{files[0].parent} has no {sets[0]}train-images-idx3-ubyte.")
    pairs = {}
    for split in sorted(by_split, reverse=True):
        images, labels = read_idx(by_split[split]), read_idx(_label_file(by_split[split]))
        if images.ndim < 3 or labels.shape != images.shape[:1]:
            raise ValueError(
                f"{by_split[split]} and its label file must hold n images and n labels. Their "
                f"shapes are {images.shape} and {labels.shape}."
            )
        if sets[0].startswith("emnist"):
            images = np.ascontiguousarray(images.swapaxes(1, 2))  # stored transposed
        pairs[split] = images, labels.astype(int) - 1 if sets[0] == "emnist-letters-" else labels
    return array_source(pairs, class_names)


def _label_file(images: Path) -> Path:
    name = re.sub(r"images([-.])idx3", r"labels\1idx1", images.name).removesuffix(".gz")
    for candidate in (images.with_name(name), images.with_name(f"{name}.gz")):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{images} has no label file {name} beside it.")


def read_idx(path: Path) -> Array:
    content = path.read_bytes()
    if content[:2] == b"\x1f\x8b":
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from None
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or not content[3]:
        raise ValueError(f"{path} is not an IDX file: it starts with {content[:4]!r}.")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise ValueError(
            f"{path} is truncated or damaged: it has {len(content)} bytes, not {expected}."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
