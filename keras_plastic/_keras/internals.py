"""Everything that the package needs from Keras and Keras does not export."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras.src.models.functional import Functional as Functional
from keras.src.saving.keras_saveable import KerasSaveable

from keras_plastic._base.types import Tensor


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer inside it, at any depth, each once."""
    return list(model._flatten_layers())


def learnable_weights(layer: keras.Layer) -> list[keras.Variable]:
    """The weights that `layer` itself created as trainable, even if it is frozen now."""
    return list(layer._trainable_variables)


def seed_states(model: keras.Layer) -> list[keras.Variable]:
    """The state of every seed generator in `model`, at any depth."""
    return [seeds.state for layer in all_layers(model) for seeds in layer._seed_generators]


def fans(initializer: keras.Initializer, shape: tuple[int, ...]) -> tuple[int, int]:
    """(fan in, fan out), as a variance-scaling initializer counts them."""
    from keras.src.initializers.random_initializers import compute_fans

    fan_in, fan_out = compute_fans(shape, initializer.input_axes, initializer.output_axes)
    return fan_in, fan_out


def optimizer_knows(optimizer: keras.Optimizer, weights: list[keras.Variable]) -> bool:
    """Whether `optimizer` was built for all of `weights`."""
    return set(map(id, weights)) <= set(map(id, optimizer._trainable_variables))


