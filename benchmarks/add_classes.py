"""Take an eight-class model to ten classes, with no old data and with 20 old images a class.

python benchmarks/add_classes.py

It uses the bundled sample of Fashion-MNIST, and takes about 2 minutes.
"""

import argparse

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras
import numpy as np

import keras_plastic as kp


def routes(data: kp.data.Dataset, seed: int) -> dict[str, keras.Model]:
    keras.utils.set_random_seed(seed)
    x, y = data.train.arrays()
    model = kp.zoo.mlp(num_classes=8, seed=seed)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x[y < 8], y[y < 8], epochs=8, verbose=0)
    few = np.concatenate([np.random.permutation(np.flatnonzero(y == c))[:20] for c in range(8)])
    olds = {
        "no old data": (x[:0], y[:0]),
        "pseudo-examples": kp.pseudo_examples(model, x[y >= 8], seed=seed),
        "20 old images a class": (x[few], y[few]),
    }
    found = {"before": model}
    for name, (x_old, y_old) in olds.items():
        rows = np.resize(np.arange(len(y_old)), 2 * np.sum(y >= 8) * bool(len(y_old)))
        both = np.concatenate([x[y >= 8], x_old[rows]]), np.concatenate([y[y >= 8], y_old[rows]])
        for suffix, methods in {"": [], ", LwF": [kp.methods.LwF()]}.items():
            wide = kp.with_methods(kp.add_classes(model, 2), methods, verbose=False)
            wide.fit(*both, epochs=2, verbose=0)
            found[name + suffix] = wide
    return found


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    data, scores = kp.data.load(), dict[str, list[tuple[float, float]]]()
    x, y = data.test.arrays()
    for seed in range(3):
        for name, model in routes(data, seed).items():
            right = 100 * (np.argmax(model(x), axis=1) == y)
            scores.setdefault(name, []).append((right[y < 8].mean(), right[y >= 8].mean()))
    print("Test accuracy (%) on the old classes and on the new, mean ± standard error of 3 seeds")
    for name, runs in scores.items():
        means, errors = np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1) / np.sqrt(len(runs))
        print(f"{name:28}", *(f"{m:5.1f} ± {e:.1f}" for m, e in zip(means, errors, strict=True)))


if __name__ == "__main__":
    main()
