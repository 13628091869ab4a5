"""Layer norm and its linearized form on random labels: the Fourier paper's figure 18."""

from typing import Any

from keras_plastic_launcher import run_recipe

NORMS = {"": "none", " + layer norm": "layer", " + linearized layer norm": "linearized_layer"}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (1280, 1280, 25600),
    "tasks": (12, 20, 100),
    "epochs": (40, 40, 100),
    "batch_size": (128, 128, 256),
    "width": (128, 128, 256),
    "seeds": (2, 3, 10),
}


def layer_norm(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": size.epochs, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "random_labels", **schedule},
        "model": {"name": "mlp", "width": size.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": {
            label + suffix: {"model": {"activation": activation, "normalization": norm}}
            for label, activation in {"ReLU": "relu", "Deep Fourier": "fourier"}.items()
            for suffix, norm in NORMS.items()
        },
        "report": {"over": "mean"},
    }


if __name__ == "__main__":
    run_recipe(globals())
