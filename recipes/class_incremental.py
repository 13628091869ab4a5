"""ReLU against Fourier features in a ResNet-18, as classes join a growing pool.

python recipes/class_incremental.py                  # minutes, and no network
python recipes/class_incremental.py --preset medium  # CIFAR-100, 2.25 core-hours
python recipes/class_incremental.py --preset paper   # the Fourier paper's figure 6: GPUs
"""

import math
from typing import Any

from keras_plastic_launcher import run_recipe

NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
BASELINES = "L2", "L2 init", "ReDo", "Shrink and perturb", "Streaming EWC"
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "cifar100", "cifar100"),
    "examples": (6000, 5000, None),
    "validation": (None, 10000, None),  # CIFAR's; only those of the classes so far are scored
    "classes_per_task": (None, 5, 5),  # None: a fifth of them
    "tasks": (None, 4, 80),  # None: until all have joined
    "steps": (160, 200, 6000),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, None, 5e-4),  # None: it falls to 0 on a cosine in each task
    "rates": (None, [4e-2, 2e-2], [5e-3, 1e-3, 5e-4]),
    "strengths": ([1e-3], [1e-1, 1e-2], [1e-1, 1e-2, 1e-3]),
    "rates_alone": (None, [8e-2, 4e-2, 2e-2, 1e-2], NINE_RATES),  # as many as rates × strengths
    "extend": (None, 1, 3),  # times that a grid may grow at the edge where its best lies
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def class_incremental(data: Any, size: Any) -> dict[str, Any]:
    rate, key = size.learning_rate, "optimizer.learning_rate"
    if rate is None:
        rate = {"name": "cosine_decay_restarts", "first_decay_steps": size.steps, "t_mul": 1.0}
        key += ".initial_learning_rate"
    plain, rates = {"grid": {key: size.rates_alone}}, {key: size.rates}
    spectral = {
        "methods": [{"name": "spectral"}],
        "grid": rates | {"methods.strength": size.strengths},
    }
    variants = {
        "ReLU": {"model": {"activation": "relu"}} | plain,
        "Fourier + spectral": {"model": {"activation": "fourier"}} | spectral,
    }
    if size.name != "quick":
        variants["Deep Fourier"] = {"model": {"activation": "fourier"}} | plain
        variants["Spectral"] = spectral
        variants["Stable Fourier"] = {"model": {"activation": "stable_fourier"}} | plain
        variants["FIRE"] = {"methods": ["fire"]} | plain
        variants["Fresh network"] = {"methods": ["fresh_network"]} | plain
    if size.name == "paper":
        from keras_plastic.experiments import preset

        others = preset("every_method", size="paper")["variants"]
        variants["CReLU"] = others["CReLU"] | plain
        variants |= {k: others[k] | {"grid": rates | others[k]["grid"]} for k in BASELINES}
    longer = size.name == "paper" and data.kind == "tiny imagenet"
    table = data.table(size.examples)
    if size.validation and data.kind == "cifar":
        table["validation"] = size.validation
    classes = "" if size.name == "medium" else "_all"  # its run ends before all have joined
    return {
        "data": table,
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "extend": size.extend,
        "stream": {
            "name": "class_incremental",
            "classes_per_task": size.classes_per_task or math.ceil(data.loaded.num_classes / 5),
            "tasks": size.tasks,
            "steps_per_task": 10000 if longer else size.steps,
            "batch_size": size.batch_size,
        },
        "model": {"name": "resnet18", "width": size.width},
        "optimizer": {"name": "adam", "learning_rate": rate},
        "variants": variants,
        "report": {"metric": data.held_out and f"{data.held_out}_accuracy{classes}"},
    }


if __name__ == "__main__":
    run_recipe(globals())
