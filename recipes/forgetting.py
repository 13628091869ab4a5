"""What is left of earlier permutations of the labels: the Fourier paper's figure 15."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar100"),
    "examples": (5400, 20000, None),
    "tasks": (5, 5, 10),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, 1e-3, 5e-4),
    "seeds": (2, 3, 10),
}


def forgetting(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"tasks": size.tasks, "epochs_per_task": 1, "batch_size": size.batch_size}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "permuted_labels", **schedule},
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": size.learning_rate},
        "accuracy_matrix": True,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "report": {"metric": "earlier_tasks_accuracy", "over": "mean"},
    }


if __name__ == "__main__":
    run_recipe(globals())
