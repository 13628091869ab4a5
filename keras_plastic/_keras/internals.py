"""Everything that the package needs from Keras and Keras does not promise.

No other module uses Keras's private names, so this is the file to check when the bound on Keras's
version is raised.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras
from keras.src.backend.common import global_state, masking
from keras.src.initializers.random_initializers import compute_fans
from keras.src.models.functional import Functional as Functional
from keras.src.random import seed_generator
from keras.src.saving.keras_saveable import KerasSaveable

from keras_plastic._base.types import Tensor

# Changing an object for a while


@contextlib.contextmanager
def shadowed(owner: object, name: str, value: Any) -> Iterator[None]:
    """Set `owner.name` to `value` for the block, without Keras tracking the change."""
    attributes = vars(owner)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(previous)


@contextlib.contextmanager
def restoring_attributes(layers: list[keras.Layer]) -> Iterator[None]:
    """Restore the layers' attributes after the block, with the contents of their lists and dicts.

    Calls on symbolic tensors would otherwise leave nodes, losses and cached symbols in them.
    """
    dicts = [vars(layer) for layer in layers]
    attributes = [attribute for layer in layers for attribute in vars(layer).values()]
    dicts += [attribute for attribute in attributes if isinstance(attribute, dict)]
    saved_dicts = [(live, dict(live)) for live in dicts]
    saved_lists = [(live, list(live)) for live in attributes if isinstance(live, list)]
    try:
        yield
    finally:
        for live_dict, saved_dict in saved_dicts:
            _restore_dict(live_dict, saved_dict)
        for live_list, saved_list in saved_lists:
            _restore_list(live_list, saved_list)


@contextlib.contextmanager
def forgetting_calls(layer: keras.Layer) -> Iterator[None]:
    """Remove the layer's notes of the block's symbolic calls, which keep their graph alive."""
    inbound, outbound = len(layer._inbound_nodes), len(layer._outbound_nodes)
    try:
        yield
    finally:
        del layer._inbound_nodes[inbound:]
        del layer._outbound_nodes[outbound:]


def forget_consumers(layer: keras.Layer) -> None:
    """Let the layers that follow it in a discarded model be freed."""
    layer._outbound_nodes.clear()


def _restore_dict(live: dict[Any, Any], saved: dict[Any, Any]) -> None:
    """Write only what has changed, since Keras and TensorFlow track writes to a layer's dicts."""
    for key in live.keys() - saved.keys():
        del live[key]
    for key, value in saved.items():
        if key not in live or live[key] is not value:
            live[key] = value


def _restore_list(live: list[Any], saved: list[Any]) -> None:
    if [id(entry) for entry in live] != [id(entry) for entry in saved]:
        live[:] = saved


# Layers and their weights


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return `model` and then every layer inside it, at any depth, each once."""
    return list(model._flatten_layers())


def learnable_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return the weights that `layer` itself created as trainable, even if it is frozen now."""
    return list(layer._trainable_variables)


def attention_inputs(attention: keras.Layer) -> list[keras.Layer]:
    """Return an attention layer's projections to queries, keys and values."""
    return [attention._query_dense, attention._key_dense, attention._value_dense]


def attention_output(attention: keras.Layer) -> keras.Layer:
    """Return the projection that reads an attention layer's heads."""
    return attention._output_dense


