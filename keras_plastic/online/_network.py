"""The voter that is a Keras model, trained by the engine on new and remembered rows."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base.seeds import derive_seed, generator, seeded
from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine import (
    Batch,
    Engine,
    Losses,
    backend_for,
    fastest_plan,
    mode_of,
    using_shortcuts,
)
from keras_plastic._keras.internals import all_layers
from keras_plastic._keras.optimizers import new_optimizer
from keras_plastic.methods.internal import MASKED
from keras_plastic.online._settings import Settings, on_the_cpu
from keras_plastic.online._step import HUBER, REMEMBERED, Memory, Step
from keras_plastic.units.internal import Edit, output_dense, rebuilt

_BATCH_SIZE = 32
_NEW_ROWS_IN_A_BATCH = 8


class _Loss:
    """Cross-entropy over the classes that are known, or a smooth Huber loss."""

    on_logits = True

    def __init__(self, model: keras.Model, *, has_classes: bool) -> None:
        self._model = model
        self._has_classes = has_classes
        self.known: Any = None  # how many classes there are, as a tensor
        self.has_label: Any = None  # 1 or 0, for each output of the batch

    def is_sum(self) -> bool:
        return False

    def of_batch(self, batch: Batch, outputs: Tensor) -> Losses:
        if not self._has_classes:  # an output without a label gets no gradient
            outputs = outputs * self.has_label
        loss = ops.mean(self.of_examples(batch.y, outputs, None))
        return Losses(with_penalties=sum(self._model.losses, loss), of_data=loss)

    def of_examples(self, y: Tensor, outputs: Tensor, sample_weight: Any) -> Tensor:
        if self._has_classes:
            # The others would be pushed down without end, and be slow to learn when they come.
            is_known = ops.arange(outputs.shape[-1]) < self.known
            losses = -ops.sum(y * ops.log_softmax(ops.where(is_known, outputs, MASKED)), axis=-1)
        else:
            losses = ops.mean(HUBER * ops.sqrt(ops.square(outputs - y) + HUBER**2), axis=-1)
        return losses if sample_weight is None else losses * sample_weight


class Network:
    """A copy of the settings' model, as wide at both ends as the step's rows.

    Between updates the model has the weights that its methods want evaluated.

    Attributes:
        model: The copy.
        mode: How a backend is to compile it.
    """

    def __init__(self, settings: Settings, step: Step) -> None:
        self._step = step
        self._updates = math.ceil(settings.update_every / _NEW_ROWS_IN_A_BATCH)
        self._period = settings.update_every
        # A batch's first rows are the newest. The others are drawn once, and move on each time.
        random = generator(settings.seed, "replay")
        self._ages, self._moves = random.randint(REMEMBERED, size=(2, self._updates, _BATCH_SIZE))
        new = min(self._period, _NEW_ROWS_IN_A_BATCH)
        self._ages[:, :new] = np.arange(self._updates * new)[::-1].reshape(-1, new)
        self._moves[:, :new] = 0
        self.model = _resized(settings.model, step, settings.seed)
        self._backend = backend_for(None)
        self.mode = mode_of(fastest_plan([self.model], self._backend)[0])
        self._loss = _Loss(self.model, has_classes=step.has_classes)
        self._engine = Engine(
            self.model,
            new_optimizer(settings.optimizer),
            settings.methods,
            loss=self._loss,
            backend=self._backend,
            seed=settings.seed,
            batch_spec=(
                keras.KerasTensor((_BATCH_SIZE, step.features)),
                keras.KerasTensor((_BATCH_SIZE, step.outputs)),
            ),
        )
        self._trained_weights: dict[str, Array] = {}
        self._initial = self.read()
        self._call: Callable[[Array], Array] | None = None

    def outputs(self, x: Tensor) -> Tensor:
        """Returns the logits or the numbers for a batch, inside compiled code."""
        with using_shortcuts(self._backend, all_layers(self.model), self.mode):
            return self._engine.passes.call(x)

    def train(self, memory: Memory, learned: int, known: int) -> None:
        """Takes a few steps. Each is on some of the newest rows, and on others at random."""
        if self._call is None:
            self._backend.variables = [*self._backend.variables, *memory]
            steps = functools.partial(self._steps, memory)
            self._call = on_the_cpu(self._backend.compile_lean(steps, self.mode))
        available = min(learned, REMEMBERED - 1)
        ages = (self._ages + self._moves * (learned // self._period)) % available
        columns = (learned - 1 - ages) % REMEMBERED
        self._engine.state.assign(self._trained_weights)
        if not math.isfinite(self._call(np.append(columns, known).astype("int32"))):
            warnings.warn(
                "The learner's network has diverged, and starts anew. Lower its learning rate.",
                stacklevel=2,
            )
            self._engine.state.assign(self._initial)
        self._trained_weights = self._engine.use_evaluation_weights()

    def _steps(self, memory: Memory, values: Tensor) -> Tensor:
        columns = ops.reshape(values[:-1], (self._updates, _BATCH_SIZE))
        xs, ys = (ops.take(ops.transpose(part), columns, axis=0) for part in memory)
        self._loss.known = values[-1]

        def update(index: Tensor) -> None:
            x, y = (ops.take(batches, index, axis=0) for batches in (xs, ys))
            if not self._step.has_classes:
                y, _, self._loss.has_label = ops.split(y, 3, axis=1)
            self._engine.step(Batch(x, y))

        with using_shortcuts(self._backend, all_layers(self.model), self.mode):
            self._backend.loop(self._updates, update)
        return sum(ops.sum(weight) for weight in self.model.trainable_weights)

    def read(self) -> dict[str, Array]:
        """Returns the weights, and the state of the optimizer and the methods, by name."""
        named = self._engine.state.named
        return {name: np.array(v.numpy()) for name, v in named.items()} | self._trained_weights

    def write(self, values: dict[str, Array]) -> None:
        """Takes what `read` gave, perhaps of a narrower network."""
        for name, variable in self._engine.state.named.items():
            variable.assign(overlaid(np.array(variable.numpy()), values[name]))
        self._trained_weights = self._engine.use_evaluation_weights()


def overlaid(wide: Array, narrow: Array) -> Array:
    """Writes `narrow` into the start of each axis of `wide`, and returns that."""
    wide[tuple(slice(side) for side in narrow.shape)] = narrow
    return wide


def _resized(model: keras.Model, step: Step, seed: int) -> keras.Model:
    """Returns a copy with fresh weights. Its outputs start at 0, so that it first says nothing."""
    head = output_dense(model, "An online learner")
    edit = Edit(config={"units": step.outputs, "kernel_initializer": "zeros"})
    with seeded(derive_seed(seed, "network")):
        return rebuilt(model, {id(head): edit}, inputs=[keras.KerasTensor((None, step.features))])
