"""A regularizer in a list of methods."""

from collections.abc import Iterable

import keras

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, Step
from keras_plastic.methods._method import Method
from keras_plastic.methods._mistakes import check_definition
from keras_plastic.regularizers.internal import Penalty


class Regularize(Method):
    """Adds a regularizer's penalty over the whole model, without changing the model."""

    after_freezing = "keep"  # it has state for frozen weights too
    writes_weights = False

    def __init__(self, regularizer: keras.Regularizer) -> None:
        self.regularizer = regularizer

    def build(self, setup: Setup) -> None:
        self._penalty = Penalty(setup.model, self.regularizer)

    def penalty(self) -> Tensor:
        return self._penalty.penalty()

    def after_step(self, step: Step) -> None:
        self._penalty.advance()

    def penalized_layers(self) -> list[keras.Layer]:
        """Return the layer of each weight that the penalty covers now."""
        return self._penalty.penalized_layers()


def unwrapped(method: Method) -> Method | keras.Regularizer:
    """Return the object that the user passed: the method, or the regularizer inside it."""
    return method.regularizer if isinstance(method, Regularize) else method


def as_methods(argument: Iterable[Method | keras.Regularizer]) -> list[Method]:
    """Check the `methods` argument, and wrap its regularizers."""
    is_a_list = isinstance(argument, Iterable) and not isinstance(argument, str)
    items = list(argument) if is_a_list else [argument]
    methods: list[Method] = []
    for item in items:
        if not isinstance(item, Method | keras.Regularizer):
            raise TypeError(
                "`methods` must list instances of methods or regularizers, such as "
                f"`[kp.methods.ShrinkAndPerturb()]`. Received: {checks.shown(item)}"
            )
        if any(item is method for method in methods):
            raise ValueError(f"`methods` lists the same object twice. Received: {item!r}")
        methods.append(item if isinstance(item, Method) else Regularize(item))
    for method in methods:
        check_definition(method)
    return methods
