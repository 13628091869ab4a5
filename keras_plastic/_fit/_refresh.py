"""`refresh()`."""

import keras
from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed
from keras_plastic._engine import rewriting_weights
from keras_plastic._fit._models import WithMethods
from keras_plastic._fit._runner import Runner, moved_by
from keras_plastic._fit._step import CompiledLoss
from keras_plastic._keras.models import check_built, check_trainable, wrapped
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import batch_statistics
from keras_plastic.methods import Method, ResetOptimizer, ShrinkAndPerturb, _mistakes
from keras_plastic.methods.internal import Noise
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
    check_trainable(plain := plain_model(model))
    seed = checks.integer("seed", seed, minimum=0)
    checks.flag("verbose", verbose)
    remedy = ShrinkAndPerturb(0.2, 0.8, every="task") if remedy is None else _checked(remedy)
    engine = Runner(plain, [remedy], CompiledLoss(model, plain), seed).engine
    before = [weight.numpy() for weight in engine.weights]
    optimizer = getattr(model, "optimizer", None)
    with rewriting_weights(
        engine.weights, optimizer and inner_optimizer(optimizer), in_a_step=False
    ):
        engine.end_task(ops.convert_to_tensor(0, "int32"))
    pairs = zip(before, engine.weights, strict=True)
    moved = {id(weight): old.size for old, weight in pairs if (old != weight.numpy()).any()}
    in_heads = {id(weight) for layer in head_layers(plain) for weight in layer.weights}
    noise = Noise(derive_seed(seed, "statistics"))
    for statistic in batch_statistics(plain) if moved.keys() - in_heads else ():
        statistic.variable.assign(noise.initializer(statistic)())
    if isinstance(model, WithMethods):
        model._runner.weights_were_set()
    if verbose:
        changed = sum(moved.values())
        lines = [
            f"{type(remedy).__name__} changed {changed / sum(old.size for old in before):.0%} of "
            f"the trainable weights, by {moved_by(before, engine.weights):.0%} of their norm.",
            *engine.notes,
            "Train the model before you use it.",
        ]
        print(*map(wrapped, lines), sep="\n")
    return model


def _checked(remedy: Method) -> Method:
    if not isinstance(remedy, Method):
        raise TypeError(
            f"`remedy` must be a method, such as `FIRE()`. Received: {checks.shown(remedy)}"
        )
    name = type(remedy).__name__
    if type(remedy) is ResetOptimizer:
        raise ValueError(f"{name} changes no weight. Compile the model with a new optimizer.")
    hooks = "prepare", "prepare_next", "loss", "penalty", "gradients"
    if not remedy.uses_task_boundaries or any(_mistakes.has_hook(remedy, h) for h in hooks):
        raise ValueError(
            f"{name} needs training steps or data, so it cannot be applied once. Give it to "
            '`kp.with_methods`, or pass `FIRE()` or `ShrinkAndPerturb(every="task")`.'
        )
    return remedy
