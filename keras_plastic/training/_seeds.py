"""`train_seeds()`."""

import copy
import functools
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import keras

from keras_plastic._base import checks
from keras_plastic._keras.objective import Loss
from keras_plastic.methods import Method
from keras_plastic.methods.internal import as_methods
from keras_plastic.streams import Stream
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._loop import train_runs
from keras_plastic.training._result import Result
from keras_plastic.training._run import Callback, Options, Run


def train_seeds(
    model: Callable[..., keras.Model],
    stream: Stream | Callable[..., Stream],
    *,
    seeds: int | Iterable[int],
    optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None = None,
    methods: Iterable[Method | keras.Regularizer] | Callable[..., Iterable[Any]] = (),
    vectorize: bool | None = None,
    loss: Loss = None,
    callbacks: Sequence[Callback] = (),
    eval_every: int | None = None,
    diagnostics: bool = False,
    accuracy_matrix: bool | Literal["seen"] = False,
    run_dir: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    plan: str = "auto",
    steps_per_call: int | None = None,
    verbose: bool = True,
) -> dict[int, Result]:
    """Run `train` for several seeds of one configuration.

    Each result is that of `train(model(seed), stream(seed), seed=seed, ...)`: exactly if the seeds
    run in turn, and within rounding if they are vectorized.

    Args:
        model: A function that returns a new model. It is given the seed if it takes one.
        stream: A function from the seed to a stream, or one stream for all the seeds.
        seeds: How many, from 0; or which.
        optimizer: As for `train`. Each seed gets a new one with the settings of this one.
        methods: Each seed gets copies. To keep hold of them, pass a function that returns a list.
        vectorize: Train all the seeds in each compiled call, which needs JAX. By default that is
            done on an accelerator for the plan "xla_loop", and otherwise they run in turn.
        run_dir: Gets a run folder for each seed, such as "seed-0".
        loss, callbacks, eval_every, diagnostics, accuracy_matrix: As for `train`.
        checkpoint_every, plan, steps_per_call, verbose: As for `train`.

    Returns:
        The result of each seed, by the seed.

    Raises:
        DivergedError: Once the other seeds have finished. Its `results` has theirs.

    Example:

    >>> data = kp.data.load()
    >>> results = kp.train_seeds(
    ...     lambda seed: kp.zoo.mlp(width=32, seed=seed),
    ...     lambda seed: kp.streams.permuted_pixels(data, tasks=2, batch_size=32, seed=seed),
    ...     seeds=2,
    ...     verbose=False,
    ... )
    >>> [result.tasks[-1]["test_accuracy"] > 0.5 for result in results.values()]
    [True, True]
    """
    if isinstance(model, keras.Layer) or not callable(model):
        raise TypeError(
            "Each seed needs a model of its own, so `model` must be a function such as "
            f"`lambda seed: kp.zoo.mlp(seed=seed)`. Received: model={checks.shown(model)}"
        )
    on_jax = keras.backend.backend() == "jax"
    if vectorize is not None and checks.flag("vectorize", vectorize) and not on_jax:
        raise ValueError(f"Only JAX can vectorize; set KERAS_BACKEND=jax. Received: {vectorize=}")
    measuring = eval_every, diagnostics, accuracy_matrix
    options = Options(loss, *measuring, checkpoint_every, plan, steps_per_call, callbacks)
    if isinstance(optimizer, keras.Optimizer):
        optimizer = functools.partial(type(optimizer).from_config, optimizer.get_config())
    if isinstance(methods, type) or not callable(methods):  # a class is a slip, and is refused
        methods = functools.partial(_copies, as_methods(methods))  # type: ignore[arg-type]
    signals, runs = HeldSignals(), list[Run]()

    def new_run(seed: int) -> Run:
        run = Run(
            functools.partial(_made, model, seed),
            _made(stream, seed) if callable(stream) else stream,
            optimizer,
            _made(methods, seed),
            None if run_dir is None else Path(run_dir) / f"seed-{seed}",
            seed,
            options,
            signals,
        )
        _check_unshared(run, runs)
        runs.append(run)
        return run

    made = map(new_run, _checked_seeds(seeds))
    first = next(made)
    if vectorize is None:
        vectorize = on_jax and first.plan.name == "xla_loop" and first.plan.device != "CPU"
    for together in [[first, *made]] if vectorize else zip(itertools.chain([first], made)):
        train_runs(list(together), verbose=verbose, labelled=True)
    results = {run.seed: run.result() for run in runs if not run.error}
    if diverged := {run.seed: run.error for run in runs if run.error}:
        error = next(iter(diverged.values()))
        error.results = results
        error.add_note(f"Seeds that diverged: {list(diverged)}. `results` has the others.")
        raise error
    return results


def _checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    given = seeds if isinstance(seeds, Iterable) else range(checks.integer("seeds", seeds))
    found = [checks.integer("seed", seed, minimum=0) for seed in given]
    if not found or len(set(found)) < len(found):
        raise ValueError(
            f"`seeds` must list one or more, each once. Received: seeds={checks.shown(seeds)}"
        )
    return found


def _made(function: Callable[..., Any], seed: int) -> Any:
    """Call `function`, with the seed if it has a parameter of that name or needs an argument."""
    parameters = inspect.signature(function).parameters
    if "seed" in parameters and parameters["seed"].kind is not inspect.Parameter.POSITIONAL_ONLY:
        return function(seed=seed)
    try:
        inspect.signature(function).bind()
    except TypeError:
        return function(seed)
    return function()


def _copies(methods: list[Method]) -> list[Method]:
    """One that has been trained with holds a model's variables, so it is made anew."""
    return [
        type(method).from_config(method.get_config()) if method.variables else copy.deepcopy(method)
        for method in methods
    ]


def _check_unshared(run: Run, earlier: list[Run]) -> None:
    frozen = {id(weight) for weight in run.model.non_trainable_weights}
    own = {id(variable) for variable in run.trainer.engine.state.named.values()} - frozen
    for other in earlier:
        if own & {id(variable) for variable in other.trainer.engine.state.named.values()}:
            raise ValueError(
                f"The seeds {other.seed} and {run.seed} would train the same weights. The "
                "functions for the model, the optimizer and the methods must return new objects."
            )
