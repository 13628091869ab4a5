"""Reading many files, and naming those that cannot be read."""

import concurrent.futures
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from PIL import Image

from keras_plastic._base.hardware import available_cores
from keras_plastic._base.text import printable
from keras_plastic.data._images import UnreadableImageError, formats

T = TypeVar("T")
_AT_ONCE = 64


def readable(
    read: Callable[[Path], T], paths: Sequence[Path], skipped: list[str]
) -> Iterator[tuple[Path, T]]:
    """Read files in parallel, in order, a few at a time; name the unreadable ones in `skipped`."""
    formats()  # loads Pillow's plugins before the threads need them
    with concurrent.futures.ThreadPoolExecutor(min(8, available_cores())) as pool:
        for start in range(0, len(paths), _AT_ONCE):
            # Pillow's warnings name no file, and its pixel limit is not ours.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
                chunk = [
                    (path, pool.submit(read, path)) for path in paths[start : start + _AT_ONCE]
                ]
                concurrent.futures.wait([future for _, future in chunk])
            for path, future in chunk:
                try:
                    yield path, future.result()
                except UnreadableImageError as error:
                    skipped.append(f"{path}: {error}")


def warn_of_skipped(skipped: Sequence[str], source: object = None) -> None:
    if skipped:
        title = f"Skipped {len(skipped)}" + (f" in {source}:" if source else ":")
        warnings.warn("\n  ".join(map(printable, [title, *skipped])), stacklevel=3)


def first_problem(skipped: Sequence[str]) -> str:
    """A sentence for the error that nothing could be read."""
    return f" The first problem was {printable(skipped[0])}." if skipped else ""
