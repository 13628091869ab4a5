"""How much spectral regularization a ResNet bears: the Fourier paper's figures 7 and 14."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "cifar10", "cifar100"),
    "examples": (512, 1600, None),
    "tasks": (3, 3, 10),
    "epochs": (6, 20, 60),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, 2e-2, 5e-4),  # medium: between the two that label_noise.py chose
    "cosine": (None, 500, None),  # the steps in which the rate falls to 0, and then starts again
    "strengths": ([0.0, 1e-2, 1.0], [1e-3, 1e-2, 1e-1, 1.0], [0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0]),
    "rates": (None, None, [5e-3, 1e-3, 5e-4]),  # tuned for each activation and strength
    "extend": (None, None, 3),
    "tuning_seeds": (None, None, [100]),
    "seeds": (2, 3, 10),
}


def spectral_strength(data: Any, size: Any) -> dict[str, Any]:
    rate = size.learning_rate
    if size.cosine:
        rate = {"name": "cosine_decay_restarts", "initial_learning_rate": rate}
        rate |= {"first_decay_steps": size.cosine, "t_mul": 1.0}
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
        "optimizer": {"name": "adam", "learning_rate": rate},
        "methods": ["spectral"],
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
        },
        "grid": {"methods.strength": size.strengths, "optimizer.learning_rate": size.rates},
        "report": {"along": "methods.strength", "also": ["train_accuracy"]},
    }


if __name__ == "__main__":
    run_recipe(globals())