def fans(initializer: keras.Initializer, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the fan in and the fan out, as a variance-scaling initializer counts them."""
    fan_in, fan_out = compute_fans(shape, initializer.input_axes, initializer.output_axes)
    return fan_in, fan_out


def without_bfloat16(layer: keras.Layer) -> contextlib.AbstractContextManager[None]:
    """Make a layer under "mixed_bfloat16" compute in float32 for the block."""
    if layer.dtype_policy.name != "mixed_bfloat16":
        return contextlib.nullcontext()
    return shadowed(layer, "_dtype_policy", keras.DTypePolicy("float32"))


def with_mask_of(source: Tensor, x: Tensor) -> Tensor:
    """Give `x` the mask of `source` and return it, so that its loss leaves out the same padding."""
    masking.set_keras_mask(x, masking.get_keras_mask(source))
    return x


def rows_with_mask(x: Tensor, start: Any, stop: Any) -> Tensor:
    """Return `x[start:stop]`, with the same rows of its mask."""
    rows = x[start:stop]
    mask = masking.get_keras_mask(x)
    masking.set_keras_mask(rows, None if mask is None else mask[start:stop])
    return rows


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return the weights of `layer` that belong to no layer inside it, in the order of its file."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def track_weight(layer: keras.Layer, weight: keras.Variable, *, learnable: bool) -> None:
    """Count `weight`, which exists already, among the layer's own."""
    store = "trainable_variables" if learnable else "non_trainable_variables"
    layer._tracker.add_to_store(store, weight)


def contents_of(layer: keras.Layer) -> list[list[Any]]:
    """Return the very lists that grow when a weight or a layer is added to `layer`."""
    return [layer._trainable_variables, layer._non_trainable_variables, layer._layers]


PRIVATE_SETTINGS = {
    "trainable": "_trainable",
    "dtype_policy": "_dtype_policy",
    "layers": "_functional",  # of a Sequential model, which makes it anew when they change
}
"""Where a layer keeps what those properties give. Reading it there is faster."""

training_settings = operator.attrgetter("_trainable", "_constraint", "_regularizer")
"""Returns those three of a variable, faster than its properties."""


# Variables on JAX

_value_of = operator.attrgetter("_value")


def jax_values(variables: Iterable[keras.Variable]) -> list[Tensor]:
    """Return each one's `value`, outside any scope. It is ten times as fast as that property."""
    return list(map(_value_of, variables))


def set_jax_values(variables: list[keras.Variable], values: list[Tensor]) -> None:
    """Do what `assign` does outside any scope, without its slow checks of shapes and types."""
    for variable, value in zip(variables, values, strict=True):
        variable._direct_assign(value)


def is_in_stateless_scope() -> bool:
    """Return whether this thread is in a `StatelessScope`, as all that we trace on JAX is."""
    return global_state.get_global_attribute("stateless_scope") is not None


def initialize_new_variables() -> None:
    """Give their first values to the variables that were made in a `StatelessScope`."""
    with keras.StatelessScope():  # the outermost one does that as it ends
        pass


# Graphs


class SymbolicCall(NamedTuple):
    """One call of a layer or operation in a Keras graph, with its symbolic tensors."""

    layer: Any
    inputs: list[Tensor]
    outputs: list[Tensor]


def has_graph(model: Any) -> bool:
    """Return whether it is a functional model, a built Sequential one or a `keras.Function`."""
    return isinstance(_function_of(model), keras.Function)


def graph_nodes(model: Any) -> list[Any]:
    """Return Keras's node for each call in a model that `has_graph`, in an order that can run."""
    by_depth = _function_of(model)._nodes_by_depth
    depths = sorted(by_depth, reverse=True)  # the outputs are at depth 0
    return [node for depth in depths for node in by_depth[depth] if not node.is_input]


def graph_calls(model: Any) -> list[SymbolicCall] | None:
    """Return the calls in a model's graph, in order and without opening nested models.

    None if it has no graph.
    """
    if not has_graph(model):
        return None
    return [
        SymbolicCall(node.operation, inputs=node.input_tensors, outputs=node.outputs)
        for node in graph_nodes(model)
    ]


def _function_of(model: Any) -> Any:
    return model._functional if isinstance(model, keras.Sequential) else model


# Randomness


def seed_states(model: keras.Layer) -> list[keras.Variable]:
    """Return the state of every seed generator in `model`, at any depth."""
    return [generator.state for _, generator in seed_generators(model)]


def seed_generators(model: keras.Layer) -> list[tuple[keras.Layer, keras.random.SeedGenerator]]:
    """Return every seed generator in `model`, at any depth, after the layer that has it."""
    return [(layer, seeds) for layer in all_layers(model) for seeds in layer._seed_generators]


_keras_global_generator = seed_generator.global_seed_generator
_OUR_GENERATOR = "keras_plastic_seed_generator"


def _global_generator() -> keras.random.SeedGenerator:
    return global_state.get_global_attribute(_OUR_GENERATOR) or _keras_global_generator()


@contextlib.contextmanager
def global_seeds(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Make this thread's `keras.random` draw from `generator`, where it is given no seed.

    Keras's function for that generator refuses while JAX traces. So it is replaced, by one that
    differs only within such a block.
    """
    previous = global_state.get_global_attribute(_OUR_GENERATOR)
    global_state.set_global_attribute(_OUR_GENERATOR, generator)
    seed_generator.global_seed_generator = _global_generator
    try:
        yield
    finally:
        global_state.set_global_attribute(_OUR_GENERATOR, previous)


def ops_are_deterministic() -> bool:
    """Return whether TensorFlow's `enable_op_determinism` was called."""
    from tensorflow.python.framework import config

    return bool(config.is_op_determinism_enabled())


def called_directly(function: Any) -> Callable[[Any], Any]:
    """Return a concrete `tf.function` of one tensor as a function of one NumPy array.

    TensorFlow's own call takes 30 µs longer, to match the arguments and to look for a tape.
    """
    from tensorflow.python.eager import context
    from tensorflow.python.framework.ops import EagerTensor

    runtime = context.context()
    name = function.name
    captured = function.captured_inputs

    def call(array: Any) -> Any:
        inputs = [EagerTensor(array, runtime.device_name), *captured]
        return runtime.call_function(name, inputs, len(function.outputs))[0].numpy()

    return call


# An optimizer's state

_LISTS_WITHOUT_MOMENTS = ("_variables", "_trainable_variables", "_model_variables_moving_average")


def optimizer_knows(optimizer: keras.Optimizer, weights: list[keras.Variable]) -> bool:
    """Return whether `optimizer` was built for all of `weights`."""
    known = {id(weight) for weight in optimizer._trainable_variables}
    return all(id(weight) in known for weight in weights)


def optimized_weights(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the weights that `optimizer` was built for, in its order."""
    return list(optimizer._trainable_variables)


def optimizer_slots(optimizer: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """Return the optimizer's moments for `weight` that have its shape.

    Each optimizer names them differently, but all keep them in lists with an entry per weight.
    """
    weights = optimizer._trainable_variables
    position = next((index for index, other in enumerate(weights) if other is weight), None)
    if position is None:
        return []
    slots = []
    for name, attribute in vars(optimizer).items():
        is_per_weight = isinstance(attribute, list) and len(attribute) == len(weights)
        if is_per_weight and name not in _LISTS_WITHOUT_MOMENTS:
            slot = attribute[position]
            if isinstance(slot, keras.Variable) and slot.shape == weight.shape:
                slots.append(slot)
    return slots


def adam_moments(optimizer: keras.Optimizer, weight: Any) -> tuple[keras.Variable, keras.Variable]:
    """Return Adam's first and second moment for `weight`."""
    index = optimizer._get_variable_index(weight)
    return optimizer._momentums[index], optimizer._velocities[index]


def moving_averages(optimizer: keras.Optimizer) -> list[tuple[keras.Variable, keras.Variable]]:
    """Return (weight, its average) for each weight, if the optimizer is built and has `use_ema`."""
    if not optimizer.use_ema:
        return []
    averages = getattr(optimizer, "_model_variables_moving_average", ())
    pairs = zip(optimizer._trainable_variables, averages, strict=False)
    return [(weight, average) for weight, average in pairs if average is not None]


def weight_and_average(optimizer: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """Return `weight` and any moving average of it: all to set when its entries start anew."""
    averages = [average for other, average in moving_averages(optimizer) if other is weight]
    return [weight, *averages]


def batches_seen(optimizer: keras.Optimizer) -> Tensor:
    """Count the batches. `iterations` leaves out those whose gradients were only accumulated."""
    counter = next(variable for variable in optimizer.variables if variable.name == "iteration")
    return counter.value


# An optimizer's settings


def rate_variable(optimizer: keras.Optimizer) -> Any:
    """Return what holds the learning rate: a variable if it is plain, or else its schedule."""
    return optimizer._learning_rate


def rate_schedule(optimizer: keras.Optimizer) -> Any:
    """Return the optimizer's `LearningRateSchedule`, or None if it has none."""
    rate = rate_variable(optimizer)
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None


def last_rate(optimizer: keras.Optimizer) -> Tensor:
    """Return the learning rate of the update that the optimizer has just made."""
    schedule = rate_schedule(optimizer)
    rate = optimizer.learning_rate if schedule is None else schedule(optimizer.iterations - 1)
    return keras.ops.cast(rate, "float32")


def copy_decay_exclusions(
    source: keras.Optimizer,
    target: keras.Optimizer,
    twins: Iterable[tuple[keras.Variable, keras.Variable]],
) -> None:
    """Copy what `exclude_from_weight_decay` set, which no config has.

    `twins` pairs the weights of `source` with those of `target`, for exclusions that list weights.
    """
    pattern = getattr(source, "_exclude_from_weight_decay_pattern", None)
    target.exclude_from_weight_decay(
        var_list=[twin for weight, twin in twins if source._is_excluded_from_weight_decay(weight)],
        var_names=None if pattern is None else [pattern.pattern],
    )


def optimizer_strategy(optimizer: keras.Optimizer) -> Any:
    """Return the `tf.distribute` strategy under which `optimizer` was made."""
    return optimizer._distribution_strategy


def without_all_reduce(optimizer: keras.Optimizer) -> contextlib.AbstractContextManager[None]:
    """Make `optimizer.apply` take gradients that are already reduced over the replicas."""
    return shadowed(optimizer, "_all_reduce_sum_gradients", lambda pairs: pairs)


# What a model was compiled with


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """Return what `compile` needs to compile another model alike, with the very same objects."""
    if not model.compiled:
        return {}
    return {**model._compile_config.config, "optimizer": model.optimizer}


def batch_loss(model: keras.Model, *batch: Any, training: bool) -> Tensor:
    """Return `compute_loss(x, y, y_pred, sample_weight)`, whether or not it takes `training`."""
    return model._compute_loss(*batch, training=training)


def example_losses(model: keras.Model, y: Any, outputs: Any, sample_weight: Any) -> Tensor:
    """Return the compiled loss of each example, summed over the outputs. No metric counts it."""
    compiled = model._compile_loss
    if not compiled.built:
        compiled.build(y, outputs)
    unreduced = [
        entry._replace(loss=functools.partial(_unreduced_loss, entry.loss))
        for entry in compiled._flat_losses
    ]
    with (
        shadowed(compiled, "_flat_losses", unreduced),
        shadowed(compiled, "_metrics", [None] * len(unreduced)),
    ):
        return compiled(y, outputs, sample_weight)


def _unreduced_loss(loss: keras.Loss, y: Any, output: Tensor, sample_weight: Any = None) -> Tensor:
    """Return one output's loss for each example, such that their mean or sum is the batch's."""
    sums = loss.reduction == "sum"
    with shadowed(loss, "reduction", None):
        losses = per_example(loss(y, output, sample_weight), keras.ops.shape(output)[0], sums=sums)
    mask = masking.get_keras_mask(output)
    # Keras's mean is over the positions that are not padding, and perhaps over their weights.
    shares = [] if mask is None else [keras.ops.cast(mask, losses.dtype)]
    of_tokens = sample_weight is not None and len(sample_weight.shape) > 1
    if of_tokens and loss.reduction == "mean_with_sample_weight":
        shares.append(keras.ops.cast(sample_weight, losses.dtype))
    if sums or not shares:
        return losses
    return keras.ops.divide_no_nan(losses, keras.ops.mean(functools.reduce(operator.mul, shares)))


def per_example(losses: Tensor, count: Tensor, *, sums: bool) -> Tensor:
    """Reduce losses of any rank to one for each of `count` examples, by their sum or their mean."""
    rank = len(losses.shape)
    if rank > 1:
        reduce = keras.ops.sum if sums else keras.ops.mean
        losses = reduce(losses, axis=list(range(1, rank)))
    return keras.ops.broadcast_to(losses, (count,))


def track_loss(model: keras.Model, loss: Tensor, examples: Tensor) -> None:
    """Add a batch of that many `examples` to the "loss" that `fit` logs."""
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss, sample_weight=examples)


def own_metrics(model: keras.Model) -> list[keras.Metric]:
    """Return the metrics that `model` holds as attributes, without those of `compile`."""
    return list(model._metrics)


def with_loss_of(model: keras.Model, other: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Make `model.compute_loss` use the loss that `other` was compiled with, within the block."""
    return _borrowing(model, other, ["loss", "_compile_loss", "_losses_override"])


def with_metrics_of(
    model: keras.Model, other: keras.Model
) -> contextlib.AbstractContextManager[None]:
    """Make `model.compute_metrics` update and report the metrics of `other`, within the block."""
    names = ["compiled", "_loss_tracker", "_compile_metrics", "_compile_loss"]
    return _borrowing(model, other, names)


@contextlib.contextmanager
def _borrowing(model: keras.Model, lender: keras.Model, attributes: list[str]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in attributes:
            undo.enter_context(shadowed(model, name, getattr(lender, name)))
        yield


def without_penalties(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    """Make `model.losses` add nothing within the block."""
    # Keras ignores an empty override, so it holds a zero.
    return shadowed(model, "_losses_override", [keras.ops.zeros(())])


# Taking part in Keras's losses and saving


class WeightPenaltyLayer(keras.Layer):
    """A layer with a loss that depends on weights only.

    Unlike one from `add_loss`, that loss is current without a forward pass, counts once however
    often the model is called, and costs nothing in `predict`.
    """

    def penalty(self) -> Tensor:
        """Return the loss."""
        raise NotImplementedError

    def _get_own_losses(self) -> list[Tensor]:
        return [self.penalty()]


class SavedWithWeights(KerasSaveable):
    """An attribute of a layer whose `save_own_variables` Keras calls when it saves the layer."""

    def _obj_type(self) -> str:
        return "Loss"  # the kind of saveable that has no variables or children to look for

    def __reduce__(self) -> Any:
        """Pickle it by its config. Keras's own way writes a whole .keras file."""
        return type(self).from_config, (self.get_config(),)


def reduce_as_keras_model(model: keras.Model) -> Any:
    """Return the model's `__reduce__()`, with a loader that does not mention the model's class."""
    _, arguments = keras.Model.__reduce__(model)
    return keras.Model._unpickle_model, arguments
