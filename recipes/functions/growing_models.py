"""The runs of add_classes.py."""

from typing import Any

import keras
import numpy as np
import sweep_cache

import keras_plastic as kp
from keras_plastic.experiments import Run

OLD_CLASSES = 8
NEW_CLASSES = 2
IMAGES_KEPT = 20  # of each old class


def add_classes(run: Run, old_data: str | None, lwf: bool = False) -> dict[str, Any]:
    """Tests one way to add the classes. Without `old_data`, it tests the model from before.

    All ways start from one model and draw on one sequence of random numbers. So the first run of a
    seed tries them all.
    """
    hits = sweep_cache.cached(run, f"hits-{run.seed}", lambda: _hits_of_every_way(run))
    right = hits[_key(old_data, lwf)]
    is_old = run.data.test.labels < OLD_CLASSES
    return {
        "old_classes_accuracy": right[is_old].mean(),
        "new_classes_accuracy": right[~is_old].mean(),
    }


def _key(old_data: str | None, lwf: bool) -> str:
    return f"{old_data}, with LwF" if lwf else str(old_data)


def _hits_of_every_way(run: Run) -> dict[str, Any]:
    """Returns, for each way, which test images its model gets right."""
    keras.utils.set_random_seed(run.seed)
    x, y = run.data.train.arrays()
    is_old = y < OLD_CLASSES
    x_new, y_new = x[~is_old], y[~is_old]
    model = kp.zoo.mlp(input_shape=run.data.input_shape, num_classes=OLD_CLASSES, seed=run.seed)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x[is_old], y[is_old], epochs=8, verbose=0)
    by_class = [np.random.permutation(np.flatnonzero(y == label)) for label in range(OLD_CLASSES)]
    few = np.concatenate([rows[:IMAGES_KEPT] for rows in by_class])
    stand_ins = {
        "nothing": (x[:0], y[:0]),
        "pseudo-examples": kp.pseudo_examples(model, x_new, seed=run.seed),
        "a few images": (x[few], y[few]),
    }
    models = {_key(None, lwf=False): model}
    for name, (x_old, y_old) in stand_ins.items():
        count = 2 * len(y_new) if len(y_old) else 0  # repeated, to outnumber the new
        rows = np.resize(np.arange(len(y_old)), count)
        x_both = np.concatenate([x_new, x_old[rows]])
        y_both = np.concatenate([y_new, y_old[rows]])
        for lwf in (False, True):
            methods = [kp.methods.LwF()] if lwf else []
            wide = kp.with_methods(kp.add_classes(model, NEW_CLASSES), methods, verbose=False)
            wide.fit(x_both, y_both, epochs=2, verbose=0)
            models[_key(name, lwf)] = wide
    x_test, y_test = run.data.test.arrays()
    return {key: np.argmax(model(x_test), axis=1) == y_test for key, model in models.items()}
