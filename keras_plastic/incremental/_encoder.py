"""A classifier's encoder, with what the first `learn` settled about its inputs."""

import contextlib
import dataclasses
import hashlib
import math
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
from keras_plastic._keras.embedding import PRIOR_NAME, checked_inputs, embeddings
from keras_plastic._keras.inputs import Front, front_of
from keras_plastic._keras.internals import graph_calls
from keras_plastic._keras.models import input_dtype
from keras_plastic.data._account import Account
from keras_plastic.data._deep_pixels import PixelRange
from keras_plastic.data._images import extents
from keras_plastic.incremental import _columns, _photos
from keras_plastic.incremental._sums import MOST_FEATURES
from keras_plastic.layers.internal import intake_of, token_ids

_TEXTS_AT_ONCE, _SORTED_AT_ONCE, _ROWS_AT_ONCE = 64, 2048, 4096
_MOST_UNPOOLED, _MOST_POOLED = 16384, 4096


@dataclasses.dataclass(frozen=True)
class FrozenEncoder:
    """`fitted` returns a new one, so a `learn` that fails settles nothing.

    Attributes:
        model: None if rows are features already.
        shape: Of one input, once it is known.
        features: The width of an embedding; 0 until something is learned.
        checksum: Of the model's weights at that time.
        scales: Whether uint8 inputs are pixels. None, after rows of 0 and 1: only if they exceed 1.
        ranges_differ: Whether deep images were learned with more than one range of pixels.
        columns: The names of a table's columns, in the order of the features.
        label_column: The heading of the labels in the CSV files that were learned.
        input_range: How the encoder gets images: "unit" for pixels in [0, 1], "raw" for 0 to 255,
            "standardized" or "other" for arrays that are neither. None while that is not known.
    """

    model: keras.Model | None
    shape: Shape | None
    features: int = 0
    checksum: str = ""
    scales: bool | None = True
    pixels: PixelRange = dataclasses.field(default_factory=PixelRange)
    columns: list[str] | None = None
    label_column: str | None = None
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
        if len(inputs := getattr(encoder, "inputs", None) or []) > 1:
            raise ValueError(f"An encoder must have one input, and this has {len(inputs)}.")
        input_range = "unit" if intake_of(encoder) else None
        shape = tuple(inputs[0].shape[1:]) if inputs else None
        return cls(_without_its_classes(encoder), shape, input_range=input_range)

    @property
    def source(self) -> str | None:
        """The name of a pretrained encoder."""
        intake = self.model and intake_of(self.model)
        return intake.source if intake else None

    @property
    def is_table(self) -> bool:
        """Whether the features are the user's own columns."""
        return self.model is None or (self.takes_rows and not self.model.weights)

    @property
    def takes_text(self) -> bool:
        if self.model is None:
            return False
        intake = intake_of(self.model)
        return bool(intake and intake.tokenizer) or input_dtype(self.model) == "string"

    @property
    def takes_rows(self) -> bool:
        """Whether a CSV file holds its examples, and not the names of images."""
        return self.model is None or self.takes_text or len(self.shape or ()) == 1

    @property
    def noise(self) -> float:
        """A network rounds differently in batches of another size."""
        return 1e-5 if self.model is not None and self.model.weights else 0

    def checked(self, x: Any, split: str) -> Array:
        """An array or a data frame, as `embed` takes it."""
        if self.takes_text:
            return _columns.texts(_columns.chosen(x, self.columns, split, text=True), split)
        x = _columns.chosen(x, self.columns, split, text=False)
        _columns.refuse_text(x)
        if self.model is None:  # in float32, a timestamp's mean would swamp its spread
            rows: Array = _numbers(x)
            return rows.reshape(checked_inputs(rows, self.shape, split, any_range=True).shape)
        inputs = checked_inputs(x, self.shape, split, any_range=True)
        if "int" not in input_dtype(self.model):
            inputs = self._in_range(inputs, split)
        pixels = self.scales or (self.scales is None and inputs.max() > 1)
        return inputs.astype(np.float32) if inputs.dtype == np.uint8 and not pixels else inputs

    def _in_range(self, x: Array, split: str) -> Array:
        """Images in the range that the encoder takes, or as uint8, which `embed` brings there."""
        assert self.model
        is_uint8, is_unscaled = x.dtype == np.uint8, pixel_ranges.are_unscaled(x)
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
            raise pixel_ranges.unknown_range(
                x,
                split,
                f"the encoder {self.model.name!r} does not scale them",
                " If it was trained on such values, put `keras.layers.Rescaling(1)` before it.",
            )
        elif pixel_ranges.are_unit_pixels(x) and self._front(x).wants_raw:
            return pixel_ranges.in_raw_scale(x, split)
        return x

    def _range_for(self, first: Array) -> str | None:
        """What the first images settle. Rows of a table settle nothing."""
        if self.model is None or self.takes_text or "int" in input_dtype(self.model):
            return None
        is_pixels = pixel_ranges.are_unit_pixels(first) or pixel_ranges.are_unscaled(first)
        # A stored classifier goes on giving its encoder what it gave before.
        if is_pixels and not self.features and self._front(first).wants_raw:
            return "raw"
        if pixel_ranges.are_images(first) or (is_pixels and first.ndim > 2):
            return pixel_ranges.range_of(first)
        return "unit" if first.dtype == np.uint8 and self.scales else None

    def _front(self, x: Array) -> Front:
        assert self.model
        return Front() if self.model.name == PRIOR_NAME else front_of(self.model, x.shape[1:])

    def form(self, paths: Sequence[Path], given: Any, account: Account) -> _photos.Form:
        """What has been learned keeps its range of pixels, unless another is `given`."""
        pixels = (PixelRange(given) if given else self.pixels).decided(extents(paths), account)
        intake = self.model and intake_of(self.model)
        interpolation = intake.interpolation if intake else "bilinear"
        return _photos.Form(_photos.image_shape(self.shape), pixels, interpolation)

    def fitted(self, first: Array, *, pool: bool) -> Self:
        """After learning inputs like `first`. With `pool`, a huge feature map is pooled."""
        own = dataclasses.replace(self, input_range=self.input_range or self._range_for(first))
        if self.features:
            self.checked_weights()
            return own
        shape = self.shape if self.shape is not None else first.shape[1:]
        poolable = None if self.takes_text or not pool else self.model
        if poolable and (pooled := _pooled(poolable, first.shape[1:])):
            own, shape = dataclasses.replace(own, model=pooled), first.shape[1:]
        features, scales = (
            next(own.embed(first[:1])).shape[1],
            self.scales and _may_be_pixels(first),
        )
        if pool and _MOST_UNPOOLED < features <= MOST_FEATURES:
            warnings.warn(
                f"The encoder puts out {features:,} features, for which the exact head takes "
                f"{4 * features**2 / 1e9:.1f} GB, and three times that to solve. Pool them, or use "
                "`ExactHead(expansion=4096)`.",
                stacklevel=4,
            )
        own = dataclasses.replace(own, shape=shape, features=features, scales=scales)
        return dataclasses.replace(own, checksum=own.checked_weights())  # it may be built only now

    def embed(self, x: Array) -> Iterator[Array]:
        """Flat float32 embeddings, batch by batch."""
        for z in self._outputs(x):
            if self.features not in (0, z.shape[1]):  # it may take any size of image
                raise ValueError(
                    f"The head has {self.features} features, and inputs of shape {x.shape[1:]} "
                    f"give {z.shape[1]}."
                )
            yield z

    def _outputs(self, x: Array) -> Iterator[Array]:
        if self.model is None:
            yield from (part.reshape(len(part), -1) for part in _parts(x, _ROWS_AT_ONCE))
        elif x.dtype != object:
            input_range = self.input_range or (None if self.features else self._range_for(x))
            yield from embeddings(self.model, x, raw_pixels=input_range == "raw")
        else:
            for texts in _parts(x, _SORTED_AT_ONCE):
                order = np.argsort(list(map(len, texts)), kind="stable")  # for less padding
                parts = [self._of_texts(part) for part in _parts(texts[order], _TEXTS_AT_ONCE)]
                yield np.concatenate(parts)[np.argsort(order)]

    def _of_texts(self, texts: Array) -> Array:
        assert self.model
        if (intake := intake_of(self.model)) and intake.tokenizer:
            inputs = token_ids(intake.tokenizer, texts.tolist())
        else:
            inputs = keras.ops.convert_to_tensor(texts.reshape(-1, *self.shape or ()), "string")
        z: Array = keras.ops.convert_to_numpy(self.model(inputs, training=False))
        return z.astype(np.float32).reshape(len(texts), -1)

    def checked_weights(self) -> str:
        digest = hashlib.sha256()
        for weight in self.model.get_weights() if self.model else ():
            digest.update(weight.tobytes())
        if self.checksum not in ("", digest.hexdigest()):
            raise ValueError(
                "The encoder's weights have changed since the head learned from it. Restore "
                "them, or start a new classifier."
            )
        return digest.hexdigest()

    def has_encoder_of(self, other: "FrozenEncoder") -> bool:
        """Equal weights are not enough: two priors may differ only in their pooling."""
        if self.checked_weights() != other.checked_weights() or self.takes_text != other.takes_text:
            return False
        if self.takes_text:
            probe = np.array(["A text", "and Another one."], object)
        else:
            shape = [side or 64 for side in self.shape or ()]
            probe = generator(0, "probe").randint(0, 256, (2, *shape)).astype("uint8")
        own, theirs = (next(one._outputs(probe)) for one in (self, other))
        return theirs.shape == own.shape and np.allclose(theirs, own, rtol=1e-3, atol=1e-5)

    def symbols(self) -> tuple[str, Tensor, Tensor]:
        """(a name for layers, an input, its flat embedding)."""
        model = self.model or keras.Sequential(
            [keras.Input(self.shape), keras.layers.Identity(dtype="float32")], name="features"
        )
        inputs = keras.Input(self.shape, dtype=input_dtype(model))
        (z,) = keras.tree.flatten(model(inputs, training=False))
        flat = keras.layers.Reshape((self.features,), name=f"{model.name}_flat", dtype="float32")
        return model.name, inputs, flat(z)

    def header(self) -> dict[str, Any]:
        own: dict[str, Any] = {"input_shape": self.shape, "scales_uint8": self.scales}
        own |= {"pixel_range": dataclasses.asdict(self.pixels), "columns": self.columns}
        own |= {"ranges_differ": self.ranges_differ, "input_range": self.input_range}
        return own | {"label_column": self.label_column, "has_encoder": self.model is not None}

    @classmethod
    def restored(cls, model: keras.Model, header: dict[str, Any]) -> Self:
        """From the whole saved model."""
        own = cls(
            model.layers[1] if header["has_encoder"] else None,
            tuple(header["input_shape"]),
            model.layers[2].target_shape[0],
            scales=header["scales_uint8"],
            pixels=PixelRange(**header["pixel_range"]),
            columns=header["columns"],
            label_column=header["label_column"],
            ranges_differ=header["ranges_differ"],
            input_range=header["input_range"],
        )
        return dataclasses.replace(own, checksum=own.checked_weights())


