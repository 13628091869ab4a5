"""Whether a larger MLP stays more trainable on random labels: the Fourier paper's figure 19.

python recipes/scaling.py                      # wider
python recipes/scaling.py --experiment depth   # deeper
"""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (1280, 1280, 25600),
    "tasks": (12, 20, 100),
    "batch_size": (128, 128, 256),
    "width": (128, 128, 256),
    "widths": ([32, 64, 128, 256], [32, 64, 128, 256], [32, 64, 128, 256, 512]),
    "seeds": (2, 3, 10),
}


def width(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": 20, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "random_labels", **schedule},
        "model": {"name": "mlp", "width": size.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "grid": {"model.width": size.widths},
        "report": {"along": "model.width", "over": "mean"},
    }


def depth(data: Any, size: Any) -> dict[str, Any]:
    report = {"along": "model.depth", "over": "mean"}
    return width(data, size) | {"grid": {"model.depth": [1, 2, 4, 8]}, "report": report}


if __name__ == "__main__":
    run_recipe(globals())
