"""What a method's hooks are given."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.types import Tensor
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._noise import Noise
from keras_plastic.units import UnitMap, Units, unit_map


def _untrained(*_: Any, **__: Any) -> Any:
    raise ValueError("Only a `Setup` from `train` or `with_methods` has the model's passes.")


@dataclasses.dataclass(frozen=True)
class Storage:
    """How a memory keeps inputs. By default as the model takes them.

    Attributes:
        spec: Of a batch's x as it is kept, if that differs.
        scaled: From such an x to what the model takes.
        augmented: From that, and a method's noise, to what is trained on.
    """

    spec: Any = None
    scaled: Callable[[Any], Any] = lambda x: x
    augmented: Callable[[Any, Noise], Any] = lambda x, _: x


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
        call: `setup.call(x, weights=None, training=False)` is another forward pass, which is not
            watched. It returns logits in float32, without any final softmax or sigmoid. `weights`
            has a value for each of `parameters`, or of `model.weights`, to use in their place.
        loss: `setup.loss(y, outputs, sample_weight=None)` is the training loss of each example,
            without penalties, for outputs such as `call` returns.
        gradients: `setup.gradients(function)` calls `function()`, which returns a scalar, and
            returns its gradient for each of `parameters`.
    """

    model: keras.Model
    optimizer: keras.Optimizer
    parameters: list[Parameter]
    noise: Noise
    watch: Callable[..., int]
    evaluate_with: list[tuple[keras.Variable, keras.Variable]]
    notes: list[str]
    call: Callable[..., Any] = _untrained
    loss: Callable[..., Tensor] = _untrained
    gradients: Callable[[Callable[[], Tensor]], list[Tensor]] = _untrained
    _batch_spec: Callable[[], tuple[Any, Any]] = _untrained
    _compile: Callable[[Callable[..., Any]], Callable[..., Any]] = _untrained
    _sums: Callable[[], bool] = _untrained
    _storage: Storage = dataclasses.field(default_factory=Storage)
    _reset: list[Units] = dataclasses.field(default_factory=list)  # what a method has taken

    @property
    def batch_spec(self) -> tuple[Any, Any]:
        """(x, y) of a full batch, with a `.shape` and `.dtype` in place of each tensor.

        Under `fit`, a method that asks for it is built once the first batch is known.
        """
        return self._batch_spec()

    @functools.cached_property
    def units(self) -> UnitMap:
        """The model's hidden units."""
        return unit_map(self.model)


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """The training step that a hook is part of.

    Attributes:
        index: The number of earlier steps in the run, as an int32 tensor.
        x, y, sample_weight: The batch. Each may be nested, and the last is None without weights.
        outputs: The model's logits on it, from before the update, as `setup.call` gives them.
        loss: Its loss, without penalties.
        watched: What `setup.watch` asked for, from before the update, in float32.
        when: `step.when(condition, action)` calls `action()` only if the scalar tensor `condition`
            holds. Use it in place of `if` or `ops.cond` around assignments to variables.
    """

    index: Tensor
    x: Any
    y: Any
    loss: Tensor
    watched: list[Tensor]
    when: Callable[[Tensor, Callable[[], None]], None]
    outputs: Any = None
    sample_weight: Any = None
    _stored_x: Any = None  # of all replicas, as a memory keeps it
    _all_y: Any = None  # of all replicas
    _all_sample_weight: Any = None  # of all replicas

    def every(self, period: int, action: Callable[[], None]) -> None:
        """Call `action()` in the steps number `period`, 2 × `period` and so on.

        Args:
            period: A Python integer.
            action: A function of no arguments that assigns to variables.
        """
        if checks.integer("period", period) == 1:
            action()
        else:
            self.when(ops.equal((self.index + 1) % period, 0), action)


@dataclasses.dataclass(frozen=True, eq=False)
class TaskData:
    """A task's training data, as `Method.prepare` and `Method.prepare_next` are given it.

    Examples whose sample weight is 0 are left out.

    Attributes:
        index: Its place among the tasks, from 0.
    """

    index: int
    _read: Callable[[int], Examples]
    _read_stored: Callable[[int], Examples] | None = None

    def arrays(self, most: int | None = None) -> tuple[Any, Any]:
        """Return (x, y) of its training examples in NumPy, shuffled, as the model takes them.

        Args:
            most: Return only so many. Of a data set of batches, at most the first 1 GB is read.
        """
        examples = self._examples(most)
        return examples.x, examples.y

    def sample_weight(self, most: int | None = None) -> Any:
        """Return the weights of those examples, or None if they have none.

        Args:
            most: As for `arrays`.
        """
        return self._examples(most).sample_weight

    def batches(self, size: int = 32, *, most: int | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield those examples as batches of (x, y).

        Args:
            size: The examples in each batch but the last.
            most: As for `arrays`.
        """
        examples = self._examples(most)
        for start in range(0, len(examples), checks.integer("size", size)):
            batch = examples[start : start + size]
            yield batch.x, batch.y

    def _stored(self, most: int) -> Examples:
        """As a memory keeps them."""
        return (self._read_stored or self._read)(most)

    def _examples(self, most: int | None) -> Examples:
        return self._read(sys.maxsize if most is None else checks.integer("most", most))
