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
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import counted
from keras_plastic._base.types import Array, Shape
from keras_plastic.data import _folders, _images
from keras_plastic.data._account import Reading, option
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._label_table import is_table
from keras_plastic.data._listing import list_images
from keras_plastic.data._reading import first_problem, readable

T = TypeVar("T")
AnyPath: TypeAlias = str | os.PathLike[str]
ImageShape: TypeAlias = tuple[int, int, int]
_BYTES_AT_ONCE, _IMAGES_AT_ONCE = 2**24, 512
_MOST_IN_MEMORY = 2**29


class Form(NamedTuple):
    """What image files are decoded to."""

    shape: ImageShape
    pixels: PixelRange
    interpolation: str


def paths_in(x: object, kinds: Any = str | os.PathLike) -> list[Path] | None:
    """`x` as paths, if it is one path or a list of them."""
    given: Sequence[Any] = x if isinstance(x, list | tuple) and x else [x]
    if all(isinstance(path, kinds) for path in given):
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


def listed(
    sources: Sequence[Path], given: object, known: list[Any], reading: Reading
) -> _folders.Listing:
    """The labelled files of folders or tables; or all their files, under the names `given`."""
    names = np.asarray(given, object).tolist()
    names = names if isinstance(names, list) else [names] * len(sources)
    named = len(names) == len(sources) and all(isinstance(n, str) and n.strip() for n in names)
    if given is not None and not named:
        raise ValueError(
            "Paths take no label, one name for all, or a name for each. "
            f"Received: {checks.shown(given)}, for {counted(len(sources), 'path')}"
        )
    advice = (
        "Use one folder for each class, or a CSV of labels. If all are of one class, name it: "
        "`--class NAME`, or `learn(path, NAME)`."
    )
    for source in sources:
        if not source.exists():
            raise FileNotFoundError(f"There is no file or folder {source}.")
        if not (named or source.is_dir() or is_table(source)):
            raise ValueError(f"{source} is neither a folder nor a CSV file. {advice}")
    labels = [unicodedata.normalize("NFC", name) for name in names] if named else None
    listing = list_images(sources, reading, set(map(str, known)), labels)
    if listing.unlabelled and not named:
        source, problems = next(iter(listing.unlabelled.items()))
        raise ValueError(f"{source} has no labelled images.{first_problem(problems)} {advice}")
    if listing.groupings:
        raise ValueError(f"{next(iter(listing.groupings))} For one class, use `--class NAME`.")
    return listing


def names_in(listing: _folders.Listing, split: str) -> dict[Path, str]:
    return {path: name for own, path, name in listing.files if own == split}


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
    paths: Sequence[Path], form: Form, skipped: list[str]
) -> Iterator[tuple[list[Path], Array]]:
    """Batches of (the files that could be read, their pixels)."""
    for batch in in_batches(paths, _batch_size(form.shape), "Reading"):
        if read := list(readable(lambda path: _images.decode(path, *form), batch, skipped)):
            yield [path for path, _ in read], np.stack([image for _, image in read])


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
    def read(cls, listing: _folders.Listing, learned: Mapping[int, Any], form: Form) -> "NewPhotos":
        """Of the training split. The listing's `left_out` gains the files that cannot be used."""
        fresh, repeated = _unlearned(listing, learned)
        pixels, hashes = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY), {}  # noqa: SIM115
        for paths, images in decoded(list(fresh), form, listing.left_out):
            pixels.write(images.tobytes())
            for digest, name, copies in map(fresh.pop, paths):
                hashes[digest], repeated = name, repeated + len(copies)
        listing.left_out += [
            f"{copy}: a copy of {path}" for path, (_, _, copies) in fresh.items() for copy in copies
        ]
        return cls(form.shape, pixels, hashes, repeated)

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
    hashes = hashes_of(list(dict(files)), listing.left_out)
    alike: dict[int, list[tuple[Path, str]]] = {}
    for path, name in dict.fromkeys(file for file in files if file[0] in hashes):
        alike.setdefault(hashes[path], []).append((path, name))
    fresh, repeated = {}, 0
    for digest, group in alike.items():
        names = sorted({name for _, name in group})
        if digest in learned:
            label = learned[digest]
            others = [path for path, name in group if not is_named(label, name)]
            listing.left_out += [f"{path}: it was learned as {label!r} before" for path in others]
            repeated += len(group) - len(others)
        elif len(names) > 1:
            classes = " and ".join(map(repr, names))
            listing.left_out += [f"{path}: the same file is in {classes}" for path, _ in group]
        else:
            fresh[group[0][0]] = digest, names[0], [path for path, _ in group[1:]]
    return fresh, repeated


def hashes_of(paths: Sequence[Path], skipped: list[str]) -> dict[Path, int]:
    """Of the files that are images."""
    return dict(readable(_hash, paths, skipped))


def _hash(path: Path) -> int:
    """The first 8 bytes of the file's SHA-256. Unlike its pixels, they depend on no decoder."""
    with _images.opened(path), path.open("rb") as file:  # a video is refused before it is read
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], "big")


def warn_of_near_names(known: list[Any], classes: list[Any]) -> None:
    """Say when a new class looks like a slip."""
    seen = {str(name).strip().casefold(): name for name in known}
    for name in classes[len(known) :]:
        if (other := seen.get(str(name).strip().casefold())) is not None:
            warnings.warn(
                f"{name!r} is learned as a class apart from {other!r}. To join such labels, pass "
                f"{option('relabel', {name: other})}.",
                stacklevel=4,
            )
