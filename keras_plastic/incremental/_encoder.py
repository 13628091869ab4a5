"""A classifier's encoder, with what the first `learn` settled about its inputs."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_plastic._base import checks, pixel_ranges
from keras_plastic._base.example_arrays import finite_examples
from keras_plastic._base.seeds import generator
from keras_plastic._base.types import Array, Shape, Tensor
from keras_plastic._keras.checksums import weights_checksum
from keras_plastic._keras.embedding import (
    PRIOR_NAME,
    checked_inputs,
    embeddings,
    has_kept_program,
    text_embeddings,
)
from keras_plastic._keras.inference import call_eagerly, lock_of
from keras_plastic._keras.inputs import InputProfile, input_profile
from keras_plastic._keras.models import input_dtype
from keras_plastic.data import Account
from keras_plastic.data.internal import ImageForm, PixelRange, Schema, encodable, extents, listed
from keras_plastic.incremental._encoder_models import MOST_UNPOOLED, pooled, without_its_classes
from keras_plastic.incremental._image_arrays import checked_images, resized_parts
from keras_plastic.incremental._sums import MOST_FEATURES
from keras_plastic.layers.internal import Intake, intake_of, pad_id_and_max_length, token_ids

_TEXTS_AT_ONCE = 64
_SORTED_AT_ONCE = 2048
_ROWS_AT_ONCE = 1024
_PROBE_SIDE = 64
_PROBE_TEXTS = ("A text", "and Another one: déjà vu, 你好.")
_LONG_PROBE_TEXT = " ".join(str(number) for number in range(600))
"""It shows where a pretrained encoder cuts a text."""


@dataclasses.dataclass(frozen=True)
class FrozenEncoder:
    """An encoder, and the input format that it was first used with. Changes return a new one.

    Without a model, a table's schema takes its place, and makes the features.

    Attributes:
        model: None if rows are features already.
        shape: Of one input, once it is known.
        features: The width of an embedding; 0 until something is learned.
        checksum: Of the model's weights at that time.
        scales: Whether uint8 inputs are pixels. None, after rows of 0 and 1: only if they exceed 1.
        ranges_differ: Whether deep images were learned with more than one range of pixels.
        schema: The columns of the tables that were learned.
        input_range: How the encoder gets images: "unit" for pixels in [0, 1], "raw" for 0 to 255,
            "standardized" or "other" for arrays that are neither. None while that is not known.
    """

    model: keras.Model | None
    shape: Shape | None
    features: int = 0
    checksum: str = ""
    scales: bool | None = True
    pixels: PixelRange = dataclasses.field(default_factory=PixelRange)
    schema: Schema | None = None
    ranges_differ: bool = False
    input_range: str | None = None

    @classmethod
    def of(cls, encoder: object) -> Self:
        if encoder is None:
            return cls(None, None, scales=False)
        if not isinstance(encoder, keras.Model):
            raise TypeError(
                "`encoder` must be a Keras model, such as `kp.zoo.encoder(name)` or "
                "`kp.zoo.deep_prior(name)`, or None for rows of features. "
                f"Received: encoder={checks.shown(encoder)}"
            )
        inputs = getattr(encoder, "inputs", None) or []
        if len(inputs) > 1:
            raise ValueError(f"An encoder must have one input, and this has {len(inputs)}.")
        input_range = "unit" if intake_of(encoder) else None
        shape = tuple(inputs[0].shape[1:]) if inputs else None
        return cls(without_its_classes(encoder), shape, input_range=input_range)

    @functools.cached_property
    def intake(self) -> Intake | None:
        """What a pretrained encoder records: its name, revision, digest and kind of input."""
        return intake_of(self.model) if self.model else None

    @property
    def source(self) -> str | None:
        """The name of a pretrained encoder."""
        return self.intake.source if self.intake else None

    @property
    def is_table(self) -> bool:
        """Whether the features are the user's own columns."""
        return self.model is None or (self.takes_rows and not self.model.weights)

    @property
    def takes_text(self) -> bool:
        if self.model is None:
            return False
        return bool(self.intake and self.intake.tokenizer) or input_dtype(self.model) == "string"

    @property
    def _resizes_arrays(self) -> bool:
        """Whether it is a pretrained encoder of images, which says how they are to be resized."""
        match self.shape:
            case (int(), int(), 3):
                return self.intake is not None
        return False

    @property
    def takes_rows(self) -> bool:
        """Whether a table holds its examples, and not the names of images."""
        return self.model is None or self.takes_text or len(self.shape or ()) == 1

    @property
    def codes_rows(self) -> bool:
        """Whether its schema, and no model, makes the features."""
        return self.model is None and self.schema is not None

    @property
    def model_input_shape(self) -> Shape | None:
        """Of a saved or exported Keras model, which for a table takes the coded features."""
        return (self.features,) if self.codes_rows else self.shape

    @property
    def noise(self) -> float:
        """The share by which an embedding may differ next time.

        A network rounds differently in batches of another size.
        """
        return 1e-5 if self.model is not None and self.model.weights else 0

    def checked(self, x: Any, split: str) -> Array:
        """Returns an array or texts as `embed` takes them. `split` names them in errors."""
        if self.takes_text:
            return _texts(x, split)
        _refuse_text(x)
        if self.schema and not self.schema.has_only_numbers:
            raise ValueError(
                f"This classifier takes a table with the columns {listed(self.schema.names)}. "
                "Pass a data frame, dicts or a file, and not an array."
            )
        if self.model is None:  # in float32, a timestamp's mean would swamp its spread
            rows: Array = _as_exact_floats(x)
            return rows.reshape(checked_inputs(rows, self.shape, split, any_range=True).shape)
        if self._resizes_arrays:
            return checked_images(x, split)
        inputs = checked_inputs(x, self.shape, split, any_range=True)
        if "int" not in input_dtype(self.model):
            inputs = self._in_range(inputs, split)
        pixels = self.scales or (self.scales is None and inputs.max() > 1)
        return inputs.astype(np.float32) if inputs.dtype == np.uint8 and not pixels else inputs

    def _in_range(self, x: Array, split: str) -> Array:
        """Returns images in the encoder's range, or as uint8, which `embed` brings there."""
        assert self.model
        is_uint8 = x.dtype == np.uint8
        is_unscaled = pixel_ranges.are_unscaled(x)
        if not (pixel_ranges.are_images(x) or is_unscaled or is_uint8):
            return x
        if self.input_range == "unit":
            return pixel_ranges.in_unit_scale(x, split)
        if self.input_range == "raw":
            return pixel_ranges.in_raw_scale(x, split)
        if self.input_range:
            if is_uint8 or (is_unscaled and self.input_range == "standardized"):
                raise ValueError(
                    "This classifier has learned arrays that were no pixels, so it cannot tell how "
                    f"to scale these. Prepare the {split} images as those were prepared."
                )
        elif self.features:  # rows of a table, or a stored classifier whose file does not say
            if x.ndim > 2 and (is_uint8 or is_unscaled) and self._front(x).wants_raw == is_uint8:
                warnings.warn(
                    "This classifier did not record the range of the images that it learned. Its "
                    "answers are right only if they had the type and range of these, "
                    f"{x.dtype} up to {x.max():g}.",
                    stacklevel=5,
                )
        elif is_unscaled and self.model.name == PRIOR_NAME:
            return pixel_ranges.in_unit_scale(x, split)
        elif is_unscaled and not self.is_table and self._front(x).leaves_large:
            raise pixel_ranges.unknown_range_error(
                x,
                split,
                f"the encoder {self.model.name!r} does not scale them",
                " If it was trained on such values, put `keras.layers.Rescaling(1)` before it.",
            )
        elif pixel_ranges.are_unit_pixels(x) and self._front(x).wants_raw:
            return pixel_ranges.in_raw_scale(x, split)
        return x

    def _range_for(self, first: Array) -> str | None:
        """Returns the `input_range` that the first images settle.

        Rows of a table settle nothing.
        """
        if self.model is None or self.takes_text or "int" in input_dtype(self.model):
            return None
        is_pixels = pixel_ranges.are_unit_pixels(first) or pixel_ranges.are_unscaled(first)
        # A stored classifier goes on giving its encoder what it gave before.
        if is_pixels and not self.features and self._front(first).wants_raw:
            return "raw"
        if pixel_ranges.are_images(first) or (is_pixels and first.ndim > 2):
            return pixel_ranges.range_of(first)
        return "unit" if first.dtype == np.uint8 and self.scales else None

    def _front(self, x: Array) -> InputProfile:
        assert self.model
        if self.model.name == PRIOR_NAME:
            return InputProfile()
        with lock_of(self.model):
            return input_profile(self.model, x.shape[1:])

    def image_form(self, paths: Sequence[Path], pixel_range: Any, account: Account) -> ImageForm:
        """Returns what to decode files to.

        The learned range of pixels holds unless one is given.
        """
        pixels = PixelRange(pixel_range) if pixel_range else self.pixels
        return self._form(pixels.decided(extents(paths), account))

    def _form(self, pixels: PixelRange) -> ImageForm:
        return ImageForm(
            shape=_image_shape(self.shape),
            pixels=pixels,
            interpolation=self.intake.interpolation if self.intake else "bilinear",
            squeezes=self.intake is not None and self.intake.squeezes,
        )

    def with_pixels(self, pixels: PixelRange, had_photos: bool) -> Self:
        """Returns the encoder after it has learned image files with this range of pixels."""
        differ = self.ranges_differ or (had_photos and pixels != self.pixels)
        return dataclasses.replace(self, pixels=pixels, ranges_differ=differ)

    def with_schema(self, schema: Schema) -> Self:
        features = len(schema.features) if self.model is None and self.features else self.features
        return dataclasses.replace(self, schema=schema, features=features)

    def fitted(self, first: Array, *, pool: bool) -> Self:
        """Returns the encoder after learning inputs like `first`.

        It may `pool` a huge feature map.
        """
        encoder = dataclasses.replace(self, input_range=self.input_range or self._range_for(first))
        if self.features:
            self.checked_weights()
            return encoder
        shape = first.shape[1:] if self.shape is None else self.shape
        if pool and self.model and not (self.takes_text or self._resizes_arrays):
            with lock_of(self.model):
                smaller = pooled(self.model, first.shape[1:])
            if smaller:
                encoder = dataclasses.replace(encoder, model=smaller)
                shape = first.shape[1:]
        features = next(encoder.embed(first[:1])).shape[1]
        if pool and MOST_UNPOOLED < features <= MOST_FEATURES:
            warnings.warn(
                f"The encoder puts out {features:,} features, for which the exact head takes "
                f"{4 * features**2 / 1e9:.1f} GB, and three times that to solve. Pool them, or use "
                "`ExactHead(expansion=4096)`.",
                stacklevel=4,
            )
        return dataclasses.replace(
            encoder,
            shape=shape,
            features=features,
            scales=_may_be_pixels(first) if self.scales else self.scales,
            checksum=encoder.checked_weights(),  # the model may have been built only now
        )

    def embed(self, x: Array) -> Iterator[Array]:
        """Yields flat embeddings, batch by batch."""
        for z in self._outputs(x):
            if self.features not in (0, z.shape[1]):  # it may take any size of image
                raise ValueError(
                    f"The head has {self.features} features, and inputs of shape {x.shape[1:]} "
                    f"give {z.shape[1]}."
                )
            yield z

    def _outputs(self, x: Array) -> Iterator[Array]:
        if self.model is None:
            for part in _parts(x.reshape(len(x), -1), _ROWS_AT_ONCE):
                yield self.schema.encode(part) if self.schema else part
        elif x.dtype == object:
            yield from map(self._of_texts, _parts(x, _SORTED_AT_ONCE))
        elif self._resizes_arrays:
            for images in resized_parts(x, self._form(self.pixels)):
                yield from embeddings(self.model, images)
        else:
            input_range = self.input_range or (None if self.features else self._range_for(x))
            yield from embeddings(self.model, x, raw_pixels=input_range == "raw")

    def _of_texts(self, texts: Array) -> Array:
        assert self.model
        tokenizer = self.intake.tokenizer if self.intake else None
        if tokenizer and has_kept_program(self.model):
            pad_id, longest = pad_id_and_max_length(tokenizer)
            ids = token_ids(tokenizer, texts.tolist())
            return text_embeddings(self.model, ids, pad_id=pad_id, longest=longest)
        order = np.argsort(list(map(len, texts)), kind="stable")  # for less padding
        parts = []
        for part in _parts(texts[order], _TEXTS_AT_ONCE):
            if tokenizer:
                inputs = token_ids(tokenizer, part.tolist())
            else:
                inputs = keras.ops.convert_to_tensor(part.reshape(-1, *self.shape or ()), "string")
            z = keras.ops.convert_to_numpy(call_eagerly(self.model, inputs))
            parts.append(z.astype(np.float32).reshape(len(part), -1))
        return np.concatenate(parts)[np.argsort(order)]

    def checked_weights(self) -> str:
        """Returns the checksum of the model's weights, which must not have changed."""
        checksum = weights_checksum(self.model)
        if self.checksum not in ("", checksum):
            raise ValueError(
                "The encoder's weights have changed since the head learned from it. Restore "
                "them, or start a new classifier."
            )
        return checksum

    def has_encoder_of(self, other: "FrozenEncoder") -> bool:
        """Whether both make the same features.

        Equal weights are not enough: two priors may differ only in their pooling.
        """
        if not self._has_weights_of(other) or self.takes_text != other.takes_text:
            return False
        if self.model is None and other.model is None:
            return True
        if self.takes_text:
            long_texts = [_LONG_PROBE_TEXT] if self.intake and other.intake else []
            probe = np.array([*_PROBE_TEXTS, *long_texts], object)
        else:
            shape = [side or _PROBE_SIDE for side in self.shape or ()]
            if self._resizes_arrays and other._resizes_arrays:  # an oblong shows how they resize
                shape = [_PROBE_SIDE, 2 * _PROBE_SIDE, 3]
            probe = generator(0, "probe").randint(0, 256, (2, *shape)).astype("uint8")
        ours = next(self._outputs(probe))
        theirs = next(other._outputs(probe))
        if theirs.shape != ours.shape:
            return False
        return np.allclose(theirs, ours, rtol=1e-3, atol=1e-5 * max(1, np.abs(ours).max()))

    def _has_weights_of(self, other: "FrozenEncoder") -> bool:
        have_one_checksum = self.checked_weights() == other.checked_weights()
        if not (self.intake and other.intake):
            return have_one_checksum
        if bool(self.intake.digest) != bool(other.intake.digest):
            # One stored without a digest has its weights in other layers, so only a probe can tell.
            return True
        return have_one_checksum and self.intake.digest == other.intake.digest

    def symbols(self) -> tuple[str, Tensor, Tensor]:
        """Returns a name for new layers, a Keras input, and its flat embedding."""
        shape = self.model_input_shape
        model = self.model or keras.Sequential(
            [keras.Input(shape), keras.layers.Identity(dtype="float32")], name="features"
        )
        inputs = keras.Input(shape, dtype=input_dtype(model))
        (z,) = keras.tree.flatten(call_eagerly(model, inputs))
        flat = keras.layers.Reshape((self.features,), name=f"{model.name}_flat", dtype="float32")
        return model.name, inputs, flat(z)

    def header(self) -> dict[str, Any]:
        return {
            "has_encoder": self.model is not None,
            "input_shape": self.shape,
            "scales_uint8": self.scales,
            "input_range": self.input_range,
            "pixel_range": dataclasses.asdict(self.pixels),
            "ranges_differ": self.ranges_differ,
            "schema": self.schema.as_json() if self.schema else None,
        }

    @classmethod
    def restored(cls, model: keras.Model, header: dict[str, Any]) -> Self:
        """From the whole saved model, whose layers begin as `symbols` made them."""
        _, encoder_model, flat, *_ = model.layers
        encoder = cls(
            model=encoder_model if header["has_encoder"] else None,
            shape=tuple(header["input_shape"]),
            features=flat.target_shape[0],
            scales=header["scales_uint8"],
            pixels=PixelRange(**header["pixel_range"]),
            schema=Schema.from_json(header["schema"]) if header["schema"] else None,
            ranges_differ=header["ranges_differ"],
            input_range=header["input_range"],
        )
        return dataclasses.replace(encoder, checksum=encoder.checked_weights())


