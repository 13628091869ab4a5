"""The TensorFlow backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_plastic._types import Tensor
from keras_plastic.training import _fused_batch_norm
from keras_plastic.training._backend import Backend, Forward, Observed
from keras_plastic.training._graph_digest import graph_digest
from keras_plastic.training._heap import keep_freed_memory
from keras_plastic.training._programs import shared


class TensorFlowBackend(Backend):
    def device(self) -> str:
        return "GPU" if tf.config.get_visible_devices("GPU") else "CPU"

    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        if mode == "eager":
            return lambda *args: function(*map(tf.convert_to_tensor, args))
        if mode == "xla" and self.device() == "CPU":
            keep_freed_memory()
        traced = tf.function(
            lambda *args: function(*args), jit_compile=mode == "xla", autograph=False
        )
        program: Callable[[list[Tensor]], Any] | None = None

        def call(*args: Tensor) -> Any:
            """Traced once, for the first call's shapes. That also makes each call cheaper."""
            nonlocal program
            tensors = [tf.convert_to_tensor(arg) for arg in args]
            program = program or _bound(traced.get_concrete_function(*tensors), mode == "xla")
            return program(tensors)

        return call

    def shortcuts(self, layer: keras.Layer, mode: str) -> dict[str, Callable[..., Any]]:
        if mode == "graph" and self.device() == "CPU" and _fused_batch_norm.suits(layer):
            return {"call": functools.partial(_fused_batch_norm.normalize, layer)}
        return {}

    def loop(self, count: Tensor, body: Callable[[Tensor], None]) -> None:
        def iteration(i: Tensor) -> list[Tensor]:
            body(i)
            return [i + 1]

        tf.while_loop(lambda i: i < count, iteration, [tf.constant(0)], parallel_iterations=1)

    def when(self, condition: Tensor, action: Callable[[], None]) -> None:
        """A loop of at most one turn, which under XLA costs less than `tf.cond` in idle steps."""

        def once(_: Tensor) -> list[Tensor]:
            action()
            return [tf.constant(False)]

        due = tf.reshape(tf.cast(condition, "bool"), [])
        tf.while_loop(lambda due: due, once, [due], parallel_iterations=1)

    def gradients(
        self, forward: Forward, x: Tensor, y: Tensor, weights: Sequence[keras.Variable]
    ) -> tuple[list[Tensor], Observed]:
        with tf.GradientTape() as tape:
            objective, statistics = forward(x, y)
        gradients = tape.gradient(objective, list(weights))
        dense = [
            tf.zeros_like(w) if g is None else tf.convert_to_tensor(g)
            for g, w in zip(gradients, weights, strict=True)
        ]
        return dense, statistics


def _bound(concrete: Any, compiled: bool) -> Callable[[list[Tensor]], Any]:
    """Calls `concrete`, or on its variables an equal function that XLA has already compiled."""
    if compiled:
        outputs = repr(tf.nest.map_structure(lambda _: 0, concrete.structured_outputs))
        program = shared((graph_digest(concrete), outputs), lambda: concrete)
        if program is not concrete and hasattr(program, "_call_flat"):
            return lambda tensors: program._call_flat(tensors, concrete.captured_inputs)
    return lambda tensors: concrete(*tensors)
