"""How much spectral regularization a ResNet bears: the Fourier paper's figures 7 and 14."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

COSINE = {  # a rate that falls to 0 in each task, and then starts again
    "name": "cosine_decay_restarts",
    "initial_learning_rate": 2e-2,  # between the two that label_noise.py chose
    "first_decay_steps": 500,
    "t_mul": 1.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    tasks: int
    epochs: int  # in each task
    epochs_on_tiny_imagenet: int | None = None  # in place of `epochs`
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float | dict[str, Any]  # Adam's: a number or a schedule
    strengths: list[float]
    rates: list[float] | None = None  # tuned for each activation and strength
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=512,
        tasks=3,
        epochs=6,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
        strengths=[0.0, 1e-2, 1.0],
    ),
    "medium": Settings(
        dataset="cifar10",
        seeds=3,
        examples=1600,
        tasks=3,
        epochs=20,
        batch_size=64,
        width=8,
        learning_rate=COSINE,
        strengths=[1e-3, 1e-2, 1e-1, 1.0],
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        tasks=10,
        epochs=60,
        epochs_on_tiny_imagenet=80,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        strengths=[0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0],
        rates=[5e-3, 1e-3, 5e-4],
        tuning_seeds=[100],
        extend=3,
        paper_splits=True,
    ),
}


def spectral_strength(settings: Settings, data: Any) -> dict[str, Any]:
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
        "methods": ["spectral"],
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "grid": {"methods.strength": settings.strengths, "optimizer.learning_rate": settings.rates},
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "report": {"along": "methods.strength", "also": ["train_accuracy"]},
    }


EXPERIMENTS = {"spectral_strength": spectral_strength}

if __name__ == "__main__":
    run_recipe(globals())
