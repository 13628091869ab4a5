"""`Method`: its hooks, what it declares, and the state that it holds."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, Literal, Self, TypeAlias

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.devices import has_accelerator
from keras_plastic.methods._context import Setup, Step, TaskData


class Method:
    """The base class of methods, which override any of its hooks.

    `replayed_inputs`, `loss`, `penalty`, `gradients`, `after_step` and `end_task` are traced once
    and compiled, so write them with `keras.ops` and keep what changes in Keras variables.
    Variables, seed generators and layers that the method holds as attributes, or in lists, dicts
    and helper objects there, are its state.

    A method declares how it must be run by setting these attributes, on its class or in `__init__`.

    Attributes:
        uses_task_boundaries: Set it to have `prepare`, `prepare_next` and `end_task` called.
        ends_task_first: Set it if `end_task` must see the weights before other methods change them.
        needs_classes: Set it to have `train` refuse a regression.
        stores_examples: Set it if the method keeps examples to train on later. Under `train`,
            `step.stored_x` then has the inputs without the stream's augmentation.
        writes_weights: Whether `after_step` may assign to the model's weights. If so, constraints
            and the optimizer's moving average are brought in line after it. False saves that work.
        waits_for_update: With gradient accumulation, set it to have `after_step` called only once
            the optimizer has updated the weights. `step.index` then counts updates.
        reset_metric: "units_reset" or "weights_reset", to report the method's variable `resets`
            under that name, in each evaluation and at the end of `fit`.
        after_freezing: What becomes of the state under `fit` when layers are frozen or unfrozen.
            With "restart" it starts anew, with a warning. "keep" is for state that does not depend
            on which weights train. "per_weight" is for lists with an entry for each of
            `setup.parameters`: an entry stays with its weight, and waits while that is frozen.

    Example:

    >>> class Decay(kp.methods.Method):
    ...     def __init__(self, rate=1e-4):
    ...         self.rate = rate
    ...
    ...     def build(self, setup):
    ...         self.kernels = [p.variable for p in setup.parameters if p.role == "kernel"]
    ...
    ...     def after_step(self, step):
    ...         for kernel in self.kernels:
    ...             kernel.assign(kernel * (1 - self.rate))
    >>> Decay(0.01)
    Decay(rate=0.01)
    """

    uses_task_boundaries: bool = False
    ends_task_first: bool = False
    needs_classes: bool = False
    stores_examples: bool = False
    writes_weights: bool = True
    waits_for_update: bool = False
    reset_metric: Literal["units_reset", "weights_reset"] | None = None
    after_freezing: Literal["restart", "keep", "per_weight"] = "restart"

    resets: keras.Variable  # made in `build` by a method that has a `reset_metric`
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]  # the constructor's, for `get_config`

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__init__ is object.__init__ and (args or kwargs):  # Python would drop them
            received = checks.shown(kwargs or args)
            raise TypeError(f"{cls.__name__} takes no arguments. Received: {received}")
        method = super().__new__(cls)
        method._arguments = args, kwargs
        return method

    def build(self, setup: Setup) -> None:
        """Create the state, at the start of every `train()` and outside compiled code.

        Args:
            setup: The model, its optimizer and its weights.
        """

    def replayed_inputs(self, x: Any) -> Any:
        """Return more inputs to train on, or None. `loss` gets their logits as `step.replayed`.

        In a model with batch normalization they share the batch's forward pass. In a pass of their
        own they would be normalized by their own statistics, which no prediction is.

        Args:
            x: The batch's inputs. The result is nested as they are, with any number of rows.
        """
        return None

    def penalty(self) -> Tensor | None:
        """Return a scalar to add to the loss, or None."""
        return None

    def loss(self, step: Step) -> Tensor | None:
        """Return a scalar to add to the loss, or None. By default that is `penalty()`.

        Gradients flow through `step.outputs`, `step.watched` and `step.loss`, so returning
        `mine - step.loss` replaces a mean loss with your own.

        Args:
            step: The training step. Under a strategy, its batch is one replica's share.
        """
        return self.penalty()

    def gradients(self, gradients: list[Tensor], step: Step) -> list[Tensor]:
        """Return the gradients that the optimizer is to apply.

        Args:
            gradients: One for each of `setup.parameters`, as the methods before this one left them.
            step: The training step.
        """
        return gradients

    def after_step(self, step: Step) -> None:
        """Act after the optimizer's update.

        Args:
            step: The training step.
        """

    def prepare(self, task: TaskData) -> None:
        """Gather what the next task needs from the one that has ended, outside compiled code.

        Assign it to variables from `build`. It runs after every task, the last one too. Change the
        model in `end_task`, which runs only if another task follows.

        Args:
            task: The one that has ended, with its data.
        """

    def prepare_next(self, task: TaskData) -> None:
        """Gather what `end_task` needs from the task that is about to begin, outside compiled code.

        Args:
            task: The one that follows, with its data.
        """

    def end_task(self, task: Tensor) -> None:
        """Act between two tasks, once the first has been evaluated.

        Args:
            task: The index of the one that has ended, as a tensor.
        """

    def after_set_weights(self) -> None:
        """Act when other code has set the weights of a model from `with_methods`.

        Early stopping and `kp.refresh` do that. Override it if the method has weights of its own in
        `setup.evaluate_with`, which must then follow. It runs outside compiled code, and may also
        run when the weights are as they were.
        """

    def after_add_classes(self, old_count: int) -> None:
        """Act when the model has been given more outputs, outside compiled code.

        The method has been built for the wider model, and has its earlier state. In a variable with
        an axis for the classes, the new entries are as `build` made them.

        Args:
            old_count: How many outputs the model had. Those from this index on are new.
        """

    @staticmethod
    def state(value: Any, *, dtype: str | None = None) -> keras.Variable:
        """Return a new variable, to be kept in an attribute.

        Args:
            value: A number, an array, a tensor or a variable, of which it starts as a copy.
            dtype: By default that of `value`. With TensorFlow on a GPU, int32 becomes int64, since
                it keeps int32 variables on the host, where XLA cannot reach them.
        """
        initial = ops.convert_to_numpy(ops.convert_to_tensor(value, dtype))
        on_tensorflow = keras.backend.backend() == "tensorflow"
        if initial.dtype == "int32" and on_tensorflow and has_accelerator():
            initial = initial.astype("int64")
        return keras.Variable(initial, dtype=initial.dtype.name, trainable=False, autocast=False)

    @property
    def variables(self) -> list[keras.Variable]:
        """Every variable that the method's attributes hold, in a stable order."""
        return [value for _, value in walk_attributes(self) if isinstance(value, keras.Variable)]

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments by name, defaults included."""
        if type(self).__init__ is object.__init__:
            return {}
        args, kwargs = self._arguments
        signature = inspect.signature(type(self).__init__)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        config: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:  # without `self`
            if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                config.update(value)
            else:
                config[name] = value
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make one from the `config` that `get_config` returned."""
        return cls(**config)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"


