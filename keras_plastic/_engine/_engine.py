"""The training step."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._base.types import Array, Tensor
from keras_plastic._engine._backends import Backend, Batch, Observed
from keras_plastic._engine._built_methods import BuiltMethod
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
from keras_plastic._keras.nests import joined_rows
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import parameters
from keras_plastic.methods import Method, Setup, Step, TaskData
from keras_plastic.methods.internal import (
    Noise,
    Storage,
    check_state,
    checking_prepare,
    checking_trace,
    has_hook,
    is_drawn_batch,
    replayed_batches,
)

# TensorFlow's and JAX's errors, by name, so that neither has to be imported.
_TENSOR_AS_BOOL = ("OperatorNotAllowedInGraphError", "TracerBoolConversionError")


class Losses(NamedTuple):
    """A batch's loss, with and without the model's own penalties."""

    with_penalties: Tensor
    of_data: Tensor
    extra: Any = None  # any tensors that the driver wants back


class StepLoss(Protocol):
    """What a driver trains for. It is given logits if `on_logits`, or else the model's outputs."""

    on_logits: bool

    def is_sum(self) -> bool:
        """Return whether a batch's loss is the sum over its examples."""

    def of_batch(self, batch: Batch, outputs: Any) -> Losses:
        """Return the batch's loss."""

    def of_examples(self, y: Any, outputs: Any, sample_weight: Any) -> Tensor:
        """Return the loss of each example."""


class StepResult(NamedTuple):
    """What a step computed before its update."""

    total_loss: Tensor  # what was minimized
    model_loss: Tensor  # without the methods' terms
    data_loss: Tensor  # without the model's own penalties either
    outputs: Any
    extra: Any  # that of `Losses`


class _NoBatchYetError(Exception):
    """Ends the `build` of a method that needs to know the batch."""


