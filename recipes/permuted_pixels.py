"""Online learning, with the pixels shuffled anew for each task, as in Dohare et al."""

from typing import Any

from keras_plastic_launcher import run_recipe

ALL_OF_MNIST = {"name": "mnist", "validation": 1000, "validation_from": "test"}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", ALL_OF_MNIST),
    "examples": (5400, 5400, None),
    "tasks": (30, 100, 800),
    "learning_rate": (0.01, 0.01, 0.003),  # a higher rate loses plasticity sooner
    "seeds": (2, 3, 10),
}


def permuted_pixels(data: Any, size: Any) -> dict[str, Any]:
    fourier = {"model": {"activation": "fourier"}}
    backprop = {"name": "continual_backprop", "replacement_rate": 1e-4}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "permuted_pixels", "tasks": size.tasks, "batch_size": 1},
        "model": {"name": "mlp", "width": 100, "depth": 3},
        "optimizer": {"name": "sgd", "learning_rate": size.learning_rate},
        "diagnostics": True,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": fourier,
            "Fourier + L2 init": fourier | {"methods": [{"name": "l2_init", "strength": 1e-3}]},
            "Continual backprop": {"methods": [backprop]},
        },
        "report": {"metric": "online_accuracy"},
    }


if __name__ == "__main__":
    run_recipe(globals())
