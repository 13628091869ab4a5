"""`train()`."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import keras

from keras_plastic._keras.objective import Loss
from keras_plastic.methods import Method
from keras_plastic.streams import Stream
from keras_plastic.training._after import FinalState
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._loop import train_runs
from keras_plastic.training._result import Result
from keras_plastic.training._run import Callback, Options, TrainingRun


def train(
    model: keras.Model | Callable[[], keras.Model],
    stream: Stream,
    *,
    optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None = None,
    methods: Iterable[Method | keras.Regularizer] = (),
    loss: Loss = None,
    after: Result | None = None,
    callbacks: Sequence[Callback] = (),
    eval_every: int | None = None,
    diagnostics: bool = False,
    accuracy_matrix: bool | Literal["seen"] = False,
    run_dir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    plan: str = "auto",
    steps_per_call: int | None = None,
    seed: int = 0,
    verbose: bool = True,
) -> Result:
    """Train a model through every task of a stream, with one optimizer throughout.

    It uses a GPU if the backend sees one. A model with float16 layers gets dynamic loss scaling.
    A model built under a mirrored `tf.distribute` strategy splits each batch over its replicas.

    Args:
        model: A Keras model, which holds the trained weights afterwards; or a function that
            returns one, whose unseeded layers are then seeded by `seed`.
        stream: From `kp.streams`.
        optimizer: An optimizer, its name, or a function that returns one. By default the one that
            the model was compiled with, or else Adam at 1e-3.
        methods: Methods and regularizers, applied in this order. With `after`, [] drops its own.
        loss: By default the one that the model was compiled with. Without one, cross-entropy, for
            logits, a final softmax or one sigmoid alike; for regression, the mean squared error.
            Keras's losses get one-hot labels unless they are sparse ones; your own function gets
            integers.
        after: An earlier call's result, to carry on from as if these tasks had followed its own.
            Its optimizer, methods and loss are the defaults, and methods of the same class keep
            their state. The new result has both histories.
        callbacks: Functions of (model, task, row), called as each task ends, with its evaluation.
            If one returns a dict of numbers, they join the evaluation.
        eval_every: Also evaluate every so many steps, not only at the end of each task.
        diagnostics: After each task, also measure sign entropy, dormancy, ranks and norms.
        accuracy_matrix: After each task, also measure the accuracy on every task of the stream.
            For `split_classes` and `from_datasets` that is always done. "seen" stops at the next
            task, which halves the cost and changes no summary.
        run_dir: A folder for the config, metrics, TensorBoard events, checkpoints and final model.
            The same call resumes from it, or returns at once if the run is finished.
        checkpoint_every: Also save every so many steps, not only at task ends, every two minutes,
            and on SIGTERM or Ctrl-C.
        plan: "xla_loop" (many steps per XLA call), "xla_step" (one), "graph" (TensorFlow without
            XLA), "eager" (for debugging), or "auto", which chooses by model and device.
        steps_per_call: For "xla_loop". By default about a second's worth, at most 1,000.
        seed: For the methods and for a model that is made here. The stream has its own.
        verbose: Print the plan and the progress.

    Returns:
        The evaluations and the trained model.

    Raises:
        DivergedError: The loss became NaN or infinite.

    Example:

    >>> stream = kp.streams.permuted_pixels(kp.data.load(), tasks=2, batch_size=32)
    >>> result = kp.train(kp.zoo.mlp(activation="fourier", seed=0), stream, verbose=False)
    >>> result.tasks[-1]["step"], result.tasks[-1]["test_accuracy"] > 0.5
    (338, True)
    """
    earlier = None if after is None else FinalState.of(after)
    if earlier is not None:
        if loss is None:
            loss = earlier.loss
        if isinstance(methods, tuple) and not methods:  # the default, unlike an empty list
            methods = earlier.engine.methods
    options = Options(
        loss=loss,
        callbacks=callbacks,
        eval_every=eval_every,
        diagnostics=diagnostics,
        accuracy_matrix=accuracy_matrix,
        checkpoint_every=checkpoint_every,
        plan=plan,
        steps_per_call=steps_per_call,
    )
    run = TrainingRun(
        model,
        stream,
        optimizer=optimizer,
        methods=methods,
        run_dir=run_dir,
        seed=seed,
        options=options,
        signals=HeldSignals(),
        after=earlier,
    )
    train_runs([run], verbose=verbose)
    if run.error:
        raise run.error
    return run.result()
