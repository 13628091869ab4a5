"""The check of an export: inputs to run it on, and how near the original's its outputs must be."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.types import Array
from keras_plastic._keras.internals import all_layers
from keras_plastic.data.internal import resize
from keras_plastic.exporting._interface import InputType, Interface
from keras_plastic.exporting._plain import HALF_PRECISION
from keras_plastic.layers.internal import token_ids

# The largest difference that is allowed, as a share of the largest output.
_TOLERANCE = 0.01
_HALF_PRECISION_TOLERANCE = 0.1

# For int8, the error's root mean square as a share of the outputs' own spread between examples.
_INT8_TOLERANCE = 0.15
_INT8_OFF_TOPIC_TOLERANCE = 0.3
"""On texts that fit none of a classifier's classes, the same file's error is about three times
that on real ones."""

_EXAMPLES = 6
_SMALLEST_BATCH = 2
"""With oneDNN, TensorFlow can be very slow on a batch of one."""
_FREE_SIDE = 96
"""The size of an axis that the model leaves open."""
_MARGIN = 4
_WORDS_PER_VOCABULARY = 20
_TEXTS = ("Hello", "Where is my parcel?", "Set an alarm for 7, and tell me if it will rain", "No.")
_MORE_TEXTS = (
    "I love it, and it works just as I had hoped",
    "This is the worst service that I have ever had",
    "How much money is left in my account?",
    "Please cancel my order and send me a refund",
    "The shares fell by 4% after the bank cut its forecast",
    "They won the final in extra time",
    "Book a table for two tomorrow evening",
    "I forgot my password and cannot log in",
    "The patient has had a fever since Monday",
    "Which flights go from Lisbon to Oslo?",
    "Parliament will vote on the new law next week",
    "Thanks, goodbye",
)


class Probes(NamedTuple):
    """Batches for the original and for the export, which must give the same rows of outputs."""

    for_original: list[Any]
    for_export: list[Any]


def probes_for(model: keras.Model, interface: Interface, rows: Array | None) -> Probes:
    """Returns the inputs to check on: `rows`, or else generated ones."""
    random = np.random.RandomState(0)
    x: Any
    if rows is not None:
        x = rows
    elif interface.tokenizer:
        x = token_ids(interface.tokenizer, _TEXTS)
    elif interface.preprocess:
        return _image_probes(interface, random)
    else:
        words = _known_words(model)
        parts = [_random_input(random, kind, words) for kind in interface.signature.values()]
        x = interface.pack_inputs(parts)
    # Two batches of different sizes show that the export takes any.
    batches = [
        keras.tree.map_structure(lambda part: part[:-_SMALLEST_BATCH], x),
        keras.tree.map_structure(lambda part: part[-_SMALLEST_BATCH:], x),
    ]
    # Texts are padded to the longest of their batch, so the original gets the same batches.
    has_text = any(kind.dtype == "string" for kind in interface.signature.values())
    return Probes(for_original=batches if has_text else [x], for_export=batches)


def int8_probes(interface: Interface, examples: list[Any] | None) -> Probes:
    """Returns the inputs to check an int8 export on: the user's batches, or else some texts."""
    if examples is None:
        if not interface.tokenizer:
            raise ValueError(
                "An int8 export is calibrated and checked on real inputs. Pass about a hundred as "
                "`examples` (--examples)."
            )
        examples = [token_ids(interface.tokenizer, texts) for texts in (_TEXTS, _MORE_TEXTS)]
    if interface.preprocess and interface.dtype != "uint8":
        return Probes(for_original=[scaled(x) for x in examples], for_export=examples)
    return Probes(for_original=examples, for_export=examples)