AttributePath: TypeAlias = tuple[str, ...]
"""The names and positions that lead from an object to a value inside it."""


def walk_attributes(
    owner: object, *, skipping: tuple[type, ...] = ()
) -> Iterator[tuple[AttributePath, Any]]:
    """Yield every value in `owner`'s attributes, at any depth, with its path, in a stable order.

    A dict's entries go by their position, since a key such as a layer's name may differ from one
    process to the next. Values of the types `skipping` are left out, with all that they hold.
    """
    seen = {id(owner)}

    def walk(path: AttributePath, value: Any) -> Iterator[tuple[AttributePath, Any]]:
        if id(value) in seen or isinstance(value, skipping):
            return
        if not isinstance(value, int | float | str | None):  # equal ones may be one object
            seen.add(id(value))
        yield path, value
        for name, part in _parts(value):
            yield from walk((*path, str(name)), part)

    for name, value in vars(owner).items():
        yield from walk((name,), value)


def _parts(value: Any) -> Iterator[tuple[object, Any]]:
    """Yield what `value` holds, each with its name or position."""
    if isinstance(value, keras.Layer | keras.Optimizer):
        yield from enumerate(value.variables)
    elif isinstance(value, dict):
        yield from enumerate(value.values())
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):  # it has slots
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif not (callable(value) or inspect.ismodule(value) or isinstance(value, keras.Variable)):
        yield from getattr(value, "__dict__", {}).items()
