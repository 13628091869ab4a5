"""`diagnose`: checking its arguments, running its steps, and gathering what they found."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.seeds import derive_seed, generator, seeded
from keras_plastic._base.text import listing
from keras_plastic._diagnose._advice import advice
from keras_plastic._diagnose._compiling import loss_arguments, trial_optimizer
from keras_plastic._diagnose._copy import CALLED_EXAMPLES, WorkingCopy, working_copy
from keras_plastic._diagnose._diagnosis import Diagnosis
from keras_plastic._diagnose._look_alikes import find_look_alikes
from keras_plastic._diagnose._remedies import Ranking, rank_remedies
from keras_plastic._diagnose._trials import TrialRunner
from keras_plastic._diagnose._twin_test import PROBED_EXAMPLES, SCORED_EXAMPLES, run_twin_test
from keras_plastic._keras.batches import ArrayDataset
from keras_plastic._keras.graph import names_of
from keras_plastic._keras.models import check_built, check_trainable, refuse_stateful
from keras_plastic._keras.optimizers import inner_optimizer
from keras_plastic._keras.parameters import parameters
from keras_plastic.diagnostics.internal import unseen_kernels
from keras_plastic.regularizers.internal import plain_model
from keras_plastic.units.internal import percent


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
        steps: The length of each run. Choose those of one real retraining.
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
        seed: The seed of the twins and the batches.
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
    _check_model(model)
    steps = checks.integer("steps", steps)
    batch_size = checks.integer("batch_size", batch_size)
    seeds = checks.integer("seeds", seeds, minimum=2)
    if most_seeds is None:
        most_seeds = seeds
    most_seeds = checks.integer("most_seeds", most_seeds, minimum=seeds)
    seed = checks.integer("seed", seed, minimum=0)
    tolerance = checks.number("tolerance", tolerance)
    shuffle_targets = checks.flag("shuffle_targets", shuffle_targets)
    verbose = checks.flag("verbose", verbose)
    remedy_seconds = checks.number("remedy_seconds", remedy_seconds)
    if remedy_seconds > 0 and validation_data is None:
        raise ValueError("Remedies are ranked on held-out data. Pass `validation_data`.")
    if shuffle_targets and validation_data is not None:
        raise ValueError("With `shuffle_targets`, a validation loss means nothing. Leave one out.")
    examples = ArrayDataset.read(x, y, sample_weight, most=steps * batch_size)
    if shuffle_targets:
        examples = _with_shuffled_targets(examples, seed)
    validation = None if validation_data is None else _read_validation(validation_data)

    plain = plain_model(model)
    batch = examples[:CALLED_EXAMPLES].x
    with seeded(derive_seed(seed, "diagnose")), working_copy(plain, batch) as copy:
        compile_options = loss_arguments(model, loss, examples)
        look_alikes = find_look_alikes(model, examples[:PROBED_EXAMPLES].x)
        new_optimizer = trial_optimizer(model, optimizer, steps)
        learning_rate = float(keras.ops.convert_to_numpy(new_optimizer.learning_rate))
        compile_options["optimizer"] = new_optimizer
        runner = TrialRunner(copy, compile_options, steps=steps, batch_size=batch_size)
        evidence = run_twin_test(
            runner,
            examples,
            validation,
            seeds=[derive_seed(seed, "run", index) for index in range(most_seeds)],
            fewest_seeds=seeds,
            tolerance=tolerance,
            verbose=verbose,
        )
        ranking = Ranking(rows=[], notes=[])
        if remedy_seconds > 0 and validation is not None:
            ranking = rank_remedies(
                runner, examples, validation, evidence=evidence, seconds=remedy_seconds
            )

    trained = [parameter.layer for parameter in parameters(plain) if parameter.variable.trainable]
    return Diagnosis(
        verdict=evidence.comparison.verdict,
        gap=evidence.comparison.gap,
        interval=evidence.comparison.interval,
        losses=evidence.losses,
        look_alikes=look_alikes,
        advice=advice(plain, evidence, tolerance=tolerance, remedies=ranking.rows),
        remedies=ranking.rows,
        notes=_notes(model, copy, evidence.diagnostics) + ranking.notes,
        diagnostics=evidence.diagnostics,
        twin_diagnostics=evidence.twin_diagnostics,
        touched_layers=dict.fromkeys(names_of(plain, trained), "trained, and new in the twin"),
        settings={
            "steps": steps,
            "batch_size": batch_size,
            "seeds": len(evidence.seeds),
            "seed": seed,
            "tolerance": tolerance,
            "shuffle_targets": shuffle_targets,
            "examples": len(examples),
            "optimizer": type(inner_optimizer(new_optimizer)).__name__,
            "learning_rate": learning_rate,
        },
    )


def _check_model(model: keras.Model) -> None:
    check_built(model, "diagnosing it")
    check_trainable(model)
    refuse_stateful(model, "`diagnose`", "Pass a copy with `stateful=False` and the same weights.")
    for weight in model.trainable_weights:
        if not np.isfinite(weight.numpy()).all():
            raise ValueError(f"The model has diverged: {weight.path!r} holds NaN or infinity.")


def _with_shuffled_targets(examples: ArrayDataset, seed: int) -> ArrayDataset:
    if examples.y is None:
        raise ValueError("`shuffle_targets` needs targets. Received: y=None")
    others = examples[generator(seed, "targets").permutation(len(examples))]
    return dataclasses.replace(others, x=examples.x)


def _read_validation(data: Any) -> ArrayDataset:
    if isinstance(data, dict) or hasattr(data, "shape"):
        raise ValueError(
            f"`validation_data` must be (x, y) or a data set. Received: {checks.shown(data)}"
        )
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    return ArrayDataset.read(x, y, sample_weight, most=SCORED_EXAMPLES)


def _notes(model: keras.Model, copy: WorkingCopy, diagnostics: dict[str, Any]) -> list[str]:
    """Returns a line for each way in which the test differed from the model's own training."""
    notes = []
    if plain_model(model) is not model:
        notes.append("The copies trained without the model's methods and attached regularizers.")
    if diagnostics["coverage"] < 1:
        notes.append(
            f"The table covers {percent(diagnostics['coverage'])} of the kernels' weights. "
            f"It may miss dead units of {listing(unseen_kernels(diagnostics))}."
        )
    if copy.initial_values is None:
        notes.append(
            "The model cannot be made again from its config, so its own layers were trained, and "
            "every value was then put back."
        )
    return notes
