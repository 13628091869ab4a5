"""Methods in a loop or a `train_step` of the user's own."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_plastic._base._types import Tensor
from keras_plastic._engine import Batch
from keras_plastic._fit._data import FitData, spec_of
from keras_plastic._fit._runner import Runner
from keras_plastic._keras._internals import shadowed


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
            runner.step_alone()
        step = runner.engine.backend.compile(
            lambda *batch: runner.engine.step(Batch(*batch)), "eager"
        )
        with shadowed(runner.loss, "own", loss):
            outcome = step(x, y, sample_weight)
        return outcome.loss, outcome.outputs

    def end_task(self, x: Any = None, y: Any = None) -> None:
        """Tell the methods that a task has ended, as a new call of `fit` does.

        Args:
            x, y: The task's data as `fit` takes it, for the methods that read it again.
        """
        runner = self._runner
        if x is None and runner.engine.preparing:
            raise ValueError(
                f"{type(runner.engine.preparing[0]).__name__} reads the task's data. Pass it to "
                "`end_task`."
            )
        self._make_ready()
        runner.end_fit(FitData({"x": x, "y": y}).read)
        runner.begin_fit(resumes=False)

    @contextlib.contextmanager
    def evaluated(self) -> Iterator[None]:
        """For a while the model has the weights that `fit` validates, such as a slow average."""
        undo = self._runner.engine.stand_in()
        try:
            yield
        finally:
            undo()

    def _make_ready(self) -> None:
        if getattr(self, "optimizer", None) is None:
            raise ValueError("The model has no optimizer. Call `model.compile(optimizer)` first.")
        self.make_train_function()


def _outside_any_trace(x: Any) -> Any:
    """A scope in which the methods can make their variables."""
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
