"""A ResNet-18 trains on half the data and then on all of it, as in Ash and Adams.

python recipes/warm_start.py --preset medium --dataset cifar10
"""

from typing import Any

from keras_plastic_launcher import run_recipe

METHODS = {
    "ReLU": [],
    "Fresh network": ["fresh_network"],
    "Shrink and perturb": [{"name": "shrink_and_perturb", "every": "task"}],
    "FIRE": [{"name": "fire"}],
    "DASH": [{"name": "dash"}],
    "Parseval": [{"name": "parseval"}],
}
GRIDS: dict[str, dict[str, Any]] = {
    "Shrink and perturb": {"methods.shrink": [0.2, 0.4, 0.8]},
    "FIRE": {"methods.iterations": [5, 10, 20]},
    "DASH": {"methods.floor": [0.1, 0.3, 0.5]},
    "Parseval": {"methods.strength": [1e-2, 1e-3, 1e-4]},
}
NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", {"name": "fashion_mnist", "validation": 2000}, "cifar10"),
    "examples": (1024, 4096, None),
    "epochs": (8, 12, 100),
    "batch_size": (64, 64, 256),
    "width": (8, 8, 64),
    "rates": (None, None, [3e-3, 1e-3, 3e-4]),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, None, [100]),
}


def warm_start(data: Any, size: Any) -> dict[str, Any]:
    schedule = {"epochs_per_task": size.epochs, "batch_size": size.batch_size}
    variants: dict[str, Any] = {name: {"methods": methods} for name, methods in METHODS.items()}
    variants["Stable Fourier"] = {"model": {"activation": "stable_fourier"}}
    for name, variant in variants.items() if size.rates else ():
        rates = size.rates if name in GRIDS else NINE_RATES
        variant["grid"] = {"optimizer.learning_rate": rates} | GRIDS.get(name, {})
    return {
        "data": data.table(size.examples),
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "stream": {"name": "warm_start", "share": 0.5, **schedule},
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "extend": size.rates and 2,
        "variants": variants,
    }


if __name__ == "__main__":
    run_recipe(globals())
