"""`diagnose()`."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from rich.console import Console
from rich.progress import track

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, generator, seeded
from keras_plastic._diagnose._advice import advice
from keras_plastic._diagnose._copy import Copy, working_copy
from keras_plastic._diagnose._diagnosis import Diagnosis
from keras_plastic._diagnose._look_alikes import look_alikes
from keras_plastic._diagnose._recipe import loss_arguments, trial_optimizer
from keras_plastic._diagnose._remedies import ranked
from keras_plastic._diagnose._trials import Trials
from keras_plastic._diagnose._verdict import compare, confirmed
from keras_plastic._keras.batches import Examples
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.models import check_built, check_trainable, listing, refuse_stateful
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import parameters
from keras_plastic.diagnostics.internal import unseen_kernels
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units.internal import percent

_SCORED, _PROBED = 1024, 256  # examples


def diagnose(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    validation_data: Any = None,
    steps: int = 500,
    batch_size: int = 32,
    seeds: int = 3,
    most_seeds: int | None = None,
    remedy_seconds: float = 0,
    loss: Any = None,
    optimizer: keras.Optimizer | str | None = None,
    shuffle_targets: bool = False,
    tolerance: float = 0.1,
    seed: int = 0,
    verbose: bool = True,
) -> Diagnosis:
    """Test whether a model has lost plasticity: whether it learns worse than a fresh one would.

    For each seed, a copy of the model and a freshly initialized twin train on the same batches,
    each with a new optimizer, and their final training losses are compared. Frozen layers are the
    same in both. `model` and its optimizer are left as they are.

    Args:
        model: Any built model.
        x: Inputs that it is to learn next, as `fit` takes them: an array, a dict or list of
            arrays, or a data set of batches, which then holds the targets too. Nothing is scaled.
        y: The targets, as `fit` takes them.
        sample_weight: A weight for each example, as `fit` takes it.
        validation_data: (x, y) or a data set, to also compare the losses on held-out data. A
            loss of plasticity must then show there too, which prevents false alarms.
        steps: Of each run. Choose those of one real retraining.
        batch_size: The examples in each step.
        seeds: How many pairs of runs; at least 2.
        most_seeds: While the seeds' spread leaves the verdict open, more are added up to this
            number. By default none are.
        remedy_seconds: Then spend up to about this long trying remedies on copies, and rank them
            by their loss on `validation_data`, beside doing nothing and a fresh start.
        loss: By default the compiled loss, or else cross-entropy for integer or one-hot labels.
        optimizer: By default one like the model's, at its schedule's highest rate; or else Adam.
            A plain rate below 5% of the optimizer's default is raised to that default.
        shuffle_targets: Pair the inputs with each other's targets. The model then gains nothing
            from what it knows, and the test is of how well it can memorize.
        tolerance: The largest gap that is still healthy.
        seed: Of the twins and the batches.
        verbose: Show progress, on a terminal.

    Returns:
        The verdict and the evidence. Print it for a report.

    Example:

    >>> x = np.random.default_rng(0).normal(size=(64, 4))
    >>> model = kp.zoo.mlp(input_shape=(4,), num_classes=4, width=16, depth=1, seed=0)
    >>> _ = model.get_layer("hidden1").bias.assign(np.full(16, -100.0))  # kills every unit
    >>> optimizer = keras.optimizers.SGD(1.0)
    >>> found = kp.diagnose(model, x, x.argmax(axis=1), steps=30, optimizer=optimizer)
    >>> found.verdict, found.diagnostics["dead_fraction"]
    ('lost_plasticity', 1.0)
    """
    check_built(model, "diagnosing it")
    check_trainable(model)
    refuse_stateful(model, "`diagnose`", "Pass a copy with `stateful=False` and the same weights.")
    settings: dict[str, Any] = {
        "steps": checks.integer("steps", steps),
        "batch_size": checks.integer("batch_size", batch_size),
        "seeds": checks.integer("seeds", seeds, minimum=2),
        "seed": checks.integer("seed", seed, minimum=0),
        "tolerance": checks.number("tolerance", tolerance),
        "shuffle_targets": checks.flag("shuffle_targets", shuffle_targets),
    }
    checks.flag("verbose", verbose)
    most = checks.integer("most_seeds", seeds if most_seeds is None else most_seeds, minimum=seeds)
    if checks.number("remedy_seconds", remedy_seconds) and validation_data is None:
        raise ValueError("Remedies are ranked on held-out data. Pass `validation_data`.")
    for weight in model.trainable_weights:
        if not np.isfinite(weight.numpy()).all():
            raise ValueError(f"The model has diverged: {weight.path!r} holds NaN or infinity.")
    examples = Examples.read(x, y, sample_weight, most=steps * batch_size)
    examples = _shuffled_targets(examples, seed) if shuffle_targets else examples
    validation = _validation(validation_data, shuffle_targets)
    plain = plain_model(model)

    with seeded(derive_seed(seed, "diagnose")), working_copy(plain, examples[:8].x) as copy:
        arguments = loss_arguments(model, loss, examples)
        found = look_alikes(model, examples[:_PROBED].x)
        arguments["optimizer"] = used = trial_optimizer(model, optimizer, steps)
        settings |= {
            "examples": len(examples),
            "optimizer": type(inner_optimizer(used)).__name__,
            "learning_rate": float(keras.ops.convert_to_numpy(used.learning_rate)),
        }
        trials = Trials(copy, arguments, steps, batch_size)
        diagnostics = trials.diagnostics(examples[:_PROBED])
        runs = [derive_seed(seed, "run", index) for index in range(most)]
        for losses, twin_diagnostics in _rounds(trials, examples, validation, runs, verbose):  # noqa: B007
            if (done := len(losses["twin"])) >= seeds:
                comparison = compare(losses["model"], losses["twin"], losses["baseline"], tolerance)
                if comparison.doubt != "noise":
                    break
        if validation:
            held_out = losses["model_validation"], losses["twin_validation"], losses["baseline"]
            comparison = confirmed(comparison, compare(*held_out, tolerance), tolerance)
        remedies, notes = list[dict[str, Any]](), list[str]()
        if remedy_seconds and validation:
            remedies, notes = ranked(
                trials, (examples, validation), runs[:done], losses, remedy_seconds
            )

    trained = (p.layer for p in parameters(plain) if p.variable.trainable)
    return Diagnosis(
        verdict=comparison.verdict,
        gap=comparison.gap,
        interval=comparison.interval,
        losses=losses,
        look_alikes=found,
        advice=advice(
            plain, comparison, tolerance, losses, diagnostics, twin_diagnostics, remedies
        ),
        remedies=remedies,
        notes=_notes(model, copy, diagnostics) + notes,
        diagnostics=diagnostics,
        twin_diagnostics=twin_diagnostics,
        touched_layers=dict.fromkeys(names_of(plain, trained), "trained, and new in the twin"),
        settings=settings | {"seeds": done},
    )


def _shuffled_targets(examples: Examples, seed: int) -> Examples:
    if examples.y is None:
        raise ValueError("`shuffle_targets` needs targets. Received: y=None")
    others = examples[generator(seed, "targets").permutation(len(examples))]
    return dataclasses.replace(others, x=examples.x)


def _validation(data: Any, shuffled: bool) -> Examples | None:
    if data is None:
        return None
    if shuffled:
        raise ValueError("With `shuffle_targets`, a validation loss means nothing. Leave one out.")
    if isinstance(data, dict) or hasattr(data, "shape"):
        raise ValueError(
            f"`validation_data` must be (x, y) or a data set. Received: {checks.shown(data)}"
        )
    return Examples.read(*keras.utils.unpack_x_y_sample_weight(data), most=_SCORED)


def _rounds(
    trials: Trials, examples: Examples, validation: Examples | None, seeds: list[int], verbose: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """After each seed, (the losses so far, the diagnostics of a trained twin)."""
    scored, console = examples[:_SCORED], Console(stderr=True)
    twin_diagnostics: dict[str, Any] = {}
    start = trials.loss(scored)
    trials.reset(seeds[0], fresh=True)
    baseline = trials.loss(scored)
    finals = collections.defaultdict(list)
    hidden = not (verbose and (console.is_terminal or console.is_jupyter))
    for number, seed in enumerate(seeds, 1):
        pair, title = ("model", "twin"), f"Training, seed {number}"
        for who in track(pair, title, console=console, transient=True, disable=hidden):
            trials.reset(seed, fresh=who == "twin")
            trials.train(examples, seed)
            finals[who].append(trials.loss(scored))
            if validation is not None:
                finals[f"{who}_validation"].append(trials.loss(validation))
        if not twin_diagnostics and math.isfinite(finals["twin"][-1]):
            twin_diagnostics = trials.diagnostics(examples[:_PROBED])
            # Merely finding the targets' mean would count as most of the progress in a regression.
            baseline = min(baseline, trials.loss(scored, blind=True))
        yield {"start": start, "baseline": baseline, **finals}, twin_diagnostics


def _notes(model: keras.Model, copy: Copy, diagnostics: dict[str, Any]) -> list[str]:
    plain, notes = plain_model(model), []
    if plain is not model:
        notes.append("The copies trained without the model's methods and attached regularizers.")
    if diagnostics["coverage"] < 1:
        notes.append(
            f"The table covers {percent(diagnostics['coverage'])} of the kernels' weights. "
            f"It may miss dead units of {listing(unseen_kernels(diagnostics))}."
        )
    if copy.born_with is None:
        notes.append(
            "The model cannot be made again from its config, so its own layers were trained, and "
            "every value was then put back."
        )
    return notes
