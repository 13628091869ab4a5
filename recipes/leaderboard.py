"""The activations and the methods for plasticity in six tests with MLPs: a table and a figure.

python recipes/leaderboard.py --preset medium                        # an hour on 2 cores
python recipes/leaderboard.py --method mine.py:Mine --only FIRE DASH # your own beside a few
"""

import zlib
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": ("fashion_mnist_small", "fashion_mnist", "fashion_mnist"),
    "online_tasks": (12, 30, 200),
    "online_examples": (2000, 2000, 5000),
    "random_tasks": (8, 20, 200),
    "examples": (2560, 12800, 12800),
    "epochs": (5, 15, 60),
    "seeds": (1, 3, 10),
    "tuning_seeds": (None, None, [100]),  # without any, each grid gives only its middle value
}
FLAGS = {
    "--method": {"nargs": "+", "action": "extend", "default": [], "help": "add file.py:Name"},
    "--only": {"nargs": "*", "help": "the entries to run beside ReLU and your own"},
}
ACTIVATIONS = {
    "ReLU": {},
    "Leaky ReLU": {"activation": "leaky_relu"},
    "Sine": {"activation": "sin"},
    "CReLU": {"activation": "crelu"},
    "Deep Fourier": {"activation": "fourier"},
    "Stable Fourier": {"activation": "stable_fourier"},
    "Layer norm": {"normalization": "layer"},
}
STRENGTHS = [1e-2, 1e-3, 1e-4]
METHODS: dict[str, Any] = {  # its name, the setting to tune with its grid, and any others
    "L2": ("l2", "l2", [1e-3, 1e-4, 1e-5], {}),
    "L2 init": ("l2_init", "strength", STRENGTHS, {}),
    "Spectral": ("spectral", "strength", STRENGTHS, {}),
    "Parseval": ("parseval", "strength", STRENGTHS, {}),
    "Wasserstein": ("wasserstein", "strength", [1e-1, 1e-2, 1e-3], {}),
    "ReDo": ("redo", "threshold", [0, 0.01, 0.1], {"period": 200, "zero_moments": False}),
    "Continual backprop": ("continual_backprop", "replacement_rate", STRENGTHS, {}),
    "Weight resets": ("selective_reinitialization", "share", [0.2, 0.05, 0.01], {"period": 200}),
    "Shrink and perturb": ("shrink_and_perturb", "perturb", [3e-2, 1e-2, 3e-3], {}),
    "Streaming EWC": ("streaming_ewc", "strength", [100, 1, 0.01], {}),
    "UPGD": ("upgd", "noise", [1e-2, 1e-3, 1e-4], {"weight_decay": 1e-3}),
    "Weight clipping": ("weight_clipping", "factor", [1, 2, 4], {}),
    "Normalize and project": ("normalize_and_project", "period", [1, 10, 100], {}),
    "Hare and tortoise": ("hare_and_tortoise", "momentum", [0.8, 0.9, 0.99], {"period": 100}),
    "FIRE ‡": ("fire", "iterations", [5, 10, 20], {}),
    "DASH ‡": ("dash", "floor", [0.1, 0.3, 0.5], {}),
    "Shrink per task ‡": ("shrink_and_perturb", "shrink", [0.2, 0.4, 0.8], {"every": "task"}),
    "Optimizer reset ‡": ("reset_optimizer", None, None, {}),
    "Fresh network ‡": ("fresh_network", None, None, {}),
}


def leaderboard(data: Any, size: Any, flags: Any) -> dict[str, Any]:
    def test(stream: dict[str, Any], examples: int, rate: float | None = None) -> dict[str, Any]:
        """With a `rate`, SGD takes one example at a time."""
        optimizer = {"name": "sgd" if rate else "adam", "learning_rate": rate or 1e-3}
        return {
            "data": data.table(examples),
            "stream": stream | {"batch_size": 1 if rate else 128},
            "model": {"name": "mlp", "width": 100 if rate else 128, "depth": 3},
            "optimizer": optimizer,
            "variants": _entries(optimizer, size, flags),
            "report": {"metric": "online_accuracy", "select": "online_accuracy"} if rate else {},
        }

    online = {"name": "permuted_pixels", "tasks": size.online_tasks}
    memorize = {"name": "recovery", "random_tasks": size.random_tasks, "epochs_per_task": 40}
    long, held_out = {"epochs_per_task": size.epochs}, f"{data.held_out}_accuracy"
    return {
        "tuning_seeds": size.tuning_seeds,
        "extend": size.tuning_seeds and 2,
        "threads": 1,
        "tests": {
            "ordinary": test({"name": "stationary", "epochs_per_task": 8}, size.examples),
            "online": test(online, size.online_examples, rate=0.01),
            "recovery": test(memorize | {"memorized": 1280, "true_epochs": 8}, size.examples),
            "label_noise": test({"name": "label_noise", "tasks": 5} | long, size.examples * 2 // 5),
            "warm_start": test({"name": "warm_start"} | long, size.examples),
        },
        "columns": {  # the test, the metric, and the tasks that are averaged
            "Online": ("online", "online_accuracy", slice(-3, None)),
            "Random labels": ("recovery", "train_accuracy", slice(-4, -1)),
            "True labels after": ("recovery", held_out, slice(-1, None)),
            "Ordinary task": ("ordinary", held_out, slice(-1, None)),
            "Label noise": ("label_noise", held_out, slice(-1, None)),
            "Warm start": ("warm_start", held_out, slice(-1, None)),
        },
    }


def _entries(optimizer: dict[str, Any], size: Any, flags: Any) -> dict[str, Any]:
    import keras

    def grid(key: str | None, values: list[Any] | None) -> dict[str, Any]:
        """Whatever has no setting of its own tunes the rate."""
        values = values or [optimizer["learning_rate"] * factor for factor in (3, 1, 0.3)]
        key = f"methods.{key}" if key else "optimizer.learning_rate"
        return {"grid": {key: values if size.tuning_seeds else values[1:2]}}

    entries = {name: {"model": model} | grid(None, None) for name, model in ACTIVATIONS.items()}
    for label, (name, key, values, others) in METHODS.items():
        entries[label] = {"methods": [{"name": name, **others}]} | grid(key, values)
    entries["Normalize and project"]["model"] = {"normalization": "layer"}
    if optimizer["name"] != "sgd":
        entries["UPGD"]["optimizer"] = {"name": "sgd", "learning_rate": 0.2}
    if keras.backend.backend() == "tensorflow":  # XLA sorts slowly on a CPU
        entries["Wasserstein"]["plan"] = "graph"
    names = {name.removesuffix(" ‡"): name for name in entries}
    if unknown := set(flags.only or []) - set(names):
        raise ValueError(f"--only has no entry {min(unknown)!r}. It takes: {', '.join(names)}.")
    kept = ["ReLU", *(names if flags.only is None else flags.only)]
    own = {_with_version(name): {"methods": [name]} | grid(None, None) for name in flags.method}
    return {names[name]: entries[names[name]] for name in kept} | own


def _with_version(name: str) -> str:
    """A changed file is a new entry, so that it does not inherit the old one's runs."""
    file = Path(name.rpartition(":")[0]).expanduser()
    return f"{name} #{zlib.crc32(file.read_bytes()):08x}" if file.is_file() else name


if __name__ == "__main__":
    run_recipe(globals())
