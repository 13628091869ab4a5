"""Online learning, with the pixels shuffled anew for each task, as in Dohare et al."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

ALL_OF_MNIST = {"name": "mnist", "validation": 1000, "validation_from": "test"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str | dict[str, Any]
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    tasks: int
    learning_rate: float  # a higher rate loses plasticity sooner


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=5400,
        tasks=30,
        learning_rate=0.01,
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        examples=5400,
        tasks=100,
        learning_rate=0.01,
    ),
    "paper": Settings(
        dataset=ALL_OF_MNIST, seeds=10, tasks=800, learning_rate=0.003, paper_splits=True
    ),
}


def permuted_pixels(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {"name": "permuted_pixels", "tasks": settings.tasks, "batch_size": 1},
        "model": {"name": "mlp", "width": 100, "depth": 3},
        "optimizer": {"name": "sgd", "learning_rate": settings.learning_rate},
        "diagnostics": True,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
            "Fourier + L2 init": {
                "model": {"activation": "fourier"},
                "methods": [{"name": "l2_init", "strength": 1e-3}],
            },
            "Continual backprop": {
                "methods": [{"name": "continual_backprop", "replacement_rate": 1e-4}]
            },
        },
        "report": {"metric": "online_accuracy"},
    }


EXPERIMENTS = {"permuted_pixels": permuted_pixels}

if __name__ == "__main__":
    run_recipe(globals())
