"""The Fourier paper's figures 5, 6 and 7, on all of CIFAR-10 or CIFAR-100, with augmentation.

python recipes/cifar_figures.py                   # only checks that it runs, with no download
python recipes/cifar_figures.py --preset medium   # figure 5, in 2 core-hours
python recipes/cifar_figures.py --preset tuning   # the trials for its settings, at half width
python recipes/cifar_figures.py --preset cifar100 --experiment cifar_classes   # figure 6
python recipes/cifar_figures.py --preset gpu      # a ResNet-18 at full width
"""

import dataclasses
import math
from typing import Any, NamedTuple

from keras_plastic_launcher import run_recipe

RATE = "optimizer.learning_rate.initial_learning_rate"
RATES = [0.005, 0.015, 0.045]  # a row that tunes something else has the middle one
STRENGTH = "methods.strength"
STRENGTHS = [1e-4, 1e-3, 1e-2]
SHRINK = {"name": "shrink_and_perturb", "every": "task"}
SHARES = [0.02, 0.08, 1.0]  # of the images, in each task. The first two can be learned by heart
FOURIER_WIDTH = 1.5  # times ReLU's, which gives about as many weights


class Row(NamedTuple):
    """A network, the setting that it tunes, its trials, and the one that `tuning` chose."""

    activation: str
    methods: list[Any]
    tuned: str
    trials: list[float]
    chosen: float


ROWS = {
    "ReLU": Row("relu", [], RATE, RATES, 0.015),
    "Weight decay": Row("relu", [], "optimizer.weight_decay", [0.03, 0.1, 0.3], 0.3),
    "Weight cap": Row("relu", ["weight_cap"], RATE, RATES, 0.015),
    "Spectral": Row("relu", ["spectral"], STRENGTH, STRENGTHS, 1e-2),
    "Shrink and perturb": Row("relu", [SHRINK], "methods.shrink", [0.1, 0.3, 0.6], 0.1),
    "Fourier + spectral": Row("fourier", ["spectral"], STRENGTH, STRENGTHS, 1e-3),
    "Stable Fourier": Row("stable_fourier", [], RATE, RATES, 0.045),
    "Fresh network": Row("relu", ["fresh_network"], RATE, RATES, 0.045),
}
WRN = {"name": "wide_resnet", "depth": 10, "width_factor": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int | list[int]
    examples: int | None = None  # the most to train on; by default all
    model: dict[str, Any]
    width: int  # with ReLU
    steps: int = 250  # in the first task
    growth: int = 2  # each later task has this many times the steps of the one before
    batch_size: int = 256
    precision: str = "mixed_bfloat16"
    all_trials: bool = False  # and not only each row's chosen one
    only: list[str] | None = None  # the rows to run; by default all


PRESETS = {
    "tiny": Settings(
        dataset="fashion_mnist_small",
        seeds=1,
        examples=200,
        model=WRN,
        width=4,
        steps=1,
        batch_size=4,
        precision="float32",
    ),
    "tuning": Settings(dataset="cifar10", seeds=[100], model=WRN, width=16, all_trials=True),
    "medium": Settings(dataset="cifar10", seeds=3, model=WRN, width=32),
    # With 100 classes, a fresh network needs a longer last task to reach 60%.
    "cifar100": Settings(dataset="cifar100", seeds=3, model=WRN, width=32, steps=100, growth=4),
    "gpu": Settings(dataset="cifar100", seeds=3, model={"name": "resnet18"}, width=64, steps=500),
}
FLAGS: dict[str, dict[str, Any]] = {
    "--only": {"nargs": "+", "metavar": "ROW", "choices": list(ROWS), "help": "default: all"},
    "--precision": {
        "choices": ["float32", "mixed_bfloat16"],
        "help": "bfloat16 is faster only on a processor that has it",
    },
}


def task_lengths(settings: Settings) -> list[int]:
    return [settings.steps * settings.growth**task for task in range(len(SHARES))]


def cosine(steps: int, growth: int) -> dict[str, Any]:
    """Returns a rate that falls to 0 in that many steps, and then starts again for longer."""
    return {
        "name": "cosine_decay_restarts",
        "initial_learning_rate": RATES[1],
        "first_decay_steps": steps,
        "t_mul": float(growth),
    }


def variant(row: Row, settings: Settings) -> dict[str, Any]:
    width = settings.width * (1 if row.activation == "relu" else FOURIER_WIDTH)
    table: dict[str, Any] = {
        "model": {"activation": row.activation, "width": round(width)},
        "methods": row.methods,
        "grid": {row.tuned: row.trials if settings.all_trials else [row.chosen]},
    }
    if "fresh_network" in row.methods:
        # Its schedule starts again with each task. Only the last counts, so the others are skipped.
        *earlier, last = task_lengths(settings)
        table["stream"] = {"steps_per_task": [1] * len(earlier) + [last]}
        table["optimizer"] = {"learning_rate": cosine(last, settings.growth)}
    return table


def comparison(settings: Settings, data: Any, stream: dict[str, Any]) -> dict[str, Any]:
    """Returns a sweep of the rows. In each task the rate falls to 0 on a cosine."""
    batches = {"batch_size": settings.batch_size, "augment": 2}
    return {
        "data": data.table(settings.examples),
        "precision": settings.precision,
        "stream": stream | batches | {"steps_per_task": task_lengths(settings)},
        "model": settings.model | {"stem": "prior", "downsampling": "pool"},
        "optimizer": {
            "name": "conv_muon",
            "learning_rate": cosine(settings.steps, settings.growth),
        },
        "variants": {label: variant(ROWS[label], settings) for label in settings.only or ROWS},
    }


def cifar_noise(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 5. The data grows, and its wrong labels are mended."""
    stream = {"name": "label_noise", "tasks": len(SHARES), "initial_noise": 0.9, "growing": SHARES}
    return comparison(settings, data, stream)


def cifar_classes(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 6. Classes join a growing pool: a twentieth of them, then a fifth, then all."""
    classes = data.loaded.num_classes
    first = max(2, math.ceil(classes / 20))
    second = max(1, classes // 5 - first)
    added = [first, second, classes - first - second]
    return comparison(settings, data, {"name": "class_incremental", "classes_per_task": added})


def cifar_strength(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 7. The tasks of figure 5, at each strength of the spectral regularizer."""
    rows = ["Spectral", "Fourier + spectral"]
    if not set(settings.only or []) <= set(rows):
        raise ValueError(f"This figure has only the rows {rows}. Received: --only {settings.only}")
    rows = settings.only or rows
    return cifar_noise(dataclasses.replace(settings, only=rows, all_trials=True), data) | {
        "report": {"along": STRENGTH, "also": ["train_accuracy"]}
    }


EXPERIMENTS = {
    "cifar_noise": cifar_noise,
    "cifar_classes": cifar_classes,
    "cifar_strength": cifar_strength,
}

if __name__ == "__main__":
    run_recipe(globals())
