"""`compile_step()`, and the step that it returns."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed
from keras_plastic._engine import Batch, Engine, backend_for, on_tensorflow
from keras_plastic._fit import CompiledLoss, Runner, WithMethods, runner_of, spec_of
from keras_plastic._keras.internals import (
    batches_seen,
    contents_of,
    seed_generators,
    shadowed,
    training_settings,
)
from keras_plastic._keras.models import check_built, check_has_optimizer, check_trainable, overrides
from keras_plastic._keras.nests import leaves, replaced_at
from keras_plastic._own_loop._arguments import as_arguments, as_numpy, is_traced
from keras_plastic._own_loop._captures import Part
from keras_plastic._own_loop._loss import BoundLoss, compiled_loss_batch
from keras_plastic._own_loop._programs import Programs, checked_plan
from keras_plastic._own_loop._watch import Watch, watch_settings
from keras_plastic.methods.internal import unwrapped
from keras_plastic.regularizers.internal import plain_model

_SEED_RANGE = 2**30  # that of `derive_seed`; a seed and a step count must add up within int32


def compile_step(
    model: keras.Model,
    loss: Callable[..., Any] | None = None,
    *,
    seed: int | None = None,
    plan: str = "auto",
) -> "CompiledStep":
    """Return a compiled training step on any loss, with the model's optimizer and methods.

    The loss may call other models, such as a target network, and read any `keras.Variable`. It
    always sees their present values, and only `model` is trained. If a number or an array that it
    reads from Python changes, the step is compiled again. So pass what changes often as an
    argument.

    Args:
        model: A model that is compiled with an optimizer, with or without `with_methods`.
        loss: `loss(outputs, *batch)` is written in `keras.ops`, and returns a scalar or a tuple
            that starts with one. The model's penalties and the methods' terms are added to it. By
            default it is the compiled loss, and a batch is `y` and perhaps `sample_weight`.
        seed: Dropout, and unseeded `keras.random` in the loss, follow from this and the number of
            steps, so a loaded model goes on exactly. By default that of `with_methods`, or 0.
        plan: One of [those of `train`](training.md#execution-plans). "eager" is for debugging.

    Example:

    >>> model = kp.zoo.mlp(input_shape=(4,), num_classes=2, width=8, depth=1)
    >>> model = kp.with_methods(model, [kp.methods.ReDo()], verbose=False)
    >>> model.compile("adam")
    >>> def loss(outputs, targets, weight):
    ...     errors = outputs - targets
    ...     return weight * keras.ops.mean(errors**2), errors
    >>> update = kp.compile_step(model, loss)
    >>> value, errors = update(np.ones((16, 4)), np.zeros((16, 2)), 0.5)
    >>> values, errors = update.many(np.ones((10, 16, 4)), np.zeros((10, 16, 2)), 0.5)
    >>> values.shape, model.method_steps
    ((10,), 11)
    """
    check_built(model, "compiling a step")
    check_has_optimizer(model)
    check_trainable(model)
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise TypeError(
            "`loss` must be a function of (outputs, *batch). To train on one of Keras's losses, "
            f"give it to `model.compile` and leave `loss` out. Received: loss={checks.shown(loss)}"
        )
    if isinstance(loss, keras.Loss) or (loss is not None and loss in vars(keras.losses).values()):
        raise TypeError(
            "Keras's losses take the targets first, and `loss` is called as `loss(outputs, "
            "*batch)`. Give it to `model.compile`, and leave `loss` out. Received: "
            f"loss={checks.shown(loss)}"
        )
    if loss is None and model.loss is None and not overrides(plain_model(model), "compute_loss"):
        raise ValueError(
            "The model has no loss. Pass one as `loss`, or give one to `model.compile`."
        )
    if backend_for(model).distributed:
        raise ValueError("Under a `tf.distribute` strategy, use `fit` or `kp.train`.")
    if seed is not None:
        seed = checks.integer("seed", seed, minimum=0)
    if not model.optimizer.built:  # or `load_weights` would leave its state out
        model.optimizer.build(model.trainable_variables)
    return CompiledStep(model, loss, seed=seed, plan=checked_plan(plan))


class CompiledStep:
    """What `compile_step` returns. `update(x, *batch)` takes a step, and returns the loss's result.

    `x` goes to the model, and the rest to the loss. Each is an array or a number, or a dict or
    tuple of them. The result is in NumPy, from before the update, and without penalties.
    """

    def __init__(
        self, model: keras.Model, loss: Callable[..., Any] | None, *, seed: int | None, plan: str
    ) -> None:
        self._model = model
        self._loss = loss
        if isinstance(model, WithMethods):
            self._runner = runner_of(model)
        else:
            self._runner = Runner(model, [], CompiledLoss(model, model), seed=0)
        self._seed = self._runner.seed if seed is None else seed
        self._programs = Programs(self._roots, plan)
        self._engine: Engine | None = None  # the one that the programs run
        self._built_for = Watch()
        self._settings = Watch()
        for method, built in zip(self._runner.methods, self._runner.engine.built, strict=True):
            owner = unwrapped(method)
            watch_settings(
                self._settings, owner, built.setting_names() if owner is method else vars(owner)
            )

    def __call__(self, x: Any, *batch: Any) -> Any:
        arguments, key = as_arguments((x, *batch))
        if is_traced(arguments):
            return self._step_inside_other_code(arguments)
        program = self._find(key)
        if program is None:
            self._make_ready(arguments)
            return as_numpy(self._compile_and_run(key, self._step, arguments))
        return as_numpy(program(*arguments))

    def many(self, xs: Any, *batches: Any) -> Any:
        """Take several steps in one call, and return what the loss does, stacked.

        Args:
            xs, *batches: The arguments of the steps, each stacked along a new first axis. A single
                number goes to every step.
        """
        arguments, key = as_arguments((xs, *batches))
        key = "many", key
        traced = is_traced(arguments)
        program = None if traced else self._find(key)
        if program is not None:
            return as_numpy(program(*arguments))
        count = _step_count(arguments)
        if not traced:
            self._make_ready(_of_step(arguments, 0))
            if self._programs.plan(self._runner.engine.backend) == "xla_loop":
                return as_numpy(self._compile_and_run(key, self._steps, arguments, batch_axis=1))
        results = [self(*_of_step(arguments, index)) for index in range(count)]
        stack = ops.stack if traced else np.stack
        return keras.tree.map_structure(
            lambda *each: None if each[0] is None else stack(each), *results
        )

    def end_task(self, x: Any = None, *batch: Any, next_task: Any = None) -> None:
        """Tell the methods that a task has ended. Without any, this does nothing.

        Args:
            x, *batch: Examples of the task, as for a step but as many as you like. Only methods
                that read them again need those, such as `EWC`.
            next_task: Likewise (x, *batch) of the coming task, for `DASH`.
        """
        if not isinstance(self._model, WithMethods):
            return
        if self._loss is None:
            self._model.end_task(x, *batch, next_task=next_task)
            return
        ended, following = (
            BoundLoss(self._loss, as_arguments(arguments)[0]) if arguments[0] is not None else None
            for arguments in ((x, *batch), next_task or [None])
        )
        bound = ended or following
        with shadowed(self._runner.loss, "replacement", bound and bound.for_engine()):
            self._model.end_task(
                *(ended.batch if ended else ()), next_task=following and tuple(following.batch)
            )

    def evaluated(self) -> contextlib.AbstractContextManager[None]:
        """For a while the model has the weights that its methods want evaluated.

        Those are `HareAndTortoise`'s slow ones. With most methods, nothing changes.
        """
        return self._runner.engine.evaluating()

    def resets(self) -> dict[str, int]:
        """Return how many units or weights the methods have reset, such as {"units_reset": 7}."""
        return self._runner.engine.resets()

    # Keeping the programs up to date.

    def _roots(self) -> dict[str, Any]:
        model = self._model
        loss = getattr(model, "loss", None) if self._loss is None else self._loss
        return read_by_a_step(model, self._runner.engine, model.optimizer, loss)

    def _find(self, key: Hashable) -> Callable[..., Any] | None:
        for name in self._settings.changed():
            raise ValueError(
                f"`{name}` has changed, but a method keeps the settings that it was built with. "
                "Give the model new methods with `kp.with_methods`, which hands their state on, "
                "and call `kp.compile_step` again."
            )
        if self._built_for.changed():
            self._programs.compiled.clear()
        if not self._runner.stepped_alone:
            self._runner.begin_step_outside_fit()
        return self._programs.find(key)

    def _make_ready(self, arguments: Sequence[Any]) -> None:
        """Have an engine that suits the model as it is now, and the arguments of one step."""
        model, runner = self._model, self._runner
        check_has_optimizer(model)
        if runner.engine.needs_batch and runner.batch_spec is None:
            batch = self._bound(arguments)[0]
            if leaves(batch.x)[0].shape[0] is None:
                raise ValueError(
                    "A method must know the batch size. Batch with `drop_remainder=True`, or take "
                    "one step outside compiled code."
                )
            runner.batch_spec = spec_of(batch.x, batch.y)
        if isinstance(model, WithMethods):
            model.make_train_function()  # so that `fit` goes on with the same engine
        else:
            runner.make_ready(model.optimizer, recompiled=False)
        if runner.engine is not self._engine:
            self._programs.compiled.clear()
        self._engine = runner.engine

        self._built_for = Watch()
        self._built_for.add_attribute("engine", runner, "engine")
        self._built_for.add_attribute("optimizer", model, "optimizer")
        if self._loss is None:
            self._built_for.add_attribute("loss", model, "loss")
        for owner in {id(each): each for each in (model, runner.model)}.values():
            for contents in contents_of(owner):
                self._built_for.add("weights", contents.__len__)
        read = functools.partial(map, training_settings, model.weights)
        settings = list(read())
        self._built_for.add("weights", lambda: list(read()) == settings)

    def _compile_and_run(
        self,
        key: Hashable,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        *,
        batch_axis: int = 0,
    ) -> Any:
        engine = self._runner.engine
        named = engine.state.named
        return self._programs.add(
            key,
            function,
            arguments,
            backend=engine.backend,
            variables=engine.state.variables,
            optimizer=engine.optimizer,
            # Not the weights, which other threads may be acting with.
            in_place=[v for name, v in named.items() if not name.startswith(("model/", "other/"))],
            batch_axis=batch_axis,
        )

    # What is traced.

    def _bound(self, arguments: Sequence[Any]) -> tuple[Batch, BoundLoss | None]:
        if self._loss is None:
            return compiled_loss_batch(arguments), None
        bound = BoundLoss(self._loss, arguments, around=self._programs.running_users_code)
        return bound.batch, bound

    def _step(self, *arguments: Any) -> Any:
        engine = self._runner.engine
        batch, bound = self._bound(arguments)
        self._reseed(engine)
        if bound is None:
            return engine.step(batch).data_loss
        with shadowed(self._runner.loss, "replacement", bound.for_engine()):
            return engine.step(batch).extra

    def _steps(self, *arguments: Any) -> Any:
        flat = keras.tree.flatten(arguments)
        places = [place for place, leaf in enumerate(flat) if _is_stack(leaf)]

        def step(row: list[Any]) -> Any:
            return self._step(*replaced_at(arguments, places, row))

        return self._runner.engine.backend.scan(step, [flat[place] for place in places])

    def _reseed(self, engine: Engine) -> None:
        """Make the step's random numbers a function of its number, which Keras saves."""
        has_methods = isinstance(self._model, WithMethods)
        count = engine.steps.value if has_methods else batches_seen(engine.optimizer)
        # With the shapes, an actor and a critic of one seed draw different numbers.
        shapes = str([tuple(weight.shape) for weight in engine.weights])
        models = [self._model, *self._programs.captures.models]  # the loss may run others
        of_layers = {id(pair[1]): pair for model in models for pair in seed_generators(model)}
        for index, (layer, generator) in enumerate([(None, engine.seeds), *of_layers.values()]):
            own_seed = str(getattr(layer, "seed", None))
            first = derive_seed(self._seed, "step", shapes, index, own_seed)
            seed = ops.cast(count % _SEED_RANGE + first, generator.state.dtype)
            generator.state.assign(ops.stack([seed, ops.zeros_like(seed)]))

    def _step_inside_other_code(self, arguments: Sequence[Any]) -> Any:
        """Add the step to the `tf.function` or `train_step` that is being traced."""
        if not on_tensorflow():
            raise ValueError(
                "On JAX, a compiled step cannot be part of other compiled code. Call it from a "
                "Python loop."
            )
        import tensorflow as tf

        with tf.init_scope():  # the methods may make their variables now
            self._runner.begin_step_outside_fit()
            self._make_ready(arguments)
        return self._step(*arguments)


def read_by_a_step(
    model: keras.Model, engine: Engine, optimizer: keras.Optimizer, loss: Any
) -> dict[str, Any]:
    """Return the roots of all that a training step reads from Python, by names for messages."""
    roots = {"model": model, "optimizer": optimizer, "loss": loss}
    roots["constraint"] = tuple(weight.constraint for weight in model.weights)
    roots["regularizer"] = tuple(weight.regularizer for weight in model.weights)
    methods = zip(engine.state.method_names, engine.methods, engine.built, strict=True)
    for name, method, built in methods:
        owner = unwrapped(method)
        roots[name] = Part(method, built.setting_names()) if owner is method else owner
    return roots


def _is_stack(leaf: Any) -> bool:
    return leaf is not None and len(leaf.shape) > 0


def _of_step(arguments: Sequence[Any], index: int) -> Any:
    return keras.tree.map_structure(
        lambda leaf: leaf[index] if _is_stack(leaf) else leaf, arguments
    )


def _step_count(arguments: Sequence[Any]) -> int:
    shapes = [tuple(leaf.shape) for leaf in leaves(arguments) if _is_stack(leaf)]
    counts = {shape[0] for shape in shapes}
    if len(counts) != 1 or not min(counts):
        raise ValueError(
            "`many` needs arrays whose first axes have one entry for each step, and at least one. "
            f"Received: the shapes {shapes}"
        )
    return int(counts.pop())