def _without_its_classes(encoder: keras.Model) -> keras.Model:
    """A classifier's probabilities say little of other classes, so take what its head reads."""
    if not _ends_in_softmax(encoder):
        return encoder
    weighted = [call for call in graph_calls(encoder) or [] if getattr(call[0], "weights", None)]
    if not weighted or (len(weighted) == 1 and not isinstance(weighted[0][0], keras.Model)):
        raise ValueError(
            f"The encoder {encoder.name!r} ends in a softmax, whose probabilities make poor "
            "features. Pass the model below its last layer, or use `kp.add_classes`."
        )
    head, (features, *_), _ = weighted[-1]
    if isinstance(head, keras.Model):
        features = _without_its_classes(head)(features)
    return keras.Model(encoder.inputs[0], features, name=encoder.name)


def _ends_in_softmax(layer: Any) -> bool:
    if isinstance(layer, keras.Model):
        return any(map(_ends_in_softmax, layer.layers[-1:]))
    is_fused = getattr(layer, "activation", None) is keras.activations.softmax
    return is_fused or isinstance(layer, keras.layers.Softmax)


def _parts(x: Array, size: int) -> Iterator[Array]:
    return (x[start : start + size] for start in range(0, len(x), size))


def _numbers(x: Any) -> Any:
    """As floats that hold them exactly. What is no array of numbers is left for its error."""
    with contextlib.suppress(ValueError):
        if (given := np.asarray(x)).dtype.kind in "biuf":
            return given.astype(np.result_type(given, np.float32), copy=False)
    return np.asarray(finite_examples(x, "given"))


