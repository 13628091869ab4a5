"""A model's methods, kept going through `compile`, freezing, saving and loading."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base._types import Array
from keras_plastic._engine import Engine, backend_for
from keras_plastic._engine._carry import CARRIED, owner, take_over
from keras_plastic._fit._state import Gathered
from keras_plastic._fit._step import CompiledLoss
from keras_plastic._keras._batches import Examples
from keras_plastic._keras._models import check_trainable
from keras_plastic._keras._parameters import parameters
from keras_plastic.methods import SI, Joint, Method, TaskData


def moved_by(before: list[Array], weights: list[keras.Variable]) -> float:
    """As a share of the norm that they had."""
    pairs = zip(before, weights, strict=False)
    moved = sum(float(np.square(weight.numpy() - old).sum()) for old, weight in pairs)
    return math.sqrt(moved / (sum(float(np.square(old).sum()) for old in before) or 1))


class Runner:
    """Makes a new engine whenever what the last was built for changes, and hands on the state.

    Attributes:
        batch_spec: The serialized (x, y) of a batch, once a method has needed it.
        was_loaded: Whether the methods came from a file, so that the user may not know of them.
        stepped_alone: Whether the last step was outside `fit`, which leaves no stand-in.
        variables: The state that is neither the model's nor the optimizer's, by name.
    """

    def __init__(
        self, model: keras.Model, methods: list[Method], loss: CompiledLoss, seed: int
    ) -> None:
        self.model, self.methods, self.seed, self.loss = model, methods, seed, loss
        if any(isinstance(method, Joint) for method in methods):
            raise ValueError(
                "Joint shuffles a stream's tasks, and `fit` sees one at a time. Pass it all the "
                "data at once, or use `kp.train`."
            )
        self.batch_spec: Any = None
        self.was_loaded = self.stepped_alone = False
        self._task = self._task_start = 0
        self._unprepared: dict[str, Array] = {}
        self._prepared_at: int | None = None
        # Building at once, for an optimizer without state, reports what a method cannot handle.
        with backend_for(model).scope():
            self._build(keras.optimizers.SGD())

    def _build(self, optimizer: keras.Optimizer) -> None:
        check_trainable(self.model)
        backend = backend_for(self.model)
        if backend.has_workers:
            raise ValueError("On several workers, methods run in `kp.train`, but not in `fit`.")
        spec = keras.saving.deserialize_keras_object(self.batch_spec)
        with backend.scope():
            self.engine = Engine(
                *(self.model, optimizer, self.methods, self.loss, backend),
                seed=self.seed,
                batch_spec=spec and tuple(spec),
            )
        self._optimizer, self._trainable = optimizer, self._trainable_now()
        self._built_for, self._held, self._traced = self.batch_spec, self._held_now(), False
        self.variables = {
            name: variable
            for name, variable in self.engine.state.named.items()
            if name.startswith(CARRIED)
        }

    def _trainable_now(self) -> list[bool]:
        return [parameter.variable.trainable for parameter in parameters(self.model)]

    def _held_now(self) -> dict[int, keras.Variable]:
        return {id(variable): variable for method in self.methods for variable in method.variables}

    def _still_fits(self) -> bool:
        """A method drops its variables if it is built for another model. `prepare` may add some."""
        same = self._built_for == self.batch_spec and self._trainable == self._trainable_now()
        return same and self._held.keys() <= self._held_now().keys()

    def make_ready(self, optimizer: keras.Optimizer, *, recompiled: bool) -> bool:
        """Get ready to train. Returns whether the step must be traced again."""
        same = optimizer is self._optimizer and self._still_fits()
        if recompiled or not same:
            gathered = self.gathered()
            self._build(optimizer)
            if gathered.values["loop/step"] > 0:  # until then, anchors follow the weights
                self._take_over(gathered)
        traced, self._traced = self._traced, True
        return not traced

    def gathered(self) -> Gathered:
        unbuilt = [self.engine.state.method_names[place] for place in self.engine.unbuilt]
        values = {k: v.numpy() for k, v in self.variables.items() if owner(k) not in unbuilt}
        position = self._trainable, self._task, self._task_start, self.batch_spec
        return Gathered(values, self._unprepared, *position, self._prepared_at, self.stepped_alone)

    def restore(self, gathered: Gathered) -> None:
        """Take over what fits. A method that `gathered` does not know keeps what it has."""
        if self.engine.needs_batch and gathered.batch_spec not in (None, self.batch_spec):
            self.batch_spec = gathered.batch_spec
            self._build(self._optimizer)
        self._take_over(gathered)
        self.stepped_alone = gathered.stepped_alone

    def _take_over(self, gathered: Gathered) -> None:
        self._task, self._task_start = gathered.task, gathered.task_start
        methods = zip(self.engine.state.method_names, self.methods, strict=True)
        refrozen = gathered.trainable != self._trainable
        outdated = [name for name, method in methods if refrozen and not method._outlasts_freezing]
        taken = take_over(self.variables, gathered.values, outdated)
        self._unprepared = {k: v for k, v in gathered.unprepared.items() if k in taken}
        self._prepared_at = gathered.prepared_at

    def _assign(self, values: dict[str, Array]) -> None:
        for name, value in values.items():
            self.variables[name].assign(value)
        self.engine.stand_in(only=[self.variables[name] for name in values])

    def follow_weights(self) -> None:
        if not (self.stepped_alone or self.engine.stand_ins_hold()):
            self.engine.follow_weights()
        self.stepped_alone = False

    def step_alone(self) -> None:
        if not self.stepped_alone:
            self.follow_weights()
        self.stepped_alone = True

    def begin_fit(self, *, resumes: bool, verbose: bool = False) -> None:
        """End the task before, if it had a step. Training from before the methods is a task too."""
        unprepared, self._unprepared = self._unprepared, {}
        steps = int(self.engine.steps.numpy())
        if resumes:  # the task had not ended after all
            self._assign(unprepared)
        elif steps > self._task_start or (self._task == 0 and self._has_trained()):
            for method in self.engine.preparing if self._prepared_at != steps else ():
                warnings.warn(
                    f"{type(method).__name__}.prepare has not seen the task that ends now. It runs "
                    "as `fit` returns, so save the model after that, and not from a callback.",
                    stacklevel=2,
                )
            if not steps and any(isinstance(method, SI) for method in self.methods):
                warnings.warn(
                    "SI protects only what was learned with it, and this model was trained "
                    "without. LwF needs no such history.",
                    stacklevel=2,
                )
            self._end_task(verbose)
            self._unshare()
            self._task, self._task_start = self._task + 1, steps

    def _end_task(self, verbose: bool) -> None:
        """Say so if that changes the weights."""
        told = [type(method).__name__ for method in self.methods if method.uses_task_boundaries]
        before = [weight.numpy() for weight in self.engine.weights] if told else []
        self.engine.end_task(ops.convert_to_tensor(self._task, "int32"))
        if (share := moved_by(before, self.engine.weights)) > 1e-3:
            line = f"{' or '.join(told)} moved the weights by {share:.0%}, as at every new task."
            if self.was_loaded:
                warnings.warn(
                    f"{line} Each `fit` is one, and it is stored with the model. "
                    "`kp.with_methods(model, [])` takes it out, and `kp.refresh` acts only once.",
                    stacklevel=2,
                )
            elif verbose:
                print(line)
        elif told and verbose and self.was_loaded:
            print(f"A new task begins for the stored {' and '.join(told)}.")

    def end_fit(self, read: Callable[[int], Examples]) -> None:
        """The data is at hand only now, before it is known whether the task has ended."""
        if self.engine.preparing and int(self.engine.steps.numpy()) > self._task_start:
            before = self.gathered().values
            self.engine.prepare(TaskData(self._task, read))
            self._prepared_at = int(self.engine.steps.numpy())
            after = self.gathered().values
            self._unprepared = {k: v for k, v in before.items() if not np.array_equal(v, after[k])}
            self.engine.stand_in(only=[self.variables[name] for name in self._unprepared])
            self._unshare()

    def _unshare(self) -> None:
        """On JAX an eager `a.assign(b)` leaves them one buffer, which `fit` cannot donate twice."""
        told = any(method.uses_task_boundaries for method in self.methods)
        if told and keras.backend.backend() == "jax":
            for variable in self.engine.state.variables:
                variable.assign(ops.copy(variable.value))

    def _has_trained(self) -> bool:
        """The optimizer may be new, but a bias that is no longer zero tells as much."""
        return int(ops.convert_to_numpy(self._optimizer.iterations)) > 0 or any(
            isinstance(p.initializer, keras.initializers.Zeros) and p.variable.numpy().any()
            for p in parameters(self.model)
            if p.variable.trainable
        )
