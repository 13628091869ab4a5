"""`load()`: from a name or a path to the reader for it."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import printable
from keras_plastic.data import _cifar, _idx
from keras_plastic.data._account import Reading
from keras_plastic.data._arrays import Source, assemble
from keras_plastic.data._dataset import Dataset, Split
from keras_plastic.data._folders import wrappers
from keras_plastic.data._image_folder import read_image_folder
from keras_plastic.data._images import ImageOptions, resize
from keras_plastic.data._label_table import is_table
from keras_plastic.data._npz import read_npz
from keras_plastic.data._reading import warn_of_skipped
from keras_plastic.data._tfds import read_tfds

_SAMPLE = "fashion_mnist_small"
_SAMPLE_FILE = Path(__file__).parent / "bundled" / f"{_SAMPLE}.npz"
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_FILE_ENDINGS = (".npz", ".gz", ".csv", ".tsv", ".zip", "/", *_ARCHIVES)
_TFDS_NAME = re.compile(r"[\w-]+(/[^\\:]+)?(:[\d.*]+)?")  # name/configuration:version


def load(
    source: str | os.PathLike[str] = _SAMPLE,
    *,
    validation: float | None = None,
    validation_from: str = "train",
    image_size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    in_memory: bool | None = None,
    regression: bool = False,
    splits: Mapping[str, str] | None = None,
    classes_from: str | None = None,
    file_column: str | int | None = None,
    label_column: str | int | None = None,
    split_column: str | int | None = None,
    relabel: Mapping[str, str | None] | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> Dataset:
    """Load a data set by name or from a path.

    No code in a data file is ever run. The result's `account` says how it was read. What was left
    out, or could be read another way, is also a warning.

    Args:
        source: "fashion_mnist_small" (in the package); a tensorflow-datasets name such as "mnist",
            "fashion_mnist", "emnist", "cifar10", "cifar100" or "svhn"; or the path of IDX files, a
            CIFAR archive or folder, an .npz file, Tiny ImageNet, one folder of images per class,
            or images with a CSV of labels. A path that exists wins over a tensorflow-datasets name.
        validation: How much to hold out, as a fraction or a count. By default the source's own
            validation split, or else a tenth. It is stratified, and the same on every call. A
            source with a split of its own takes no value but 0, and keeps that split.
        validation_from: The split to hold out from, "train" or "test".
        image_size: A side or (height, width) to crop and resize to. By default, image files keep
            their size if they share one of at most 256, and otherwise become 64×64.
        channels: 1 or 3. By default 1 if every image is grey.
        in_memory: False reads folder and tensorflow-datasets images from a cache on disk, batch by
            batch. By default that happens when they take more than 1 GiB.
        regression: For an .npz file: its labels are numbers to predict, and not classes.
        splits: For the name of a folder, a table, a value in the column of splits or an array's
            suffix: "train", "val", "test", "skip", or "class" if it is no split.
        classes_from: "folders" or "table", where both could give the classes.
        file_column, label_column, split_column: A table's heading, or a number from 1. An empty
            `split_column` says that there is none.
        relabel: New names for labels; an empty one leaves its examples out.
        pixel_range: (black, white) for grey image files of more than 8 bits.

    Example:

    >>> kp.data.load()
    <Dataset fashion_mnist_small: 10 classes, shape (28, 28, 1), 5400 train, 600 validation, \
1000 test>
    """
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ValueError(
            "`source` must be a name or a path; for arrays use `kp.data.from_arrays`. "
            f"Received: source={checks.shown(source)}"
        )
    if in_memory is not None:
        checks.flag("in_memory", in_memory)
    options = ImageOptions.checked(image_size, channels)
    columns = file_column, label_column, split_column
    reading = Reading(splits, classes_from, *columns, relabel, pixel_range)
    if not checks.flag("regression", regression):
        read = _read(source, options, in_memory, reading)
    elif os.fspath(source).lower().endswith(".npz"):
        read = read_npz(Path(source).expanduser(), reading, regression=True)
    else:
        raise ValueError(f"`regression=True` needs an .npz file. Received: {printable(source)}")
    read.account._warn_of_doubts()
    warn_of_skipped(read.account.left_out, source)
    return assemble(os.fspath(source), _resized(read, options), validation, validation_from)


def _read(
    source: str | os.PathLike[str], options: ImageOptions, in_memory: bool | None, reading: Reading
) -> Source:
    if source == _SAMPLE:
        return read_npz(_SAMPLE_FILE, reading)
    path = Path(source).expanduser()
    if path.exists():
        return _read_path(path, options, in_memory, reading)
    if (
        not isinstance(source, str)
        or not _TFDS_NAME.fullmatch(source)
        or source.lower().endswith(_FILE_ENDINGS)
    ):
        hint = " Separate its folders with /." * ("\\" in path.name)
        raise FileNotFoundError(f"There is no file or folder {printable(path)}.{hint}")
    reading.refuse(source)
    if source.lower().replace("-", "_") == "fashion_mnist":
        source = "fashion_mnist"
        if _DEBIAN_FASHION_MNIST.is_dir() and (files := _idx.image_files(_DEBIAN_FASHION_MNIST)):
            return _idx.read_idx_set(files, list(_FASHION_CLASSES))
    return read_tfds(source, options, in_memory, [_SAMPLE])


def _read_path(
    path: Path, options: ImageOptions, in_memory: bool | None, reading: Reading
) -> Source:
    if path.is_dir():
        roots = wrappers(path)
        for folder in (*roots, *(entry for entry in [roots[-1] / "raw"] if entry.is_dir())):
            if (files := _idx.image_files(folder)) or _cifar.is_cifar_folder(folder):
                reading.refuse(path)
                return _idx.read_idx_set(files) if files else _cifar.read_cifar(folder)
    if path.is_dir() or is_table(path):
        return read_image_folder(path, options, in_memory, reading)
    if path.suffix.lower() == ".npz":
        return read_npz(path, reading)
    reading.refuse(path)
    if files := _idx.image_files(path):
        return _idx.read_idx_set(files)
    if path.name.lower().endswith(_ARCHIVES):
        return _cifar.read_cifar(path)
    raise ValueError(
        f"Cannot tell what {path} is. Expected an .npz file, a CIFAR archive (.tar.gz), IDX images "
        "(train-images-idx3-ubyte), a CSV of labels or a folder. Unpack a .zip file first."
    )


def _resized(source: Source, options: ImageOptions) -> Source:
    """Apply the options to a source of arrays. Decoded images already have their shape."""
    rows = source.train._rows
    if options == ImageOptions():
        return source
    if len(rows.shape) != 4 or rows.dtype != np.uint8 or rows.shape[3] > 4:
        raise ValueError(
            "`image_size` and `channels` need grey or colour uint8 images. "
            f"The data is {rows.dtype} of shape {rows.shape[1:]}."
        )
    shape = (*(options.size or (rows.shape[1], rows.shape[2])), options.channels or rows.shape[3])
    if shape == rows.shape[1:]:
        return source
    if shape[2] not in (1, 3):
        raise ValueError(f"These images have {shape[2]} channels, so also pass `channels=1` or 3.")

    def convert(split: Split) -> Split:
        images = split._read(np.arange(len(split)))
        return Split(np.stack([resize(image, shape) for image in images]), split.labels)

    return dataclasses.replace(
        source,
        train=convert(source.train),
        validation=source.validation and convert(source.validation),
        test=source.test and convert(source.test),
    )
