"""A model's methods, kept going through `compile`, freezing, saving and loading."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_plastic._base.types import Array
from keras_plastic._engine import CARRIED_PREFIXES, Engine, assign_state, backend_for, method_of
from keras_plastic._fit._state import Snapshot, renumber_state
from keras_plastic._fit._step import CompiledLoss
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.models import check_trainable
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods import SI, Joint, Method, TaskData

Read: TypeAlias = Callable[[int], Examples]
"""From a number to at most that many of a task's examples."""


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
        fit_data: The data of the call of `fit` that is running, if one is.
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
        self._replaced: dict[str, Array] = {}
        self._frozen: dict[str, Array] = {}
        self.fit_data: Read | None = None
        self._is_in_epoch = False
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
            if name.startswith(CARRIED_PREFIXES)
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
            snapshot = self.snapshot()
            self._build(optimizer)
            if snapshot.values["loop/step"] > 0:  # until then, anchors follow the weights
                self._assign_state(snapshot)
        traced, self._traced = self._traced, True
        return not traced

    def snapshot(self) -> Snapshot:
        unbuilt = [self.engine.state.method_names[place] for place in self.engine.unbuilt]
        values = {k: v.numpy() for k, v in self.variables.items() if method_of(k) not in unbuilt}
        return Snapshot(
            values=values,
            unprepared=self._unprepared,
            trainable=self._trainable,
            task=self._task,
            task_start=self._task_start,
            batch_spec=self.batch_spec,
            prepared_at=self._prepared_at,
            stepped_alone=self.stepped_alone,
            replaced=self._replaced,
            frozen=self._frozen,
        )

    def snapshot_for_saving(self) -> Snapshot:
        """What a callback saves after an epoch is as whole as if `fit` had ended there."""
        if self.fit_data is None:
            return self.snapshot()
        if self._is_in_epoch:  # the model has the trained weights, and no stand-ins
            return dataclasses.replace(self.snapshot(), stepped_alone=True)
        self.prepare(self.fit_data)
        snapshot = self.snapshot()
        self.unprepare()
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """Take over what fits. A method that `snapshot` does not know keeps what it has."""
        if self.engine.needs_batch and snapshot.batch_spec not in (None, self.batch_spec):
            self.batch_spec = snapshot.batch_spec
            self._build(self._optimizer)
        self._assign_state(snapshot)
        self.stepped_alone = snapshot.stepped_alone

    def _assign_state(self, snapshot: Snapshot) -> None:
        self._task, self._task_start = snapshot.task, snapshot.task_start
        self._replaced, self._frozen = snapshot.replaced, snapshot.frozen
        values, unprepared, outdated = snapshot.values, snapshot.unprepared, list[str]()
        if snapshot.trainable != self._trainable:
            values, outdated = self._for_other_weights(snapshot)
            kept = [name for name, method in self._named_methods() if method._outlasts_freezing]
            unprepared = {name: v for name, v in unprepared.items() if method_of(name) in kept}
        taken = assign_state(self.variables, values, outdated)
        self._unprepared = {name: value for name, value in unprepared.items() if name in taken}
        self._prepared_at = snapshot.prepared_at

    def _named_methods(self) -> list[tuple[str, Method]]:
        return list(zip(self.engine.state.method_names, self.methods, strict=True))

    def _for_other_weights(self, snapshot: Snapshot) -> tuple[dict[str, Array], list[str]]:
        """After freezing or unfreezing: (the values, the methods that must start anew)."""
        values, outdated = dict(snapshot.values), []
        same_model = len(snapshot.trainable) == len(self._trainable)
        for name, method in self._named_methods():
            prefix = f"methods/{name}/"
            old = {key: value for key, value in values.items() if key.startswith(prefix)}
            if old and same_model and method._state_by_weight:
                new = {key: v for key, v in self.variables.items() if key.startswith(prefix)}
                handed, self._frozen = renumber_state(
                    self.model, snapshot.trainable, old, new, self._frozen
                )
                values = {key: value for key, value in values.items() if key not in old} | handed
            elif not method._outlasts_freezing:
                outdated.append(name)
        return values, outdated

    @contextlib.contextmanager
    def fitting(self, data: Read) -> Iterator[None]:
        self.fit_data = data
        try:
            yield
        finally:
            self.fit_data, self._is_in_epoch = None, False

    def begin_epoch(self, *, carries_on: bool) -> None:
        """Put back the weights that training had reached, unless someone has set others since."""
        replaced, self._replaced = self._replaced, {}
        if carries_on:
            self.unprepare()
        if carries_on and replaced and self.engine.has_evaluation_weights():
            names = self.engine.use_evaluation_weights().keys() & replaced.keys()
            self.engine.state.assign({name: replaced[name] for name in names})
        else:
            self.follow_weights()
        self._is_in_epoch = True

    def end_epoch(self) -> None:
        """Give the model the weights that the methods want evaluated."""
        if self._is_in_epoch:
            self._replaced, self._is_in_epoch = self.engine.use_evaluation_weights(), False

    def follow_weights(self) -> None:
        if not (self.stepped_alone or self.engine.has_evaluation_weights()):
            self.weights_were_set()
        self.stepped_alone = False

    def weights_were_set(self) -> None:
        self._replaced = {}
        self.engine.follow_weights()

    def begin_step_outside_fit(self) -> None:
        if not self.stepped_alone:
            self.follow_weights()
        self.stepped_alone, self._replaced = True, {}

    def begin_task(self, data: Read, *, verbose: bool = False) -> None:
        """End the task before, if it had a step. Training from before the methods is a task too."""
        self._unprepared = {}
        steps = int(self.engine.steps.numpy())
        if steps > self._task_start or (self._task == 0 and self._has_trained()):
            self._warn_of_unseen_task(steps)
            self.engine.read_task("prepare_next", TaskData(self._task + 1, data))
            self._end_task(verbose)
            self._unshare()
            self._task, self._task_start = self._task + 1, steps

    def _warn_of_unseen_task(self, steps: int) -> None:
        for method in self.engine.readers("prepare") if self._prepared_at != steps else ():
            cause = "was saved or stopped before its end" if steps else "was trained without it"
            warnings.warn(
                f"{type(method).__name__}.prepare has not seen the task that ends now, since the "
                f"model {cause}.",
                stacklevel=2,
            )
        if not steps and any(isinstance(method, SI) for method in self.methods):
            warnings.warn(
                "SI protects only what was learned with it, and this model was trained without. "
                "LwF needs no such history.",
                stacklevel=2,
            )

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

    def prepare(self, data: Read) -> None:
        """The data is at hand only now, before it is known whether the task has ended."""
        self.unprepare()
        if self.engine.readers("prepare") and int(self.engine.steps.numpy()) > self._task_start:
            before = self.snapshot().values
            self.engine.read_task("prepare", TaskData(self._task, data))
            self._prepared_at = int(self.engine.steps.numpy())
            after = self.snapshot().values
            self._unprepared = {k: v for k, v in before.items() if not np.array_equal(v, after[k])}
            self.engine.use_evaluation_weights(
                only=[self.variables[name] for name in self._unprepared]
            )
            self._unshare()

    def unprepare(self) -> None:
        """Undo `prepare`, since the task had not ended after all."""
        if unprepared := self._unprepared:
            self._unprepared, self._prepared_at = {}, None
            self.engine.state.assign(unprepared)
            self.engine.use_evaluation_weights(only=[self.variables[name] for name in unprepared])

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
