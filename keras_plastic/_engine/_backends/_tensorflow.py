"""The TensorFlow backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_plastic._base.types import Tensor
from keras_plastic._engine._backends import _sinusoids, _tensorflow_fourier, _tensorflow_shortcuts
from keras_plastic._engine._backends._backend import Backend, Batch, Forward, Observed
from keras_plastic._keras.internals import called_directly


class TensorFlowBackend(Backend):
    """Compiles with `tf.function`, in which variables are read and assigned as they are."""

    def device(self) -> str:
        return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"

    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        if mode == "eager":
            return lambda *args: function(*_tensors(args))
        traced = tf.function(
            lambda *args: function(*args), jit_compile=mode == "xla", autograph=False
        )
        program = None

        def call(*args: Tensor) -> Any:
            """Trace once, for the first call's shapes. That also makes each call cheaper."""
            nonlocal program
            tensors = _tensors(args)
            if program is None:
                program = traced.get_concrete_function(*tensors)
            return program(*tensors)

        return call

    def compile_lean(self, function: Callable[[Tensor], Tensor], mode: str) -> Callable[[Any], Any]:
        traced = tf.function(function, jit_compile=mode == "xla", autograph=False)
        direct = None

        def call(array: Any) -> Any:
            nonlocal direct
            if direct is None:
                direct = called_directly(traced.get_concrete_function(tf.constant(array)))
            return direct(array)

        return call

    def is_traced(self, value: Tensor) -> bool:
        return not tf.executing_eagerly()

    def on_host(self, function: Callable[[Any, Any], Any], x: Any, seed: Tensor) -> Any:
        def flat(seed: Any, *parts: Any) -> Any:
            return tf.nest.flatten(function(tf.nest.pack_sequence_as(x, parts), seed))

        parts = tf.nest.flatten(x)
        results = tf.numpy_function(flat, [seed, *parts], [part.dtype for part in parts])
        pairs = zip(tf.nest.flatten(results), parts, strict=True)
        return tf.nest.pack_sequence_as(x, [tf.ensure_shape(new, old.shape) for new, old in pairs])

    def shortcuts(self, part: Any, mode: str) -> dict[str, Callable[..., Any]]:
        if mode == "eager" or self.device() != "CPU":
            return {}
        if _sinusoids.suits(part):
            return _tensorflow_fourier.shortcuts(part, mode)
        if mode == "xla":
            return {}
        if _tensorflow_shortcuts.suits_batch_norm(part):
            return {"call": functools.partial(_tensorflow_shortcuts.batch_norm, part)}
        if _tensorflow_shortcuts.suits_convolution(part):
            return {"convolution_op": functools.partial(_tensorflow_shortcuts.convolve, part)}
        if _tensorflow_shortcuts.suits_adam(part) and not self.distributed:
            return {"update_step": functools.partial(_tensorflow_shortcuts.adam_update, part)}
        return {}

    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        def iteration(i: Tensor) -> list[Tensor]:
            body(i)
            return [i + 1]

        tf.while_loop(lambda i: i < count, iteration, [tf.constant(0)], parallel_iterations=1)

    def scan(self, body: Callable[[Any], Any], stacks: Any) -> Any:
        rows = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape[1:], s.dtype), stacks)
        # The loop must be told what it will collect. So the body is traced first, on its own.
        traced = tf.function(body, autograph=False).get_concrete_function(rows)
        like = traced.structured_outputs

        def collected(row: Any) -> list[Tensor]:
            return [leaf for leaf in tf.nest.flatten(traced(row)) if leaf is not None]

        specs = [tf.TensorSpec(t.shape, t.dtype) for t in tf.nest.flatten(like) if t is not None]
        results = iter(
            tf.map_fn(collected, stacks, fn_output_signature=specs, parallel_iterations=1)
        )
        return tf.nest.map_structure(lambda leaf: None if leaf is None else next(results), like)

    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        """Use a loop of at most one turn, which under XLA costs less than an idle `tf.cond`."""

        def once(_: Tensor) -> list[Tensor]:
            action()
            return [tf.constant(False)]

        due = tf.reshape(tf.cast(condition, "bool"), [])
        tf.while_loop(lambda due: due, once, [due], parallel_iterations=1)

    def gradients(
        self, forward: Forward, batch: Batch, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        with tf.GradientTape() as tape:
            objective, observed = forward(batch)
        gradients = tape.gradient(objective, list(weights))
        dense = [
            tf.zeros_like(w) if g is None else tf.convert_to_tensor(g)
            for g, w in zip(gradients, weights, strict=True)
        ]
        return dense, observed


def _tensors(args: Sequence[Any]) -> list[Any]:
    """Convert the arguments, which may be nested, to tensors."""
    return [
        _converted(arg) if isinstance(arg, np.ndarray) else tf.nest.map_structure(_converted, arg)
        for arg in args
    ]


def _converted(value: Any) -> Any:
    return None if value is None else tf.convert_to_tensor(value)