def _image_probes(interface: Interface, random: np.random.RandomState) -> Probes:
    """Returns images at the model's size, with margins to crop, and smaller and larger ones."""
    height, width, channels = _with_free_sides(interface.shape)
    images = _random_images(random, _EXAMPLES, (height, width, channels))
    for_export = [images[:-_SMALLEST_BATCH], images[-_SMALLEST_BATCH:]]
    if interface.resized_to is not None:
        margin = 0 if interface.squeezes else _MARGIN
        for_export[1] = np.pad(for_export[1], [(0, 0), (0, 0), (margin, margin), (0, 0)])
        smaller = (height // 7 + 2, width // 7 + 2, channels)
        larger = (2 * height + 5, 3 * width, channels)
        for shape in (smaller, larger):
            batch = _random_images(random, _SMALLEST_BATCH, shape)
            for_export.append(batch)
            fitted = [
                resize(
                    image, images.shape[1:], interface.interpolation, squeezes=interface.squeezes
                )
                for image in batch
            ]
            images = np.concatenate([images, fitted])
    if interface.dtype != "uint8":
        images = scaled(images)
    return Probes(for_original=[images], for_export=for_export)


def _random_images(random: np.random.RandomState, count: int, shape: tuple[int, int, int]) -> Array:
    """Returns uint8 images of 3 × 3 blocks of colour, with some noise."""
    height, width, channels = shape
    rows = np.arange(height) * 3 // height
    columns = np.arange(width) * 3 // width
    blocks = random.rand(count, 3, 3, channels)[:, rows[:, None], columns]
    return (224 * blocks + 32 * random.rand(*blocks.shape)).astype(np.uint8)


def _random_input(random: np.random.RandomState, kind: InputType, words: Sequence[str]) -> Array:
    """Returns examples of one input. Strings are made of `words`, if there are any."""
    shape = (_EXAMPLES, *_with_free_sides(kind.shape))
    if kind.dtype == "string":
        choices = np.array([*words, _TEXTS[0]] if words else _TEXTS, object)
        texts = random.choice(choices, shape)
        texts[::3] += " " + random.choice(choices, texts[::3].shape)  # so that lengths differ
        return texts
    if kind.dtype == "uint8":
        bound = 256
    elif kind.dtype.startswith("float"):
        bound = 1
    else:  # these may be indices, of which 0 and 1 are the safest
        bound = 2
    return (bound * random.rand(*shape)).astype(kind.dtype)


def _with_free_sides(shape: Sequence[int | None]) -> list[int]:
    return [_FREE_SIDE if side is None else side for side in shape]


def _known_words(model: keras.Model) -> list[str]:
    """Returns some words of each vocabulary in the model, so that the check goes through them."""
    words = []
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.TextVectorization | keras.layers.StringLookup):
            words += [str(word) for word in layer.get_vocabulary()[-_WORDS_PER_VOCABULARY:]]
    return words


def join_outputs(batches: Iterable[Any]) -> list[Array]:
    """Returns one array for each output, with the rows of all the batches."""
    flat = [keras.tree.flatten(batch) for batch in batches]
    return [np.concatenate(parts) for parts in zip(*flat, strict=True)]


def checked_difference(
    actual: list[Array],
    expected: list[Array],
    *,
    model: keras.Model,
    destination: str | os.PathLike[str],
) -> float:
    """Returns the largest difference from the outputs of `model`, or refuses the export for it."""
    is_half = any(layer.compute_dtype in HALF_PRECISION for layer in all_layers(model))
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    largest = 0.0
    for output, original in zip(actual, expected, strict=True):
        difference = float(abs(output - original).max())
        allowed = tolerance * abs(original).max()
        if np.isnan(difference) or difference > allowed:
            raise ValueError(
                f"{destination} was not written. Its outputs differ from the original's by "
                f"{difference:.3g}, and {allowed:.3g} is allowed. Is the model random at "
                "inference, or does a column lie too far from 0 for float32?"
            )
        largest = max(largest, difference)
    return largest


def checked_int8_difference(
    actual: list[Array],
    expected: list[Array],
    *,
    are_real: bool,
    destination: str | os.PathLike[str],
) -> float:
    """Returns an int8 export's largest difference from the original, or refuses the export.

    Rounding moves single outputs far, near a boundary between classes. So the error is taken over
    all examples, and compared with what tells the examples apart. Those `are_real` if they are the
    user's.
    """
    tolerance = _INT8_TOLERANCE if are_real else _INT8_OFF_TOPIC_TOLERANCE
    largest = 0.0
    for output, original in zip(actual, expected, strict=True):
        error = _root_mean_square(output - original)
        spread = _root_mean_square(original - original.mean(axis=0))
        if np.isnan(error) or error > tolerance * spread:
            raise ValueError(
                f"{destination} was not written. In int8 its outputs are off by {error:.3g} on "
                f"average, where they differ by {spread:.3g} between examples, and "
                f"{tolerance:.0%} of that is allowed. Export it in float, or pass "
                "`examples` (--examples) that are as varied as its real inputs."
            )
        largest = max(largest, float(abs(output - original).max()))
    return largest


def _root_mean_square(x: Array) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype=np.float64))))
