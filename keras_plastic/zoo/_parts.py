"""The layers from which every model of the zoo is put together."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed
from keras_plastic._base.types import Tensor
from keras_plastic._keras.compiling import ZooModel, compile_on_logits
from keras_plastic._keras.devices import onednn_miscomputes
from keras_plastic._keras.parameters import parameters
from keras_plastic.layers import BalancedFourier, LinearizedLayerNormalization
from keras_plastic.layers.internal import (
    CappedFourierActivation,
    activation_names,
    named_activation,
    outputs_per_unit,
)
from keras_plastic.regularizers import attach
from keras_plastic.zoo._whitening import whitened

Activation: TypeAlias = str | keras.Layer
Regularizers: TypeAlias = keras.Regularizer | Sequence[keras.Regularizer] | None

_COSINE_SCALE = 10.0
_NORMALIZATIONS: dict[str, Callable[..., keras.Layer]] = {
    # Keras's default momentum, 0.99, lags behind a task that lasts a few hundred steps.
    "batch": functools.partial(keras.layers.BatchNormalization, momentum=0.9, epsilon=1e-5),
    "layer": functools.partial(keras.layers.LayerNormalization, epsilon=1e-5),
    "linearized_layer": functools.partial(LinearizedLayerNormalization, epsilon=1e-5),
}


class Parts:
    """Makes the layers of one model, with its choice of activation, normalization and seed.

    The methods that take `x` apply a new layer to that symbolic tensor. `first=True` marks the
    model's first hidden layer, which "shallow_fourier" treats differently from the others.
    """

    def __init__(self, activation: Activation, normalization: str | None, seed: int | None) -> None:
        if not isinstance(activation, keras.Layer):
            checks.choice("activation", activation, ["shallow_fourier", *activation_names()])
        self._activation = activation
        self._normalization = None
        if normalization is not None:
            checks.choice("normalization", normalization, [*_NORMALIZATIONS, "none"])
            self._normalization = _NORMALIZATIONS.get(normalization)
        self._seed = None if seed is None else checks.integer("seed", seed, minimum=0)

    def _new_activation(self, name: str, *, first: bool = False) -> keras.Layer:
        activation = self._activation
        if activation == "shallow_fourier":
            activation = "fourier" if first else "relu"
        if isinstance(activation, str):
            layer = named_activation(activation, name=name)
            if "seed" not in layer.get_config():
                return layer
            activation = layer
        config = {**activation.get_config(), "name": name}
        config.pop("dtype", None)  # so that the copy follows the model's dtype policy
        if "seed" in config:  # or all layers would draw the same numbers
            config["seed"] = self.seed_for(name, "dropout")
        return type(activation).from_config(config)

    def concatenates(self, *, first: bool = False) -> bool:
        """Returns whether the activation has two outputs per unit, as Fourier and CReLU have."""
        return outputs_per_unit(self._new_activation("probe", first=first)) == 2

    def units(self, width: int, *, first: bool = False) -> int:
        """Returns how many pre-activations give `width` outputs."""
        if not self.concatenates(first=first):
            return width
        if width % 2:
            raise ValueError(
                "A concatenating activation has two outputs per unit, so the width must be even. "
                f"Received: width={width}"
            )
        return width // 2

    def activate(self, x: Tensor, name: str, *, first: bool = False) -> Tensor:
        return self._new_activation(f"{name}_activation", first=first)(x)

    def normalize(self, x: Tensor, name: str) -> Tensor:
        if self._normalization is None:
            return x
        # For these, a learned scale would be a frequency that can grow.
        is_balanced = isinstance(self._new_activation("probe"), BalancedFourier)
        return self._normalization(name=f"{name}_norm", scale=not is_balanced)(x)

    def seed_for(self, name: str, purpose: str = "weights") -> int | None:
        """Returns a layer's seed. It goes by name, so variants share weights whose shapes agree."""
        return None if self._seed is None else derive_seed(self._seed, purpose, name)

    def _initializer(self, name: str) -> keras.Initializer:
        return keras.initializers.GlorotUniform(self.seed_for(name))

    def _kernel_constraint(self, rank: int) -> keras.constraints.Constraint | None:
        """Returns the cap that the activation puts on every hidden kernel, or None."""
        activation = self._new_activation("probe")
        if isinstance(activation, CappedFourierActivation):
            return activation.constraint(rank)
        return None

    def self_attention(self, x: Tensor, heads: int, name: str) -> Tensor:
        # Glorot's bound for a square matrix. Keras would take the fans from three axes.
        bound = (3 / x.shape[-1]) ** 0.5
        layer = keras.layers.MultiHeadAttention(
            num_heads=heads,
            key_dim=x.shape[-1] // heads,
            kernel_initializer=keras.initializers.RandomUniform(-bound, bound),
            name=name,
        )
        attended = layer(x, x)
        # Given one seeded initializer, Keras would start query, key and value equal.
        for parameter in parameters(layer):
            if parameter.role == "kernel":
                fresh = self._initializer(f"{name}_{parameter.layer.name}")(parameter.matrix_shape)
                parameter.variable.assign(keras.ops.reshape(fresh, parameter.variable.shape))
        return attended

    def dense(self, x: Tensor, units: int, name: str) -> Tensor:
        return keras.layers.Dense(
            units,
            kernel_initializer=self._initializer(name),
            kernel_constraint=self._kernel_constraint(rank=2),
            name=name,
        )(x)

    def conv(self, x: Tensor, filters: int, *, size: int, stride: int = 1, name: str) -> Tensor:
        """Applies a padded convolution, which has a bias only in a model without normalization."""
        if onednn_miscomputes((size, size), (stride, stride), x.shape[-1]):
            # Subsampling first gives the same function, and avoids the fault.
            x = _max_pool(x, size=1, stride=stride, name=f"{name}_pool")
            stride = 1
        return keras.layers.Conv2D(
            filters,
            kernel_size=size,
            strides=stride,
            padding="same",
            data_format="channels_last",
            use_bias=self._normalization is None,
            kernel_initializer=self._initializer(name),
            kernel_constraint=self._kernel_constraint(rank=4),
            name=name,
        )(x)

    def normalized_conv(
        self, x: Tensor, filters: int, *, size: int, stride: int = 1, name: str
    ) -> Tensor:
        return self.normalize(self.conv(x, filters, size=size, stride=stride, name=name), name)

    def first_conv(
        self, x: Tensor, filters: int, *, stride: int, downsampling: str, name: str
    ) -> Tensor:
        """Applies the normalized 3×3 convolution that starts a block, and may shrink its maps."""
        checks.choice("downsampling", downsampling, ["stride", "pool"])
        if downsampling == "stride" or stride == 1:
            return self.normalized_conv(x, filters, size=3, stride=stride, name=name)
        z = self.conv(x, filters, size=3, name=name)
        return self.normalize(_max_pool(z, size=stride, stride=stride, name=f"{name}_pool"), name)

    def stem(self, x: Tensor, width: int, stem: str) -> Tensor:
        """Applies the first convolution that trains, up to its pre-activation."""
        checks.choice("stem", stem, ["small", "imagenet", "prior"])
        filters = self.units(width, first=True)
        if stem == "imagenet":
            return self.conv(x, filters, size=7, stride=2, name="stem")
        if stem == "prior":
            z = self.conv(whitened(x), filters, size=3, name="stem")
            return _max_pool(z, size=2, stride=2, name="stem_pool")
        return self.conv(x, filters, size=3, name="stem")

    def stem_pool(self, x: Tensor) -> Tensor:
        return _max_pool(x, size=3, stride=2, name="stem_pool")

    def dropout(self, x: Tensor, rate: float, name: str) -> Tensor:
        seed = self.seed_for(name, "dropout")
        return keras.layers.Dropout(rate, seed=seed, name=f"{name}_dropout")(x) if rate else x

    def classifier(
        self,
        inputs: Tensor,
        x: Tensor,
        *,
        num_classes: int,
        head: str,
        regularizer: Regularizers,
        name: str,
    ) -> keras.Model:
        """Returns the whole model: `x`, pooled if it is a feature map, and a head of logits."""
        if len(x.shape) == 4:
            x = keras.layers.GlobalAveragePooling2D("channels_last", name="pool")(x)
        dtype = keras.config.dtype_policy().variable_dtype  # full precision, under a mixed policy
        is_cosine = checks.choice("head", head, ["linear", "cosine"]) == "cosine"
        if is_cosine:
            x = keras.layers.UnitNormalization(dtype=dtype, name="head_norm")(x)
            x = keras.layers.Rescaling(_COSINE_SCALE, dtype=dtype, name="head_scale")(x)
        dense = keras.layers.Dense(
            checks.integer("num_classes", num_classes),
            use_bias=not is_cosine,
            kernel_initializer=self._initializer("head"),
            kernel_constraint=keras.constraints.UnitNorm() if is_cosine else None,
            dtype=dtype,
            name="head",
        )
        model = compile_on_logits(ZooModel(inputs, dense(x), name=name))
        if is_cosine:  # Keras applies a constraint only after an update
            dense.kernel.assign(dense.kernel_constraint(dense.kernel))
        return model if regularizer is None else attach(model, regularizer)


