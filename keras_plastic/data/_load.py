"""`load()`: from a name or a path to the reader for it."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import printable
from keras_plastic.data import _cifar, _idx
from keras_plastic.data._account import warn_of_doubts, warn_of_left_out
from keras_plastic.data._arrays import Source, array_source, assemble
from keras_plastic.data._dataset import SPLITS, Dataset, Split, stored_inputs
from keras_plastic.data._folders import wrappers
from keras_plastic.data._image_folder import read_image_folder
from keras_plastic.data._images import ImageOptions, resize
from keras_plastic.data._npz import read_npz
from keras_plastic.data._options import ReadOptions
from keras_plastic.data._reader import InputSpec, lists_images, read_examples
from keras_plastic.data._table import is_in_memory_table
from keras_plastic.data._table_files import SUFFIXES, is_table
from keras_plastic.data._tfds import read_tfds

_SAMPLE = "fashion_mnist_small"
_SAMPLE_FILE = Path(__file__).parent / "bundled" / f"{_SAMPLE}.npz"
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_FASHION_CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_FILE_ENDINGS = (".npz", ".gz", ".zip", "/", *SUFFIXES, *_ARCHIVES)
_TFDS_NAME = re.compile(r"[\w-]+(/[^\\:]+)?(:[\d.*]+)?")  # name/configuration:version


def load(
    source: Any = _SAMPLE,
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
    columns: Sequence[str] | None = None,
    column_types: Mapping[str, str] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
) -> Dataset:
    """Load a data set by name or from a path.

    No code in a data file is ever run. The result's `account` says how it was read. What was left
    out, or could be read another way, is also a warning.

    Args:
        source: "fashion_mnist_small" (in the package); a tensorflow-datasets name such as "mnist",
            "fashion_mnist", "emnist", "cifar10", "cifar100" or "svhn"; or the path of IDX files, a
            CIFAR archive or folder, an .npz file, Tiny ImageNet, one folder of images per class,
            images with a table of labels, or a table of features. A path that exists wins over a
            tensorflow-datasets name. A data frame or a list of dicts is a table of features too.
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
        columns: The headings of a table's features. By default all that are nothing else.
        column_types: For a heading: "number", "category", "date" or "ignore". By default a column
            has the type of its cells, and IDs and free text are ignored.
        decimal: "." or ",", for a table whose numbers, such as 1.200, do not show it.
        date_order: "dmy" or "mdy", for a table whose dates, such as 01/02/2024, do not show it.
        sheet: The name of the one to read, in an Excel workbook with several.

    Example:

    >>> kp.data.load()
    <Dataset fashion_mnist_small: 10 classes, shape (28, 28, 1), 5400 train, 600 validation, \
