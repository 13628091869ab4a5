"""`train_seeds()`."""

import copy
import functools
import inspect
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
from keras_plastic.training._run import Callback, Options, TrainingRun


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
    if isinstance(optimizer, keras.Optimizer):
        optimizer = functools.partial(type(optimizer).from_config, optimizer.get_config())
    if isinstance(methods, type) or not callable(methods):  # a class is a slip, and is refused
        methods = functools.partial(_copies, as_methods(methods))  # type: ignore[arg-type]
    signals = HeldSignals()
    runs: list[TrainingRun] = []

    def new_run(seed: int) -> TrainingRun:
        run = TrainingRun(
            functools.partial(_call_with_seed, model, seed),
            _call_with_seed(stream, seed) if callable(stream) else stream,
            optimizer=optimizer,
            methods=_call_with_seed(methods, seed),
            run_dir=None if run_dir is None else Path(run_dir) / f"seed-{seed}",
            seed=seed,
            options=options,
            signals=signals,
        )
        _check_unshared(run, runs)
        runs.append(run)
        return run

    first_seed, *later_seeds = _checked_seeds(seeds)
    first = new_run(first_seed)
    if vectorize is None:
        vectorize = on_jax and first.plan.name == "xla_loop" and first.plan.device != "CPU"
    if vectorize:
        later = [new_run(seed) for seed in later_seeds]
        train_runs([first, *later], verbose=verbose, labelled=True)
    else:
        train_runs([first], verbose=verbose, labelled=True)
        for seed in later_seeds:
            train_runs([new_run(seed)], verbose=verbose, labelled=True)
    return _results_of(runs)


def _results_of(runs: list[TrainingRun]) -> dict[int, Result]:
    """Return the results by seed. If any run diverged, raise its error with the others' results."""
    results = {run.seed: run.result() for run in runs if not run.error}
    errors = {run.seed: run.error for run in runs if run.error}
    if errors:
        error = next(iter(errors.values()))
        error.results = results
        error.add_note(f"Seeds that diverged: {list(errors)}. `results` has the others.")
        raise error
    return results


def _checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    listed = seeds if isinstance(seeds, Iterable) else range(checks.integer("seeds", seeds))
    checked = [checks.integer("seed", seed, minimum=0) for seed in listed]
    if not checked or len(set(checked)) < len(checked):
        raise ValueError(
            f"`seeds` must list one or more, each once. Received: seeds={checks.shown(seeds)}"
        )
    return checked


def _call_with_seed(function: Callable[..., Any], seed: int) -> Any:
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
    """Return copies. A method that has been built holds a model's variables, so it is made anew."""
    return [
        type(method).from_config(method.get_config()) if method.variables else copy.deepcopy(method)
        for method in methods
    ]


def _check_unshared(run: TrainingRun, earlier: list[TrainingRun]) -> None:
    """Refuse a run that would change a variable of an earlier one. Frozen ones may be shared."""
    frozen = {id(weight) for weight in run.model.non_trainable_weights}
    trained = {id(variable) for variable in run.trainer.engine.state.named.values()} - frozen
    for other in earlier:
        if trained & {id(variable) for variable in other.trainer.engine.state.named.values()}:
            raise ValueError(
                f"The seeds {other.seed} and {run.seed} would train the same weights. The "
                "functions for the model, the optimizer and the methods must return new objects."
            )
