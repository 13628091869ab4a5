"""Many of `fit`'s steps in one compiled call.

A small step costs less than Keras's work around it. So Keras is asked for batches that are many
times too large, here called blocks, and its training function cuts them up again. The order of the
examples, their weights, the metrics and the callbacks stay Keras's own.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import callbacks

from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine import Engine, fastest_plan, is_small_mlp, on_tensorflow, using_shortcuts
from keras_plastic._fit._data import FitData
from keras_plastic._fit._step import state_groups, train_step
from keras_plastic._keras.batches import zero_padded
from keras_plastic._keras.internals import all_layers, jax_values, set_jax_values
from keras_plastic._keras.models import fixed_batch_size, has_users_code
from keras_plastic._keras.nests import leaves, map_leaves

_FEWEST_STEPS = 32  # of an epoch. With fewer, compiling the loop takes longer than it saves
_MOST_STEPS = 1024
_MOST_BYTES = 2**24
_STEP_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def steps_in_a_block(model: keras.Model, engine: Engine, data: FitData, watchers: list[Any]) -> int:
    """Return how many steps this `fit` can take at a time. `watchers` are the user's callbacks."""
    examples = data.plain_arrays()
    if examples is None or len(examples) < _FEWEST_STEPS * data.batch_size:
        return 1
    if any(map(_watches_steps, watchers)) or not _suits(model, engine, data.batch_size):
        return 1
    if _has_impossible_labels(model, examples.y):  # TensorFlow names those, and XLA does not
        return 1
    row_bytes = sum(array[:1].nbytes for array in leaves([examples.x, examples.y]))
    most = min(_MOST_STEPS, _MOST_BYTES // (row_bytes * data.batch_size))
    # A power of two, so that epochs of other lengths share the compiled loop.
    return max(1, min(most, 2 ** math.ceil(math.log2(len(examples) / data.batch_size))))


def _watches_steps(callback: Any) -> bool:
    if type(callback) in (callbacks.ModelCheckpoint, callbacks.BackupAndRestore):
        return bool(callback.save_freq != "epoch")
    if not isinstance(callback, callbacks.Callback) or isinstance(callback, callbacks.CallbackList):
        return True
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(callbacks.Callback, hook)
        for hook in _STEP_HOOKS
    )


def _suits(model: keras.Model, engine: Engine, batch_size: int) -> bool:
    """Return whether it is a small MLP on one device, compiled with no wish about its steps."""
    if getattr(model, "optimizer", None) is None:  # `fit` will say that it is not compiled
        return False
    if model.run_eagerly or model.steps_per_execution != 1:
        return False
    if not (on_tensorflow() or model.jit_compile):
        return False
    if engine.backend.distributed or keras.distribution.distribution() is not None:
        return False
    # Other code may depend on the size of Keras's batch, or have checks that XLA would drop.
    if has_users_code([*all_layers(model), *leaves(model.loss)]):
        return False
    is_loop = fastest_plan([model], engine.backend)[0] == "xla_loop"
    return is_loop and is_small_mlp(model, batch_size) and not fixed_batch_size(model)


def _has_impossible_labels(model: keras.Model, y: Any) -> bool:
    losses = keras.tree.flatten(model.loss)
    if not any("sparse" in str(loss).lower() for loss in losses):
        return False
    classes = min(output.shape[-1] for output in model.outputs)
    return not all(labels.min() >= 0 and labels.max() < classes for labels in leaves(y))


