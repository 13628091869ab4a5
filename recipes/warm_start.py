"""A ResNet-18 trains on half the data and then on all of it, as in Ash and Adams.

python recipes/warm_start.py --preset medium --dataset cifar10
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

VARIANTS: dict[str, dict[str, Any]] = {
    "ReLU": {},
    "Fresh network": {"methods": ["fresh_network"]},
    "Shrink and perturb": {"methods": [{"name": "shrink_and_perturb", "every": "task"}]},
    "FIRE": {"methods": ["fire"]},
    "DASH": {"methods": ["dash"]},
    "Parseval": {"methods": ["parseval"]},
    "Stable Fourier": {"model": {"activation": "stable_fourier"}},
}
METHOD_GRIDS: dict[str, dict[str, Any]] = {
    "Shrink and perturb": {"methods.shrink": [0.2, 0.4, 0.8]},
    "FIRE": {"methods.iterations": [5, 10, 20]},
    "DASH": {"methods.floor": [0.1, 0.3, 0.5]},
    "Parseval": {"methods.strength": [1e-2, 1e-3, 1e-4]},
}
THREE_RATES = [3e-3, 1e-3, 3e-4]
NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str | dict[str, Any]
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    epochs: int  # in each task
    batch_size: int
    width: int  # the channels of the first stage
    tuning_seeds: list[int] | None = None  # without any, nothing is tuned
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=1024,
        epochs=8,
        batch_size=64,
        width=8,
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist", "validation": 2000},
        seeds=3,
        examples=4096,
        epochs=12,
        batch_size=64,
        width=8,
    ),
    "paper": Settings(
        dataset="cifar10",
        seeds=10,
        epochs=100,
        batch_size=256,
        width=64,
        tuning_seeds=[100],
        extend=2,
        paper_splits=True,
    ),
}


def warm_start(settings: Settings, data: Any) -> dict[str, Any]:
    variants = VARIANTS
    if settings.tuning_seeds:
        variants = {label: {**VARIANTS[label], "grid": grid_of(label)} for label in VARIANTS}
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "warm_start",
            "share": 0.5,
            "epochs_per_task": settings.epochs,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": variants,
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
    }


def grid_of(label: str) -> dict[str, Any]:
    """Returns nine trials: three rates with each value of a method's setting, or nine rates."""
    if label in METHOD_GRIDS:
        return {"optimizer.learning_rate": THREE_RATES, **METHOD_GRIDS[label]}
    return {"optimizer.learning_rate": NINE_RATES}


EXPERIMENTS = {"warm_start": warm_start}

if __name__ == "__main__":
    run_recipe(globals())
