"""Both failures at once: replay on a long stream, with and without a cure for lost plasticity.

python recipes/learn_and_keep.py --preset medium   # see tradeoff.png in its report
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str | dict[str, Any]
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    tasks: int
    capacity: int  # of the replay memory
    rates: list[float] | None = None  # to tune
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=1000,
        tasks=10,
        capacity=500,
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist_small", "validation": 500},
        seeds=3,
        examples=5000,
        tasks=100,
        capacity=5000,
        rates=[0.1, 0.03, 0.01],
        tuning_seeds=[100],
        extend=1,
    ),
    "paper": Settings(
        dataset="mnist",
        seeds=10,
        tasks=200,
        capacity=10000,
        rates=[0.1, 0.03, 0.01],
        tuning_seeds=[100],
        extend=2,
        paper_splits=True,
    ),
}


def learn_and_keep(settings: Settings, data: Any) -> dict[str, Any]:
    replay = {"name": "replay", "capacity": settings.capacity}
    split = data.held_out
    return {
        "data": data.table(settings.examples),
        "stream": {"name": "permuted_pixels", "tasks": settings.tasks, "batch_size": 10},
        "model": {"name": "mlp", "width": 100, "depth": 3},
        "optimizer": {"name": "sgd", "learning_rate": 0.03},
        "accuracy_matrix": "seen",
        "variants": {
            "Replay, ReLU": {"methods": [replay]},
            "Replay, stable Fourier": {
                "methods": [replay],
                "model": {"activation": "stable_fourier", "width": 170},  # as many weights as ReLU
            },
            "Replay, resets": {
                "methods": [replay, {"name": "continual_backprop", "replacement_rate": 1e-4}]
            },
            "No replay, ReLU": {},
        },
        "grid": {"optimizer.learning_rate": settings.rates},
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "report": {"also": [f"{split}_accuracy", f"{split}_forgetting"]} if split else {},
    }


EXPERIMENTS = {"learn_and_keep": learn_and_keep}

if __name__ == "__main__":
    run_recipe(globals())
