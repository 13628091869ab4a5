"""Image files as a classifier's examples."""

import dataclasses
import hashlib
import math
import os
import sys
import tempfile
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._text import counted, printable
from keras_plastic._base._types import Array, Shape
from keras_plastic.data import _folders, _images
from keras_plastic.data._label_table import is_table
from keras_plastic.data._listing import list_images
from keras_plastic.data._reading import first_problem, readable

T = TypeVar("T")
AnyPath: TypeAlias = str | os.PathLike[str]
ImageShape: TypeAlias = tuple[int, int, int]
_BYTES_AT_ONCE, _IMAGES_AT_ONCE = 2**24, 512
_MOST_IN_MEMORY = 2**29


def paths_in(x: object) -> list[Path] | None:
    """`x` as paths, if it is one path or a list of them."""
    given: Sequence[Any] = x if isinstance(x, list | tuple) and x else [x]
    if all(isinstance(path, str | os.PathLike) for path in given):
        if "" in given:
            raise ValueError("A path must not be empty. For this folder, pass '.'.")
        return [Path(path).expanduser() for path in given]
    return None


def image_shape(shape: Shape | None) -> ImageShape:
    """What image files are resized to, for an encoder that takes `shape`."""
    match shape:
        case (int(height), int(width), 1 | 3 as channels):
            return height, width, channels
        case None | (_, _, 1 | 3 | None):
            raise ValueError(
                "This encoder does not say what size of image it takes. Give it one: "
                "`keras.Sequential([keras.Input((224, 224, 3)), encoder])`."
            )
    raise ValueError(
        f"Image files need an encoder that takes (height, width, 1 or 3), and this takes {shape}."
    )


def listed(sources: Sequence[Path], given: object, known: list[Any]) -> _folders.Listing:
    """The labelled files of folders or tables; or all their files, under the names `given`."""
    names = np.asarray(given, object).tolist()
    names = names if isinstance(names, list) else [names] * len(sources)
    named = len(names) == len(sources) and all(isinstance(n, str) and n.strip() for n in names)
    if given is not None and not named:
        raise ValueError(
            "Paths take no label, one name for all, or a name for each. "
            f"Received: {_checks.shown(given)}, for {counted(len(sources), 'path')}"
        )
    whole = _folders.Listing([])
    for source, name in zip(sources, names, strict=True):
        if not source.exists():
            raise FileNotFoundError(f"There is no file or folder {source}.")
        if isinstance(name, str):
            label = unicodedata.normalize("NFC", name)
            part = _folders.Listing([("train", file, label) for file in files_of(source)])
        else:
            part = _labelled(source, known)
        whole.files += part.files
        whole.skipped += part.skipped
        whole.tables += part.tables
    return whole


def names_in(listing: _folders.Listing, split: str) -> dict[Path, str]:
    return {path: name for own, path, name in listing.files if own == split}


def files_of(source: Path) -> list[Path]:
    return _folders.files_below(source) if source.is_dir() else [source]


def _labelled(source: Path, known: list[Any]) -> _folders.Listing:
    advice = (
        "Use one folder for each class, or a CSV of labels. If all are of one class, name it: "
        "`--class NAME`, or `learn(path, NAME)`."
    )
    if not (source.is_dir() or is_table(source)):
        raise ValueError(f"{source} is neither a folder nor a CSV file. {advice}")
    old = set(map(str, known))
    listing = list_images(source, old)
    names = {name for _, _, name in listing.files}
    if not names:
        raise ValueError(
            f"{source} has no labelled images.{first_problem(listing.skipped)} {advice}"
        )
    if not listing.tables and (doubt := _doubt_about_classes(listing, old)):
        raise ValueError(f"The folders in {source}, such as {doubt}. {advice}")
    return listing


def _doubt_about_classes(listing: _folders.Listing, old: set[str]) -> str | None:
    """Why a new class looks like a mere grouping. Once learned, it could not be taken back."""
    below: dict[str, set[str]] = {name: set() for _, _, name in listing.files if name not in old}
    for _, path, name in listing.files:
        folder = unicodedata.normalize("NFC", path.parent.name)
        if (
            name in below
            and unicodedata.normalize("NFC", path.parent.parent.name) == name != folder
        ):
            below[name] |= set() if _folders.is_date(folder) else {folder}
    for name, inner in sorted(below.items()):
        if _folders.is_date(name):
            return f"{name!r}, are dates"
        alike = len(inner) > 1 and sum(inner == other for other in below.values()) > 1
        if alike or inner & old:
            return (
                f"{name!r}, seem to hold classes themselves, such as {min(inner & old or inner)!r}"
            )
    return None


def labels_like(names: Sequence[str], known: list[Any]) -> Array:
    """The folder "7" is the class 7 of a classifier that has learned numbers."""
    if known and not isinstance(known[0], str) and all(name.isdecimal() for name in names):
        return np.array(list(map(int, names)))
    return np.array(names, str)


def is_named(label: object, name: str) -> bool:
    return bool(labels_like([name], [label]).item() == label)


