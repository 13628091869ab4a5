"""An intent model, retrained every month on drifting queries. Does the advice that it gets help?

KERAS_BACKEND=jax python benchmarks/monthly_retraining.py data_full.json   # CLINC150

The queries are real, and the drift is staged: 40 of the 150 intents are in use at a time, and each
month the 10 oldest give way to new ones. A month brings 25 labelled queries of each intent in use,
and none comes twice. The advice sees the validation queries, and never the test ones.
"""

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import argparse
import collections
import time

import keras
import numpy as np
import small_models

import keras_plastic as kp
from keras_plastic._base.types import Array

MONTHS, IN_USE, NEW, QUERIES, STEPS = 12, 40, 10, 25, 480
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
Month = dict[str, tuple[Array, Array]]


def months(data: Month, seed: int) -> list[Month]:
    random, found = np.random.RandomState(seed), []
    order, (x, y) = random.permutation(150), data["train"]
    turns = {intent: random.permutation(np.flatnonzero(y == intent)) for intent in order}
    for month in range(MONTHS):
        used, turn = order[month * NEW :][:IN_USE], month % (IN_USE // NEW)
        rows = np.concatenate([turns[intent][turn * QUERIES :][:QUERIES] for intent in used])
        held = {key: (a[np.isin(b, used)], b[np.isin(b, used)]) for key, (a, b) in data.items()}
        found.append(held | {"train": (x[rows], y[rows])})
    return found


def follow_advice(model: keras.Model, month: Month, seed: int) -> tuple[keras.Model, str]:
    found = kp.diagnose(
        *(model, *month["train"]),
        validation_data=month["val"],
        steps=STEPS,
        seeds=2,
        remedy_seconds=120,
        seed=seed,
    )
    exec(found.remedies[0]["code"], names := {"kp": kp, "model": model})
    return names["model"], found.remedies[0]["name"]


def year(policy: str, data: Month, seed: int) -> list[float]:
    """Each month's test accuracy (%)."""
    keras.utils.set_random_seed(seed)
    model, scores, advised = small_models.transformer(), [], collections.Counter[str]()
    model.compile(keras.optimizers.Adam(), LOSS, steps_per_execution=32)
    model.optimizer.build(model.trainable_variables)
    new_optimizer = [variable.numpy() for variable in model.optimizer.variables]
    for number, month in enumerate(months(data, seed)):
        treated = model
        model.optimizer.set_weights(new_optimizer)  # which spares a compilation
        if number and policy == "start afresh":
            kp.refresh(model, kp.methods.FreshNetwork(), seed=number, verbose=False)
        elif number and policy == "follow the advice":
            treated, name = follow_advice(model, month, seed)
            advised[name] += 1
        treated.fit(*month["train"], epochs=STEPS // 32, verbose=0)
        x, y = month["test"]
        scores.append(100 * float(np.mean(np.array(model(x)).argmax(axis=1) == y)))
    print(f"{policy}, seed {seed}:", *(f"{s:.1f}" for s in scores), dict(advised), flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", help="CLINC150's data_full.json")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(3)))
    options = parser.parse_args()
    data = small_models.intents(options.data)
    policies = "carry on", "start afresh", "follow the advice"
    means = {p: np.array([np.mean(year(p, data, s)[1:]) for s in options.seeds]) for p in policies}
    means |= {f"the advice's lead over {p!r}": means[policies[2]] - means[p] for p in policies[:2]}
    for name, values in means.items():
        error = values.std(ddof=1) / np.sqrt(len(values))
        print(f"Months 2 to {MONTHS}, {name}: {values.mean():.1f} ± {error:.1f}")
    print(f"{time.process_time() / 60:.1f} core-minutes")


if __name__ == "__main__":
    main()
