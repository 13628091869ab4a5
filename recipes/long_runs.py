"""Do stable Fourier features last? Online learning, random labels, and true labels after those.

Each test has only the rival that is strong at it.

python recipes/long_runs.py --preset medium --dataset cifar10
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

ACTIVATIONS = {"ReLU": "relu", "Deep Fourier": "fourier", "Stable Fourier": "stable_fourier"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    tasks: int  # of the online test, and of random labels


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, tasks=20),
    "medium": Settings(dataset="fashion_mnist", seeds=3, tasks=200),
    "paper": Settings(dataset="mnist", seeds=10, tasks=800, paper_splits=True),
}


def long_runs(settings: Settings, data: Any) -> dict[str, Any]:
    held_out = f"{data.held_out}_accuracy"
    return {
        "data": data.table(12800),
        "threads": 1,
        "model": {"name": "mlp", "width": 128, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "tests": {
            "ordinary": {
                "stream": {"name": "stationary", "epochs_per_task": 8, "batch_size": 128},
                "variants": variants("ReLU", "Deep Fourier", "Stable Fourier"),
            },
            "recovery": {
                "stream": {
                    "name": "recovery",
                    "random_tasks": settings.tasks,
                    "memorized": 1280,
                    "epochs_per_task": 40,
                    "true_epochs": 8,
                    "batch_size": 128,
                },
                "variants": variants("Deep Fourier", "Stable Fourier"),
                "report": {"metric": "train_accuracy"},
            },
            "online": {
                "data": {**data.table(5000), "validation": 0},
                "stream": {"name": "permuted_pixels", "tasks": settings.tasks, "batch_size": 1},
                "model": {"name": "mlp", "width": 100, "depth": 3},
                "optimizer": {"name": "sgd", "learning_rate": 0.01},
                "variants": variants("ReLU", "Stable Fourier"),
                "report": {"metric": "online_accuracy"},
            },
        },
        "columns": {  # each averages the tasks [start:stop], or else takes the last one
            "Online, first": {
                "test": "online",
                "metric": "online_accuracy",
                "start": 0,
                "stop": 10,
            },
            "Online, last": {"test": "online", "metric": "online_accuracy", "start": -10},
            "Random, first": {
                "test": "recovery",
                "metric": "train_accuracy",
                "start": 0,
                "stop": 10,
            },
            "Random, last": {
                "test": "recovery",
                "metric": "train_accuracy",
                "start": -11,
                "stop": -1,
            },
            "True after": {"test": "recovery", "metric": held_out},
            "Ordinary": {"test": "ordinary", "metric": held_out},
        },
    }


def variants(*labels: str) -> dict[str, Any]:
    return {label: {"model": {"activation": ACTIVATIONS[label]}} for label in labels}


EXPERIMENTS = {"long_runs": long_runs}

if __name__ == "__main__":
    run_recipe(globals())
