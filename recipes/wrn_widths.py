"""Wider and wider ResNets under label noise: the Fourier paper's figure 10."""

from typing import Any

from keras_plastic_launcher import run_recipe

RATES = {"optimizer.learning_rate": [5e-3, 1e-3, 5e-4]}
NINE_RATES = {"optimizer.learning_rate": [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar100"),
    "examples": (512, 1024, None),
    "tasks": (3, 10, 10),
    "epochs": (6, 8, 60),
    "batch_size": (64, 64, 250),
    "depth": (10, 10, None),  # the paper gives neither the depth nor the widths
    "width": (4, 4, None),
    "width_factors": ([1, 2, 4], [1, 2, 4], [1, 2, 4, 8]),
    "learning_rate": (1e-3, 1e-3, 5e-4),
    "rates": ({}, RATES, NINE_RATES),
    "joint_rates": ({}, {}, RATES),  # tried with each value of a method's own setting
    "extend": (None, None, 3),
    "strengths": ([1e-3], [1e-1, 1e-2, 1e-3], [1e-2, 1e-3, 1e-4]),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def wrn_widths(data: Any, size: Any) -> dict[str, Any]:
    grid = size.joint_rates | {"methods.strength": size.strengths}
    spectral = {"methods": [{"name": "spectral"}], "grid": grid}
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
        "model": {"name": "wide_resnet", "depth": size.depth, "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": size.learning_rate},
        "variants": {
            "ReLU": {"model": {"activation": "relu"}, "grid": size.rates},
            "Fourier + spectral": {"model": {"activation": "fourier"}} | spectral,
        },
        "grid": {"model.width_factor": size.width_factors},
        "report": {"along": "model.width_factor"},
    }


if __name__ == "__main__":
    run_recipe(globals())
