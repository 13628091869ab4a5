"""Methods in a loop or a `train_step` of the user's own."""

import contextlib
from collections.abc import Callable
from typing import Any

import keras

from keras_plastic._base.types import Tensor
from keras_plastic._engine import Batch
from keras_plastic._fit._data import FitData, spec_of
from keras_plastic._fit._runner import Read, Runner
from keras_plastic._keras.internals import shadowed


class OwnLoop(keras.Layer):
    """What a model with methods offers in place of `fit`."""

    _runner: Runner

    def take_step(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        loss: Callable[[Any], Tensor] | None = None,
    ) -> tuple[Tensor, Any]:
        """Train on one batch with the methods, in place of a gradient tape and `optimizer.apply`.

        On TensorFlow it can be part of a `tf.function` or of another model's `train_step`. On JAX
        it runs uncompiled.

        Args:
            x, y, sample_weight: The batch.
            loss: From the model's outputs on `x` to a scalar, to which its penalties are added.
                By default the compiled loss.

        Returns:
            (the loss without the methods' part, the outputs), from before the update.
        """
        runner = self._runner
        if runner.engine.backend.distributed:
            raise ValueError("Under a `tf.distribute` strategy, use `fit` or `kp.train`.")
        with _outside_any_trace(x):
            if runner.engine.needs_batch and runner.batch_spec is None:
                if keras.tree.flatten(x)[0].shape[0] is None:
                    raise ValueError(
                        "A method must know the batch size. Batch with `drop_remainder=True`, or "
                        "call `take_step` once outside compiled code."
                    )
                runner.batch_spec = spec_of(x, y)
            self._make_ready()
            runner.begin_step_outside_fit()
        step = runner.engine.backend.compile(
            lambda *batch: runner.engine.step(Batch(*batch)), "eager"
        )
        with shadowed(runner.loss, "replacement", loss):
            result = step(x, y, sample_weight)
        return result.model_loss, result.outputs

    def end_task(
        self, x: Any = None, y: Any = None, sample_weight: Any = None, *, next_task: Any = None
    ) -> None:
        """Tell the methods that a task has ended, as a new call of `fit` does.

        Args:
            x, y, sample_weight: The task's data as `fit` takes it, for methods that read it again.
            next_task: The coming task's data, for methods that read that, such as `DASH`: a data
                set, (x, y) or (x, y, sample_weight).
        """
        runner = self._runner
        readers = runner.engine.readers("prepare")
        if x is None and readers:
            raise ValueError(
                f"{type(readers[0]).__name__} reads the task's data. Pass it to `end_task`."
            )
        readers = runner.engine.readers("prepare_next")
        if next_task is None and readers:
            raise ValueError(
                f"{type(readers[0]).__name__} reads the next task's data. Pass it to `end_task` as "
                "`next_task=(x, y)`."
            )
        self._make_ready()
        runner.prepare(_reader(x, y, sample_weight))
        runner.begin_task(_reader(*keras.utils.unpack_x_y_sample_weight(next_task)))

    def evaluated(self) -> contextlib.AbstractContextManager[None]:
        """For a while the model has the weights that `fit` validates, such as a slow average."""
        return self._runner.engine.evaluating()

    def _make_ready(self) -> None:
        if getattr(self, "optimizer", None) is None:
            raise ValueError("The model has no optimizer. Call `model.compile(optimizer)` first.")
        self.make_train_function()


def _reader(x: Any, y: Any, sample_weight: Any) -> Read:
    return FitData({"x": x, "y": y, "sample_weight": sample_weight}).read


def _outside_any_trace(x: Any) -> Any:
    """Return a scope in which the methods can make their variables."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.init_scope()
    import jax

    if any(isinstance(part, jax.core.Tracer) for part in keras.tree.flatten(x)):
        raise ValueError(
            "On JAX, `take_step` cannot be part of compiled code. Put your loss in `compute_loss`, "
            "and call `train_on_batch` or `fit`."
        )
    return contextlib.nullcontext()
