"""Random numbers for the compiled step."""

import math
import warnings
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import initializers, ops

from keras_plastic._base.seeds import derive_seed
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import fans
from keras_plastic._keras.parameters import Parameter

_TRUNCATED_SPREAD = 0.87962566103423978  # of a unit normal that is cut off at ±2
_FRACTION_BITS = 23  # of a float32


class Noise:
    """A source of new random values on every call. A method gets its own as `setup.noise`.

    The values are a hash of the seed, the number of the draw and the position, in integer
    arithmetic. Unlike those of `keras.random` they are the same on every backend and plan.
    """

    def __init__(self, seed: int) -> None:
        # A variable that never changes. As a constant it would give each seed its own program.
        keys = np.array([derive_seed(seed, "noise", i) for i in range(2)])
        self.keys = keras.Variable(keys, dtype="int", trainable=False)
        self._draws = keras.Variable(0, dtype="int", trainable=False)
        self._seeds = keras.random.SeedGenerator(seed)
        self.variables = {"draws": self._draws, "seeds": self._seeds.state}

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Return float32 values that lie strictly between 0 and 1."""
        draw = ops.cast(self._draws.value, "uint32")
        self._draws.assign(self._draws + 1)
        keys = [ops.cast(key, "uint32") for key in ops.unstack(self.keys.value)]  # as a GPU can
        offset, mask = (_mix(ops.bitwise_xor(_mix(draw), key)) for key in keys)
        positions = ops.cast(ops.arange(math.prod(shape), dtype="int32"), "uint32")
        bits = _mix(ops.bitwise_xor(_mix(positions + offset), mask))
        top_bits = ops.bitwise_right_shift(bits, _word(32 - _FRACTION_BITS))
        whole_numbers = ops.cast(ops.cast(top_bits, "int32"), "float32")
        return ops.reshape((whole_numbers + 0.5) * 2.0**-_FRACTION_BITS, tuple(shape))

    def normal(self, shape: Sequence[int]) -> Tensor:
        """Return float32 values with mean 0 and variance 1."""
        return self._normal(shape, math.inf)

    def _normal(self, shape: Sequence[int], limit: float) -> Tensor:
        """Return normal values that are cut off at ±`limit`."""
        mass = math.erf(limit / math.sqrt(2))
        return math.sqrt(2) * ops.erfinv((2 * self.uniform(shape) - 1) * mass)

    def initializer(self, parameter: Parameter) -> Callable[[], Tensor]:
        """Return a function that draws fresh values for `parameter`. Ask for it in `build`.

        The layer's own initializer cannot do that: it returns the same values on every call.
        """
        variable = parameter.variable
        source = parameter.initializer
        shape = tuple(variable.shape)
        if not isinstance(source, keras.Initializer):
            warnings.warn(
                f"The layer of {variable.path!r} keeps no initializer for it, so fresh values are "
                "drawn from a normal distribution with its present mean and spread.",
                stacklevel=2,
            )
            value = ops.convert_to_numpy(variable)
            source = initializers.RandomNormal(float(value.mean()), float(value.std()))
        draw = self._sampler(source, shape)
        return lambda: ops.cast(draw(), variable.dtype)

    def _sampler(self, source: keras.Initializer, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        """Return a function that draws float32 values from the distribution of `source`."""
        source = _for_shape(source, shape)
        if isinstance(source, initializers.RandomUniform):
            return lambda: source.minval + (source.maxval - source.minval) * self.uniform(shape)
        if isinstance(source, initializers.RandomNormal | initializers.TruncatedNormal):
            limit = 2 if isinstance(source, initializers.TruncatedNormal) else math.inf
            return lambda: source.mean + source.stddev * self._normal(shape, limit)
        config = source.get_config()
        if "seed" in config:  # orthogonal, or the user's own
            source = type(source).from_config({**config, "seed": self._seeds})
        return lambda: source(shape, dtype="float32")


def _for_shape(source: keras.Initializer, shape: tuple[int, ...]) -> keras.Initializer:
    """Return a variance-scaling initializer as the plain distribution that it is for `shape`."""
    if not isinstance(source, initializers.VarianceScaling):
        return source
    fan_in, fan_out = fans(source, shape)
    fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[source.mode]
    spread = math.sqrt(source.scale / max(1, fan))
    if source.distribution == "uniform":
        limit = 3**0.5 * spread
        return initializers.RandomUniform(minval=-limit, maxval=limit, seed=0)
    if source.distribution == "truncated_normal":
        return initializers.TruncatedNormal(mean=0, stddev=spread / _TRUNCATED_SPREAD, seed=0)
    return initializers.RandomNormal(mean=0, stddev=spread, seed=0)


def spread_of(parameter: Parameter) -> float:
    """Return the standard deviation of its initial values, or else of its present ones."""
    source = _for_shape(parameter.initializer, tuple(parameter.variable.shape))
    if isinstance(source, initializers.RandomUniform):
        return float(source.maxval - source.minval) / math.sqrt(12)
    if isinstance(source, initializers.TruncatedNormal):
        return float(source.stddev) * _TRUNCATED_SPREAD
    if isinstance(source, initializers.RandomNormal):
        return float(source.stddev)
    return float(parameter.variable.numpy().std())


def _word(value: int) -> Tensor:
    return ops.convert_to_tensor(np.array(value, np.uint32))


def _mix(x: Tensor) -> Tensor:
    """Apply MurmurHash3's finalizer, in which every input bit flips about half the output bits."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = ops.bitwise_xor(x, ops.bitwise_right_shift(x, _word(shift))) * _word(factor)
    return ops.bitwise_xor(x, ops.bitwise_right_shift(x, _word(16)))
