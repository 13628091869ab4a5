"""Decoding image files to uint8 arrays of one shape."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data._deep_pixels import Extent, PixelRange, extent_of, kind_of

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


class UnreadableImageError(ValueError):
    """Says why a file cannot be used as an image."""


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
        height, width = sizes.pop() if len(sizes) == 1 else (None, None)
        kept = (height, width) if height and width else None
        size = self.size or (kept if kept and max(kept) <= _LARGEST_KEPT_SIDE else _FALLBACK_SIZE)
        return (*size, self.channels or (1 if all(shape[2] == 1 for shape in shapes) else 3))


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
    """(height, width, channels) of the upright image, mostly from its header alone."""
    with opened(path) as image:
        tags, size = image.getexif(), image.size
        if image.format == "TIFF":  # Pillow may have turned its size already
            size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        width, height = size[::-1] if tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else size
        return height, width, 1 if image.mode in _GREY_MODES else 3


def decode(
    path: Path,
    shape: tuple[int, int, int],
    pixels: PixelRange | None = None,
    interpolation: str = "bilinear",
) -> Array:
    with opened(path) as image:
        image.draft(None, (2 * max(shape[:2]),) * 2)  # JPEG decodes faster at a smaller scale
        return _fitted(ImageOps.exif_transpose(image), shape, kind_of(image), pixels, interpolation)


def extents(paths: Iterable[Path]) -> Iterator[Extent | None]:
    """Of the TIFF files, which alone can have floats or 32 bits."""
    for path in (path for path in paths if path.suffix.lower() in (".tif", ".tiff")):
        with contextlib.suppress(UnreadableImageError), opened(path) as image:
            yield extent_of(image)


def resize(pixels: Array, shape: tuple[int, int, int], interpolation: str = "bilinear") -> Array:
    """An array of (height, width, channels) pixels as uint8, at `shape`."""
    if pixels.shape == shape and pixels.dtype == np.uint8:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return _fitted(image, shape, kind_of(image), None, interpolation)


def _fitted(
    image: Image.Image,
    shape: tuple[int, int, int],
    kind: str,
    pixels: PixelRange | None,
    interpolation: str,
) -> Array:
    """8 bits, no transparency, cropped at the centre to the aspect ratio, and resized."""
    if kind:  # `convert` would clip these to white
        image = Image.fromarray((pixels or PixelRange()).to_bytes(np.asarray(image), kind))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image.convert("L" if shape[2] == 1 else "RGB")
    if image.size != (shape[1], shape[0]):
        image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling[interpolation.upper()])
    return np.asarray(image).reshape(shape)
