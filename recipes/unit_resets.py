"""ReDo and continual backprop under label noise: the Fourier paper's figure 13."""

from typing import Any

from keras_plastic_launcher import run_recipe

RATES = {"optimizer.learning_rate": [5e-3, 1e-3, 5e-4]}
NINE_RATES = {"optimizer.learning_rate": [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar100"),
    "examples": (512, 1024, None),
    "tasks": (6, 10, 10),
    "epochs": (6, 8, 60),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, 1e-3, 5e-4),
    "rates": ({}, RATES, NINE_RATES),
    "joint_rates": ({}, {}, RATES),  # tried with each value of a method's own setting
    "extend": (None, None, 3),
    "wait": (100, 100, 1000),  # steps
    "thresholds": ([0.01], [0.0, 0.01, 0.1], [0.0, 0.01, 0.1]),
    "replacement_rates": ([1e-4], [1e-3, 1e-4, 1e-5], [1e-4, 1e-5, 1e-6]),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def unit_resets(data: Any, size: Any) -> dict[str, Any]:
    longer = size.name == "paper" and data.kind == "tiny imagenet"
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "extend": size.extend,
        "stream": {
            "name": "label_noise",
            "tasks": size.tasks,
            "epochs_per_task": 80 if longer else size.epochs,
            "batch_size": size.batch_size,
        },
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": size.learning_rate},
        "variants": {
            "ReLU": {"model": {"activation": "relu"}, "grid": size.rates},
            "ReDo": {
                "methods": [{"name": "redo", "period": size.wait}],
                "grid": size.joint_rates | {"methods.threshold": size.thresholds},
            },
            "Continual backprop": {
                "methods": [{"name": "continual_backprop", "maturity": size.wait}],
                "grid": size.joint_rates | {"methods.replacement_rate": size.replacement_rates},
            },
        },
    }


if __name__ == "__main__":
    run_recipe(globals())
