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
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.parameters import Parameter
from keras_plastic.methods._noise import Noise
from keras_plastic.units import UnitMap, Units, unit_map


def _unavailable(*_: Any, **__: Any) -> Any:
    raise ValueError("Only a `Setup` from `train` or `with_methods` has the model's passes.")


@dataclasses.dataclass(frozen=True)
class Storage:
    """The form in which a method stores inputs. By default that is as the model takes them.

    Attributes:
        spec: The shapes and types of a batch of stored inputs, or None if they are the model's.
        scaled: A function from stored inputs to what the model takes.
        augmented: A function from scaled inputs and a method's noise to what is trained on.
        has_weights: Whether batches may come with sample weights.
        has_gaps: Whether `y` has a label for each token, and a negative one where that has none.
    """

    has_weights: bool = True
    has_gaps: bool = False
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
        compile: `setup.compile(function)` returns it compiled for the shapes of its first call.
            Use it within `prepare` or `prepare_next`, for work that is repeated many times.
        loss_is_sum: `setup.loss_is_sum()` says whether `step.loss` is the sum over the batch, and
            not the mean. Ask in the hook `loss`, since the model may be compiled after `build`.
        storage: For a method that keeps `step.stored_x`. `.spec` has its shapes and types, or is
            None if they are those of `batch_spec`. To train on stored inputs, pass them through
            `.scaled(x)` and then `.augmented(x, setup.noise)`.
    """

    model: keras.Model
    optimizer: keras.Optimizer
    parameters: list[Parameter]
    noise: Noise
    watch: Callable[..., int]
    evaluate_with: list[tuple[keras.Variable, keras.Variable]]
    notes: list[str]
    call: Callable[..., Any] = _unavailable
    loss: Callable[..., Tensor] = _unavailable
    gradients: Callable[[Callable[[], Tensor]], list[Tensor]] = _unavailable
    compile: Callable[[Callable[..., Any]], Callable[..., Any]] = _unavailable
    loss_is_sum: Callable[[], bool] = _unavailable
    storage: Storage = dataclasses.field(default_factory=Storage)
    _batch_spec: Callable[[], tuple[Any, Any]] = _unavailable
    _reset_units: list[Units] = dataclasses.field(default_factory=list)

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


def record_reset_units(setup: Setup, units: list[Units]) -> None:
    """Note which units the method of that setup resets, for `units_acted_on`."""
    setup._reset_units.extend(units)


def units_acted_on(setup: Setup) -> list[Units] | None:
    """Return the units that the method of that setup acts on; None if it never asked for any."""
    if "units" not in vars(setup):  # where the cached property keeps its value
        return None
    return setup._reset_units or setup.units.reachable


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
        stored_x: The inputs of all replicas, in the form to keep them in. Under `train`, images are
            uint8, and are not augmented if a method has `stores_examples`.
        all_y, all_sample_weight: Those of all replicas. They differ from `y` and `sample_weight`
            only in the hook `loss` under a strategy.
        replayed: In the hook `loss`, the logits on what the method's `replayed_inputs` returned.
    """

    index: Tensor
    x: Any
    y: Any
    loss: Tensor
    watched: list[Tensor]
    when: Callable[[Tensor, Callable[[], None]], None]
    outputs: Any = None
    sample_weight: Any = None
    stored_x: Any = None
    all_y: Any = None
    all_sample_weight: Any = None
    replayed: Any = None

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
    _read: Callable[[int], ArrayDataset]
    _read_stored: Callable[[int], ArrayDataset] | None = None

    def arrays(self, most: int | None = None) -> tuple[Any, Any]:
        """Return (x, y) of its training examples in NumPy, shuffled, as the model takes them.

        Args:
            most: Return only so many. Of a data set of batches, at most the first 1 GB is read.
        """
        examples = examples_of(self, most)
        return examples.x, examples.y

    def sample_weight(self, most: int | None = None) -> Any:
        """Return the weights of those examples, or None if they have none.

        Args:
            most: As for `arrays`.
        """
        return examples_of(self, most).sample_weight

    def batches(self, size: int = 32, *, most: int | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield those examples as batches of (x, y).

        Args:
            size: The examples in each batch but the last.
            most: As for `arrays`.
        """
        examples = examples_of(self, most)
        for start in range(0, len(examples), checks.integer("size", size)):
            batch = examples[start : start + size]
            yield batch.x, batch.y


def examples_of(task: TaskData, most: int | None) -> ArrayDataset:
    """Return at most `most` of a task's examples with their weights, as the model takes them."""
    return task._read(sys.maxsize if most is None else checks.integer("most", most))


def stored_examples_of(task: TaskData, most: int) -> ArrayDataset:
    """Return at most `most` of a task's examples, in the form that a memory stores."""
    if task._read_stored is None:
        return task._read(most)
    return task._read_stored(most)