class Progress(callbacks.ProgbarLogger):
    """Keras's progress bar, counting steps where Keras counts blocks."""

    def __init__(self, steps_in_a_block: int, steps_in_an_epoch: int) -> None:
        super().__init__()
        self._block = steps_in_a_block
        self._epoch = steps_in_an_epoch

    def set_params(self, params: dict[str, Any]) -> None:
        params["steps"] = self._epoch  # all callbacks share this dict
        super().set_params(params)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(min((batch + 1) * self._block, self._epoch) - 1, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.verbose:
            super().on_epoch_end(epoch, logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.verbose:
            super().on_epoch_begin(epoch, logs)


class TrainFunction:
    """Keras's training function, which also takes a block of steps.

    Args:
        model: The one that trains.
        one_step: Keras's function.
        engine: Returns the model's present engine.
        block: Returns the steps of a block and the rows of a step, or None outside blocks.
    """

    def __init__(
        self,
        model: keras.Model,
        one_step: Callable[..., Any],
        engine: Callable[[], Engine],
        block: Callable[[], tuple[int, int] | None],
    ) -> None:
        self._model = model
        self._one_step = one_step
        self._engine = engine
        self._block = block
        self._loops: dict[Any, Callable[..., Any] | None] = {}  # None if XLA has refused it

    def __call__(self, *arguments: Any) -> Any:
        """Take Keras's `(iterator)`, or on JAX its `(state, iterator)`."""
        block = self._block()
        if block is None:
            return self._one_step(*arguments)
        if on_tensorflow():
            (iterator,) = arguments
            return self._train(iterator, *block)
        state, iterator = arguments
        self._put(state)
        return self._train(iterator, *block), self._state()

    def _train(self, iterator: Iterator[Any], steps: int, size: int) -> Any:
        """Train on the next block, and return the logs."""
        rows = map_leaves(np.asarray, next(iterator))
        count = len(leaves(rows)[0])
        done = 0
        logs = self._looped(rows, steps, size) if count >= size else None
        if logs is not None:
            done = count - count % size
        for start in range(done, count, size):  # usually only an epoch's last, smaller batch
            logs = self._single(map_leaves(operator.itemgetter(slice(start, start + size)), rows))
        return logs

    def _looped(self, rows: Any, steps: int, size: int) -> Any:
        """Train on all the whole batches in one call. Returns None if that cannot be compiled."""
        whole = len(leaves(rows)[0]) // size

        def stacked(part: Array) -> Array:  # the batches that are left over are never read
            return zero_padded(part[: whole * size].reshape(whole, size, *part.shape[1:]), steps)

        stacks = map_leaves(stacked, rows)
        arguments = stacks, np.array(whole, np.int32)
        key = self._engine(), str(map_leaves(lambda part: (part.shape, part.dtype.name), stacks))
        if key in self._loops:
            loop = self._loops[key]
            return loop and loop(*arguments)
        loop = self._compiled_loop()
        try:
            logs = loop(*arguments)
        except _compiler_errors():  # a method or a metric has an operation that XLA lacks
            self._loops[key] = None
            return None
        self._loops[key] = loop
        return logs

    def _compiled_loop(self) -> Callable[..., Any]:
        model, engine = self._model, self._engine()
        backend = engine.backend

        def loop(stacks: Any, count: Tensor) -> Any:
            def step(index: Tensor) -> None:
                train_step(model, engine, map_leaves(lambda stack: stack[index], stacks))

            with using_shortcuts(backend, [*all_layers(model), engine.optimizer], "xla"):
                backend.loop(count, step)
            return model.get_metrics_result()

        backend.variables = list(
            {id(v): v for group in state_groups(model) for v in group}.values()
        )
        program = backend.compile(loop, "xla")
        if backend.device() == "CPU":
            backend.tune_for_small_steps(program)
        return program

    def _single(self, batch: Any) -> Any:
        if on_tensorflow():
            return self._one_step(iter([batch]))
        logs, state = self._one_step(self._state(), iter([batch]))
        self._put(state)
        return logs

    # On JAX, `fit` carries the variables' values from step to step, and leaves them empty.

    def _put(self, state: Any) -> None:
        for variables, values in zip(state_groups(self._model), state, strict=True):
            set_jax_values(variables, values)

    def _state(self) -> Any:
        return tuple(jax_values(variables) for variables in state_groups(self._model))


def _compiler_errors() -> tuple[type[Exception], ...]:
    if not on_tensorflow():  # where `fit` itself compiles with XLA
        return ()
    import tensorflow as tf

    return tf.errors.InvalidArgumentError, tf.errors.UnimplementedError
