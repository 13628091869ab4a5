"""The runs of monthly_retraining.py."""

import collections
from typing import Any

import keras
import numpy as np
import small_models
from small_models import Splits

import keras_plastic as kp
from keras_plastic.experiments import Run

INTENTS = 150
IN_USE = 40  # intents, at a time
NEW = 10  # intents, each month
QUERIES = 25  # of each intent in use, each month
STEPS = 480  # of each month's training
STEPS_IN_AN_EPOCH = 32  # 1,000 queries, in Keras's batches of 32


def year(run: Run, intents: str, months: int, policy: str) -> dict[str, Any]:
    """Retrains each month, after what the policy says: "carry on", "afresh" or "advice"."""
    data = small_models.intents(intents)
    keras.utils.set_random_seed(run.seed)
    model = small_models.transformer()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, steps_per_execution=STEPS_IN_AN_EPOCH)
    model.optimizer.build(model.trainable_variables)
    new_optimizer = [variable.numpy() for variable in model.optimizer.variables]
    accuracies = []
    advised = collections.Counter[str]()
    for number, month in enumerate(_months(data, months, run.seed)):
        model.optimizer.set_weights(new_optimizer)  # which spares a compilation
        treated = model
        if number > 0 and policy == "afresh":
            kp.refresh(model, kp.methods.FreshNetwork(), seed=number, verbose=False)
        elif number > 0 and policy == "advice":
            remedy = _advice(model, month, run.seed)
            treated = small_models.treated(model, remedy)
            advised[remedy["name"]] += 1
        treated.fit(*month["train"], epochs=STEPS // STEPS_IN_AN_EPOCH, verbose=0)
        accuracies.append(small_models.accuracy(model, *month["test"]))
        run.log({"test_accuracy": accuracies[-1]})
    advice = ", ".join(f"{name} {count}×" for name, count in advised.most_common())
    # In the first month the policies do not differ yet.
    return {"later_months_accuracy": np.mean(accuracies[1:]), "advice": advice}


def _months(data: Splits, count: int, seed: int) -> list[Splits]:
    """Returns each month's new queries to train on, and the held-out ones of its intents."""
    random = np.random.RandomState(seed)
    order = random.permutation(INTENTS)
    x, y = data["train"]
    queries = {intent: random.permutation(np.flatnonzero(y == intent)) for intent in order}
    months = []
    for number in range(count):
        in_use = order[number * NEW : number * NEW + IN_USE]
        start = number % (IN_USE // NEW) * QUERIES  # so that no query comes twice
        rows = np.concatenate([queries[intent][start : start + QUERIES] for intent in in_use])
        month = {"train": (x[rows], y[rows])}
        for split in ("val", "test"):
            inputs, labels = data[split]
            month[split] = inputs[np.isin(labels, in_use)], labels[np.isin(labels, in_use)]
        months.append(month)
    return months


def _advice(model: keras.Model, month: Splits, seed: int) -> dict[str, Any]:
    """Returns the remedy that `kp.diagnose` ranks first."""
    x, y = month["train"]
    diagnosis = kp.diagnose(
        model,
        x,
        y,
        validation_data=month["val"],
        steps=STEPS,
        seeds=2,
        remedy_seconds=120,
        seed=seed,
    )
    return diagnosis.remedies[0]