def _parts(x: Array, size: int) -> Iterator[Array]:
    return (x[start : start + size] for start in range(0, len(x), size))


def _as_exact_floats(x: Any) -> Any:
    """Returns floats wide enough to hold `x` exactly.

    What is no array of numbers gets its error.
    """
    with contextlib.suppress(ValueError):
        array = np.asarray(x)
        if array.dtype.kind in "biuf":
            return array.astype(np.result_type(array, np.float32), copy=False)
    return np.asarray(finite_examples(x, "given"))


def _may_be_pixels(x: Array) -> bool | None:
    """Rows of numbers may be flattened images only if they are bytes, or fractions from 0 to 1.

    Returns None for rows of only 0 and 1, which may be either.
    """
    if x.dtype in (np.uint8, object) or x.ndim > 2:
        return True
    if x.min() < 0 or x.max() > 1:
        return False
    return True if (x % 1).any() else None


def _texts(x: Any, split: str) -> Array:
    """Returns a vector of Python's strings. One string is one example."""
    texts = np.array([x] if isinstance(x, str | bytes) else x, object)
    if texts.ndim == 2 and texts.shape[1] == 1:
        texts = texts[:, 0]
    if texts.ndim != 1 or not len(texts):
        raise ValueError(
            f"This encoder takes a list of texts, or one column of them. Received {split} inputs "
            f"of shape {texts.shape}."
        )
    for row, text in enumerate(texts):
        if not isinstance(text, str | bytes):
            raise ValueError(
                f"This encoder takes text. Example {row} of the {split} inputs is "
                f"{checks.shown(text)}."
            )
        texts[row] = text.decode() if isinstance(text, bytes) else encodable(text)
    return texts


def _refuse_text(x: object) -> None:
    first = x if isinstance(x, str) or not np.iterable(x) else next(iter(x), None)
    if isinstance(first, str | bytes):
        raise ValueError(
            f"The inputs must be numbers, and the first is {checks.shown(first)}. Text needs an "
            "encoder such as `kp.zoo.encoder('sentence-transformers/all-MiniLM-L6-v2')`."
        )


def _image_shape(shape: Shape | None) -> tuple[int, int, int]:
    """Returns what image files are resized to, for an encoder that takes `shape`."""
    match shape:
        case (int(height), int(width), 1 | 3 as channels):
            return height, width, channels
        case None | (_, _, 1 | 3 | None):
            raise ValueError(
                "This encoder does not say what size of image it takes. Give it one: "
                "`keras.Sequential([keras.Input((224, 224, 3)), encoder])`."
            )
    raise ValueError(
        f"Image files need an encoder that takes (height, width, 1 or 3), and this takes {shape}."
    )
