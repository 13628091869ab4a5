"""ResNets on labels that start half wrong and end clean: the Fourier paper's figure 5.

python recipes/label_noise.py --preset medium   # CIFAR-10, 3 core-hours; see docs/results.md
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

STEPS_IN_AN_EPOCH = {"cifar": 200, "tiny imagenet": 400}  # at batch 250
NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
VARIANTS: dict[str, dict[str, Any]] = {
    "ReLU": {"model": {"activation": "relu"}},
    "Fourier + spectral": {"model": {"activation": "fourier"}, "methods": ["spectral"]},
    "Fresh network": {"methods": ["fresh_network"]},
    "Stable Fourier": {"model": {"activation": "stable_fourier"}},
    "Deep Fourier": {"model": {"activation": "fourier"}},
    "Spectral": {"methods": ["spectral"]},
    "FIRE": {"methods": ["fire"]},
    "CReLU": {"model": {"activation": "crelu"}},
    "L2": {"methods": ["l2"]},
    "L2 init": {"methods": ["l2_init"]},
    "ReDo": {"methods": [{"name": "redo", "period": 1000}]},
    "Shrink and perturb": {"methods": [{"name": "shrink_and_perturb", "shrink": 0.9999}]},
    "Streaming EWC": {"methods": ["streaming_ewc"]},
}


def cosine(steps: int) -> dict[str, Any]:
    """Returns a rate that falls to 0 in that many steps and starts again. The grid sets its top."""
    return {"name": "cosine_decay_restarts", "first_decay_steps": steps, "t_mul": 1.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    tasks: int
    epochs: int  # in each task
    epochs_on_tiny_imagenet: int | None = None  # in place of `epochs`
    evaluate_each_epoch: bool = False  # on the data sets of STEPS_IN_AN_EPOCH
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float | dict[str, Any]  # Adam's: a number or a schedule
    variants: list[str]  # those of VARIANTS that run
    spectral_strengths: list[float]
    rates_with_method: list[float] | None = None  # tried with each value of a method's setting
    rates_alone: list[float] | None = None  # for the rest, so that each gets as many trials
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=512,
        tasks=10,
        epochs=6,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
        variants=["ReLU", "Fourier + spectral"],
        spectral_strengths=[1e-3],
    ),
    "medium": Settings(
        dataset="cifar10",
        seeds=3,
        examples=1600,
        tasks=3,
        epochs=20,
        batch_size=64,
        width=8,
        learning_rate=cosine(500),
        variants=[
            "ReLU",
            "Fourier + spectral",
            "Fresh network",
            "Stable Fourier",
            "Deep Fourier",
            "Spectral",
            "FIRE",
        ],
        spectral_strengths=[1e-1, 1e-2],
        rates_with_method=[4e-2, 2e-2],
        rates_alone=[8e-2, 4e-2, 2e-2, 1e-2],
        tuning_seeds=[100],
        extend=1,
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        tasks=10,
        epochs=60,
        epochs_on_tiny_imagenet=80,
        evaluate_each_epoch=True,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        variants=list(VARIANTS),
        spectral_strengths=[1e-1, 1e-2, 1e-3],
        rates_with_method=[5e-3, 1e-3, 5e-4],
        rates_alone=NINE_RATES,
        tuning_seeds=[100],
        extend=3,
        paper_splits=True,
    ),
}


def label_noise(settings: Settings, data: Any) -> dict[str, Any]:
    epochs = settings.epochs
    if settings.epochs_on_tiny_imagenet and data.kind == "tiny imagenet":
        epochs = settings.epochs_on_tiny_imagenet
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "label_noise",
            "tasks": settings.tasks,
            "epochs_per_task": epochs,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": settings.learning_rate},
        "eval_every": STEPS_IN_AN_EPOCH.get(data.kind) if settings.evaluate_each_epoch else None,
        "variants": variants_with_grids(settings),
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
    }


def variants_with_grids(settings: Settings) -> dict[str, Any]:
    """Returns the variants. Each tunes the rate, together with its method's setting if any."""
    method_grids = {
        "Fourier + spectral": {"methods.strength": settings.spectral_strengths},
        "Spectral": {"methods.strength": settings.spectral_strengths},
        "L2": {"methods.l2": [1e-2, 1e-3, 1e-4]},
        "L2 init": {"methods.strength": [1e-2, 1e-3, 1e-4]},
        "ReDo": {"methods.threshold": [0.0, 0.01, 0.1]},
        "Shrink and perturb": {"methods.perturb": [1e-1, 1e-2, 1e-3]},
        "Streaming EWC": {"methods.strength": [100.0, 1.0, 0.01]},
    }
    rate = "optimizer.learning_rate"
    if isinstance(settings.learning_rate, dict):  # a schedule
        rate = "optimizer.learning_rate.initial_learning_rate"
    variants = {}
    for label in settings.variants:
        if label in method_grids:
            grid = {rate: settings.rates_with_method, **method_grids[label]}
        else:
            grid = {rate: settings.rates_alone}
        variants[label] = {**VARIANTS[label], "grid": grid}
    return variants


EXPERIMENTS = {"label_noise": label_noise}

if __name__ == "__main__":
    run_recipe(globals())
