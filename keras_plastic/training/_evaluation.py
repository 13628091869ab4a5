"""Measuring a model on a task, in batches of one shape."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.example_arrays import by_name
from keras_plastic._base.types import Array, Tensor
from keras_plastic._keras.models import fixed_batch_size, refuse_stateful
from keras_plastic.data import Split
from keras_plastic.data.internal import values_per_example
from keras_plastic.diagnostics.internal import Probe
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import examples_of
from keras_plastic.training._measures import Scores
from keras_plastic.training._trainer import Trainer

_MOST_EXAMPLES = 256  # in a batch, unless the stream's batches are larger
_MOST_VALUES = 2**20  # in its inputs, likewise
_MOST_LOGITS = 2**22  # of its tokens, likewise


def evaluated_rows(stream: Stream, replicas: int) -> int:
    """Returns how many of the stream's examples to evaluate at a time."""
    data = stream.data
    most = min(_MOST_EXAMPLES, _MOST_VALUES // values_per_example(data))
    if data.per_token:
        most = min(most, _MOST_LOGITS // (data.train.labels.shape[1] * stream.num_classes))
    affordable = max(stream.batch_size, most)
    size = min(affordable, max(len(data.train), len(data.validation), len(data.test)))
    return math.ceil(size / replicas) * replicas


class Evaluator:
    """Runs a trainer's model on a stream's examples, in inference mode, `size` at a time."""

    def __init__(self, trainer: Trainer, size: int) -> None:
        self._trainer = trainer
        self._size = size

    def check(self, model: keras.Model) -> None:
        """Refuse a stateful model, unless it takes batches of just this size."""
        if fixed_batch_size(model) != self._size:
            refuse_stateful(model, "`train`", "Use `kp.with_methods` and `fit`.")

    def sample_outputs(self, task: Task) -> Array:
        """Return the model's outputs on the task's first training examples."""
        x, _ = self._batch(task, examples_of(task).train, np.arange(self._size))
        outputs: Array = ops.convert_to_numpy(self._trainer.predict(x))
        return outputs

    def scores(self, task: Task, examples: Split) -> Scores:
        """Return the score of each of those examples, as the task shows them."""
        if not len(examples):
            return Scores.empty()
        parts = []
        for start in range(0, len(examples), self._size):
            x, y = self._batch(task, examples, np.arange(start, start + self._size))
            parts.append(self._trainer.score(y, self._trainer.predict(x)))
        joined = np.hstack([ops.convert_to_numpy(part) for part in parts]).astype(float)
        return Scores(*joined[:, : len(examples)])

    def diagnostics_function(
        self, model: keras.Model, size: int
    ) -> Callable[[Task], dict[str, Any]]:
        """Return what diagnoses the model on `size` examples spread over a task's training ones."""
        probe = Probe(model)

        def summarize(x: Tensor, y: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
            gradients, activations = self._trainer.gradients_and_taps(probe.taps, x, y)
            squared_norms = ops.stack([ops.sum(ops.square(g)) for g in gradients])
            return squared_norms, probe.summaries(activations)

        compiled = self._trainer.compile(summarize)

        def diagnose(task: Task) -> dict[str, Any]:
            positions = np.arange(size) * len(examples_of(task).train) // size
            squares, summaries = compiled(*self._batch(task, examples_of(task).train, positions))
            squares = ops.convert_to_numpy(squares).astype(float)
            report = probe.report(summaries)
            for weight, square in zip(model.trainable_variables, squares, strict=True):
                if weight.path in report["layers"]:
                    report["layers"][weight.path].setdefault("gradient_norm", math.sqrt(square))
            return {"gradient_norm": math.sqrt(squares.sum()), **report}

        return diagnose

    def _batch(self, task: Task, examples: Split, positions: Array) -> tuple[Any, Array]:
        """Read a batch. Past the end it repeats the last example, harmless in inference mode."""
        x, y = examples_of(task).read(examples, positions.clip(max=len(examples) - 1))
        return by_name(x), y