def _may_be_pixels(x: Array) -> bool | None:
    """Rows of numbers may be flattened images only if they are bytes, or fractions from 0 to 1."""
    if x.dtype in (np.uint8, object) or x.ndim > 2:
        return True
    return bool(x.min() >= 0 and x.max() <= 1) and (True if (x % 1).any() else None)


def _pooled(model: keras.Model, shape: Shape) -> keras.Model | None:
    """Averaged to the finest grid that leaves few enough features, unless it is small already."""
    if model.name == PRIOR_NAME or (
        not isinstance(model, keras.Sequential) and graph_calls(model) is None
    ):
        return None
    inputs = keras.Input(shape, dtype=input_dtype(model))
    z, *others = keras.tree.flatten(model(inputs, training=False))
    if (
        not others
        and isinstance(model.layers[-1], keras.layers.Flatten)
        and z.shape[1] > _MOST_UNPOOLED
    ):
        *_, (_, (before,), _) = graph_calls(model) or []
        z = keras.Model(model.inputs[0], before)(inputs, training=False)
    *sides, channels = z.shape[1:] or (1,)
    if len(sides) not in (1, 2) or None in z.shape[1:] or math.prod(z.shape[1:]) <= _MOST_UNPOOLED:
        return None
    cells = max(1, int((_MOST_POOLED // channels) ** (1 / len(sides))))
    kind = keras.layers.AveragePooling2D if len(sides) == 2 else keras.layers.AveragePooling1D
    pooled = kind([math.ceil(side / cells) for side in sides], padding="same")(z)
    warnings.warn(
        f"The encoder puts out a map of {z.shape[1:]}, for which the exact head would take "
        f"{4 * math.prod(z.shape[1:]) ** 2 / 1e9:.1f} GB. It is averaged to {pooled.shape[1:]}.",
        stacklevel=5,
    )
    return keras.Model(inputs, pooled, name=f"{model.name}_pooled")
