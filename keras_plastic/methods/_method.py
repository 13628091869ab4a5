"""`Method`: its hooks, what it declares, and the state that it holds."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.devices import has_accelerator
from keras_plastic.methods._context import Setup, Step, TaskData


class Method:
    """The base class of methods, which override any of its eight hooks.

    Every hook but `build`, `prepare` and `prepare_next` is traced once and compiled, so write it
    with `keras.ops` and keep what changes in Keras variables. Variables, seed generators and layers
    that the method holds as attributes, or in lists, dicts and helper objects there, are its state.

    Attributes:
        uses_task_boundaries: `prepare`, `prepare_next` and `end_task` are called only if it is set.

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

    uses_task_boundaries = False
    _outlasts_freezing = False  # whether its state still holds for other trainable weights
    _remembers = False  # whether it has a memory of examples
    _classifies = False  # whether it needs classes
    _looks_first = False  # whether its `end_task` must see the weights before others change them
    _resets_are: str | None = None  # the metric that its variable `resets` is reported as
    _state_by_weight = False  # whether its state is lists with an entry for each of the parameters
    _writes_weights = True  # whether its `after_step` may
    _follows_updates = False  # whether `after_step` waits for an update that spans several batches
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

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

    def _weights_were_set(self) -> None:
        """Someone else has assigned to the model's weights, as early stopping does."""

    def _added_classes(self, old: int) -> None:
        """The outputs from `old` on are new, and its state has been widened with fresh values."""

    @staticmethod
    def state(value: Any, *, dtype: str | None = None) -> keras.Variable:
        """Return a new variable, to be kept in an attribute.

        Args:
            value: A number, an array, a tensor or a variable, of which it starts as a copy.
            dtype: By default that of `value`. With TensorFlow on a GPU, int32 becomes int64, since
                it keeps int32 variables on the host, where XLA cannot reach them.
        """
        initial = ops.convert_to_numpy(ops.convert_to_tensor(value, dtype))
        if (
            initial.dtype == "int32"
            and keras.backend.backend() == "tensorflow"
            and has_accelerator()
        ):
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
        for name, value in list(bound.arguments.items())[1:]:
            spread = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            config |= value if spread else {name: value}
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Make one from the `config` that `get_config` returned."""
        return cls(**config)

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.get_config().items())
        return f"{type(self).__name__}({settings})"


Path: TypeAlias = tuple[str, ...]


def walk_attributes(
    owner: object, *, skipping: tuple[type, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Every value in `owner`'s attributes, at any depth, with the way to it, in a stable order.

    A dict's entries go by their position, since a key such as a layer's name may differ from one
    process to the next.
    """
    seen = {id(owner)}

    def walk(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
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
    if isinstance(value, keras.Layer | keras.Optimizer):
        yield from enumerate(value.variables)
    elif isinstance(value, dict | list | tuple):
        yield from enumerate(value.values() if isinstance(value, dict) else value)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif not (callable(value) or inspect.ismodule(value) or isinstance(value, keras.Variable)):
        yield from getattr(value, "__dict__", {}).items()