def optimizer_slots(optimizer: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """The optimizer's moments for `weight` that have its shape. Keras keeps them in lists."""
    weights = optimizer._trainable_variables
    position = next((i for i, other in enumerate(weights) if other is weight), None)
    not_moments = ("_variables", "_trainable_variables", "_model_variables_moving_average")
    return [
        slots[position]
        for name, slots in vars(optimizer).items()
        if position is not None and name not in not_moments
        if isinstance(slots, list) and len(slots) == len(weights)
        if isinstance(slots[position], keras.Variable) and slots[position].shape == weight.shape
    ]


def adam_moments(optimizer: keras.Optimizer, weight: Any) -> tuple[keras.Variable, keras.Variable]:
    place = optimizer._get_variable_index(weight)
    return optimizer._momentums[place], optimizer._velocities[place]


def last_rate(optimizer: keras.Optimizer) -> Tensor:
    """The learning rate of the update that it has just made."""
    rate = optimizer._learning_rate
    scheduled = isinstance(rate, keras.optimizers.schedules.LearningRateSchedule)
    value = rate(optimizer.iterations - 1) if scheduled else optimizer.learning_rate
    return keras.ops.cast(value, "float32")


def graph_calls(model: Any) -> list[tuple[Any, list[Tensor], list[Tensor]]] | None:
    """(layer, inputs, outputs) of each call in a model's graph, in order; None without a graph."""
    nodes = graph_nodes(model)
    return None if nodes is None else [(n.operation, n.input_tensors, n.outputs) for n in nodes]


def graph_nodes(model: Any) -> list[Any] | None:
    """The same as Keras's nodes, which also have their `arguments`."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if not isinstance(graph, keras.Function):
        return None
    depths = sorted(graph._nodes_by_depth, reverse=True)
    return [node for depth in depths for node in graph._nodes_by_depth[depth] if not node.is_input]


def built_for(layer: keras.Layer) -> list[Any]:
    """The shapes of the arguments of its first call."""
    return list((layer._build_shapes_dict or {}).values())


@contextlib.contextmanager
def unconnected(layers: list[keras.Layer]) -> Iterator[None]:
    """Calls on symbols meanwhile leave no node, loss or other attribute in the layers."""
    held: list[Any] = [vars(one) for one in layers]
    held += [part for own in held for part in own.values() if isinstance(part, list | dict)]
    contents = [dict(part) if isinstance(part, dict) else list(part) for part in held]
    try:
        yield
    finally:
        for part, before in zip(held, contents, strict=True):
            if isinstance(before, list):
                if list(map(id, part)) != list(map(id, before)):
                    part[:] = before
                continue
            for key in part.keys() - before.keys():
                del part[key]
            for key, value in before.items():
                if key not in part or part[key] is not value:
                    part[key] = value


@contextlib.contextmanager
def shadowed(owner: object, name: str, value: Any) -> Iterator[None]:
    """For a while, `owner.name` is `value`, without Keras tracking the change."""
    attributes = vars(owner)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(previous)


def without_bfloat16(layer: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """For a while, a layer under "mixed_bfloat16" computes in float32."""
    if layer.dtype_policy.name != "mixed_bfloat16":
        return contextlib.nullcontext()
    return shadowed(layer, "_dtype_policy", keras.DTypePolicy("float32"))


@contextlib.contextmanager
def global_seeds(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """For a while, `keras.random` draws from `generator` where it is given no seed."""
    from keras.src.backend.common import global_state
    from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

    usual = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, usual)


def optimizer_strategy(optimizer: keras.Optimizer) -> Any:
    """The `tf.distribute` strategy under which `optimizer` was made."""
    return optimizer._distribution_strategy


@contextlib.contextmanager
def without_all_reduce(optimizer: keras.Optimizer) -> Iterator[None]:
    """Make `optimizer.apply` take gradients that are already reduced over the replicas."""
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise RuntimeError(f"Keras {keras.__version__} reduces differently. Upgrade keras-plastic.")
    with shadowed(optimizer, "_all_reduce_sum_gradients", lambda pairs: pairs):
        yield


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """What `compile` needs to compile another model alike, with the very same objects."""
    if not model.compiled:
        return {}
    return {**model._compile_config.config, "optimizer": model.optimizer}


def copy_decay_exclusions(
    source: keras.Optimizer,
    target: keras.Optimizer,
    twins: Iterable[tuple[keras.Variable, keras.Variable]],
) -> None:
    """What `exclude_from_weight_decay` set, which no config has. Listed weights need `twins`."""
    pattern = getattr(source, "_exclude_from_weight_decay_pattern", None)
    listed = [twin for weight, twin in twins if source._is_excluded_from_weight_decay(weight)]
    target.exclude_from_weight_decay(listed, pattern and [pattern.pattern])


def batch_loss(model: keras.Model, *batch: Any, training: bool) -> Tensor:
    """`compute_loss(x, y, y_pred, sample_weight)`, whether or not it takes `training`."""
    return model._compute_loss(*batch, training=training)


def example_losses(model: keras.Model, y: Any, outputs: Any, sample_weight: Any) -> Tensor:
    """The compiled loss of each example, summed over the outputs. No metric counts it."""

    def unreduced(loss: keras.Loss, *batch: Any) -> Tensor:
        sums = loss.reduction == "sum"
        with shadowed(loss, "reduction", None):
            losses = per_example(loss(*batch), keras.ops.shape(batch[1])[0], sums=sums)
        if sums or (mask := _mask(batch[1])) is None:
            return losses
        return keras.ops.divide_no_nan(losses, keras.ops.mean(keras.ops.cast(mask, losses.dtype)))

    if not (compiled := model._compile_loss).built:
        compiled.build(y, outputs)
    parts = [p._replace(loss=functools.partial(unreduced, p.loss)) for p in compiled._flat_losses]
    with (
        shadowed(compiled, "_flat_losses", parts),
        shadowed(compiled, "_metrics", [None] * len(parts)),
    ):
        return compiled(y, outputs, sample_weight)


def _mask(x: Tensor) -> Tensor | None:
    from keras.src.backend.common.masking import get_keras_mask

    return get_keras_mask(x)


def with_mask_of(source: Tensor, x: Tensor) -> Tensor:
    """`x`, whose loss then leaves out the padding that the loss of `source` would."""
    from keras.src.backend.common.masking import set_keras_mask

    set_keras_mask(x, _mask(source))
    return x


def per_example(losses: Tensor, count: Tensor, *, sums: bool) -> Tensor:
    """One for each of `count` examples, from a loss of any rank."""
    if (rank := len(losses.shape)) > 1:
        losses = (keras.ops.sum if sums else keras.ops.mean)(losses, list(range(1, rank)))
    return keras.ops.broadcast_to(losses, (count,))


def track_loss(model: keras.Model, loss: Tensor, examples: Tensor) -> None:
    """Add a batch to the "loss" that `fit` logs."""
    model._loss_tracker.update_state(loss, sample_weight=examples)


def own_metrics(model: keras.Model) -> list[keras.Metric]:
    """The metrics that `model` holds as attributes, not those of `compile`."""
    return list(model._metrics)


@contextlib.contextmanager
def with_loss_of(model: keras.Model, other: keras.Model) -> Iterator[None]:
    """For a while, `model.compute_loss` finds the loss that `other` was compiled with."""
    with contextlib.ExitStack() as undo:
        for name in ("loss", "_compile_loss", "_losses_override"):
            undo.enter_context(shadowed(model, name, getattr(other, name)))
        yield


@contextlib.contextmanager
def with_metrics_of(model: keras.Model, other: keras.Model) -> Iterator[None]:
    """For a while, `model.compute_metrics` updates and reports the metrics of `other`."""
    with contextlib.ExitStack() as undo:
        for name in ("compiled", "_loss_tracker", "_compile_metrics", "_compile_loss"):
            undo.enter_context(shadowed(model, name, getattr(other, name)))
        yield


def without_penalties(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """For a while, `model.losses` adds nothing."""
    return shadowed(model, "_losses_override", [keras.ops.zeros(())])


def rate_schedule(optimizer: keras.Optimizer) -> Any:
    """The optimizer's `LearningRateSchedule`; None if it has none."""
    rate = optimizer._learning_rate
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None


class WeightPenaltyLayer(keras.Layer):
    """A layer with a loss that depends on weights only.

    Unlike one from `add_loss`, that loss is current without a forward pass, counts once however
    often the model is called, and costs nothing in `predict`.
    """

    def __init__(self, **kwargs: Any) -> None:
        if not hasattr(keras.Layer, "_get_own_losses"):
            raise RuntimeError(
                f"Keras {keras.__version__} would ignore this penalty. Upgrade keras-plastic."
            )
        super().__init__(**kwargs)

    def penalty(self) -> Tensor:
        raise NotImplementedError

    def _get_own_losses(self) -> list[Tensor]:
        return [self.penalty()]


class SavedWithWeights(KerasSaveable):
    """An attribute of a layer whose `save_own_variables` Keras calls when it saves the layer."""

    def _obj_type(self) -> str:
        return "Loss"  # the kind of saveable that has no variables or children to look for

    def __reduce__(self) -> Any:
        return type(self).from_config, (self.get_config(),)


def ops_are_deterministic() -> bool:
    """Whether TensorFlow's `enable_op_determinism` was called."""
    from tensorflow.python.framework import config

    return bool(config.is_op_determinism_enabled())


def restore_mask_functions() -> None:
    """KerasHub 0.32 imports these two from where they were before Keras 3.16."""
    from keras.src import backend
    from keras.src.backend.common import masking

    for name in ("get_keras_mask", "set_keras_mask"):
        vars(backend).setdefault(name, getattr(masking, name))


def moving_averages(optimizer: keras.Optimizer) -> list[tuple[keras.Variable, keras.Variable]]:
    """(weight, its average) if the optimizer has `use_ema`."""
    averages = (
        getattr(optimizer, "_model_variables_moving_average", ()) if optimizer.use_ema else ()
    )
    pairs = zip(optimizer._trainable_variables, averages, strict=False)
    return [(weight, average) for weight, average in pairs if average is not None]


def and_its_average(optimizer: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """The variables to set when entries of `weight` start anew."""
    return [weight, *(average for own, average in moving_averages(optimizer) if own is weight)]


def batches_seen(optimizer: keras.Optimizer) -> Tensor:
    """Unlike `iterations`, it counts the batches whose gradients were only accumulated."""
    return optimizer._iterations.value


def rate_variable(optimizer: keras.Optimizer) -> Any:
    """What holds a plain learning rate."""
    return optimizer._learning_rate


def attention_output(attention: keras.Layer) -> keras.Layer:
    """The projection of a `MultiHeadAttention` or `GroupQueryAttention` that reads its heads."""
    return attention._output_dense


def attention_inputs(attention: keras.Layer) -> list[keras.Layer]:
    """Its projections to queries, keys and values."""
    return [attention._query_dense, attention._key_dense, attention._value_dense]
