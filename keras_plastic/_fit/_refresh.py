"""`refresh()`."""

import math

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed
from keras_plastic._base.text import wrapped
from keras_plastic._engine import rewriting_weights
from keras_plastic._fit._models import WithMethods, runner_of
from keras_plastic._fit._runner import Runner, moved_by
from keras_plastic._fit._step import CompiledLoss
from keras_plastic._keras.models import check_built, check_trainable
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import batch_statistics
from keras_plastic.methods import Method, ResetOptimizer, ShrinkAndPerturb
from keras_plastic.methods.internal import Noise, has_hook
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units.internal import head_layers


def refresh(
    model: keras.Model, remedy: Method | None = None, *, seed: int = 0, verbose: bool = True
) -> keras.Model:
    """Treat a worn model's weights once, in place. Nothing is added to it or to its file.

    The model predicts worse until it has been trained again, and forgets what it is not then
    trained on. The statistics of trainable batch norms start again. Frozen layers and the
    optimizer's moments are left alone; constraints and its moving average are respected.

    Args:
        model: Any built model.
        remedy: A method that acts between tasks and needs no data, such as `FIRE()`. By
            default `ShrinkAndPerturb(0.2, 0.8, every="task")`, which keeps a fifth of each weight
            and [helped every kind of worn model](diagnose.md#which-remedies-help) that we tried.
        seed: Of the remedy's random numbers.
        verbose: Say how much was changed.

    Returns:
        `model`.

    Example:

    >>> model = kp.zoo.mlp(input_shape=(4,), num_classes=3, width=8, depth=1)
    >>> _ = kp.refresh(model, kp.methods.ShrinkAndPerturb(0.25, 0, every="task"))
    ShrinkAndPerturb changed 84% of the trainable weights, by 75% of their norm.
    Train the model before you use it.
    """
    check_built(model, "refreshing it")
    plain = plain_model(model)
    check_trainable(plain)
    seed = checks.integer("seed", seed, minimum=0)
    checks.flag("verbose", verbose)
    remedy = ShrinkAndPerturb(0.2, 0.8, every="task") if remedy is None else _checked(remedy)
    engine = Runner(plain, [remedy], CompiledLoss(model, plain), seed).engine
    before = [weight.numpy() for weight in engine.weights]
    optimizer = getattr(model, "optimizer", None)
    if optimizer is not None:
        optimizer = inner_optimizer(optimizer)
    with rewriting_weights(engine.weights, optimizer, in_a_step=False):
        engine.end_task(ops.convert_to_tensor(0, "int32"))
    pairs = zip(before, engine.weights, strict=True)
    changed = [weight for old, weight in pairs if (old != weight.numpy()).any()]
    in_heads = {id(weight) for layer in head_layers(plain) for weight in layer.weights}
    if any(id(weight) not in in_heads for weight in changed):  # a head feeds no batch norm
        _reset_batch_statistics(plain, seed)
    if isinstance(model, WithMethods):
        runner_of(model).weights_were_set()
    if verbose:
        share = sum(math.prod(weight.shape) for weight in changed) / sum(old.size for old in before)
        summary = (
            f"{type(remedy).__name__} changed {share:.0%} of the trainable weights, by "
            f"{moved_by(before, engine.weights):.0%} of their norm."
        )
        for line in (summary, *engine.notes, "Train the model before you use it."):
            print(wrapped(line))
    return model


def _reset_batch_statistics(model: keras.Model, seed: int) -> None:
    noise = Noise(derive_seed(seed, "statistics"))
    for statistic in batch_statistics(model):
        fresh = noise.initializer(statistic)
        statistic.variable.assign(fresh())


def _checked(remedy: Method) -> Method:
    """Return the remedy, if it is a method that changes weights without training or data."""
    if not isinstance(remedy, Method):
        raise TypeError(
            f"`remedy` must be a method, such as `FIRE()`. Received: {checks.shown(remedy)}"
        )
    name = type(remedy).__name__
    if type(remedy) is ResetOptimizer:
        raise ValueError(f"{name} changes no weight. Compile the model with a new optimizer.")
    hooks = "prepare", "prepare_next", "loss", "penalty", "gradients"
    if not remedy.uses_task_boundaries or any(has_hook(remedy, h) for h in hooks):
        raise ValueError(
            f"{name} needs training steps or data, so it cannot be applied once. Give it to "
            '`kp.with_methods`, or pass `FIRE()` or `ShrinkAndPerturb(every="task")`.'
        )
    return remedy
