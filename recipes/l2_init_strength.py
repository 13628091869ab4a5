"""How much L2 init an MLP bears on random labels: the Fourier paper's figure 17."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "examples": (1280, 1280, 25600),
    "tasks": (12, 20, 100),
    "epochs": (40, 40, 100),
    "batch_size": (128, 128, 256),
    "width": (128, 128, 256),
    "seeds": (2, 3, 10),
}


def l2_init_strength(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": size.epochs, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "random_labels", **schedule},
        "model": {"name": "mlp", "width": size.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "methods": ["l2_init"],
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "grid": {"methods.strength": [0.0, 1e-4, 1e-3, 1e-2]},
        "report": {"along": "methods.strength", "over": "mean"},
    }


if __name__ == "__main__":
    run_recipe(globals())
