"""Compare the shortcut designs of the Fourier ResNet-18 over two continual runs.

python benchmarks/fourier_shortcuts.py

Needs the full Fashion-MNIST, and under 45 minutes on 2 cores. It never looks at the test split.
"""

import argparse

import keras_plastic_launcher

keras_plastic_launcher.prepare()

import keras
import numpy as np

import keras_plastic as kp

DESIGNS = {
    "relu": {"activation": "relu"},
    **{
        shortcut: {"activation": "fourier", "shortcut": shortcut}
        for shortcut in ("identity", "preactivation", "projection")
    },
}


def accuracies(
    design: dict[str, str], stream: kp.streams.Stream, key: str, seed: int
) -> list[float]:
    model = kp.zoo.resnet18(input_shape=(28, 28, 1), width=16, seed=seed, **design)  # type: ignore[arg-type]
    result = kp.train(model, stream, optimizer=keras.optimizers.Adam(1e-3), verbose=False)
    return [100 * task[key] for task in result.tasks]


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    full = kp.data.load("fashion_mnist")
    data = kp.data.from_arrays(
        *full.subset(5000).train.arrays(), validation=full.validation.arrays()
    )
    few = kp.data.from_arrays(*full.subset(512).train.arrays(), validation=0)
    for name, design in DESIGNS.items():
        pool, memorized = [], []
        for seed in range(3):
            stream = kp.streams.class_incremental(
                data, classes_per_task=2, steps_per_task=160, batch_size=64, seed=seed
            )
            pool.append(accuracies(design, stream, "val_accuracy", seed))
            stream = kp.streams.random_labels(
                few, tasks=4, epochs_per_task=12, batch_size=64, seed=seed
            )
            memorized.append(accuracies(design, stream, "train_accuracy", seed))
        print(name)
        for title, runs in (
            ("class-incremental, validation", pool),
            ("random labels, train", memorized),
        ):
            means, errors = np.mean(runs, axis=0), np.std(runs, axis=0, ddof=1) / np.sqrt(len(runs))
            cells = (f"{mean:.1f} ± {error:.1f}" for mean, error in zip(means, errors, strict=True))
            print(f"  {title} % by task: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
