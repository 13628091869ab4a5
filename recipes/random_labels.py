"""An MLP memorizes one random labelling after another: the Fourier paper's figures 4, 9, 16."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

ACTIVATIONS = {
    "ReLU": "relu",
    "Deep Fourier": "fourier",
    "Linear": "linear",
    "CReLU": "crelu",
    "Shallow Fourier": "shallow_fourier",
    "α-ReLU": {"name": "alpha_linear", "activation": "relu", "alpha": 0.5},
    "α-sin": {"name": "alpha_linear", "activation": "sin", "alpha": 0.5},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int
    tasks: int
    epochs: int  # in each task
    batch_size: int
    width: int
    variants: list[str]  # those of ACTIVATIONS that run


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=2560,
        tasks=30,
        epochs=40,
        batch_size=256,
        width=256,
        variants=["ReLU", "Deep Fourier"],
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        examples=1280,
        tasks=20,
        epochs=40,
        batch_size=128,
        width=128,
        variants=list(ACTIVATIONS),
    ),
    "paper": Settings(
        dataset="mnist",
        seeds=10,
        examples=25600,
        tasks=100,
        epochs=100,
        batch_size=256,
        width=256,
        variants=list(ACTIVATIONS),
        paper_splits=True,
    ),
}


def random_labels(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "random_labels",
            "tasks": settings.tasks,
            "epochs_per_task": settings.epochs,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "mlp", "width": settings.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "diagnostics": True,
        "variants": {
            label: {"model": {"activation": ACTIVATIONS[label]}} for label in settings.variants
        },
    }


EXPERIMENTS = {"random_labels": random_labels}

if __name__ == "__main__":
    run_recipe(globals())
