"""What a user chooses when making a learner, checked, and with the defaults filled in."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras

from keras_plastic import zoo
from keras_plastic._base import checks
from keras_plastic._base.seeds import seeded
from keras_plastic._base.types import Array
from keras_plastic._fit import WithMethods, methods_config, methods_from_config, runner_of
from keras_plastic._keras.devices import has_accelerator
from keras_plastic._keras.internals import has_graph, shadowed
from keras_plastic._keras.models import check_built, check_trainable
from keras_plastic._keras.optimizers import as_optimizer, new_optimizer
from keras_plastic.data.internal import ReadOptions
from keras_plastic.methods import Method
from keras_plastic.methods.internal import as_methods, unwrapped
from keras_plastic.online._step import REMEMBERED, VOTERS
from keras_plastic.regularizers.internal import RegularizedGraph, plain_model
from keras_plastic.units.internal import output_dense, rebuilt

_LEARNING_RATE = 3e-3
_BUILDING = threading.RLock()


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around making or tracing a model, which uses what all threads share, such as seeds."""
    policy = keras.config.dtype_policy()
    with _BUILDING, _cpu():
        keras.config.set_dtype_policy("float32")
        try:
            yield
        finally:
            keras.config.set_dtype_policy(policy)


def _cpu() -> Any:
    """A row is too little work for an accelerator, whose products also have fewer digits."""
    return keras.device("cpu:0") if has_accelerator() else contextlib.nullcontext()


