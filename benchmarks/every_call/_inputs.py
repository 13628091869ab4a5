"""Made-up inputs of any size, as arrays and as files."""

import itertools
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

import keras_plastic as kp

COLUMNS, CLASSES = 48, 6
LOSS = "sparse_categorical_crossentropy"
PRIOR = "conv 32 3x3, maxpool 2/2, conv 64 3x3, gridpool 2"
_numbers = itertools.count()


def new_path(suffix: str = "") -> Path:
    return Path(f"file{next(_numbers)}{suffix}")


def rows(count: int, *, columns: int = COLUMNS, seed: int = 0) -> tuple[Any, Any]:
    """Returns noisy points around one centre for each class, and their classes."""
    centres = np.random.default_rng(99).normal(size=(CLASSES, columns))
    y = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).normal(0, 3, (count, columns))
    return (centres[y] + noise).astype("float32"), y


def images(count: int, *, side: int = 24, seed: int = 0) -> tuple[Any, Any]:
    x, y = rows(count, columns=side * side * 3, seed=seed)
    return (128 + 20 * x).clip(0, 255).astype("uint8").reshape(-1, side, side, 3), y


def mlp(width: int = 96, **options: Any) -> keras.Model:
    model = kp.zoo.mlp(input_shape=(COLUMNS,), num_classes=CLASSES, width=width, seed=0, **options)
    model.compile("adam", LOSS)
    return model


def stream(count: int, batch_size: int = 16) -> kp.streams.Stream:
    data = kp.data.from_arrays(*rows(count), validation=0)
    return kp.streams.stationary(data, batch_size=batch_size)


def table_file(count: int, *, seed: int = 0) -> Path:
    x, y = rows(count, seed=seed)
    path = new_path(".csv")
    header = ",".join([*(f"x{column}" for column in range(COLUMNS)), "label"])
    lines = (",".join([*(f"{v:.4f}" for v in row), f"c{c}"]) for row, c in zip(x, y, strict=True))
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def photo_folder(count: int, *, seed: int = 0) -> Path:
    folder = new_path()
    for number, (image, label) in enumerate(zip(*images(count, seed=seed), strict=True)):
        (folder / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((320, 240)).save(folder / f"c{label}" / f"{number}.jpg")
    return folder


def finished_sweep(seeds: int) -> Path:
    """Returns the folder of a sweep with two variants, whose function only logs."""
    source, out = new_path(".py"), new_path()
    source.write_text(
        "def log(run, slope):\n"
        "    for step in range(20):\n"
        "        run.log({'reward': slope * step + run.seed})\n"
    )
    for slope in (1, 2):
        for seed in range(seeds):
            config = {"function": {"name": f"{source}:log", "slope": slope}, "seed": seed}
            kp.experiments.run(config, out / f"slope{slope}-seed{seed}", verbose=False)
    return out
