"""The Fourier paper's figures 5, 6 and 7, on all of CIFAR-10 or CIFAR-100, with augmentation.

python recipes/cifar_figures.py                   # only checks that it runs, with no download
python recipes/cifar_figures.py --preset medium   # figure 5; hours on a CPU
python recipes/cifar_figures.py --preset medium --experiment cifar_classes --dataset cifar100
python recipes/cifar_figures.py --preset gpu      # a ResNet-18 at full width, with nothing tuned
"""

import dataclasses
import math
from typing import Any

from keras_plastic_launcher import run_recipe

RATE = "optimizer.learning_rate.initial_learning_rate"
RATES = {RATE: [0.005, 0.015, 0.045]}
STRENGTHS = {"methods.strength": [1e-4, 1e-3, 1e-2]}
FOURIER = {"model": {"activation": "fourier"}}
ROWS: dict[str, tuple[dict[str, Any], dict[str, list[float]]]] = {  # each with its three trials
    "ReLU": ({}, RATES),
    "Weight decay": ({}, {"optimizer.weight_decay": [0.03, 0.1, 0.3]}),
    "Weight cap": ({"methods": ["weight_cap"]}, RATES),
    "Spectral": ({"methods": ["spectral"]}, STRENGTHS),
    "Shrink and perturb": (
        {"methods": [{"name": "shrink_and_perturb", "every": "task"}]},
        {"methods.shrink": [0.1, 0.3, 0.6]},
    ),
    "Fourier + spectral": ({**FOURIER, "methods": ["spectral"]}, STRENGTHS),
    "Stable Fourier": ({"model": {"activation": "stable_fourier"}}, RATES),
    "Fresh network": ({"methods": ["fresh_network"]}, RATES),
}
WRN = {"name": "wide_resnet", "depth": 10, "width_factor": 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    examples: int | None = None  # the most to train on; by default all
    model: dict[str, Any]
    tasks: int
    steps: int  # in each task
    batch_size: int
    precision: str = "mixed_bfloat16"
    tuning_seeds: list[int] | None = None  # without them, each row has the middle of its trials


PRESETS = {
    "tiny": Settings(
        dataset="fashion_mnist_small",
        seeds=1,
        examples=200,
        model=WRN | {"width": 4},
        tasks=2,
        steps=2,
        batch_size=4,
        precision="float32",
    ),
    "medium": Settings(
        dataset="cifar10",
        seeds=3,
        model=WRN | {"width": 32},
        tasks=3,
        steps=1000,
        batch_size=256,
        tuning_seeds=[100],
    ),
    "gpu": Settings(
        dataset="cifar100",
        seeds=3,
        model={"name": "resnet18", "width": 64},
        tasks=3,
        steps=1000,
        batch_size=256,
    ),
}


def comparison(settings: Settings, data: Any, stream: dict[str, Any]) -> dict[str, Any]:
    """Returns a sweep of all rows. In each task the rate falls to 0 on a cosine."""
    cosine = {
        "name": "cosine_decay_restarts",
        "initial_learning_rate": RATES[RATE][1],
        "first_decay_steps": settings.steps,
        "t_mul": 1.0,
    }
    variants = {}
    for label, (variant, trials) in ROWS.items():
        if not settings.tuning_seeds:
            trials = {key: values[1:2] for key, values in trials.items()}
        variants[label] = {**variant, "grid": trials}
    lengths = {"steps_per_task": settings.steps, "batch_size": settings.batch_size}
    return {
        "data": data.table(settings.examples),
        "precision": settings.precision,
        "stream": stream | lengths | {"augment": 2},
        "model": settings.model | {"stem": "prior", "downsampling": "pool"},
        "optimizer": {"name": "conv_muon", "learning_rate": cosine},
        "variants": variants,
        "tuning_seeds": settings.tuning_seeds,
    }


def cifar_noise(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 5. The data grows, and its wrong labels are mended."""
    stream = {"name": "label_noise", "tasks": settings.tasks, "initial_noise": 0.9, "growing": True}
    return comparison(settings, data, stream)


def cifar_classes(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 6. Classes join a growing pool."""
    classes_per_task = math.ceil(data.loaded.num_classes / settings.tasks)
    stream = {"name": "class_incremental", "classes_per_task": classes_per_task}
    return comparison(settings, data, stream)


def cifar_strength(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 7. The tasks of figure 5, at each strength of the spectral regularizer."""
    return cifar_noise(settings, data) | {
        "methods": ["spectral"],
        "variants": {"ReLU": {}, "Deep Fourier": FOURIER},
        "grid": STRENGTHS,
        "tuning_seeds": None,
        "report": {"along": "methods.strength", "also": ["train_accuracy"]},
    }


EXPERIMENTS = {
    "cifar_noise": cifar_noise,
    "cifar_classes": cifar_classes,
    "cifar_strength": cifar_strength,
}

if __name__ == "__main__":
    run_recipe(globals())
