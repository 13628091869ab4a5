"""A data set from a folder of image files."""

import collections
import dataclasses
import functools
import hashlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from keras_plastic._base.text import printable
from keras_plastic._base.types import Array
from keras_plastic.data import _images
from keras_plastic.data._account import Account, Reading
from keras_plastic.data._arrays import Source
from keras_plastic.data._cache import Decoding, decoded
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._folders import Listing
from keras_plastic.data._listing import list_images
from keras_plastic.data._reading import first_problem, readable


def read_image_folder(
    root: Path, options: _images.ImageOptions, in_memory: bool | None, reading: Reading
) -> Source:
    """`root` is a folder, or a table of the labels of the images beside it."""
    listing = list_images([root], reading)
    paths = (path for _, path, _ in listing.files)
    pixels = PixelRange(reading.pixel_range).decided(_images.extents(paths), listing)
    source, skipped = decoded(
        f"{root.resolve()} {options}",
        f"{_fingerprint(root.parent if root.is_file() else root, listing)} {pixels}",
        lambda: _start(root, listing, options, pixels),
        in_memory=in_memory,
        cache_small=False,
    )
    groupings = [doubt for doubt, dates in listing.groupings.items() if not dates]
    doubts = [*listing.doubts, *listing.held_out, *groupings]
    account = Account(listing.notes, skipped + listing.left_out, doubts)
    return dataclasses.replace(source, account=account)


def _fingerprint(root: Path, listing: Listing) -> str:
    digest = hashlib.sha256(str(_images.formats()).encode())
    for split, path, name in listing.files:
        stat = path.stat() if path.exists() else None
        change = stat and (stat.st_size, stat.st_mtime_ns)
        digest.update(os.fsencode(f"{split} {path.relative_to(root)} {name} {change}\n"))
    return digest.hexdigest()


def _start(
    root: Path, listing: Listing, options: _images.ImageOptions, pixels: PixelRange
) -> Decoding:
    skipped: list[str] = []
    files = {file[1]: file for file in listing.files}
    shapes = dict(readable(_images.stored_shape, list(files), skipped))
    if not shapes:
        raise ValueError(
            f"{root} holds no data set that can be read. Expected one folder of images per class, "
            "a CSV of labels, Tiny ImageNet, CIFAR batches or IDX files."
            + first_problem(skipped + listing.left_out)
        )
    shape = options.shape_for(shapes.values())
    usual, count = collections.Counter(own[:2] for own in shapes.values()).most_common(1)[0]
    if options.size is None and usual != shape[:2] and 0.9 * len(shapes) <= count < len(shapes):
        odd = next(path for path, own in shapes.items() if own[:2] != usual)
        warnings.warn(
            f"Most images are {usual}, but some, such as {printable(odd)}, are not, so all become "
            f"{shape[:2]}. Pass `image_size` to choose.",
            stacklevel=2,
        )
    index = {name: i for i, name in enumerate(sorted({files[path][2] for path in shapes}))}

    def examples() -> Iterator[tuple[str, Array, int]]:
        decode = functools.partial(_images.decode, shape=shape, pixels=pixels)
        for path, image in readable(decode, list(shapes), skipped):
            split, _, name = files[path]
            yield split, image, index[name]

    return Decoding(list(index), shape, len(shapes), examples(), skipped)
