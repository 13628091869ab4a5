"""ReLU and sine, mixed with more and more of the identity: the Fourier paper's figure 3."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "tasks": (20, 40, 100),
    "width": (64, 64, 256),
    "seeds": (2, 3, 10),
}


def alpha_linearization(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": 100, "batch_size": 128}
    return {
        "data": data.table(),
        "seeds": size.seeds,
        "stream": {"name": "separable_random_labels", "examples": 256, **schedule},
        "model": {"name": "mlp", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "diagnostics": True,
        "variants": {
            "α-ReLU": {"model": {"activation": {"name": "alpha_linear", "activation": "relu"}}},
            "α-sin": {"model": {"activation": {"name": "alpha_linear", "activation": "sin"}}},
        },
        "grid": {"model.activation.alpha": [0.0, 0.25, 0.5, 0.75, 1.0]},
        "report": {"along": "model.activation.alpha"},
    }


if __name__ == "__main__":
    run_recipe(globals())
