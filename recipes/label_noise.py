"""ResNets on labels that start half wrong and end clean: the Fourier paper's figure 5.

python recipes/label_noise.py --preset medium   # CIFAR-10, 3 core-hours; see docs/results.md
"""

from typing import Any

from keras_plastic_launcher import run_recipe

NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
BASELINES = "L2", "L2 init", "ReDo", "Shrink and perturb", "Streaming EWC"
SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "cifar10", "cifar100"),
    "examples": (512, 1600, None),
    "tasks": (10, 3, 10),
    "epochs": (6, 20, 60),
    "batch_size": (64, 64, 250),
    "width": (8, 8, 64),
    "learning_rate": (1e-3, None, 5e-4),
    "cosine": (None, 500, None),  # the steps in which the rate falls to 0, and then starts again
    "rates": (None, [4e-2, 2e-2], [5e-3, 1e-3, 5e-4]),
    "strengths": ([1e-3], [1e-1, 1e-2], [1e-1, 1e-2, 1e-3]),
    "rates_alone": (None, [8e-2, 4e-2, 2e-2, 1e-2], NINE_RATES),  # as many as rates × strengths
    "extend": (None, 1, 3),  # times that a grid may grow at the edge where its best lies
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def label_noise(data: Any, size: Any) -> dict[str, Any]:
    rate, key = size.learning_rate, "optimizer.learning_rate"
    if size.cosine:
        rate = {"name": "cosine_decay_restarts", "first_decay_steps": size.cosine, "t_mul": 1.0}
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
        variants["Fresh network"] = {"methods": ["fresh_network"]} | plain
        variants["Stable Fourier"] = {"model": {"activation": "stable_fourier"}} | plain
        variants["Deep Fourier"] = {"model": {"activation": "fourier"}} | plain
        variants["Spectral"] = spectral
        variants["FIRE"] = {"methods": ["fire"]} | plain
    if size.name == "paper":
        from keras_plastic.experiments import preset

        others = preset("every_method", size="paper")["variants"]
        variants["CReLU"] = others["CReLU"] | plain
        variants |= {k: others[k] | {"grid": rates | others[k]["grid"]} for k in BASELINES}
    longer = size.name == "paper" and data.kind == "tiny imagenet"
    epoch = {"cifar": 200, "tiny imagenet": 400}.get(data.kind) if size.name == "paper" else None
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
        "eval_every": epoch,
        "variants": variants,
    }


if __name__ == "__main__":
    run_recipe(globals())
