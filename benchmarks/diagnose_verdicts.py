"""How often is the verdict of `kp.diagnose` right, and does the remedy that it ranks first help?

KERAS_BACKEND=jax python benchmarks/diagnose_verdicts.py mlp fashion_mnist
python benchmarks/diagnose_verdicts.py resnet cifar10
KERAS_BACKEND=jax python benchmarks/diagnose_verdicts.py transformer data_full.json   # CLINC150

Each model gets a history, and is then diagnosed on 4,000 new examples. The truth comes from really
retraining it on 4,000 others, and comparing its validation accuracy with that of fresh models. With
--remedies, each remedy is also followed by such a retraining. The test split is never looked at.
"""

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import argparse
import collections
import functools
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import small_models

import keras_plastic as kp
from keras_plastic._base.types import Array

BEHIND = 5.0  # points of validation accuracy, from which a model has truly lost plasticity
WEEK, STEPS, BATCH = 4000, 500, 32
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
SPENT = keras.optimizers.schedules.CosineDecay(1e-3, 400)
DATA: dict[str, tuple[Array, Array]] = {}


def week(number: int, seed: int) -> tuple[Array, Array]:
    """Week 0 is the history, 1 is diagnosed on, 2 gives the truth, and 3 is held out."""
    x, y = DATA["train"]
    rows = np.random.RandomState(seed).permutation(len(y))[number * WEEK : (number + 1) * WEEK]
    return x[rows], y[rows]


def learn(model: keras.Model, seed: int, rate: Any = 1e-3, scale: int = 1) -> None:
    x, y = week(0, seed)
    model.compile(keras.optimizers.Adam(rate), LOSS)
    model.fit(scale * x, y, batch_size=BATCH, epochs=4, verbose=0)


def learn_and_freeze(model: keras.Model, seed: int) -> None:
    learn(model, seed)
    model.layers[1].trainable = False


def memorize(model: keras.Model, seed: int, tasks: int, rate: float) -> None:
    x, y = week(0, seed)
    data = kp.data.from_arrays(x[:256], y[:256] % 10, validation=0)
    stream = kp.streams.random_labels(
        data, tasks=tasks, steps_per_task=200, batch_size=64, seed=seed
    )
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), verbose=False)


def relabel(model: keras.Model, seed: int, tasks: int, rate: float) -> None:
    data = kp.data.from_arrays(*week(0, seed), validation=0)
    stream = kp.streams.permuted_labels(
        data, tasks=tasks, steps_per_task=100, batch_size=BATCH, seed=seed
    )
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), verbose=False)


def worn(by: Callable[..., None], tasks: int, rate: float, kind: str = "") -> dict[str, Any]:
    what = "class orders" if by is relabel else "random labellings"
    name = f"{tasks} {what} at {rate:g}{', ' * bool(kind)}{kind}"
    return {name: (kind, functools.partial(by, tasks=tasks, rate=rate))}


ORDINARY = {"untrained": ("", lambda model, seed: None), "one ordinary training": ("", learn)}
HISTORIES: dict[str, dict[str, Any]] = {
    "mlp": {
        **ORDINARY,
        "spent schedule": ("", functools.partial(learn, rate=SPENT)),
        "frozen first layer": ("", learn_and_freeze),
        "stale batch norm": ("batch norm", functools.partial(learn, scale=4)),
        **worn(relabel, 40, 1e-3),
        **worn(relabel, 40, 1e-2),
        **worn(memorize, 30, 1e-3),
        **worn(memorize, 30, 3e-3),
        **worn(memorize, 30, 1e-3, "crelu"),
        **worn(memorize, 30, 1e-3, "fourier"),
    },
    "resnet": {
        **ORDINARY,
        **worn(relabel, 10, 1e-3),
        **worn(relabel, 10, 1e-2),
        **worn(relabel, 10, 1e-1),
        **worn(memorize, 4, 3e-2),
        **worn(relabel, 20, 1e-2, "no normalization"),
    },
    "transformer": {
        **ORDINARY,
        **worn(relabel, 20, 1e-3),
        **worn(relabel, 20, 3e-3),
        **worn(relabel, 20, 1e-2),
        **worn(memorize, 10, 1e-3),
        **worn(memorize, 10, 3e-3),
    },
}


def network(family: str, kind: str, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    return getattr(small_models, family)(kind)


def retrained(model: keras.Model, seed: int) -> float:
    """Validation accuracy (%) after a week of plain `fit` with a new optimizer."""
    model.compile(keras.optimizers.Adam(1e-3), LOSS)
    model.fit(*week(2, seed), batch_size=BATCH, epochs=STEPS * BATCH // WEEK, verbose=0)
    x, y = DATA["val"]
    return 100 * float(np.mean(np.array(model(x)).argmax(axis=1) == y))


@functools.cache
def fresh(family: str, kind: str, seed: int) -> float:
    return retrained(network(family, kind, 1000 + seed), seed)


def after_remedies(model: keras.Model, found: kp.Diagnosis, seed: int) -> dict[str, float]:
    """Each is applied by running the code that the report gives."""
    aged, scores = model.get_weights(), {}
    for remedy in found.remedies:
        exec(remedy["code"], names := {"kp": kp, "model": model})
        scores[remedy["name"]] = retrained(names["model"], seed)
        model.set_weights(aged)
    return scores | {"ranked first": scores[found.remedies[0]["name"]]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("family", nargs="?", choices=HISTORIES, default="mlp")
    parser.add_argument(
        "data",
        nargs="?",
        default="fashion_mnist",
        help="CLINC150's data_full.json, or as for kp.data.load",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(4)))
    parser.add_argument("--remedies", action="store_true", help="measure those too")
    parser.add_argument("--histories", nargs="+", help="only these")
    options = parser.parse_args()
    family, seeds = options.family, options.seeds
    read = small_models.intents if family == "transformer" else small_models.images
    DATA.update(read(options.data))
    outcomes = collections.Counter[tuple[str, str]]()
    for name in options.histories or HISTORIES[family]:
        (kind, history), scores = HISTORIES[family][name], []
        for seed in seeds:
            history(model := network(family, kind, seed), seed)
            budget = {"validation_data": week(3, seed), "remedy_seconds": 3600 * options.remedies}
            found = kp.diagnose(model, *week(1, seed), seed=seed, most_seeds=9, **budget)
            scores += [after_remedies(model, found, seed)] if options.remedies else []
            behind = np.mean([fresh(family, kind, s) for s in seeds]) - retrained(model, seed)
            truth = "lost" if behind >= BEHIND else "healthy"
            alarm = found.interval[0] > found.settings["tolerance"]
            outcomes[truth, f"{found.verdict} with validation data"] += 1
            outcomes[truth, f"{'lost_plasticity' if alarm else found.verdict} without"] += 1
            cells = f"{behind:+.1f} points behind; {found!r}, {found.settings['seeds']} seeds"
            print(f"{name}, seed {seed}: {cells}", *found.look_alikes, flush=True)
        for remedy in sorted(scores[0]) if scores else ():
            values = [own[remedy] for own in scores]
            error = np.std(values, ddof=1) / np.sqrt(len(values))
            print(f"{name}; {remedy}: {np.mean(values):.1f} ± {error:.1f}", flush=True)
    for (truth, verdict), count in sorted(outcomes.items()):
        print(f"truly {truth}, called {verdict}: {count}")
    print(f"{time.process_time() / 60:.1f} core-minutes")


if __name__ == "__main__":
    main()
