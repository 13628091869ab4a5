"""Image-classification data sets of tensorflow-datasets, and downloading them."""

import contextlib
import functools
import os
import string
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_plastic._base import checks
from keras_plastic._base.hardware import take_memory_on_demand
from keras_plastic._base.types import Array
from keras_plastic.data._arrays import Source
from keras_plastic.data._cache import Decoding, decoded
from keras_plastic.data._images import ImageOptions, resize

_IDX_HEADER = 8
_ALIASES = {
    "cifar-10": "cifar10",
    "cifar-100": "cifar100",
    "emnist": "emnist/balanced",
    "svhn": "svhn_cropped",
}


def read_tfds(
    name: str, options: ImageOptions, in_memory: bool | None, other_names: list[str]
) -> Source:
    """TFDS reads its records only in sequence, so they are decoded once into our own cache."""
    take_memory_on_demand("tensorflow")  # another backend or process may do the training
    try:
        import tensorflow  # noqa: F401
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise ImportError(
            f"{name!r} is not a file or folder, and loading by name needs tensorflow and "
            f"tensorflow-datasets ({error}). Install them, or pass a path."
        ) from None
    try:
        builder = tfds.builder(_ALIASES.get(name.lower(), name.lower()))
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        known = [*other_names, *_ALIASES, *tfds.list_builders(with_community_datasets=False)]
        if name.partition("/")[0] in known:
            raise ValueError(f"Cannot load {name!r}: {str(error).splitlines()[0]}") from None
        raise FileNotFoundError(
            f"{name!r} is not a file, a folder or the name of a data set."
            + checks.suggestion(name, known)
        ) from None
    if builder.info.full_name.startswith("emnist/letters"):
        builder = _with_all_letters(builder, name)
    keys = _feature_keys(builder, name)
    source, _ = decoded(
        f"tfds {builder.data_dir} {options}",
        builder.info.full_name,
        lambda: _start(builder, name, keys, options),
        in_memory=in_memory,
        cache_small=True,
    )
    return source


def _with_all_letters(usual: Any, name: str) -> Any:
    """TFDS reads only 88,800 of the 124,800 training images, and 14,800 of the 20,800 test images.

    The whole set is prepared in a folder of its own, from the same download.
    """
    root = Path(usual.data_dir_root)
    whole = type(usual)(config="letters", data_dir=root / "keras_plastic")
    generate = whole._generate_examples

    def generate_all(num_examples: int, data_path: str, label_path: str) -> Any:
        return generate(Path(label_path).stat().st_size - _IDX_HEADER, data_path, label_path)

    whole._generate_examples = generate_all
    try:
        _prepare(whole, name, root)
    except OSError as error:
        if not usual.is_prepared():
            raise
        warnings.warn(
            f"This copy of {name} lacks 29% of its images, as tensorflow-datasets prepares it. "
            f"The whole could not be made: {error}",
            stacklevel=5,
        )
        return usual
    return whole


def _feature_keys(builder: Any, name: str) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    features = builder.info.features
    for image, label in (builder.info.supervised_keys or ("", ""), ("image", "label")):
        if (
            all(isinstance(key, str) and key in features for key in (image, label))
            and isinstance(features[image], tfds.features.Image)
            and isinstance(features[label], tfds.features.ClassLabel)
        ):
            return image, label
    raise ValueError(
        f"{name} is not an image-classification data set. Its features: {', '.join(features)}"
    )


def _start(builder: Any, name: str, keys: tuple[str, str], options: ImageOptions) -> Decoding:
    import tensorflow_datasets as tfds

    _prepare(builder, name)
    info = builder.info
    if "train" not in info.splits:
        raise ValueError(f"{name} has no split named train. It has: {', '.join(info.splits)}")
    shape = options.shape_for([info.features[keys[0]].shape])
    letters = info.full_name.startswith("emnist/letters")  # labels 1 to 26, of 37 declared

    def records(split: str) -> Any:
        if info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return builder.as_data_source(split)
        return builder.as_dataset(split=split, shuffle_files=False).as_numpy_iterator()

    def labelled(split: str) -> bool:
        return split in info.splits and next(iter(records(split)))[keys[1]] >= 0

    validation = next(filter(labelled, ("validation", "valid", "val")), None)
    splits = {"train": "train", "validation": validation, "test": "test"}
    if not labelled("test"):  # as in ImageNet
        splits = {"train": "train", "test": validation}

    def examples() -> Iterator[tuple[str, Array, int]]:
        for ours, theirs in splits.items():
            if theirs is None:
                continue
            for record in records(theirs):
                image, label = record[keys[0]], int(record[keys[1]])
                if builder.name == "emnist":
                    image = image.swapaxes(0, 1)  # stored transposed
                if label >= 0:
                    yield ours, resize(image, shape), label - 1 if letters else label

    names = list(string.ascii_lowercase if letters else info.features[keys[1]].names)
    return Decoding(names, shape, info.splits.total_num_examples, examples())


_ANSWER_SECONDS = 7.0


def _prepare(builder: Any, name: str, root: Path | None = None) -> None:
    """Download and prepare, unless that was done. One process at a time does it.

    `root` has the downloads, if that is not the builder's own folder.
    """
    import requests
    import tensorflow_datasets as tfds

    if builder.is_prepared():
        return
    root = root or Path(builder.data_dir_root)
    root.mkdir(parents=True, exist_ok=True)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        with filelock.FileLock(root / f".{builder.name}.lock"), _downloads_that_time_out():
            builder.download_and_prepare(download_dir=root / "downloads", download_config=config)
    except (requests.RequestException, tfds.download.DownloadError) as error:
        reason = str(error).rstrip(".")
        if "timed out" in reason:
            reason = f"its server did not answer in {_seconds_to_answer():g} s"
        elif isinstance(error, requests.ConnectionError):
            reason = f"{getattr(error.request, 'url', 'its server')} cannot be reached"
        debian = " Or install Debian's dataset-fashion-mnist." if name == "fashion_mnist" else ""
        raise ConnectionError(
            f"Cannot download {name}: {reason}. To supply it, pass the path of a copy (IDX files, "
            "a CIFAR archive, .npz or class folders) instead of the name; or put its original "
            f"files in {root / 'downloads' / 'manual'}; or set TFDS_DATA_DIR to a folder where it "
            f"is prepared.{debian} On a slow network, raise KERAS_PLASTIC_TIMEOUT (seconds)."
        ) from None


@contextlib.contextmanager
def _downloads_that_time_out() -> Iterator[None]:
    """TFDS has no time-out and retries for minutes, with no setting for either."""
    from tensorflow_datasets.core.download import downloader

    open_url, retries = downloader._open_url, downloader.MAX_RETRIES
    downloader._open_url = functools.partial(open_url, timeout=_seconds_to_answer())
    downloader.MAX_RETRIES = 0
    try:
        yield
    finally:
        downloader._open_url, downloader.MAX_RETRIES = open_url, retries


def _seconds_to_answer() -> float:
    seconds: str | float = os.environ.get("KERAS_PLASTIC_TIMEOUT") or _ANSWER_SECONDS
    with contextlib.suppress(ValueError):
        seconds = float(seconds)
    return checks.number("KERAS_PLASTIC_TIMEOUT", seconds, minimum=0.001)
