"""A ResNet-18 on one pair of classes after another: the Fourier paper's figure 12."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar100"),
    "examples": (5400, 5400, None),
    "tasks": (25, 100, 2000),
    "length": ({"steps_per_task": 20}, {"steps_per_task": 20}, {"epochs_per_task": 250}),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, 1e-3, 5e-4),
    "seeds": (2, 3, 10),
}


def class_pairs(data: Any, size: Any) -> dict[str, Any]:
    stream = {"name": "class_pairs", "tasks": size.tasks, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": stream | size.length,
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": size.learning_rate},
        "methods": ["zero_head"],
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "report": {"over": "mean"},
    }


if __name__ == "__main__":
    run_recipe(globals())