def for_convolutions(activation: Activation, normalization: str | None) -> Activation:
    """Returns the activation for a ResNet, in which batch norm can hold a frequency still."""
    if activation in ("running_fourier", "stable_fourier") and normalization == "batch":
        return BalancedFourier()
    return activation


def _max_pool(x: Tensor, *, size: int, stride: int, name: str) -> Tensor:
    return keras.layers.MaxPooling2D(
        pool_size=size, strides=stride, padding="same", data_format="channels_last", name=name
    )(x)


def any_input(input_shape: Sequence[int]) -> Tensor:
    """Returns a model's input for examples of any fixed shape."""
    if not isinstance(input_shape, list | tuple) or not input_shape:
        raise ValueError(
            "`input_shape` must be a tuple such as (28, 28, 1). "
            f"Received: input_shape={checks.shown(input_shape)}"
        )
    sizes = [checks.integer(f"input_shape[{i}]", size) for i, size in enumerate(input_shape)]
    return keras.Input(tuple(sizes), name="input")


def image_input(input_shape: Sequence[int | None]) -> Tensor:
    """Returns a model's input for images."""
    check_image_shape(input_shape)
    return keras.Input(tuple(input_shape), name="input")


def check_image_shape(input_shape: Sequence[int | None]) -> None:
    """Refuses anything but (height, width, channels), of which the first two may be None."""
    if not isinstance(input_shape, list | tuple) or len(input_shape) != 3:
        raise ValueError(
            "`input_shape` must be (height, width, channels), such as (28, 28, 1). "
            f"Received: input_shape={checks.shown(input_shape)}"
        )
    for axis, size in enumerate(input_shape):
        if size is not None or axis == 2:
            checks.integer(f"input_shape[{axis}]", size)
    first, *rest = input_shape
    looks_channels_first = first in (1, 3) and all(size is not None and size > 4 for size in rest)
    if looks_channels_first:
        raise ValueError(
            f"The channels must come last, as in {(*rest, first)}. Received: {input_shape=}"
        )
