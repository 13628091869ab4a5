"""ReDo and continual backprop under label noise: the Fourier paper's figure 13."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

THREE_RATES = [5e-3, 1e-3, 5e-4]
NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str | dict[str, Any]
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    tasks: int
    epochs: int  # in each task
    epochs_on_tiny_imagenet: int | None = None  # in place of `epochs`
    batch_size: int
    width: int  # the channels of the first stage
    learning_rate: float
    wait: int  # in steps: ReDo's period, and continual backprop's maturity
    thresholds: list[float]  # ReDo's
    replacement_rates: list[float]  # continual backprop's
    rates_with_method: list[float] | None = None  # tried with each value of a method's setting
    rates_alone: list[float] | None = None  # for the rest, so that each gets as many trials
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=512,
        tasks=6,
        epochs=6,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
        wait=100,
        thresholds=[0.01],
        replacement_rates=[1e-4],
    ),
    "medium": Settings(
        dataset={"name": "fashion_mnist", "validation": 2000},
        seeds=3,
        examples=1024,
        tasks=10,
        epochs=8,
        batch_size=64,
        width=8,
        learning_rate=1e-3,
        wait=100,
        thresholds=[0.0, 0.01, 0.1],
        replacement_rates=[1e-3, 1e-4, 1e-5],
        rates_alone=THREE_RATES,
        tuning_seeds=[100],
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
        wait=1000,
        thresholds=[0.0, 0.01, 0.1],
        replacement_rates=[1e-4, 1e-5, 1e-6],
        rates_with_method=THREE_RATES,
        rates_alone=NINE_RATES,
        tuning_seeds=[100],
        extend=3,
        paper_splits=True,
    ),
}


def unit_resets(settings: Settings, data: Any) -> dict[str, Any]:
    epochs = settings.epochs
    if settings.epochs_on_tiny_imagenet and data.kind == "tiny imagenet":
        epochs = settings.epochs_on_tiny_imagenet
    rates = {"optimizer.learning_rate": settings.rates_with_method}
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
        "variants": {
            "ReLU": {
                "model": {"activation": "relu"},
                "grid": {"optimizer.learning_rate": settings.rates_alone},
            },
            "ReDo": {
                "methods": [{"name": "redo", "period": settings.wait}],
                "grid": {**rates, "methods.threshold": settings.thresholds},
            },
            "Continual backprop": {
                "methods": [{"name": "continual_backprop", "maturity": settings.wait}],
                "grid": {**rates, "methods.replacement_rate": settings.replacement_rates},
            },
        },
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
    }


EXPERIMENTS = {"unit_resets": unit_resets}

if __name__ == "__main__":
    run_recipe(globals())
