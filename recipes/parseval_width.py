"""Parseval's default strength at several widths: the same at each, or scaled as its authors do."""

from typing import Any

from keras_plastic_launcher import run_recipe

STRENGTH = 1e-3
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (1280, 1280, 25600),
    "tasks": (4, 10, 100),
    "seeds": (2, 3, 10),
}


def parseval_width(data: Any, size: Any) -> dict[str, Any]:
    variants = {}
    for width in (32, 128, 256):
        for label, strength in (("Ours", STRENGTH), ("Scaled", STRENGTH * (64 / width) ** 2)):
            variants[f"{label}, width {width}"] = {
                "model": {"width": width},
                "methods": [{"name": "parseval", "strength": strength}],
            }
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {
            "name": "random_labels",
            "tasks": size.tasks,
            "epochs_per_task": 40,
            "batch_size": 128,
        },
        "model": {"name": "mlp", "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": variants,
    }


if __name__ == "__main__":
    run_recipe(globals())