def on_the_cpu(compiled: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Returns it to run there. Its first call, which traces it, counts as `building`."""
    is_traced = False
    must_move = has_accelerator()

    def call(values: Array) -> Array:
        nonlocal is_traced
        if is_traced and not must_move:
            return compiled(values)
        with _cpu() if is_traced else building():
            result = compiled(values)
        is_traced = True
        return result

    return call


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `OnlineClassifier` and `OnlineRegressor`. `coverage` is None for classes."""

    model: keras.Model
    methods: list[Method]
    optimizer: keras.Optimizer
    voters: tuple[str, ...]
    update_every: int
    seed: int
    coverage: float | None
    reading: ReadOptions

    @classmethod
    def of(
        cls,
        *,
        model: keras.Model | None,
        methods: Any,
        optimizer: Any,
        voters: Any,
        update_every: int,
        seed: int,
        coverage: float | None = None,
        **reading: Any,
    ) -> Self:
        """From the user's arguments."""
        chosen = [
            checks.choice("voters", name, VOTERS) for name in checks.as_list("voters", voters)
        ]
        if not chosen:
            raise ValueError(f"`voters` must name some of {', '.join(VOTERS)}. Received: []")
        if "network" not in chosen and not (model is methods is optimizer is None):
            raise ValueError(
                "`model`, `methods` and `optimizer` are for the voter 'network', which `voters` "
                f"leaves out. Received: voters={chosen}"
            )
        if checks.integer("update_every", update_every) > REMEMBERED // 2:
            raise ValueError(
                f"`update_every` must be at most {REMEMBERED // 2}, since only the last "
                f"{REMEMBERED:,} rows are remembered. Received: {update_every=}"
            )
        if methods is None:
            methods = [] if model is None else _methods_of(model)
        if optimizer is None and getattr(model, "optimizer", None) is None:
            optimizer = keras.optimizers.Adam(_LEARNING_RATE)
        with building(), seeded(0):  # which leaves the user's random numbers as they were
            template = (
                _default_model()
                if model is None
                else _checked_copy(model, has_classes=coverage is None)
            )
        return cls(
            model=template,
            methods=_checked_methods(methods, has_classes=coverage is None),
            optimizer=as_optimizer(optimizer, model),
            voters=tuple(name for name in VOTERS if name in chosen),
            update_every=update_every,
            seed=checks.integer("seed", seed, minimum=0),
            coverage=coverage,
            reading=ReadOptions(**reading),
        )

    def arguments(self) -> dict[str, Any]:
        """Returns those that are plain values."""
        return {
            "voters": self.voters,
            "update_every": int(self.update_every),
            "seed": self.seed,
            "column_types": self.reading.column_types or None,
            "decimal": self.reading.decimal,
            "date_order": self.reading.date_order,
            **({} if self.coverage is None else {"coverage": self.coverage}),
        }

    def network_copies(self) -> dict[str, Any]:
        """Returns the others, without any state that a run has given them."""
        if "network" not in self.voters:
            return dict.fromkeys(["model", "optimizer", "methods"])
        originals = [unwrapped(method) for method in self.methods]
        methods = [type(method).from_config(method.get_config()) for method in originals]
        return {"model": self.model, "optimizer": new_optimizer(self.optimizer), "methods": methods}

    def network_config(self) -> dict[str, Any] | None:
        """Returns the others as JSON. With these a file does not depend on later defaults."""
        if "network" not in self.voters:
            return None
        with shadowed(self.model, "compiled", False):
            model = keras.saving.serialize_keras_object(self.model)
        optimizer = keras.saving.serialize_keras_object(self.optimizer)
        methods = methods_config(unwrapped(method) for method in self.methods)
        return {"model": model, "optimizer": optimizer, "methods": methods}


def network_arguments(config: dict[str, Any] | None, custom_objects: Any) -> dict[str, Any]:
    """Returns `model`, `optimizer` and `methods` from what `network_config` gave."""
    if config is None:
        return {}
    with building(), seeded(0):
        return {
            "model": keras.saving.deserialize_keras_object(config["model"], custom_objects),
            "optimizer": keras.saving.deserialize_keras_object(config["optimizer"], custom_objects),
            "methods": methods_from_config(config["methods"], custom_objects),
        }


def _default_model() -> keras.Model:
    return zoo.mlp(input_shape=(1,), num_classes=1, width=64, depth=2, activation="stable_fourier")


def _methods_of(model: keras.Model) -> list[Any]:
    """Returns those that `with_methods` or `regularizers.attach` gave it."""
    if isinstance(model, WithMethods):
        return [*model.methods, *_methods_of(runner_of(model).model)]
    if isinstance(model, RegularizedGraph):
        return [*model.source.regularizers, *_methods_of(model.source.model)]
    return []


def _checked_copy(model: keras.Model, *, has_classes: bool) -> keras.Model:
    check_built(model, "giving it to a learner")
    check_trainable(model)
    shapes = [tuple(tensor.shape) for tensor in model.inputs] if has_graph(model) else []
    if len(shapes) != 1 or len(shapes[0]) != 2 or shapes[0][0] is not None:
        found = f"takes {', '.join(map(str, shapes))}" if shapes else "is subclassed"
        raise ValueError(
            "An online learner needs a Sequential or functional model that takes one vector, such "
            f"as `kp.zoo.mlp(input_shape=(8,))`. The model {model.name!r} {found}."
        )
    plain = plain_model(model)
    head = output_dense(plain, "An online learner")
    is_linear = head.activation is keras.activations.linear and head is plain.layers[-1]
    if not has_classes and not is_linear:
        raise ValueError(
            f"The model {model.name!r} squashes its outputs, and the learner scales labels to any "
            "sign and size. End it with a `Dense` layer that has no activation."
        )
    try:  # now, and not in the middle of a stream
        rebuilt(plain, {}, inputs=[keras.KerasTensor((None, shapes[0][1] + 1))])
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The model {model.name!r} must work for inputs of any width, since a stream's columns "
            f"can change. With one more, it fails: {error}"
        ) from error
    return rebuilt(plain, {})


def _checked_methods(methods: Any, *, has_classes: bool) -> list[Method]:
    checked = as_methods(methods)
    for method in checked:
        name = type(method).__name__
        if method.uses_task_boundaries:
            raise ValueError(
                f"{name} acts where a task ends, and a stream of rows has no tasks. Choose a "
                "method that acts at every step."
            )
        if method.needs_classes and not has_classes:
            raise ValueError(f"{name} works on classes, and this is a regression.")
    return checked
