"""A model's methods, kept going through `compile`, freezing, saving and loading."""

import collections
import warnings

import keras
from keras import ops

from keras_plastic._keras_internals import global_seeds, optimizer_knows
from keras_plastic._models import check_trainable, inner_optimizer
from keras_plastic._parameters import parameters
from keras_plastic._random import derive_seed
from keras_plastic.methods import Method
from keras_plastic.methods._regularize import Regularize
from keras_plastic.training._backend import backend_for
from keras_plastic.training._built_methods import BuiltMethods
from keras_plastic.training._fit._state import State


class Runner:
    """Builds the methods again whenever what they were built for changes, and keeps their state.

    Attributes:
        steps: A variable that counts the training steps.
        variables: All the state that is neither the model's nor the optimizer's.
        weights: The weights that are trained.
    """

    def __init__(self, model: keras.Model, methods: list[Method], seed: int) -> None:
        self.model, self.methods, self.seed = model, methods, seed
        self.steps = keras.Variable(0, dtype="int", trainable=False)
        self.seeds = keras.random.SeedGenerator(derive_seed(seed, "unseeded"))
        self._task = self._task_start = 0
        # Building at once, for an optimizer without state, reports what a method cannot handle.
        self._build(keras.optimizers.SGD())

    def _build(self, optimizer: keras.Optimizer) -> None:
        check_trainable(self.model)
        self.backend = backend_for(self.model)
        if self.backend.distributed:
            raise ValueError(
                "Under a `tf.distribute` strategy, methods run in `kp.train`, but not in `fit`."
            )
        weights, inner = list(self.model.trainable_variables), inner_optimizer(optimizer)
        if not optimizer.built:
            optimizer.build(weights)
        elif not optimizer_knows(inner, weights):
            raise ValueError(
                f"The optimizer {inner.name!r} was built for other weights. After unfreezing a "
                "layer, compile the model again with a new optimizer."
            )
        self.built = BuiltMethods(self.model, inner, self.methods, self.seed)
        self._optimizer, self.weights, self._trainable = optimizer, weights, self._trainable_now()
        self._held = self._held_now()
        taken = set(map(id, [*self.model.variables, *optimizer.variables]))
        self._groups = {"loop": [self.steps, self.seeds.state]}
        for name, method, setup in zip(self.names(), self.methods, self.built.setups, strict=True):
            held = {id(v): v for v in [*setup.noise.variables, *method.variables]}
            self._groups[name] = [v for key, v in held.items() if key not in taken]
            taken |= set(held)
        self.variables = [variable for group in self._groups.values() for variable in group]

    def names(self) -> list[str]:
        """Each method's class, numbered from the second of a kind."""
        seen: collections.Counter[str] = collections.Counter()
        names = []
        for method in self.methods:
            kind = type(method.regularizer if isinstance(method, Regularize) else method).__name__
            seen[kind] += 1
            names.append(kind if seen[kind] == 1 else f"{kind} {seen[kind]}")
        return names

    def _trainable_now(self) -> list[bool]:
        return [parameter.variable.trainable for parameter in parameters(self.model)]

    def _held_now(self) -> list[int]:
        """Changes if one of the method objects is built for another model."""
        return [id(variable) for method in self.methods for variable in method.variables]

    def prepare(self, optimizer: keras.Optimizer, *, recompiled: bool) -> bool:
        """Get ready to train. Returns whether the step must be traced again."""
        same = optimizer is self._optimizer and self._held == self._held_now()
        if same and not recompiled and self._trainable == self._trainable_now():
            return False
        state = self.state()
        self._build(optimizer)
        if state.groups["loop"][0] > 0:  # until then, anchors and averages follow the weights
            self.restore(state)
        return True

    def state(self) -> State:
        groups = {name: [v.numpy() for v in group] for name, group in self._groups.items()}
        return State(groups, self._trainable, self._task, self._task_start)

    def restore(self, state: State) -> None:
        """Take over what fits. A method that `state` does not know keeps what it has."""
        self._task, self._task_start = state.task, state.task_start
        # A regularizer has state for frozen weights too, so freezing does not concern it.
        pairs = zip(self.names(), self.methods, strict=True)
        lasting = ["loop", *(name for name, method in pairs if isinstance(method, Regularize))]
        for name, group in self._groups.items():
            if (values := state.groups.get(name)) is None:
                continue
            fits = [tuple(v.shape) for v in group] == [value.shape for value in values]
            if fits and (name in lasting or state.trainable == self._trainable):
                for variable, value in zip(group, values, strict=True):
                    variable.assign(value)
            else:
                warnings.warn(
                    f"{name} starts anew, because its state is for other trainable weights. The "
                    "step count carries on.",
                    stacklevel=2,
                )

    def begin_task(self) -> None:
        """End the task before, if it had a step. Training from before the methods is a task too."""
        steps = int(self.steps.numpy())
        if steps > self._task_start or (self._task == 0 and self._has_trained()):
            with global_seeds(self.seeds):
                for method in self.methods:
                    if method.uses_task_boundaries:
                        method.end_task(ops.convert_to_tensor(self._task, "int32"))
            self._task, self._task_start = self._task + 1, steps

    def _has_trained(self) -> bool:
        """The optimizer may be new, but a bias that is no longer zero tells as much."""
        return int(ops.convert_to_numpy(self._optimizer.iterations)) > 0 or any(
            isinstance(p.initializer, keras.initializers.Zeros) and p.variable.numpy().any()
            for p in parameters(self.model)
            if p.variable.trainable
        )
