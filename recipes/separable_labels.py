"""How linear must an MLP be to keep learning separable labels? The Fourier paper's figures 2, 3, 8.

python recipes/separable_labels.py                                    # linear against ReLU
python recipes/separable_labels.py --experiment alpha_linearization   # mixed with the identity
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    tasks: int
    width: int


PRESETS = {
    "quick": Settings(dataset="fashion_mnist_small", seeds=2, tasks=20, width=64),
    "medium": Settings(dataset="fashion_mnist", seeds=3, tasks=40, width=64),
    "paper": Settings(dataset="mnist", seeds=10, tasks=100, width=256, paper_splits=True),
}


def separable_labels(
    settings: Settings, data: Any, variants: dict[str, Any], key: str, values: list[Any]
) -> dict[str, Any]:
    """Returns the sweep that compares the variants at each of the values of one key."""
    return {
        "data": data.table(),
        "stream": {
            "name": "separable_random_labels",
            "examples": 256,
            "tasks": settings.tasks,
            "epochs_per_task": 100,
            "batch_size": 128,
        },
        "model": {"name": "mlp", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "diagnostics": True,
        "variants": variants,
        "grid": {key: values},
        "report": {"along": key},
    }


def deep_linear(settings: Settings, data: Any) -> dict[str, Any]:
    """Figures 2 and 8. Our depth counts hidden layers, so it is the paper's less one."""
    variants = {
        "ReLU": {"model": {"activation": "relu"}},
        "Linear": {"model": {"activation": "linear"}},
    }
    return separable_labels(settings, data, variants, "model.depth", [0, 1, 2, 4, 8, 16])


def alpha_linearization(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 3: ReLU and sine, mixed with more and more of the identity."""
    variants = {
        "α-ReLU": {"model": {"activation": {"name": "alpha_linear", "activation": "relu"}}},
        "α-sin": {"model": {"activation": {"name": "alpha_linear", "activation": "sin"}}},
    }
    alphas = [0.0, 0.25, 0.5, 0.75, 1.0]
    return separable_labels(settings, data, variants, "model.activation.alpha", alphas)


EXPERIMENTS = {"deep_linear": deep_linear, "alpha_linearization": alpha_linearization}

if __name__ == "__main__":
    run_recipe(globals())