class Engine:
    """A model, its optimizer and its methods, built for one another.

    Args:
        model, optimizer, methods: What is trained, and how.
        loss: The driver's.
        backend: One that no other engine uses.
        seed: Of the methods' noise, and of unseeded `keras.random`.
        batch_spec: (x, y) of a batch. Without it, a method that asks for it is left unbuilt.
        storage: How methods store inputs, if not as the model takes them.
        input_scale: As for `Logits`.
        other_weights: Further weights for the optimizer to train. The methods do not see them.

    Attributes:
        state: All its variables.
        steps: The variable that counts the steps.
        seeds: The generator of unseeded `keras.random`.
        built: What each method's `build` made for this engine.
        setups: What each method was given.
        needs_batch: Whether a method asked for `batch_spec`.
        unbuilt: The indices of those that got none.
        notes: What the methods want the user to know.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        methods: list[Method],
        *,
        loss: StepLoss,
        backend: Backend,
        seed: int,
        batch_spec: tuple[Any, Any] | None,
        storage: Storage | None = None,
        input_scale: Any = None,
        other_weights: Sequence[keras.Variable] = (),
    ) -> None:
        self.model = model
        self.optimizer = inner_optimizer(optimizer)
        self.methods = methods
        self.backend = backend
        self.weights = list(model.trainable_variables)
        self._trained = [*self.weights, *other_weights]
        if not optimizer.built:
            optimizer.build(self._trained)
        if not optimizer_knows(self.optimizer, self._trained):
            raise ValueError(
                f"The optimizer {self.optimizer.name!r} was built for other weights. Pass a new "
                "one. After unfreezing a layer or adding a weight, compile the model again with it."
            )
        self._loss = loss
        self._loss_scale = LossScale(optimizer)
        self._batch_spec = batch_spec
        self._storage = Storage() if storage is None else storage
        self._is_stateful = fixed_batch_size(model) is not None
        self.passes = Passes(model, self.weights, backend, input_scale)
        # "int" is int64 on TensorFlow, which keeps int32 variables off the GPU.
        self.steps = keras.Variable(0, dtype="int", trainable=False)
        self.seeds = keras.random.SeedGenerator(derive_seed(seed, "unseeded"))

        # The methods fill these as they are built.
        self._evaluation_weights: list[tuple[keras.Variable, keras.Variable]] = []
        self.notes: list[str] = []
        self.needs_batch = False
        self.unbuilt: list[int] = []
        self.built = [BuiltMethod(method) for method in methods]
        backend.variables = [*model.variables, *model.metrics_variables]  # for `build`'s passes
        self.setups = [self._build(method, index, seed) for index, method in enumerate(methods)]

        noises = [setup.noise for setup in self.setups]
        self.state = NamedState(model, self.optimizer, methods, noises)
        self.state.add("other", {str(i): weight for i, weight in enumerate(other_weights)})
        self.state.add("loss_scale", self._loss_scale.variables)
        self.state.add("loop", {"step": self.steps, "seeds": self.seeds.state})
        backend.variables = self.state.variables

    # Building the methods, and what their `Setup` calls.

    def _build(self, method: Method, index: int, seed: int) -> Setup:
        # Counted by class, so that adding another method does not change this one's noise.
        earlier_of_its_class = sum(type(other) is type(method) for other in self.methods[:index])
        seed = derive_seed(seed, "method", type(method).__name__, earlier_of_its_class)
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
            compile=self._compile,
            loss_is_sum=self._loss.is_sum,
            storage=self._storage,
            _batch_spec=self._known_batch_spec,
        )
        try:
            with seeded(seed), self.built[index].in_use():
                method.build(setup)
        except _NoBatchYetError:
            self.unbuilt.append(index)
        else:
            check_state(method, setup)
        return setup

    def _call(self, method: Method, *args: Any, **kwargs: Any) -> Any:
        if self._is_stateful:
            raise ValueError(
                f"{type(method).__name__} runs the model on batches of its own, which would change "
                "the state of a stateful recurrent layer. Use a method that needs no such pass."
            )
        return self.passes.call(*args, **kwargs)

    def _example_losses(self, y: Any, outputs: Any, sample_weight: Any = None) -> Tensor:
        """Return each example's loss, from `outputs` that are logits."""
        if not self._loss.on_logits:
            outputs = self.passes.logits.squashed(outputs)
        return self._loss.of_examples(y, outputs, sample_weight)

    def _known_batch_spec(self) -> tuple[Any, Any]:
        self.needs_batch = True
        if self._batch_spec is None:
            raise _NoBatchYetError
        return self._batch_spec

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile what a method repeats between tasks. On JAX, a graph is compiled with XLA."""
        on_jax = keras.backend.backend() == "jax"
        eager = on_jax and not all(layer.supports_jit for layer in all_layers(self.model))
        return self.backend.compile(function, "eager" if eager else "graph")

    # The step.

    def step(self, batch: Batch, stored_x: Any = None) -> StepResult:
        """Train on a batch, whose inputs a memory keeps as `stored_x`. The driver compiles this."""
        whole = batch if stored_x is None else batch._replace(x=stored_x)
        objective = functools.partial(self._objective, whole)
        with self._running_hooks(traced=self.backend.is_traced(self.steps.value)):
            with self.passes.installed():
                gradients, observed = self.backend.gradients(objective, batch, self._trained)
            total_loss, model_loss, data_loss = observed.means
            outputs, logits, watched = observed.per_example
            step = self._step_for_hooks(batch, whole, data_loss, logits, watched)
            update = functools.partial(self._update, step)
            self._loss_scale.update_if_finite(gradients, update, self.backend)
        self.steps.assign(self.steps + 1)
        total_loss = self._loss_scale.checked(total_loss)
        return StepResult(total_loss, model_loss, data_loss, outputs, observed.extra)

    def _objective(self, whole: Batch, batch: Batch) -> tuple[Tensor, Observed]:
        """Run the forward pass. Under a strategy each replica does, on its share of `whole`."""
        replayed = [method.replayed_inputs(batch.x) for method in self.methods]
        forward = self.passes.forward(batch.x, replayed)
        outputs, logits, watched = forward.outputs, forward.logits, forward.watched
        if self._loss.on_logits:
            outputs = logits
        model_loss, data_loss, extra = self._loss.of_batch(batch, outputs)
        step = self._step_for_hooks(batch, whole, data_loss, logits, watched)
        total_loss = model_loss
        for method, x, its_logits in zip(self.methods, replayed, forward.replayed, strict=True):
            if x is not None and its_logits is None:
                # Only now, since a pass replaces the model's `losses`, which `of_batch` has read.
                its_logits = self._replay_apart(method, x)
            # By its class, since a method may keep `setup.loss` in an attribute of that name.
            term = type(method).loss(method, dataclasses.replace(step, replayed=its_logits))
            if term is not None:
                total_loss += ops.sum(ops.cast(term, model_loss.dtype))
        observed = Observed(
            means=[total_loss, model_loss, data_loss],
            per_example=[outputs, logits, watched],
            extra=extra,
        )
        return self._loss_scale.scaled(total_loss), observed

    def _replay_apart(self, method: Method, x: Any) -> Any:
        """Return the logits on a method's replayed inputs, from outside the step's own pass."""
        batches = replayed_batches(method, x) if self.passes.replays_apart else [x]
        logits = [self._call(method, batch, training=True) for batch in batches]
        return logits[0] if len(logits) == 1 else joined_rows(logits)

    def _step_for_hooks(
        self, batch: Batch, whole: Batch, loss: Tensor, logits: Any, watched: list[Tensor]
    ) -> Step:
        return Step(
            index=ops.cast(self.steps.value, "int32"),
            x=batch.x,
            y=batch.y,
            sample_weight=batch.sample_weight,
            outputs=logits,
            loss=loss,
            watched=watched,
            when=self.backend.when,
            stored_x=whole.x,
            all_y=whole.y,
            all_sample_weight=whole.sample_weight,
        )

    def _update(self, step: Step, gradients: list[Tensor]) -> None:
        """Pass the gradients through the methods, apply them, and call each `after_step`."""
        gradients, of_others = gradients[: len(self.weights)], gradients[len(self.weights) :]
        for method in self.methods:
            gradients = method.gradients(gradients, step)
            if not isinstance(gradients, list | tuple) or len(gradients) != len(self.weights):
                raise ValueError(
                    f"{type(method).__name__}.gradients must return a list of "
                    f"{len(self.weights)} gradients. Received: {checks.shown(gradients)}"
                )
        gradients = self._loss_scale.for_optimizer([*gradients, *of_others])
        self.backend.apply(self.optimizer, gradients, self._trained)
        writes = any(m.writes_weights and has_hook(m, "after_step") for m in self.methods)
        # Keras averages the weights before it constrains them.
        writes |= self.optimizer.use_ema and any(w.constraint is not None for w in self.weights)
        with self._rewriting(in_a_step=True) if writes else contextlib.nullcontext():
            for method in self.methods:
                self._after_step(method, step)

    def _after_step(self, method: Method, step: Step) -> None:
        """Call the hook; under gradient accumulation, only after an update if the method waits."""
        batches_per_update = self.optimizer.gradient_accumulation_steps
        if not (batches_per_update and method.waits_for_update):
            method.after_step(step)
            return
        update = dataclasses.replace(step, index=step.index // batches_per_update)
        has_updated = ops.equal(batches_seen(self.optimizer) % batches_per_update, 0)
        self.backend.when(has_updated, functools.partial(method.after_step, update))

    @contextlib.contextmanager
    def _rewriting(self, *, in_a_step: bool) -> Iterator[None]:
        """Enter `rewriting_weights`, and afterwards constrain the evaluation weights too."""
        with rewriting_weights(self.weights, self.optimizer, in_a_step=in_a_step):
            yield
        for weight, substitute in self._evaluation_weights:
            if weight.constraint is not None:
                substitute.assign(weight.constraint(substitute.value))

    @contextlib.contextmanager
    def _running_hooks(self, *, traced: bool) -> Iterator[None]:
        """Around calls of hooks: seed their random numbers, and explain their common mistakes."""
        with self.seeded(), contextlib.ExitStack() as stack:
            for built in self.built:
                stack.enter_context(built.in_use())
            if traced:
                for method in self.methods:
                    stack.enter_context(checking_trace(method))
            try:
                yield
            except TypeError as error:
                if type(error).__name__ not in _TENSOR_AS_BOOL:
                    raise
                raise TypeError(
                    "Compiled code cannot use a tensor in a Python `if` or loop. In a loss, use "
                    "`keras.ops.where`. In a method, use `step.every(period, action)` or "
                    "`step.when(condition, action)`."
                ) from error

    def seeded(self) -> contextlib.AbstractContextManager[None]:
        """For a while, unseeded `keras.random` follows the run's seed and its checkpoints."""
        return global_seeds(self.seeds)

    # Between tasks.

    def boundary_methods(self) -> list[Method]:
        """Return the methods that are told where tasks end."""
        return [method for method in self.methods if method.uses_task_boundaries]

    def readers(self, hook: str) -> list[Method]:
        """Return the methods that read a task's data in `hook`: "prepare" or "prepare_next"."""
        return [method for method in self.boundary_methods() if has_hook(method, hook)]

    def read_task(self, hook: str, task: TaskData) -> None:
        """Call that hook of those methods, outside compiled code."""
        for method in self.readers(hook):
            with self._running_hooks(traced=False), checking_prepare(method, hook):
                getattr(type(method), hook)(method, task)

    def end_task(self, task: Tensor) -> None:
        """Call the methods' `end_task`. The driver may compile this."""
        methods = self.boundary_methods()
        if not methods:
            return
        with (
            self._running_hooks(traced=self.backend.is_traced(self.steps.value)),
            self._rewriting(in_a_step=False),
        ):
            for method in sorted(methods, key=lambda method: not method.ends_task_first):
                method.end_task(task)

    # The weights that methods want evaluated in place of the trained ones.

    def use_evaluation_weights(
        self, only: Iterable[keras.Variable] | None = None
    ) -> dict[str, Array]:
        """Give the model the weights that the methods want evaluated, or `only` some of those.

        The optimizer's average gets them too, since Keras puts that in the weights' place. Returns
        the values that were replaced, for `NamedState.assign`.
        """
        if not self._evaluation_weights:
            return {}
        wanted = None if only is None else {id(variable) for variable in only}
        averages = {id(weight): average for weight, average in moving_averages(self.optimizer)}
        pairs = [
            (weight, substitute)
            for weight, substitute in self._evaluation_weights
            if wanted is None or id(substitute) in wanted
        ]
        pairs += [
            (averages[id(weight)], substitute)
            for weight, substitute in pairs
            if id(weight) in averages
        ]
        names = {id(variable): name for name, variable in self.state.named.items()}
        replaced = {names[id(weight)]: weight.numpy() for weight, _ in pairs}
        for weight, substitute in pairs:
            weight.assign(substitute.numpy())
        return replaced

    def has_evaluation_weights(self) -> bool:
        """Return whether the model's weights are still those of `use_evaluation_weights`."""
        return all(
            np.array_equal(weight.numpy(), substitute.numpy(), equal_nan=True)
            for weight, substitute in self._evaluation_weights
        )

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a while, the model has the weights that the methods want evaluated."""
        replaced = self.use_evaluation_weights()
        try:
            yield
        finally:
            self.state.assign(replaced)

    # Changes from outside, and figures for reports.

    def after_set_weights(self) -> None:
        """Tell the methods that other code has set the weights."""
        for method in self._built_methods():
            method.after_set_weights()

    def after_add_classes(self, old_count: int) -> None:
        """Tell the methods that their state comes from a model with `old_count` outputs."""
        for method in self._built_methods():
            method.after_add_classes(old_count)

    def resets(self) -> dict[str, int]:
        """Return how many units or weights the methods have reset so far, by the metric's name."""
        counts = collections.Counter[str]()
        for method in self._built_methods():
            if method.reset_metric:
                counts[method.reset_metric] += int(method.resets.numpy())
        return dict(counts)

    def stored_bytes(self) -> int:
        """Return the size of the model's weights and the methods' state, without the optimizer."""
        return sum(
            variable.numpy().nbytes
            for name, variable in self.state.named.items()
            if name.startswith(("model/", "methods/")) and not is_drawn_batch(name)
        )

    def claim_methods(self) -> None:
        """Give the methods this engine's state, if another engine has used them since."""
        for built in self.built:
            built.put_back()

    def _built_methods(self) -> list[Method]:
        self.claim_methods()
        return [method for index, method in enumerate(self.methods) if index not in self.unbuilt]
