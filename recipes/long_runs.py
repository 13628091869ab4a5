"""Do stable Fourier features last? Online learning, random labels, and true labels after those.

Each test has only the rival that is strong at it.

python recipes/long_runs.py --preset medium --dataset cifar10
"""

from typing import Any

from keras_plastic_launcher import run_recipe

ACTIVATIONS = {"ReLU": "relu", "Deep Fourier": "fourier", "Stable Fourier": "stable_fourier"}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "mnist"),
    "tasks": (20, 200, 800),
    "seeds": (2, 3, 10),
}


def long_runs(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    def variants(*names: str) -> dict[str, Any]:
        return {name: {"model": {"activation": ACTIVATIONS[name]}} for name in names}

    memorize = {"random_tasks": size.tasks, "memorized": 1280, "epochs_per_task": 40}
    held_out = f"{data.held_out}_accuracy"
    return {
        "data": data.table(12800),
        "threads": 1,
        "model": {"name": "mlp", "width": 128, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": variants(*ACTIVATIONS),
        "tests": {
            "ordinary": {"stream": {"name": "stationary", "epochs_per_task": 8, "batch_size": 128}},
            "recovery": {
                "stream": {"name": "recovery", **memorize, "true_epochs": 8, "batch_size": 128},
                "variants": variants("Deep Fourier", "Stable Fourier"),
                "report": {"metric": "train_accuracy"},
            },
            "online": {
                "data": data.table(5000) | {"validation": 0},
                "stream": {"name": "permuted_pixels", "tasks": size.tasks, "batch_size": 1},
                "model": {"name": "mlp", "width": 100, "depth": 3},
                "optimizer": {"name": "sgd", "learning_rate": 0.01},
                "variants": variants("ReLU", "Stable Fourier"),
                "report": {"metric": "online_accuracy"},
            },
        },
        "columns": {  # the test, the metric, and the tasks that are averaged
            "Online, first": ("online", "online_accuracy", slice(10)),
            "Online, last": ("online", "online_accuracy", slice(-10, None)),
            "Random, first": ("recovery", "train_accuracy", slice(10)),
            "Random, last": ("recovery", "train_accuracy", slice(-11, -1)),
            "True after": ("recovery", held_out, slice(-1, None)),
            "Ordinary": ("ordinary", held_out, slice(-1, None)),
        },
    }


if __name__ == "__main__":
    run_recipe(globals())
