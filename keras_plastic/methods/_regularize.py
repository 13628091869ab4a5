"""A regularizer in a list of methods."""

from collections.abc import Iterable

import keras

from keras_plastic import _checks
from keras_plastic._types import Tensor
from keras_plastic.methods._method import Method, Setup, Step
from keras_plastic.regularizers._penalty import Penalty


class Regularize(Method):
    """Adds a regularizer's penalty over the whole model, without changing the model."""

    def __init__(self, regularizer: keras.Regularizer) -> None:
        self.regularizer = regularizer

    def build(self, setup: Setup) -> None:
        self._penalty = Penalty(setup.model, self.regularizer)

    def penalty(self) -> Tensor:
        return self._penalty.penalty()

    def after_step(self, step: Step) -> None:
        self._penalty.advance()


def as_methods(given: Iterable[Method | keras.Regularizer]) -> list[Method]:
    """Check the `methods` argument, and wrap its regularizers."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    methods: list[Method] = []
    for item in items:
        if not isinstance(item, Method | keras.Regularizer):
            raise TypeError(
                "`methods` must list instances of methods or regularizers, such as "
                f"`[kp.methods.ShrinkAndPerturb()]`. Received: {_checks.shown(item)}"
            )
        if any(item is method for method in methods):
            raise ValueError(f"`methods` lists the same object twice. Received: {item!r}")
        methods.append(item if isinstance(item, Method) else Regularize(item))
    for method in methods:
        declared = any(
            "uses_task_boundaries" in vars(c) for c in (method, *type(method).mro()[:-2])
        )
        if type(method).end_task is not Method.end_task and not declared:
            raise ValueError(
                f"{type(method).__name__} defines `end_task`, so it must say that it needs to know "
                "where tasks end: set `uses_task_boundaries = True`."
            )
    return methods
