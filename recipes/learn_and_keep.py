"""Both failures at once: replay on a long stream, with and without a cure for lost plasticity.

python recipes/learn_and_keep.py --preset medium   # see tradeoff.png in its report
"""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist_small", "validation": 500}, "mnist"),
    "examples": (1000, 5000, None),
    "tasks": (10, 100, 200),
    "capacity": (500, 5000, 10000),
    "rates": (None, [0.1, 0.03, 0.01], [0.1, 0.03, 0.01]),
    "extend": (None, 1, 2),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def learn_and_keep(data: Any, size: Any) -> dict[str, Any]:
    replay = {"name": "replay", "capacity": size.capacity}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "extend": size.extend,
        "stream": {"name": "permuted_pixels", "tasks": size.tasks, "batch_size": 10},
        "model": {"name": "mlp", "width": 100, "depth": 3},
        "optimizer": {"name": "sgd", "learning_rate": 0.03},
        "grid": {"optimizer.learning_rate": size.rates},
        "accuracy_matrix": "seen",
        "variants": {
            "Replay, ReLU": {"methods": [replay]},
            "Replay, stable Fourier": {
                "methods": [replay],
                "model": {"activation": "stable_fourier", "width": 170},  # as many weights as ReLU
            },
            "Replay, resets": {
                "methods": [replay, {"name": "continual_backprop", "replacement_rate": 1e-4}]
            },
            "No replay, ReLU": {},
        },
        "report": {
            "also": data.held_out and [f"{data.held_out}_{m}" for m in ("accuracy", "forgetting")],
        },
    }


if __name__ == "__main__":
    run_recipe(globals())
