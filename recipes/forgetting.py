"""What is left of earlier permutations of the labels: the Fourier paper's figure 15."""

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
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=5400,
        tasks=5,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist", "validation": 2000},
        seeds=3,
        examples=20000,
        tasks=5,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        tasks=10,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        paper_splits=True,
    ),
}


def forgetting(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "permuted_labels",
            "tasks": settings.tasks,
            "epochs_per_task": 1,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": settings.learning_rate},
        "accuracy_matrix": True,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "report": {"metric": "earlier_tasks_accuracy", "over": "mean"},
    }


EXPERIMENTS = {"forgetting": forgetting}

if __name__ == "__main__":
    run_recipe(globals())
