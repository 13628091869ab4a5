"""The user's examples, on which an int8 export is calibrated and checked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.types import Array
from keras_plastic.data import Account
from keras_plastic.data.internal import (
    ImageForm,
    InputSpec,
    PixelRange,
    ReadOptions,
    extents,
    paths_in,
    read_arrays,
    read_examples,
    resize,
)
from keras_plastic.exporting._interface import InputType, Interface
from keras_plastic.layers.internal import token_ids

_FEWEST = 8
_MOST = 128
_BATCH_SIZE = 8


def example_batches(source: Any, interface: Interface) -> list[Any]:
    """Returns batches of what the export takes, with images at the model's own size.

    Args:
        source: Texts, image files or folders, a table of texts, arrays, or an .npz file of arrays.
        interface: The export's.
    """
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).suffix == ".npz":
        source = read_arrays(Path(source).expanduser())
    if interface.tokenizer and not _is_numbers(source):
        texts = _texts(Path(source) if is_path else source)
        return [token_ids(interface.tokenizer, part.tolist()) for part in _in_batches(texts)]
    if not _is_numbers(source) and paths_in(source):
        return _in_batches(_decoded_images(source, interface))
    parts = [_in_batches(array) for array in _checked_arrays(source, interface)]
    return [interface.pack_inputs(batch) for batch in zip(*parts, strict=True)]


def _is_numbers(source: Any) -> bool:
    is_array = isinstance(source, np.ndarray) and source.dtype.kind in "biuf"
    return is_array or isinstance(source, Mapping)


def _chosen(count: int) -> Array:
    """Returns the places of the examples to use, spread evenly since they may be sorted."""
    if count < _FEWEST:
        raise ValueError(f"`examples` must hold at least {_FEWEST}. Received: {count}")
    return np.linspace(0, count - 1, min(count, _MOST)).round().astype(int)


def _in_batches(x: Array) -> list[Array]:
    """Deals the rows out, so that each batch has some of every class of sorted examples."""
    count = max(2, len(x) // _BATCH_SIZE)
    return [np.ascontiguousarray(x[first::count]) for first in range(count)]


def _read(source: Any, spec: InputSpec) -> Array:
    examples = read_examples(source, spec=spec, purpose="predict", options=ReadOptions.of({}))
    chosen = examples.select(np.isin(np.arange(len(examples)), _chosen(len(examples))))
    batches = [x for _, x in chosen.batches()]
    if sum(len(x) for x in batches) < len(chosen):
        raise ValueError(f"In `examples`, cannot read {chosen.account.left_out[0]}.")
    return np.concatenate(batches)


def _texts(source: Any) -> Array:
    def checked(x: Any, split: str) -> Array:
        texts = np.array(x, object).reshape(-1)
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(f"`examples` must be texts. Received: {checks.shown(x)}")
        return texts

    return _read(source, InputSpec(takes="texts", checked=checked))


def _decoded_images(source: Any, interface: Interface) -> Array:
    if interface.resized_to is None:
        raise ValueError(
            "`examples` can be image files only if the export resizes images. Pass arrays of "
            f"what it takes, or an .npz file of them. Received: {checks.shown(source)}"
        )
    shape = (*interface.resized_to, int(interface.shape[2] or 0))

    def form(paths: Sequence[Path], pixel_range: Any, account: Account) -> ImageForm:
        pixels = PixelRange().decided(extents(paths), account)
        return ImageForm(shape, pixels, interface.interpolation, interface.squeezes)

    return _read(source, InputSpec(takes="images", image_form=form))


def _checked_arrays(source: Any, interface: Interface) -> list[Array]:
    """Returns the chosen rows of each input, in the order of the signature."""
    names = list(interface.signature)
    given = dict(source) if isinstance(source, Mapping) else {names[0]: source}
    if len(names) == len(given) == 1:  # one input's name does not matter
        given = dict(zip(names, given.values(), strict=True))
    if set(given) != set(names):
        raise ValueError(
            f"`examples` must have an array for each of {', '.join(names)}, by name. "
            f"Received: {', '.join(str(name) for name in given)}"
        )
    arrays = [_checked_array(given[name], interface.signature[name]) for name in names]
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(
            "The arrays of `examples` must have the same length. "
            f"Received: {[len(array) for array in arrays]}"
        )
    arrays = [array[_chosen(len(array))] for array in arrays]
    if interface.resized_to is None:
        return arrays
    shape = (*interface.resized_to, arrays[0].shape[3])
    images = [
        resize(image, shape, interface.interpolation, squeezes=interface.squeezes)
        for image in arrays[0]
    ]
    return [np.stack(images)]


def _checked_array(given: Any, kind: InputType) -> Array:
    array = np.asarray(given)
    has_shape = array.ndim == len(kind.shape) + 1 and all(
        side in (None, found) for side, found in zip(kind.shape, array.shape[1:], strict=True)
    )
    casting: Any = "safe" if kind.dtype == "uint8" else "same_kind"
    if not has_shape or not np.can_cast(array.dtype, kind.dtype, casting):
        raise ValueError(
            f"`examples` must be what the export takes: {kind.dtype} of shape "
            f"{(None, *kind.shape)}. Received: {array.dtype} of shape {array.shape}"
        )
    return array.astype(kind.dtype, copy=False)
