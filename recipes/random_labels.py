"""An MLP memorizes one random labelling after another: the Fourier paper's figures 4, 9, 16."""

from typing import Any

from keras_plastic_launcher import run_recipe

ACTIVATIONS = {
    "ReLU": "relu",
    "Deep Fourier": "fourier",
    "Linear": "linear",
    "CReLU": "crelu",
    "Shallow Fourier": "shallow_fourier",
    "α-ReLU": {"name": "alpha_linear", "activation": "relu", "alpha": 0.5},
    "α-sin": {"name": "alpha_linear", "activation": "sin", "alpha": 0.5},
}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (2560, 1280, 25600),
    "tasks": (30, 20, 100),
    "epochs": (40, 40, 100),
    "batch_size": (256, 128, 256),
    "width": (256, 128, 256),
    "variants": (["ReLU", "Deep Fourier"], ACTIVATIONS, ACTIVATIONS),
    "seeds": (2, 3, 10),
}


def random_labels(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": size.epochs, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "random_labels", **schedule},
        "model": {"name": "mlp", "width": size.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "diagnostics": True,
        "variants": {name: {"model": {"activation": ACTIVATIONS[name]}} for name in size.variants},
    }


if __name__ == "__main__":
    run_recipe(globals())
