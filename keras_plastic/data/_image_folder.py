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
from keras_plastic.data._account import Account, first_problem
from keras_plastic.data._arrays import Source
from keras_plastic.data._cache import Decoding, decoded
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._folders import Label, Listing
from keras_plastic.data._listing import list_images
from keras_plastic.data._options import FOR_IMAGES, ReadOptions


def read_image_folder(
    root: Path, image_options: _images.ImageOptions, in_memory: bool | None, options: ReadOptions
) -> Source:
    """Reads a folder, or a table of the labels of the images beside it."""
    options.refuse("image files", but=FOR_IMAGES)
    options.refuse_several_labels()
    listing = list_images([root], options)
    extents = _images.extents(file.path for file in listing.files)
    pixels = PixelRange(options.pixel_range).decided(extents, listing)
    source, unreadable = decoded(
        key=f"{root.resolve()} {image_options}",
        version=f"{_fingerprint(root.parent if root.is_file() else root, listing)} {pixels}",
        start=lambda: _start(root, listing, image_options, pixels),
        in_memory=in_memory,
        cache_small=False,
    )
    groupings = [doubt for doubt, are_dates in listing.groupings.items() if not are_dates]
    doubts = listing.doubts + listing.training_doubts + groupings
    account = Account(listing.notes, unreadable + listing.left_out, doubts)
    return dataclasses.replace(source, account=account)


def _fingerprint(root: Path, listing: Listing) -> str:
    """Returns a text that changes when any file, class or split does."""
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
    files = {file.path: file for file in listing.files}
    shapes = dict(_images.readable(_images.stored_shape, list(files), skipped))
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
    names = sorted({name for path in shapes for name in files[path].labels})
    index: dict[Label, int] = {name: i for i, name in enumerate(names)}

    def examples() -> Iterator[tuple[str, Array, int]]:
        decode = functools.partial(_images.decode, form=_images.ImageForm(shape, pixels))
        for path, image in _images.readable(decode, list(shapes), skipped):
            yield files[path].split, image, index[files[path].label]

    return Decoding(names, shape, len(shapes), examples(), skipped)
