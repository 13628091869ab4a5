"""Five disjoint tasks of CIFAR-10: a narrow ResNet with a memory, beside a frozen deep prior.

python recipes/split_cifar.py --preset medium
"""

from typing import Any

from keras_plastic_launcher import run_recipe

METHODS = {
    "Fine-tuning": [],
    "ER": ["replay"],
    "ER-ACE": ["er_ace"],
    "DER++": [{"name": "dark_replay", "alpha": 0.2, "beta": 0.5}],
    "iCaRL": ["icarl"],
    "iCaRL, summed": [{"name": "icarl", "reduction": "sum"}],
    "Joint": ["joint"],
}
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "cifar10", "cifar10"),
    "examples": (2000, None, None),
    "epochs": (1, 1, 50),
    "width": (8, 16, 64),
    "stem": ("imagenet", "imagenet", "small"),
    "prior": ("lenet", "photos", "photos"),
    "rates": (None, None, [0.1, 0.03, 0.01]),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, None, [100]),
}


def split_cifar(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"epochs_per_task": size.epochs, "batch_size": 32, "augment": True}
    variants: dict[str, Any] = {name: {"methods": methods} for name, methods in METHODS.items()}
    variants["ER-ACE"]["model"] = {"head": "cosine"}  # as in its authors' code
    variants["Deep prior"] = {"model": {"name": "incremental_classifier", "prior": size.prior}}
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "stream": {"name": "split_classes", "class_order": "sorted", **schedule},
        "model": {"name": "resnet18", "width": size.width, "stem": size.stem},
        "optimizer": {"name": "sgd", "learning_rate": 0.03},
        "grid": {"optimizer.learning_rate": size.rates},
        "variants": variants,
    }


if __name__ == "__main__":
    run_recipe(globals())
