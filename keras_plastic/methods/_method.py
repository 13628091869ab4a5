"""`Method`, and what its hooks are given."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
from keras import ops

from keras_plastic import _checks
from keras_plastic._parameters import Parameter
from keras_plastic._types import Tensor
from keras_plastic.methods._noise import Noise
from keras_plastic.units import UnitMap, unit_map


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """What a method is built for, as `Method.build` is given it.

    Attributes:
        model: The model.
        optimizer: Its optimizer, already built.
        parameters: The trainable weights, each as `.variable` with its `.layer` and `.role`
            ("kernel", "bias", "scale", "shift" or "other"). Gradients come in this order.
        noise: This method's own random numbers: `.uniform(shape)`, `.normal(shape)`, and
            `.initializer(parameter)`.
        watch: `key = setup.watch(layer)` makes the layer's output on each training batch available
            as `step.watched[key]`; with `inputs=True`, its input.
        evaluate_with: Add (weight, variable) to have the weight take that variable's value during
            evaluations, and when training ends.
        notes: Add a line to have it shown when training starts.
    """

    model: keras.Model
    optimizer: keras.Optimizer
    parameters: list[Parameter]
    noise: Noise
    watch: Callable[..., int]
    evaluate_with: list[tuple[keras.Variable, keras.Variable]]
    notes: list[str]

    @functools.cached_property
    def units(self) -> UnitMap:
        """The model's hidden units."""
        return unit_map(self.model)


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """The training step that a hook is part of.

    Attributes:
        index: The number of earlier steps in the run, as an int32 tensor.
        x, y: The batch.
        loss: Its loss, without penalties.
        watched: What `setup.watch` asked for, from before the update, in float32.
        when: `step.when(condition, action)` calls `action()` only if the scalar tensor `condition`
            holds. Use it in place of `if` or `ops.cond` around assignments to variables.
    """

    index: Tensor
    x: Tensor
    y: Tensor
    loss: Tensor
    watched: list[Tensor]
    when: Callable[[Tensor, Callable[[], None]], None]

    def every(self, period: int, action: Callable[[], None]) -> None:
        """Call `action()` in the steps number `period`, 2 × `period` and so on.

        Args:
            period: A Python integer.
            action: A function of no arguments that assigns to variables.
        """
        if _checks.integer("period", period) == 1:
            action()
        else:
            self.when(ops.equal((self.index + 1) % period, 0), action)


class Method:
    """The base class of methods, which override any of its five hooks.

    Every hook but `build` is traced once and compiled, so write it with `keras.ops` and keep what
    changes in Keras variables. Variables, seed generators and layers that the method holds as
    attributes, or in lists, dicts and helper objects there, are its state.

    Attributes:
        uses_task_boundaries: `end_task` is called only if this is true.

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
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__init__ is object.__init__ and (args or kwargs):  # Python would drop them
            received = _checks.shown(kwargs or args)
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

    def end_task(self, task: Tensor) -> None:
        """Act between two tasks, once the first has been evaluated.

        Args:
            task: The index of the one that has ended, as a tensor.
        """

    @staticmethod
    def state(value: Any, *, dtype: str | None = None) -> keras.Variable:
        """Return a new variable, to be kept in an attribute.

        Args:
            value: A number, an array, a tensor or a variable, of which it starts as a copy.
            dtype: By default that of `value`.
        """
        initial = ops.convert_to_numpy(ops.convert_to_tensor(value, dtype))
        return keras.Variable(initial, dtype=initial.dtype.name, trainable=False, autocast=False)

    @property
    def variables(self) -> list[keras.Variable]:
        """Every variable that the method's attributes hold, in a stable order."""
        return list(_variables_in(vars(self), set()))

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


def _variables_in(value: Any, seen: set[int]) -> Iterator[keras.Variable]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, keras.Variable):
        yield value
    elif isinstance(value, keras.Layer | keras.Optimizer):
        yield from value.variables
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _variables_in(item, seen)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        for field in dataclasses.fields(value):
            yield from _variables_in(getattr(value, field.name), seen)
    elif hasattr(value, "__dict__") and not (callable(value) or inspect.ismodule(value)):
        yield from _variables_in(vars(value), seen)
