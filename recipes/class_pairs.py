"""A ResNet-18 on one pair of classes after another: the Fourier paper's figure 12."""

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
    steps: int | None = None  # in each task; give this or `epochs`
    epochs: int | None = None
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=5400,
        tasks=25,
        steps=20,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist", "validation": 2000},
        seeds=3,
        examples=5400,
        tasks=100,
        steps=20,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        tasks=2000,
        epochs=250,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        paper_splits=True,
    ),
}


def class_pairs(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "class_pairs",
            "tasks": settings.tasks,
            "batch_size": settings.batch_size,
            "steps_per_task": settings.steps,
            "epochs_per_task": settings.epochs,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": settings.learning_rate},
        "methods": ["zero_head"],
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "report": {"over": "mean"},
    }


EXPERIMENTS = {"class_pairs": class_pairs}

if __name__ == "__main__":
    run_recipe(globals())
