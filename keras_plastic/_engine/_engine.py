"""The training step."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine._backends import Backend, Batch, Observed
from keras_plastic._engine._optimizer import LossScale, rewriting_weights
from keras_plastic._engine._passes import Passes
from keras_plastic._engine._state import NamedState
from keras_plastic._keras.internals import (
    all_layers,
    batches_seen,
    global_seeds,
    moving_averages,
    optimizer_knows,
)
from keras_plastic._keras.models import fixed_batch_size
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods import Method, Setup, Step, TaskData, _mistakes
from keras_plastic.methods.internal import Noise, Storage

_TENSOR_AS_BOOL = ("OperatorNotAllowedInGraphError", "TracerBoolConversionError")


class StepLoss(Protocol):
    """What a driver trains for. It is given logits if `on_logits`, or else the model's outputs."""

    on_logits: bool

    def sums(self) -> bool:
        """Whether a batch's loss is the sum over its examples."""

    def of_batch(self, batch: Batch, outputs: Any) -> tuple[Tensor, Tensor]:
        """(with the model's own penalties, without them)."""

    def of_examples(self, y: Any, outputs: Any, sample_weight: Any) -> Tensor: ...


class StepResult(NamedTuple):
    """Of a step. `total` is what was minimized, `loss` lacks the methods' part, `bare` any."""

    total: Tensor
    loss: Tensor
    bare: Tensor
    outputs: Any


class _NoBatchYetError(Exception):
    """Ends the `build` of a method that needs to know the batch."""


