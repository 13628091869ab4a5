"""Building a list of methods for a model and its optimizer."""

import keras

from keras_plastic import _checks
from keras_plastic._parameters import parameters
from keras_plastic._random import derive_seed, seeded
from keras_plastic._types import Tensor
from keras_plastic.methods import Method, Setup, Step
from keras_plastic.methods._noise import Noise
from keras_plastic.training._backend import Backend
from keras_plastic.units._taps import Taps


class BuiltMethods:
    """Calls each method's `build`, and holds what they asked for. The optimizer must be built.

    Attributes:
        setups: What each method was given.
        taps: For the layers that they watch.
        stand_ins: (weight, the variable whose value it takes to be evaluated).
        notes: What they want the user to know.
    """

    def __init__(
        self, model: keras.Model, optimizer: keras.Optimizer, methods: list[Method], seed: int
    ) -> None:
        self._methods, self._optimizer = methods, optimizer
        by_id = {id(parameter.variable): parameter for parameter in parameters(model)}
        trainable = [by_id[id(w)] for w in model.trainable_variables if id(w) in by_id]
        self.setups: list[Setup] = []
        self.taps = Taps()
        self.stand_ins: list[tuple[keras.Variable, keras.Variable]] = []
        self.notes: list[str] = []
        for position, method in enumerate(methods):
            # Counted by kind, so that adding another method does not change this one's noise.
            twins = sum(type(other) is type(method) for other in methods[:position])
            own_seed = derive_seed(seed, "method", type(method).__name__, twins)
            shared = self.taps.add, self.stand_ins, self.notes
            self.setups.append(Setup(model, optimizer, trainable, Noise(own_seed), *shared))
            with seeded(own_seed):
                method.build(self.setups[-1])

    def update(
        self, backend: Backend, weights: list[keras.Variable], gradients: list[Tensor], step: Step
    ) -> None:
        """The optimizer's update, between the methods' hooks."""
        factor = self._optimizer.loss_scale_factor  # a fixed scale, which the optimizer removes
        gradients = self._changed([g / factor for g in gradients] if factor else gradients, step)
        scaled = [g * factor for g in gradients] if factor else gradients
        backend.apply(self._optimizer, scaled, weights)
        for method in self._methods:
            method.after_step(step)

    def _changed(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        """The gradients after every method has had its turn."""
        count = len(gradients)
        for method in self._methods:
            gradients = method.gradients(gradients, step)
            if not isinstance(gradients, list | tuple) or len(gradients) != count:
                raise ValueError(
                    f"{type(method).__name__}.gradients must return a list of "
                    f"{count} gradients. Received: {_checks.shown(gradients)}"
                )
        return list(gradients)
