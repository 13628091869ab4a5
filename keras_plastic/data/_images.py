"""Decoding image files to uint8 arrays of one shape."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from keras_plastic._base import checks
from keras_plastic._base.hardware import available_cores
from keras_plastic._base.types import Array
from keras_plastic.data._deep_pixels import Extent, PixelRange, extent_of, kind_of

T = TypeVar("T")
Key = TypeVar("Key")

# Not every format that Pillow knows: it would hand EPS, a program, to Ghostscript.
_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm"),
    *(".ppm", ".tif", ".tiff", ".webp", *_HEIF_SUFFIXES),
)
"""They tell a folder's layout. Whether a file is read depends only on its content."""
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_MAX_PIXELS = 80_000_000
_LARGEST_KEPT_SIDE = 256
_FALLBACK_SIZE = (64, 64)
_FILES_AT_ONCE = 64
_MOST_THREADS = 8
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations


class UnreadableImageError(ValueError):
    """Says why a file cannot be used as an image."""


class ImageForm(NamedTuple):
    """What image files are decoded to. One of other proportions is cropped, unless `squeezes`."""

    shape: tuple[int, int, int]
    pixels: PixelRange = PixelRange()
    interpolation: str = "bilinear"
    squeezes: bool = False


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    """What the user asked for; None leaves it to the images."""

    size: tuple[int, int] | None = None
    channels: int | None = None

    @classmethod
    def checked(cls, size: int | tuple[int, int] | None, channels: int | None) -> "ImageOptions":
        channels = None if channels is None else checks.integer("channels", channels)
        if channels not in (None, 1, 3):
            raise ValueError(f"`channels` must be 1 or 3. Received: channels={channels}")
        if size is None:
            return cls(None, channels)
        pair = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
        height, width = (checks.integer("image_size", side) for side in pair)
        return cls((height, width), channels)

    def shape_for(self, shapes: Iterable[tuple[int | None, ...]]) -> tuple[int, int, int]:
        """The shape at which to store images whose own shapes are `shapes`."""
        shapes = set(shapes)
        sizes = {shape[:2] for shape in shapes}
        size = self.size or _FALLBACK_SIZE
        if self.size is None and len(sizes) == 1:
            height, width = sizes.pop()
            if height and width and max(height, width) <= _LARGEST_KEPT_SIDE:
                size = (height, width)
        are_grey = all(shape[2] == 1 for shape in shapes)
        return (*size, self.channels or (1 if are_grey else 3))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


@functools.cache
def formats() -> tuple[str, ...]:
    """Those that this installation reads."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"over the limit of {_MAX_PIXELS // 10**6} megapixels"
    try:
        if not path.is_file():  # opening a pipe would never return
            raise ValueError("not a regular file" if path.exists() else "no such file")
        with Image.open(path, formats=formats()) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is {too_large}")
            yield image
    except UnidentifiedImageError:
        if path.suffix.lower() in _HEIF_SUFFIXES and "HEIF" not in formats():
            raise UnreadableImageError("HEIC needs: pip install pillow-heif") from None
        raise UnreadableImageError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(too_large) from None
    except Exception as error:  # on a damaged file, the decoders raise errors of every kind
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise UnreadableImageError(reason) from None


def stored_shape(path: Path) -> tuple[int, int, int]:
    """Returns (height, width, channels) of the upright image, mostly from its header alone."""
    with opened(path) as image:
        tags = image.getexif()
        size = image.size
        if image.format == "TIFF":  # Pillow may have turned its size already
            size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        width, height = size[::-1] if tags.get(ExifTags.Base.Orientation) in _SIDEWAYS else size
        return height, width, 1 if image.mode in _GREY_MODES else 3


def decode(path: Path, form: ImageForm) -> Array:
    with opened(path) as image:
        side = 2 * max(form.shape[:2])
        image.draft(None, (side, side))  # JPEG decodes faster at a smaller scale
        return _fitted(ImageOps.exif_transpose(image), kind_of(image), form)


def file_hash(path: Path) -> int:
    """Returns the first 8 bytes of the file's SHA-256. Unlike pixels, they depend on no decoder."""
    with opened(path), path.open("rb") as file:  # a video is refused before it is read
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8], "big")


def readable(
    read: Callable[[Key], T],
    files: Sequence[Key],
    left_out: list[str],
    name: Callable[[Key], object] = str,
) -> Iterator[tuple[Key, T]]:
    """Reads files in parallel, a few at a time and in order.

    `left_out` gains the unreadable ones.
    """
    formats()  # loads Pillow's plugins before the threads need them
    with concurrent.futures.ThreadPoolExecutor(min(_MOST_THREADS, available_cores())) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):
            some = files[start : start + _FILES_AT_ONCE]
            # Pillow's warnings name no file, and its pixel limit is not ours.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
                futures = [pool.submit(read, file) for file in some]
                concurrent.futures.wait(futures)
            for file, future in zip(some, futures, strict=True):
                try:
                    yield file, future.result()
                except UnreadableImageError as error:
                    left_out.append(f"{name(file)}: {error}")


def extents(paths: Iterable[Path]) -> Iterator[Extent | None]:
    """Yields the range of values in each TIFF file, which alone can have floats or 32 bits."""
    for path in paths:
        if path.suffix.lower() in (".tif", ".tiff"):
            with contextlib.suppress(UnreadableImageError), opened(path) as image:
                yield extent_of(image)


def resize(
    pixels: Array,
    shape: tuple[int, int, int],
    interpolation: str = "bilinear",
    *,
    squeezes: bool = False,
) -> Array:
    """Returns an array of (height, width, channels) pixels as uint8, at `shape`."""
    if pixels.shape == shape and pixels.dtype == np.uint8:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    form = ImageForm(shape, interpolation=interpolation, squeezes=squeezes)
    return _fitted(image, kind_of(image), form)


def _fitted(image: Image.Image, kind: str, form: ImageForm) -> Array:
    """Returns 8 bits with no transparency, cropped at the centre and resized."""
    height, width, channels = form.shape
    if kind:  # `convert` would clip these to white
        image = Image.fromarray(form.pixels.to_bytes(np.asarray(image), kind))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        fit = Image.Image.resize if form.squeezes else ImageOps.fit
        image = fit(image, (width, height), Image.Resampling[form.interpolation.upper()])
    return np.asarray(image).reshape(form.shape)
