"""Parseval's default strength at several widths: the same at each, or scaled as its authors do."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int
    tasks: int
    widths: tuple[int, ...] = (32, 128, 256)
    strength: float = 1e-3  # at every width, or if it is scaled at a width of 64


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, examples=1280, tasks=4),
    "medium": Settings(dataset="fashion_mnist", seeds=3, examples=1280, tasks=10),
    "paper": Settings(dataset="mnist", seeds=10, examples=25600, tasks=100, paper_splits=True),
}


def parseval_width(settings: Settings, data: Any) -> dict[str, Any]:
    variants = {}
    for width in settings.widths:
        strengths = {"Ours": settings.strength, "Scaled": settings.strength * (64 / width) ** 2}
        for label, strength in strengths.items():
            variants[f"{label}, width {width}"] = {
                "model": {"width": width},
                "methods": [{"name": "parseval", "strength": strength}],
            }
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "random_labels",
            "tasks": settings.tasks,
            "epochs_per_task": 40,
            "batch_size": 128,
        },
        "model": {"name": "mlp", "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": variants,
    }


EXPERIMENTS = {"parseval_width": parseval_width}

if __name__ == "__main__":
    run_recipe(globals())
