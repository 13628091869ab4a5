"""How often is the verdict of `kp.diagnose` right, and do its remedies help?

KERAS_BACKEND=jax python benchmarks/diagnose_verdicts.py [--remedies]

Each model gets a history, and is then diagnosed with the default settings on 4,000 new images. The
truth comes from really retraining it on 4,000 others, and comparing its validation accuracy with
that of fresh models. Needs the full Fashion-MNIST. It never looks at the test split.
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
from keras import layers

import keras_plastic as kp
from keras_plastic._base._types import Array

BEHIND = 5.0  # points of validation accuracy, from which a model has truly lost plasticity
WEEK, STEPS, BATCH = 4000, 500, 32
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
DATA = kp.data.load("fashion_mnist")


def images(week: int, seed: int) -> tuple[Array, Array]:
    """Week 0 is the history, week 1 is diagnosed on, and week 2 gives the truth."""
    order = np.random.RandomState(seed).permutation(len(DATA.train))
    return DATA.train.arrays(order[week * WEEK : (week + 1) * WEEK])


def network(kind: str, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(64, activation="relu") for _ in range(3)]
    if kind == "batch norm":
        hidden.insert(1, layers.BatchNormalization())
    model = keras.Sequential(
        [keras.Input((28, 28, 1)), layers.Flatten(), *hidden, layers.Dense(10)]
    )
    return kp.convert(model, kind, verbose=False) if kind in ("crelu", "fourier") else model


def learn(model: keras.Model, seed: int, rate: Any = 1e-3, scale: float = 1) -> None:
    x, y = images(0, seed)
    model.compile(keras.optimizers.Adam(rate), LOSS)
    model.fit(scale * x, y, batch_size=BATCH, epochs=4, verbose=0)


def learn_and_freeze(model: keras.Model, seed: int) -> None:
    learn(model, seed)
    model.layers[1].trainable = False


def memorize(model: keras.Model, seed: int, *, rate: float = 1e-3) -> None:
    data = kp.data.from_arrays(*(part[:256] for part in images(0, seed)), validation=0)
    stream = kp.streams.random_labels(data, tasks=30, steps_per_task=200, batch_size=64, seed=seed)
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), verbose=False)


def relabel(model: keras.Model, seed: int, *, rate: float) -> None:
    data = kp.data.from_arrays(*images(0, seed), validation=0)
    stream = kp.streams.permuted_labels(
        data, tasks=40, steps_per_task=100, batch_size=BATCH, seed=seed
    )
    kp.train(model, stream, optimizer=keras.optimizers.Adam(rate), verbose=False)


SPENT = keras.optimizers.schedules.CosineDecay(1e-3, 400)
HISTORIES: dict[str, tuple[str, Callable[[keras.Model, int], None]]] = {
    "untrained": ("relu", lambda model, seed: None),
    "one ordinary training": ("relu", learn),
    "spent schedule": ("relu", functools.partial(learn, rate=SPENT)),
    "frozen first layer": ("relu", learn_and_freeze),
    "stale batch norm": ("batch norm", functools.partial(learn, scale=4)),
    "40 class orders": ("relu", functools.partial(relabel, rate=1e-3)),
    "40 class orders at 1e-2": ("relu", functools.partial(relabel, rate=1e-2)),
    "30 random labellings": ("relu", memorize),
    "30 random labellings at 3e-3": ("relu", functools.partial(memorize, rate=3e-3)),
    "30 random labellings, CReLU": ("crelu", memorize),
    "30 random labellings, Fourier": ("fourier", memorize),
}
AGED = ["30 random labellings at 3e-3", "40 class orders at 1e-2", "30 random labellings, Fourier"]
REMEDIES: dict[str, Callable[[], list[Any]]] = {
    "none": list,
    "ContinualBackprop": lambda: [kp.methods.ContinualBackprop(1e-3, zero_moments=False)],
    "ReDo": lambda: [kp.methods.ReDo(0.1, period=100, zero_moments=False)],
    "ShrinkAndPerturb": lambda: [kp.methods.ShrinkAndPerturb(0.2, 0.8, every="task")],
}


def retrained(model: keras.Model, seed: int, methods: list[Any] | None = None) -> float:
    """Validation accuracy (%) after a week of plain `fit` with a new optimizer."""
    model = kp.with_methods(model, methods or [], verbose=False)
    model.compile(keras.optimizers.Adam(1e-3), LOSS)
    model.fit(*images(2, seed), batch_size=BATCH, epochs=STEPS * BATCH // WEEK, verbose=0)
    x, y = DATA.validation.arrays()
    return 100 * float(np.mean(np.array(model(x)).argmax(axis=1) == y))


@functools.cache
def fresh(kind: str, seed: int) -> float:
    return retrained(network(kind, 1000 + seed), seed)


def verdicts(names: list[str], seeds: list[int]) -> None:
    outcomes: collections.Counter[tuple[str, str]] = collections.Counter()
    for name in names:
        kind, history = HISTORIES[name]
        for seed in seeds:
            history(model := network(kind, seed), seed)
            found = kp.diagnose(model, *images(1, seed), seed=seed, verbose=False)
            behind = np.mean([fresh(kind, other) for other in seeds]) - retrained(model, seed)
            outcomes["lost" if behind >= BEHIND else "healthy", found.verdict] += 1
            print(
                f"{name}, seed {seed}: {behind:+.1f} points behind; {found!r}",
                *found.look_alikes,
                flush=True,
            )
    for (truth, verdict), count in sorted(outcomes.items()):
        print(f"truly {truth}, called {verdict}: {count}")


def remedies(names: list[str], seeds: list[int]) -> None:
    for name in names:
        kind, history = HISTORIES[name]
        scores = {"fresh weights": [fresh(kind, seed) for seed in seeds]}
        for seed in seeds:
            history(model := network(kind, seed), seed)
            aged = model.get_weights()
            for remedy, methods in REMEDIES.items():
                model.set_weights(aged)
                scores.setdefault(remedy, []).append(retrained(model, seed, methods()))
        for remedy, values in scores.items():
            error = np.std(values, ddof=1) / np.sqrt(len(values))
            print(f"{name}; {remedy}: {np.mean(values):.1f} ± {error:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(4)))
    parser.add_argument("--remedies", action="store_true", help="measure those instead")
    parser.add_argument("--histories", nargs="+", choices=HISTORIES, help="only these")
    options = parser.parse_args()
    if options.remedies:
        remedies(options.histories or AGED, options.seeds)
    else:
        verdicts(options.histories or list(HISTORIES), options.seeds)
    print(f"{time.process_time() / 60:.1f} core-minutes")
