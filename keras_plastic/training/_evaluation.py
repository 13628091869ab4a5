"""Measuring a model on a task, in batches of one shape."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_plastic._base._types import Array, Tensor
from keras_plastic.data import Split
from keras_plastic.diagnostics._measure import Probe
from keras_plastic.streams import Stream, Task
from keras_plastic.streams._random_labels import MEMORIZED
from keras_plastic.training._trainer import Trainer

_PREFIXES = {"train": "train", "validation": "val", "test": "test"}


Extra: TypeAlias = Callable[[Task], dict[str, Any]]


class Evaluator:
    """`extras` add to the evaluation at the end of each task."""

    def __init__(self, trainer: Trainer, stream: Stream, replicas: int) -> None:
        self._stream, data = stream, stream.data
        self.extras: list[Extra] = []
        affordable = max(stream.batch_size, min(256, 2**20 // math.prod(data.input_shape)))
        size = min(affordable, max(len(data.train), len(data.validation), len(data.test)))
        self._trainer, self._size = trainer, math.ceil(size / replicas) * replicas

    def sample_outputs(self, task: Task) -> Array:
        x, _ = self._batch(task, task._train, 0)
        outputs: Array = ops.convert_to_numpy(self._trainer.predict(x))
        return outputs

    def __call__(self, task: Task, *, task_end: bool) -> dict[str, Any]:
        row: dict[str, Any] = {}
        with contextlib.ExitStack() as undo:
            undo.callback(self._trainer.engine.stand_in())
            for split, prefix in _PREFIXES.items():
                whole = split != "train" and task._change.labels_other_classes
                examples = task._examples(split, all_classes=whole)
                losses, correct = self._per_example(task, examples)
                own = task._indices(split) if whole else slice(None)
                row[f"{prefix}_loss"] = _mean(losses[own])
                row[f"{prefix}_accuracy"] = _mean(correct[own])
                if split != "train":
                    row[f"{prefix}_accuracy_all"] = _mean(correct) if whole else None
            if task_end and math.isfinite(row["train_loss"]):
                for extra in self.extras:
                    row |= extra(task)
        return row

    def accuracy_on_every_task(self, task: Task) -> dict[str, Any]:
        """On the test split; without one, or with random labels, on the training split."""
        stream = self._stream
        split = "test" if len(stream.data.test) and stream.name not in MEMORIZED else "train"
        found: list[float | None] = []
        earlier = np.zeros(0)
        for other in stream:
            if other.index == task.index:
                earlier = np.array([accuracy for accuracy in found if accuracy is not None])
            found.append(_mean(self._per_example(other, other._examples(split))[1]))
        return {"earlier_tasks_accuracy": _mean(earlier), "task_accuracies": found}

    def diagnostician(self, model: keras.Model) -> Extra:
        """Diagnostics on one batch of examples, spread evenly over the task's training split."""
        probe = Probe(model)

        def summarize(x: Tensor, y: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
            gradients, activations = self._trainer.look_inside(probe.taps, x, y)
            return ops.stack([ops.sum(ops.square(g)) for g in gradients]), probe.summaries(
                activations
            )

        compiled = self._trainer.compile(summarize)

        def diagnose(task: Task) -> dict[str, Any]:
            positions = np.arange(self._size) * len(task._train) // self._size
            squares, summaries = compiled(*task._read(task._train, positions))
            squares = ops.convert_to_numpy(squares).astype(float)
            found = probe.report(summaries)
            for weight, square in zip(model.trainable_variables, squares, strict=True):
                if weight.path in found["layers"]:
                    found["layers"][weight.path].setdefault("gradient_norm", math.sqrt(square))
            return {"gradient_norm": math.sqrt(squares.sum())} | found

        return diagnose

    def _batch(self, task: Task, examples: Split, start: int) -> tuple[Array, Array]:
        """Filled up with copies of the last example, which is harmless in inference mode."""
        return task._read(
            examples, np.arange(start, start + self._size).clip(max=len(examples) - 1)
        )

    def _per_example(self, task: Task, examples: Split) -> tuple[Array, Array]:
        scores = []
        for start in range(0, len(examples), self._size):
            x, y = self._batch(task, examples, start)
            scores.append(self._trainer.score(y, self._trainer.predict(x)))
        losses, correct = (
            np.array([ops.convert_to_numpy(batch[i]) for batch in scores], float) for i in (0, 1)
        )
        return losses.ravel()[: len(examples)], correct.ravel()[: len(examples)]


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None
