"""Linear against ReLU networks on separable labels: the Fourier paper's figures 2 and 8."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "tasks": (20, 40, 100),
    "width": (64, 64, 256),
    "seeds": (2, 3, 10),
}


def deep_linear(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": 100, "batch_size": 128}
    return {
        "data": data.table(),
        "seeds": size.seeds,
        "stream": {"name": "separable_random_labels", "examples": 256, **schedule},
        "model": {"name": "mlp", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "diagnostics": True,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Linear": {"model": {"activation": "linear"}},
        },
        "grid": {"model.depth": [0, 1, 2, 4, 8, 16]},  # hidden layers: the paper's depth less one
        "report": {"along": "model.depth"},
    }


if __name__ == "__main__":
    run_recipe(globals())
