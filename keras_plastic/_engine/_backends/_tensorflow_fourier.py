"""Faster forms of the Fourier layers, for TensorFlow on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import _sinusoids
from keras_plastic._keras.internals import shadowed


def shortcuts(layer: Any, mode: str) -> dict[str, Callable[..., Any]]:
    """Return what replaces the layer's methods in a step that is compiled in that mode."""
    if mode == "xla":
        return {"_sin_and_cos": _AS_POLYNOMIALS}
    if layer.weights:  # the fused gradient runs `call` again, which would update them twice
        return {"_sin_and_cos": _FROM_TENSORFLOW}
    return {"_sin_and_cos": _FROM_TENSORFLOW, "call": functools.partial(_fused_call, layer)}


def _with_gradient(sin_and_cos: Callable[[Tensor], Any], u: Tensor) -> Any:
    """Return the sine and the cosine, with a gradient that does not compute them again."""

    @tf.custom_gradient
    def both(u: Tensor) -> Any:
        sin, cos = sin_and_cos(u)
        return (sin, cos), lambda for_sin, for_cos: for_sin * cos - for_cos * sin

    return both(u)


_AS_POLYNOMIALS = functools.partial(_with_gradient, _sinusoids.sin_and_cos)
_FROM_TENSORFLOW = functools.partial(_with_gradient, lambda u: (tf.sin(u), tf.cos(u)))


def _fused_call(layer: Any, inputs: Tensor, **options: Any) -> Tensor:
    """Do what `layer.call` does. On images, that is one XLA kernel, and its gradient another.

    Convolutions run outside XLA, where each of the layer's operations would be a pass over a map
    in float32. The gradient's kernel computes the sines again, which is faster than storing them.
    """
    if len(inputs.shape) < 4:
        return type(layer).call(layer, inputs, **options)

    def forward(z: Tensor) -> Tensor:
        with shadowed(layer, "_sin_and_cos", _AS_POLYNOMIALS):
            return type(layer).call(layer, z, **options)

    def backward(z: Tensor, upstream: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            tape.watch(z)
            outputs = forward(z)
        return tape.gradient(outputs, z, upstream)

    @tf.custom_gradient
    def fused(z: Tensor) -> Any:
        return _kernel(forward)(z), lambda upstream: _kernel(backward)(z, upstream)

    return fused(inputs)


def _kernel(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(*tensors: Tensor) -> Tensor:
        traced = tf.function(function, jit_compile=True, autograph=False)
        return traced.get_concrete_function(*tensors)(*tensors)

    return call
