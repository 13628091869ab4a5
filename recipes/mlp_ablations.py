"""ReLU and Fourier MLPs on random labels, varied one way at a time: the paper's figures 17 to 19.

python recipes/mlp_ablations.py                                  # wider
python recipes/mlp_ablations.py --experiment depth
python recipes/mlp_ablations.py --experiment l2_init_strength
python recipes/mlp_ablations.py --experiment layer_norm
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

ACTIVATIONS = {"ReLU": "relu", "Deep Fourier": "fourier"}
NORMS = {"": "none", " + layer norm": "layer", " + linearized layer norm": "linearized_layer"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int
    tasks: int
    epochs: int  # in each task
    epochs_by_size: int = 20  # in place of `epochs`, where the width or the depth varies
    batch_size: int
    width: int
    widths: list[int]  # for the experiment that varies it


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=1280,
        tasks=12,
        epochs=40,
        batch_size=128,
        width=128,
        widths=[32, 64, 128, 256],
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        examples=1280,
        tasks=20,
        epochs=40,
        batch_size=128,
        width=128,
        widths=[32, 64, 128, 256],
    ),
    "paper": Settings(
        dataset="mnist",
        seeds=10,
        examples=25600,
        tasks=100,
        epochs=100,
        batch_size=256,
        width=256,
        widths=[32, 64, 128, 256, 512],
        paper_splits=True,
    ),
}


def random_labels(settings: Settings, data: Any, *, epochs: int) -> dict[str, Any]:
    """Returns what the four sweeps share."""
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "random_labels",
            "tasks": settings.tasks,
            "epochs_per_task": epochs,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "mlp", "width": settings.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": {
            label: {"model": {"activation": activation}}
            for label, activation in ACTIVATIONS.items()
        },
        "report": {"over": "mean"},
    }


def along(config: dict[str, Any], key: str, values: list[Any]) -> dict[str, Any]:
    """Returns the sweep with a row for each value of one key."""
    return {**config, "grid": {key: values}, "report": {"along": key, "over": "mean"}}


def width(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 19: whether a wider MLP stays more trainable."""
    config = random_labels(settings, data, epochs=settings.epochs_by_size)
    return along(config, "model.width", settings.widths)


def depth(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 19: whether a deeper one does."""
    config = random_labels(settings, data, epochs=settings.epochs_by_size)
    return along(config, "model.depth", [1, 2, 4, 8])


def l2_init_strength(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 17: how much L2 init an MLP bears."""
    config = random_labels(settings, data, epochs=settings.epochs)
    config["methods"] = ["l2_init"]
    return along(config, "methods.strength", [0.0, 1e-4, 1e-3, 1e-2])


def layer_norm(settings: Settings, data: Any) -> dict[str, Any]:
    """Figure 18: layer norm, and its linearized form."""
    config = random_labels(settings, data, epochs=settings.epochs)
    config["variants"] = {
        label + suffix: {"model": {"activation": activation, "normalization": norm}}
        for label, activation in ACTIVATIONS.items()
        for suffix, norm in NORMS.items()
    }
    return config


EXPERIMENTS = {
    "width": width,
    "depth": depth,
    "l2_init_strength": l2_init_strength,
    "layer_norm": layer_norm,
}

if __name__ == "__main__":
    run_recipe(globals())