class Engine:
    """A model, its optimizer and its methods, built for one another.

    `batch_spec` is (x, y) of a batch. Without it, a method that asks for it is left unbuilt.
    `input_scale` is as for `Logits`.

    Attributes:
        state: All its variables.
        steps: The variable that counts the steps.
        setups: What each method was given.
        needs_batch: Whether a method asked for `batch_spec`.
        unbuilt: The places of those that got none.
        notes: What the methods want the user to know.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        methods: list[Method],
        loss: StepLoss,
        backend: Backend,
        *,
        seed: int,
        batch_spec: tuple[Any, Any] | None,
        storage: Storage | None = None,
        input_scale: Any = None,
    ) -> None:
        self._storage = storage or Storage()
        self.model, self.optimizer, self.methods = model, inner_optimizer(optimizer), methods
        self.backend, self.weights = backend, list(model.trainable_variables)
        if not optimizer.built:
            optimizer.build(self.weights)
        if not optimizer_knows(self.optimizer, self.weights):
            raise ValueError(
                f"The optimizer {self.optimizer.name!r} was built for other weights. Pass a new "
                "one; after unfreezing a layer under `fit`, compile the model again with it."
            )
        self._loss, self._scale, self._batch_spec = loss, LossScale(optimizer), batch_spec
        self._is_stateful = fixed_batch_size(model) is not None
        self.passes = Passes(model, self.weights, backend, input_scale)
        # "int" is int64 on TensorFlow, which keeps int32 variables off the GPU.
        self.steps = keras.Variable(0, dtype="int", trainable=False)
        self._seeds = keras.random.SeedGenerator(derive_seed(seed, "unseeded"))
        self._evaluation_weights: list[tuple[keras.Variable, keras.Variable]] = []
        self.notes: list[str] = []
        self.needs_batch, self.unbuilt = False, list[int]()
        backend.variables = [*model.variables, *model.metrics_variables]  # for `build`'s passes
        self.setups = [self._build(method, place, seed) for place, method in enumerate(methods)]
        self.state = NamedState(model, self.optimizer, methods, [s.noise for s in self.setups])
        self.state.add("loss_scale", self._scale.variables)
        self.state.add("loop", {"step": self.steps, "seeds": self._seeds.state})
        backend.variables = self.state.variables

    def _build(self, method: Method, place: int, seed: int) -> Setup:
        # Counted by kind, so that adding another method does not change this one's noise.
        twins = sum(type(other) is type(method) for other in self.methods[:place])
        seed = derive_seed(seed, "method", type(method).__name__, twins)
        by_id = {id(parameter.variable): parameter for parameter in parameters(self.model)}
        setup = Setup(
            model=self.model,
            optimizer=self.optimizer,
            parameters=[by_id[id(weight)] for weight in self.weights if id(weight) in by_id],
            noise=Noise(seed),
            watch=self.passes.taps.add,
            evaluate_with=self._evaluation_weights,
            notes=self.notes,
            call=functools.partial(self._call, method),
            loss=self._example_losses,
            gradients=self.passes.gradients,
            _batch_spec=self._known_batch_spec,
            _compile=self._compile,
            _sums=self._loss.sums,
            _storage=self._storage,
        )
        try:
            with seeded(seed):
                method.build(setup)
        except _NoBatchYetError:
            self.unbuilt.append(place)
        return setup

    def _call(self, method: Method, *args: Any, **kwargs: Any) -> Any:
        if self._is_stateful:
            raise ValueError(
                f"{type(method).__name__} runs the model on batches of its own, which would change "
                "the state of a stateful recurrent layer. Use a method that needs no such pass."
            )
        return self.passes.call(*args, **kwargs)

    def _known_batch_spec(self) -> tuple[Any, Any]:
        self.needs_batch = True
        if self._batch_spec is None:
            raise _NoBatchYetError
        return self._batch_spec

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For what a method repeats between tasks. On JAX, a graph is compiled with XLA."""
        jax = keras.backend.backend() == "jax"
        eager = jax and not all(layer.supports_jit for layer in all_layers(self.model))
        return self.backend.compile(function, "eager" if eager else "graph")

    def step(self, batch: Batch, stored_x: Any = None) -> StepResult:
        """Train on a batch, whose inputs a memory keeps as `stored_x`. The driver compiles this."""
        whole = batch if stored_x is None else batch._replace(x=stored_x)
        objective = functools.partial(self._objective, whole)
        with self._hooks_running(traced=self.backend.is_traced(self.steps.value)):
            with self.passes.installed():
                gradients, observed = self.backend.gradients(objective, batch, self.weights)
            (total, loss, bare), (outputs, logits, watched) = observed
            step = self._described(batch, whole, bare, logits, watched)
            self._scale.unscaled(gradients, functools.partial(self._update, step), self.backend)
        self.steps.assign(self.steps + 1)
        return StepResult(self._scale.checked(total), loss, bare, outputs)

    def _objective(self, whole: Batch, batch: Batch) -> tuple[Tensor, Observed]:
        """The forward pass. Under a strategy each replica runs it, on its share of the batch."""
        (outputs, logits), watched = self.passes.watched(batch.x)
        outputs = logits if self._loss.on_logits else outputs
        loss, bare = self._loss.of_batch(batch, outputs)
        total, step = loss, self._described(batch, whole, bare, logits, watched)
        for method in self.methods:
            # By its class, since a method may keep `setup.loss` in an attribute of that name.
            if (term := type(method).loss(method, step)) is not None:
                total += ops.sum(ops.cast(term, loss.dtype))
        return self._scale.scaled(total), Observed([total, loss, bare], [outputs, logits, watched])

    def _update(self, step: Step, gradients: list[Tensor]) -> None:
        for method in self.methods:
            gradients = method.gradients(gradients, step)
            if not isinstance(gradients, list | tuple) or len(gradients) != len(self.weights):
                raise ValueError(
                    f"{type(method).__name__}.gradients must return a list of "
                    f"{len(self.weights)} gradients. Received: {checks.shown(gradients)}"
                )
        self.backend.apply(self.optimizer, self._scale.for_optimizer(gradients), self.weights)
        writes = any(
            _mistakes.has_hook(m, "after_step") and m._writes_weights for m in self.methods
        )
        # Keras averages the weights before it constrains them.
        writes |= self.optimizer.use_ema and any(w.constraint is not None for w in self.weights)
        with self._writing(in_a_step=True) if writes else contextlib.nullcontext():
            for method in self.methods:
                self._after_step(method, step)

    @contextlib.contextmanager
    def _writing(self, *, in_a_step: bool) -> Iterator[None]:
        with rewriting_weights(self.weights, self.optimizer, in_a_step=in_a_step):
            yield
        for weight, stand_in in self._evaluation_weights:
            if weight.constraint is not None:
                stand_in.assign(weight.constraint(stand_in.value))

    def _after_step(self, method: Method, step: Step) -> None:
        """Under gradient accumulation, some methods count updates, and act only after one."""
        span = self.optimizer.gradient_accumulation_steps
        if not (span and method._follows_updates):
            method.after_step(step)
            return
        update = dataclasses.replace(step, index=step.index // span)
        updated = ops.equal(batches_seen(self.optimizer) % span, 0)
        self.backend.when(updated, functools.partial(method.after_step, update))

    def _described(
        self, batch: Batch, whole: Batch, loss: Tensor, logits: Any, watched: list[Tensor]
    ) -> Step:
        index, (x, y, sample_weight) = ops.cast(self.steps.value, "int32"), batch
        return Step(index, x, y, loss, watched, self.backend.when, logits, sample_weight, *whole)

    def _example_losses(self, y: Any, outputs: Any, sample_weight: Any = None) -> Tensor:
        given = outputs if self._loss.on_logits else self.passes.logits.squashed(outputs)
        return self._loss.of_examples(y, given, sample_weight)

    def readers(self, hook: str) -> list[Method]:
        """The methods that read a task's data in `hook`, which is "prepare" or "prepare_next"."""
        needing = [method for method in self.methods if method.uses_task_boundaries]
        return [method for method in needing if _mistakes.has_hook(method, hook)]

    def read_task(self, hook: str, task: TaskData) -> None:
        """The eager half of a task's end."""
        for method in self.readers(hook):
            with self._hooks_running(traced=False), _mistakes.preparing(method, hook):
                getattr(type(method), hook)(method, task)

    def end_task(self, task: Tensor) -> None:
        """The other half, which the driver may compile."""
        told = [method for method in self.methods if method.uses_task_boundaries]
        if not told:
            return
        with (
            self._hooks_running(traced=self.backend.is_traced(self.steps.value)),
            self._writing(in_a_step=False),
        ):
            for method in sorted(told, key=lambda method: not method._looks_first):
                method.end_task(task)

    def has_evaluation_weights(self) -> bool:
        """Whether the weights are still those that `stand_in` gave the model."""
        return all(
            np.array_equal(w.numpy(), other.numpy(), True) for w, other in self._evaluation_weights
        )

    def follow_weights(self) -> None:
        """Tell the methods that someone else has set the weights."""
        for method in self.methods:
            method._weights_were_set()

    def resets(self) -> dict[str, int]:
        """How many units or weights the methods have reset so far, if any of them does that."""
        counts = collections.Counter[str]()
        for method in self.methods:
            if method._resets_are and isinstance(
                count := vars(method).get("resets"), keras.Variable
            ):
                counts[method._resets_are] += int(count.numpy())
        return dict(counts)

    def stored_bytes(self) -> int:
        """Of the model's weights and the methods' state, without the optimizer's."""
        return sum(
            variable.numpy().nbytes
            for name, variable in self.state.named.items()
            if name.startswith(("model/", "methods/")) and "/memory/ahead/" not in name
        )

    def use_evaluation_weights(
        self, only: Iterable[keras.Variable] | None = None
    ) -> dict[str, Array]:
        """Give the model the weights that the methods want evaluated.

        The optimizer's average gets them too, since Keras puts that in the weights' place. Returns
        the values that were replaced, for `NamedState.assign`.
        """
        wanted = None if only is None else set(map(id, only))
        pairs = [
            pair for pair in self._evaluation_weights if wanted is None or id(pair[1]) in wanted
        ]
        averages = {id(weight): average for weight, average in moving_averages(self.optimizer)}
        pairs += [
            (averages[id(weight)], other) for weight, other in pairs if id(weight) in averages
        ]
        names = {id(variable): name for name, variable in self.state.named.items()}
        replaced = {names[id(weight)]: weight.numpy() for weight, _ in pairs}
        for weight, stand_in in pairs:
            weight.assign(stand_in.numpy())
        return replaced

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a while, the model has the weights that the methods want evaluated."""
        replaced = self.use_evaluation_weights()
        try:
            yield
        finally:
            self.state.assign(replaced)

    def seeded(self) -> contextlib.AbstractContextManager[None]:
        """For a while, unseeded `keras.random` follows the run's seed and its checkpoints."""
        return global_seeds(self._seeds)

    @contextlib.contextmanager
    def _hooks_running(self, *, traced: bool) -> Iterator[None]:
        with self.seeded(), contextlib.ExitStack() as watching:
            for method in self.methods if traced else ():
                watching.enter_context(_mistakes.tracing(method))
            try:
                yield
            except TypeError as error:
                if type(error).__name__ not in _TENSOR_AS_BOOL:
                    raise
                raise TypeError(
                    "Compiled code cannot use a tensor in a Python `if` or loop. In a method, "
                    "use `step.every(period, action)` or `step.when(condition, action)`."
                ) from error