1000 test>
    """
    is_named = isinstance(source, str | os.PathLike) and bool(os.fspath(source))
    if not is_named and not is_in_memory_table(source):
        raise ValueError(
            "`source` must be a name or a path; for arrays use `kp.data.from_arrays`. "
            f"Received: source={checks.shown(source)}"
        )
    name = os.fspath(source) if is_named else "table"
    if in_memory is not None:
        checks.flag("in_memory", in_memory)
    image_options = ImageOptions.checked(image_size, channels)
    options = ReadOptions(
        splits=splits,
        classes_from=classes_from,
        file_column=file_column,
        label_column=label_column,
        split_column=split_column,
        relabel=relabel,
        pixel_range=pixel_range,
        columns=columns,
        column_types=column_types,
        decimal=decimal,
        date_order=date_order,
        sheet=sheet,
    )
    if checks.flag("regression", regression):
        if not name.lower().endswith(".npz"):
            raise ValueError(f"`regression=True` needs an .npz file. Received: {printable(name)}")
        found = read_npz(Path(name).expanduser(), options, regression=True)
    elif is_named:
        found = _read_named(source, image_options, in_memory, options)
    else:
        found = _read_features(source, options)
    warn_of_doubts(found.account.doubts)
    warn_of_left_out(found.account.left_out, name)
    return assemble(name, _resized(found, image_options), validation, validation_from)


def _read_named(
    source: str | os.PathLike[str],
    image_options: ImageOptions,
    in_memory: bool | None,
    options: ReadOptions,
) -> Source:
    if source == _SAMPLE:
        return read_npz(_SAMPLE_FILE, options)
    path = Path(source).expanduser()
    if path.exists():
        return _read_path(path, image_options, in_memory, options)
    if (
        not isinstance(source, str)
        or not _TFDS_NAME.fullmatch(source)
        or source.lower().endswith(_FILE_ENDINGS)
    ):
        hint = " Separate its folders with /." if "\\" in path.name else ""
        raise FileNotFoundError(f"There is no file or folder {printable(path)}.{hint}")
    options.refuse(source)
    if source.lower().replace("-", "_") == "fashion_mnist":
        source = "fashion_mnist"
        files = _idx.image_files(_DEBIAN_FASHION_MNIST) if _DEBIAN_FASHION_MNIST.is_dir() else []
        if files:
            return _idx.read_idx_set(files, list(_FASHION_CLASSES))
    return read_tfds(source, image_options, in_memory, [_SAMPLE])


def _read_path(
    path: Path, image_options: ImageOptions, in_memory: bool | None, options: ReadOptions
) -> Source:
    if path.is_dir():
        roots = wrappers(path)
        for folder in [*roots, roots[-1] / "raw"]:  # torchvision keeps IDX files in raw/
            files = _idx.image_files(folder)
            if files or (folder.is_dir() and _cifar.is_cifar_folder(folder)):
                options.refuse(path)
                return _idx.read_idx_set(files) if files else _cifar.read_cifar(folder)
    if path.is_dir() or is_table(path):
        if lists_images(path, options):
            return read_image_folder(path, image_options, in_memory, options)
        return _read_features(path, options)
    if path.suffix.lower() == ".npz":
        return read_npz(path, options)
    options.refuse(path)
    files = _idx.image_files(path)
    if files:
        return _idx.read_idx_set(files)
    if path.name.lower().endswith(_ARCHIVES):
        return _cifar.read_cifar(path)
    raise ValueError(
        f"Cannot tell what {path} is. Expected an .npz file, a CIFAR archive (.tar.gz), IDX images "
        "(train-images-idx3-ubyte), a table or a folder. Unpack a .zip file first."
    )


def _read_features(table: Any, options: ReadOptions) -> Source:
    """Codes a table's rows by what its training rows hold. A gap gets their mean."""
    examples = read_examples(table, spec=InputSpec("features"), purpose="learn", options=options)
    assert examples.table
    assert examples.labels is not None
    ((_, values),) = examples.batches()
    is_training = examples.is_in("train")
    if not is_training.any():
        raise ValueError(f"The table has no training examples.\n{examples.account}")
    schema = examples.table.schema.extended(values[is_training], examples.table.categories)
    features = np.array(schema.encode(values))
    for place, flag in schema.gap_flags.items():
        features[features[:, flag] == 1, place] = np.nan
    means = np.nanmean(features[is_training], axis=0)
    features = np.where(np.isnan(features), means, features)

    account = examples.account
    account.doubts += examples.training_doubts
    account.notes.append(f"The features are {', '.join(schema.feature_names())}.")
    masks = {split: examples.is_in(split) for split in SPLITS}
    labels = examples.labels.astype(str)
    pairs = {split: (features[mask], labels[mask]) for split, mask in masks.items() if mask.any()}
    return dataclasses.replace(array_source(pairs), account=account)


def _resized(source: Source, options: ImageOptions) -> Source:
    """Applies the options to a source of arrays. Decoded images already have their shape."""
    if options == ImageOptions():
        return source
    rows = stored_inputs(source.train, slice(0))
    if rows.ndim != 4 or rows.dtype != np.uint8 or rows.shape[3] > 4:
        raise ValueError(
            "`image_size` and `channels` need grey or colour uint8 images. "
            f"The data is {rows.dtype} of shape {rows.shape[1:]}."
        )
    height, width = options.size or rows.shape[1:3]
    shape = (height, width, options.channels or rows.shape[3])
    if shape == rows.shape[1:]:
        return source
    if shape[2] not in (1, 3):
        raise ValueError(f"These images have {shape[2]} channels, so also pass `channels=1` or 3.")

    def convert(split: Split) -> Split:
        images = stored_inputs(split, slice(None))
        return Split(np.stack([resize(image, shape) for image in images]), split.labels)

    return dataclasses.replace(
        source,
        train=convert(source.train),
        validation=convert(source.validation) if source.validation else None,
        test=convert(source.test) if source.test else None,
    )
