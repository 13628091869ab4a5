"""CIFAR-10 at 90% in minutes on a CPU. These runs make the models of `kp.zoo.pretrained`.

python recipes/fast_cifar.py                             # a short run, with no download
python recipes/fast_cifar.py --preset medium --seeds 0   # CIFAR-10, about a core-hour
python recipes/fast_cifar.py --preset medium --experiment fast_cifar_parts   # what each part adds
"""

import dataclasses
import math
from typing import Any

from keras_plastic_launcher import run_recipe

RATE = 0.015
FRONT = {"stem": "prior", "downsampling": "pool", "width": 32}
WRN = {"name": "wide_resnet", "depth": 10, "width_factor": 1, **FRONT}
RESNET = {"name": "resnet18", **FRONT}
STABLE = {"activation": "stable_fourier"}  # which has its own cap on the weights
MODELS: dict[str, tuple[dict[str, Any], int]] = {  # each with its steps; the WRNs' take as long
    "wide_resnet_relu_cifar10": (WRN, 3000),
    "wide_resnet_stable_fourier_cifar10": (WRN | STABLE | {"width": 64}, 1750),
    "resnet18_relu_cifar10": (RESNET, 1700),
    "resnet18_stable_fourier_cifar10": (RESNET | STABLE | {"width": 48}, 2200),
}
WORN = "wide_resnet_worn_cifar10"
STEPS_FOR_PARTS = 375  # two epochs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    length: float  # as a share of each model's steps
    precision: str
    only: list[str] | None = None  # the variants to run; by default all


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, length=0.02, precision="float32"),
    "medium": Settings(dataset="cifar10", seeds=3, length=1.0, precision="mixed_bfloat16"),
}
FLAGS: dict[str, dict[str, Any]] = {
    "--only": {"nargs": "+", "metavar": "VARIANT", "help": "default: all"},
    "--precision": {
        "choices": ["float32", "mixed_bfloat16"],
        "help": "bfloat16 is faster only on a processor that has it",
    },
}


def one_task(
    settings: Settings,
    model: dict[str, Any],
    steps: int,
    *,
    optimizer: str = "conv_muon",
    rate: float = RATE,
    cap: bool = True,
) -> dict[str, Any]:
    """Returns a variant that learns all the data once, at a rate that falls linearly to 0."""
    steps = math.ceil(steps * settings.length)
    schedule = {
        "name": "polynomial_decay",
        "initial_learning_rate": rate,
        "decay_steps": steps,
        "end_learning_rate": 0.0,
    }
    return {
        "stream": {"name": "stationary", "steps_per_task": steps, "batch_size": 256, "augment": 2},
        "model": model,
        "optimizer": {"name": optimizer, "learning_rate": schedule},
        "methods": ["weight_cap"] if cap and "activation" not in model else [],
    }


def worn(settings: Settings, data: Any) -> dict[str, Any]:
    """Returns a variant that learns a few images at a high rate, at first with wrong labels."""
    return {
        "data": data.table(1000),
        "stream": {
            "name": "label_noise",
            "tasks": 4,
            "initial_noise": 0.9,
            "steps_per_task": math.ceil(500 * settings.length),
            "batch_size": 64,
        },
        "model": WRN | {"width": 16},
        "optimizer": {"name": "adam", "learning_rate": 0.1},
    }


def sweep_of(variants: dict[str, Any], settings: Settings, data: Any) -> dict[str, Any]:
    for label in settings.only or []:
        if label not in variants:
            raise ValueError(f"There is no variant {label!r}. There are: {'; '.join(variants)}.")
    return {
        "data": data.table(),
        "precision": settings.precision,
        "variants": {label: variants[label] for label in settings.only or variants},
    }


def fast_cifar(settings: Settings, data: Any) -> dict[str, Any]:
    variants = {name: one_task(settings, *MODELS[name]) for name in MODELS}
    return sweep_of(variants | {WORN: worn(settings, data)}, settings, data)


def fast_cifar_parts(settings: Settings, data: Any) -> dict[str, Any]:
    def short(changes: dict[str, Any], **options: Any) -> dict[str, Any]:
        return one_task(settings, WRN | changes, STEPS_FOR_PARTS, **options)

    variants = {
        "All parts": short({}),
        "Adam": short({}, optimizer="adam", rate=0.01),
        "No cap": short({}, cap=False),
        "Strided convolutions": short({"downsampling": "stride"}),
        "The ImageNet stem": short({"stem": "imagenet"}),
        "The small stem": short({"stem": "small"}),
        "BalancedFourier": short(STABLE),
        "StableFourier": short({"activation": {"name": "stable_fourier"}}),
    }
    return sweep_of(variants, settings, data)


EXPERIMENTS = {"fast_cifar": fast_cifar, "fast_cifar_parts": fast_cifar_parts}

if __name__ == "__main__":
    run_recipe(globals())
