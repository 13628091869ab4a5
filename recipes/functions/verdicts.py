"""The runs of diagnose_verdicts.py."""

from typing import Any

import keras
import numpy as np
import small_models
import sweep_cache
from small_models import Splits

import keras_plastic as kp
from keras_plastic._base.types import Array
from keras_plastic.experiments import Run

WORN = 5.0  # points of validation accuracy behind, from which a model has truly lost plasticity
WEEK = 4000  # examples
STEPS = 500  # of a week's retraining
BATCH = 32
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
HISTORY_WEEK, DIAGNOSED_WEEK, RETRAINED_WEEK, HELD_OUT_WEEK = range(4)


def verdict(
    run: Run,
    family: str,
    history: str,
    fresh_seeds: list[int],
    remedies: bool,
    intents: str | None = None,
    kind: str = "",
    options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Gives a model a history, diagnoses it, and then retrains it to find the truth.

    Args:
        run: Its `data` has the images, unless there are `intents`.
        family: A builder of small_models.py.
        history: One of `HISTORIES`.
        fresh_seeds: Those of the fresh models that it is compared with.
        remedies: Also retrain after each remedy.
        intents: CLINC150's data_full.json.
        kind: The builder's argument.
        options: The history's arguments.
    """
    data = small_models.intents(intents) if intents else small_models.images(run.data)
    seed = run.seed
    # First, since these models reseed Keras.
    fresh = np.mean([_fresh_accuracy(run, data, family, kind, other) for other in fresh_seeds])
    model = _network(family, kind, seed)
    HISTORIES[history](model, *_week(data, HISTORY_WEEK, seed), seed, **(options or {}))
    diagnosis = kp.diagnose(
        model,
        *_week(data, DIAGNOSED_WEEK, seed),
        validation_data=_week(data, HELD_OUT_WEEK, seed),
        remedy_seconds=3600 if remedies else 0,
        most_seeds=9,
        seed=seed,
    )
    print(repr(diagnosis), f"{diagnosis.settings['seeds']} seeds", *diagnosis.look_alikes)
    after_remedies = _after_remedies(model, diagnosis, data, seed) if remedies else {}
    accuracy = _retrained(model, data, seed)
    behind = 100 * (fresh - accuracy)
    truth = "worn" if behind >= WORN else "healthy"
    alarm = diagnosis.interval[0] > diagnosis.settings["tolerance"]
    return {
        "val_accuracy": accuracy,
        "points_behind": behind,
        **after_remedies,
        "truth_and_verdict": f"{truth}, {'lost_plasticity' if alarm else diagnosis.verdict}",
        "with_validation_data": f"{truth}, {diagnosis.verdict}",
    }


def capped(
    run: Run,
    family: str,
    history: str,
    intents: str | None = None,
    kind: str = "",
    options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Gives a model a history and retrains it, with `WeightCap` from the start, later, or never.

    The control is Keras's `MaxNorm`, which cuts back what is above the cap. The arguments are
    those of `verdict`.
    """
    data = small_models.intents(intents) if intents else small_models.images(run.data)
    seed = run.seed

    def with_history(*methods: kp.methods.Method) -> keras.Model:
        model = _network(family, kind, seed)
        x, y = _week(data, HISTORY_WEEK, seed)
        HISTORIES[history](model, x, y, seed, methods=methods, **(options or {}))
        return model

    def with_cap(model: keras.Model) -> keras.Model:
        return kp.with_methods(model, [kp.methods.WeightCap()])

    scores = {"throughout": _retrained(with_cap(with_history(kp.methods.WeightCap())), data, seed)}
    model = with_history()
    weights = model.get_weights()
    scores["val"] = _retrained(model, data, seed)
    model.set_weights(weights)
    scores["afterwards"] = _retrained(with_cap(model), data, seed)
    model.set_weights(weights)
    for kernel in [weight for weight in model.weights if weight.name == "kernel"][:-1]:
        kernel.constraint = kp.layers.StableFourier.constraint(kernel.ndim)
    scores["max_norm"] = _retrained(model, data, seed)
    scores["fresh"] = _retrained(_network(family, kind, seed), data, seed)
    return {f"{name}_accuracy": score for name, score in scores.items()}


def _week(data: Splits, number: int, seed: int) -> tuple[Array, Array]:
    x, y = data["train"]
    rows = np.random.RandomState(seed).permutation(len(y))[number * WEEK : (number + 1) * WEEK]
    return x[rows], y[rows]


def _network(family: str, kind: str, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    return getattr(small_models, family)(kind)


def _retrained(model: keras.Model, data: Splits, seed: int) -> float:
    """Returns the validation accuracy after a week of plain `fit` with a new optimizer."""
    model.compile(keras.optimizers.Adam(1e-3), LOSS)
    x, y = _week(data, RETRAINED_WEEK, seed)
    model.fit(x, y, batch_size=BATCH, epochs=STEPS * BATCH // WEEK, verbose=0)
    return small_models.accuracy(model, *data["val"])


def _fresh_accuracy(run: Run, data: Splits, family: str, kind: str, seed: int) -> float:
    def compute() -> dict[str, float]:
        return {"accuracy": _retrained(_network(family, kind, 1000 + seed), data, seed)}

    return float(sweep_cache.cached(run, f"fresh-{family}-{kind}-{seed}", compute)["accuracy"])


def _after_remedies(
    model: keras.Model, diagnosis: kp.Diagnosis, data: Splits, seed: int
) -> dict[str, float]:
    """Returns the accuracy of retraining after each remedy, and after the one ranked first."""
    worn_weights = model.get_weights()
    scores = {}
    for remedy in diagnosis.remedies:
        scores[remedy["name"]] = _retrained(small_models.treated(model, remedy), data, seed)
        model.set_weights(worn_weights)
    scores["ranked first"] = scores[diagnosis.remedies[0]["name"]]
    return {f"{name}_accuracy": scores[name] for name in sorted(scores)}


# The histories. Each changes the model in place.


def _untrained(model: keras.Model, x: Array, y: Array, seed: int) -> None:
    pass


def _ordinary(
    model: keras.Model, x: Array, y: Array, seed: int, rate: Any = 1e-3, scale: int = 1
) -> None:
    model.compile(keras.optimizers.Adam(rate), LOSS)
    model.fit(scale * x, y, batch_size=BATCH, epochs=4, verbose=0)


def _spent_schedule(model: keras.Model, x: Array, y: Array, seed: int) -> None:
    _ordinary(model, x, y, seed, rate=keras.optimizers.schedules.CosineDecay(1e-3, 400))


def _frozen_first_layer(model: keras.Model, x: Array, y: Array, seed: int) -> None:
    _ordinary(model, x, y, seed)
    model.layers[1].trainable = False


def _random_labellings(
    model: keras.Model, x: Array, y: Array, seed: int, tasks: int, rate: float, methods: Any = ()
) -> None:
    data = kp.data.from_arrays(x[:256], y[:256] % 10, validation=0)
    stream = kp.streams.random_labels(
        data, tasks=tasks, steps_per_task=200, batch_size=64, seed=seed
    )
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), methods=methods, verbose=False)


def _true_labels(
    model: keras.Model, x: Array, y: Array, seed: int, epochs: int, rate: float, methods: Any = ()
) -> None:
    data = kp.data.from_arrays(x, y, validation=0)
    stream = kp.streams.stationary(data, epochs_per_task=epochs, batch_size=BATCH, seed=seed)
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), methods=methods, verbose=False)


def _class_orders(
    model: keras.Model, x: Array, y: Array, seed: int, tasks: int, rate: float, methods: Any = ()
) -> None:
    data = kp.data.from_arrays(x, y, validation=0)
    stream = kp.streams.permuted_labels(
        data, tasks=tasks, steps_per_task=100, batch_size=BATCH, seed=seed
    )
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), methods=methods, verbose=False)


HISTORIES: dict[str, Any] = {
    "untrained": _untrained,
    "ordinary": _ordinary,
    "spent schedule": _spent_schedule,
    "frozen first layer": _frozen_first_layer,
    "random labellings": _random_labellings,
    "true labels": _true_labels,
    "class orders": _class_orders,
}
