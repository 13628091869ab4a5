"""Three activations in a ResNet-18 on one ordinary task: the Fourier paper's figure 11."""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar100"),
    "examples": (5400, 5400, None),
    "steps": (400, 1600, 120000),  # the paper gives none, so as many as ten noisy tasks have
    "eval_every": (80, 200, 1000),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, 1e-3, 5e-4),
    "seeds": (2, 3, 10),
}


def single_task(data: Any, size: Any) -> dict[str, Any]:
    steps = 320000 if size.name == "paper" and data.kind == "tiny imagenet" else size.steps
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "stream": {"name": "stationary", "steps_per_task": steps, "batch_size": size.batch_size},
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": size.learning_rate},
        "eval_every": size.eval_every,
        "variants": {
            "ReLU": {"model": {"activation": "relu"}},
            "Deep Fourier": {"model": {"activation": "fourier"}},
            "CReLU": {"model": {"activation": "crelu"}},
        },
    }


if __name__ == "__main__":
    run_recipe(globals())