def _batch_size(shape: ImageShape) -> int:
    return min(max(1, _BYTES_AT_ONCE // math.prod(shape)), _IMAGES_AT_ONCE)


def decoded(
    paths: Sequence[Path], shape: ImageShape, skipped: list[str]
) -> Iterator[tuple[list[Path], Array]]:
    """Batches of (the files that could be read, their pixels)."""
    for batch in in_batches(paths, _batch_size(shape), "Reading"):
        if read := list(readable(lambda path: _images.decode(path, shape), batch, skipped)):
            yield [path for path, _ in read], np.stack([image for _, image in read])


def all_decoded(paths: Sequence[Path], shape: ImageShape) -> Iterator[Array]:
    """Batches with a row for each path, so no file can be skipped."""
    if folder := next(filter(Path.is_dir, paths), None):
        raise ValueError(
            f"{folder} is a folder. Pass a list of image files, so that you know whose each row is."
        )
    skipped: list[str] = []
    for _, images in decoded(paths, shape, skipped):
        if skipped:
            break
        yield images
    if skipped:
        raise ValueError(f"Cannot read {printable(skipped[0])}.")


def in_batches(items: Sequence[T], size: int, activity: str) -> Iterator[Sequence[T]]:
    """With a progress bar, if there are several and a terminal to show it on."""
    starts: Iterable[int] = range(0, len(items), size)
    if len(items) > size and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        starts = track(starts, activity, console=Console(stderr=True), transient=True)
    return (items[start : start + size] for start in starts)


@dataclasses.dataclass
class NewPhotos:
    """The photos of a listing that have not been learned, decoded.

    Their labels must be known before a head starts, so the pixels wait here: in memory, or in a
    file without a name, which not even a kill leaves behind.

    Attributes:
        hashes: For each photo's hash, its class name.
        repeated: How many others were learned before, or are copies.
    """

    shape: ImageShape
    pixels: IO[bytes]
    hashes: dict[int, str]
    repeated: int

    @classmethod
    def read(
        cls, listing: _folders.Listing, learned: Mapping[int, Any], shape: ImageShape
    ) -> "NewPhotos":
        """Of the training split. The listing's `skipped` gains the files that cannot be used."""
        fresh, repeated = _unlearned(listing, learned)
        pixels, hashes = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY), {}  # noqa: SIM115
        for paths, images in decoded(list(fresh), shape, listing.skipped):
            pixels.write(images.tobytes())
            for digest, name, copies in map(fresh.pop, paths):
                hashes[digest], repeated = name, repeated + len(copies)
        listing.skipped += [
            f"{copy}: a copy of {path}" for path, (_, _, copies) in fresh.items() for copy in copies
        ]
        return cls(shape, pixels, hashes, repeated)

    def batches(self) -> Iterator[Array]:
        self.pixels.seek(0)
        for batch in in_batches(range(len(self.hashes)), _batch_size(self.shape), "Learning"):
            content = self.pixels.read(len(batch) * math.prod(self.shape))
            yield np.frombuffer(content, np.uint8).reshape(-1, *self.shape)


def _unlearned(
    listing: _folders.Listing, learned: Mapping[int, Any]
) -> tuple[dict[Path, tuple[int, str, list[Path]]], int]:
    """({file: (its hash, its class name, its copies)}, how many files were learned before)."""
    files = [(path, name) for split, path, name in listing.files if split == "train"]
    hashes = dict(readable(_hash, list(dict(files)), listing.skipped))
    alike: dict[int, list[tuple[Path, str]]] = {}
    for path, name in dict.fromkeys(file for file in files if file[0] in hashes):
        alike.setdefault(hashes[path], []).append((path, name))
    fresh, repeated = {}, 0
    for digest, group in alike.items():
        names = sorted({name for _, name in group})
        if digest in learned:
            label = learned[digest]
            others = [path for path, name in group if not is_named(label, name)]
            listing.skipped += [f"{path}: it was learned as {label!r} before" for path in others]
            repeated += len(group) - len(others)
        elif len(names) > 1:
            classes = " and ".join(map(repr, names))
            listing.skipped += [f"{path}: the same file is in {classes}" for path, _ in group]
        else:
            fresh[group[0][0]] = digest, names[0], [path for path, _ in group[1:]]
    return fresh, repeated


def unseen(
    names: dict[Path, str], learned: Mapping[int, Any], skipped: list[str]
) -> tuple[dict[Path, str], int]:
    """(the readable files whose content has not been learned, how many others have been)."""
    hashes = dict(readable(_hash, list(names), skipped))
    fresh = {path: names[path] for path, digest in hashes.items() if digest not in learned}
    return fresh, len(hashes) - len(fresh)


def _hash(path: Path) -> int:
    """The first 8 bytes of the file's SHA-256. Unlike its pixels, they depend on no decoder."""
    with _images.opened(path), path.open("rb") as file:  # a video is refused before it is read
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], "big")


def warn_of_near_names(known: list[Any], classes: list[Any]) -> None:
    """A class cannot be taken back, so say when a new one looks like a slip."""
    seen = {str(name).strip().casefold(): name for name in known}
    for name in classes[len(known) :]:
        if (other := seen.setdefault(str(name).strip().casefold(), name)) != name:
            warnings.warn(f"{name!r} is learned as a class apart from {other!r}.", stacklevel=4)
