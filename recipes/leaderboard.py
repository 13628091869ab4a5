"""The activations and the methods for plasticity in six tests with MLPs: a table and a figure.

python recipes/leaderboard.py --preset medium                        # an hour on 2 cores
python recipes/leaderboard.py --method mine.py:Mine --only FIRE DASH # your own beside a few
python recipes/leaderboard.py --entries mine.toml --only             # with labels and grids
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_plastic_launcher import run_recipe

FLAGS = {
    "--method": {"nargs": "+", "action": "extend", "help": "add a method, as file.py:Name"},
    "--activation": {"nargs": "+", "action": "extend", "help": "add a layer, as file.py:Name"},
    "--entries": {"metavar": "TOML", "help": "add the `variants` of that file"},
    "--only": {"nargs": "*", "help": "the entries to run beside ReLU and your own"},
}
ACTIVATIONS = {
    "ReLU": {},
    "Leaky ReLU": {"activation": "leaky_relu"},
    "Sine": {"activation": "sin"},
    "CReLU": {"activation": "crelu"},
    "Deep Fourier": {"activation": "fourier"},
    "Stable Fourier": {"activation": "stable_fourier"},
    "Interval dropout": {"activation": "interval_dropout"},
    "Layer norm": {"normalization": "layer"},
}
STRENGTHS = [1e-2, 1e-3, 1e-4]


class MethodGrid(NamedTuple):
    """A method's name, the setting to tune with its three values, and any that are fixed."""

    name: str
    tuned: str | None = None
    values: Sequence[float] = ()
    fixed: Mapping[str, Any] = {}


METHODS = {  # ‡ marks those that are told where tasks end
    "L2": MethodGrid("l2", tuned="l2", values=[1e-3, 1e-4, 1e-5]),
    "L2 init": MethodGrid("l2_init", tuned="strength", values=STRENGTHS),
    "Spectral": MethodGrid("spectral", tuned="strength", values=STRENGTHS),
    "Parseval": MethodGrid("parseval", tuned="strength", values=STRENGTHS),
    "Wasserstein": MethodGrid("wasserstein", tuned="strength", values=[1e-1, 1e-2, 1e-3]),
    "ReDo": MethodGrid(
        "redo",
        tuned="threshold",
        values=[0, 0.01, 0.1],
        fixed={"period": 200, "zero_moments": False},
    ),
    "Continual backprop": MethodGrid(
        "continual_backprop", tuned="replacement_rate", values=STRENGTHS
    ),
    "Self-normalized resets": MethodGrid(
        "self_normalized_resets", tuned="significance", values=[0.08, 0.01, 0.00125]
    ),
    "Weight resets": MethodGrid(
        "selective_reinitialization", tuned="share", values=[0.2, 0.05, 0.01], fixed={"period": 200}
    ),
    "Shrink and perturb": MethodGrid(
        "shrink_and_perturb", tuned="perturb", values=[3e-2, 1e-2, 3e-3]
    ),
    "Streaming EWC": MethodGrid("streaming_ewc", tuned="strength", values=[100, 1, 0.01]),
    "UPGD": MethodGrid(
        "upgd", tuned="noise", values=[1e-2, 1e-3, 1e-4], fixed={"weight_decay": 1e-3}
    ),
    "Weight clipping": MethodGrid("weight_clipping", tuned="factor", values=[1, 2, 4]),
    "Weight cap": MethodGrid("weight_cap", tuned="norm", values=[0.75, 1.5, 3]),
    "Normalize and project": MethodGrid(
        "normalize_and_project", tuned="period", values=[1, 10, 100]
    ),
    "Hare and tortoise": MethodGrid(
        "hare_and_tortoise", tuned="momentum", values=[0.8, 0.9, 0.99], fixed={"period": 100}
    ),
    "C-CHAIN": MethodGrid("cchain", tuned="share", values=[0.1, 0.01, 0.001]),
    "TRAC": MethodGrid("trac"),
    "FIRE ‡": MethodGrid("fire", tuned="iterations", values=[5, 10, 20]),
    "DASH ‡": MethodGrid("dash", tuned="floor", values=[0.1, 0.3, 0.5]),
    "Shrink per task ‡": MethodGrid(
        "shrink_and_perturb", tuned="shrink", values=[0.2, 0.4, 0.8], fixed={"every": "task"}
    ),
    "Optimizer reset ‡": MethodGrid("reset_optimizer"),
    "Fresh network ‡": MethodGrid("fresh_network"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    online_tasks: int
    online_examples: int
    random_tasks: int  # before the true labels return
    examples: int  # for the other tests; label noise has two fifths of them
    epochs: int  # in each task of label noise and of the warm start
    tuning_seeds: list[int] | None = None  # without any, each grid gives only its middle value
    extend: int = 0  # how often a grid may grow at the edge where its best lies
    method: Sequence[str] = ()  # your own, each as file.py:Name
    activation: Sequence[str] = ()  # likewise
    entries: str | None = None  # a TOML file with `variants` of your own
    only: list[str] | None = None  # the entries to run beside ReLU and your own; by default all


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=1,
        online_tasks=12,
        online_examples=2000,
        random_tasks=8,
        examples=2560,
        epochs=5,
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        online_tasks=30,
        online_examples=2000,
        random_tasks=20,
        examples=12800,
        epochs=15,
    ),
    "paper": Settings(
        dataset="fashion_mnist",
        seeds=10,
        online_tasks=200,
        online_examples=5000,
        random_tasks=200,
        examples=12800,
        epochs=60,
        tuning_seeds=[100],
        extend=2,
        paper_splits=True,
    ),
}


def leaderboard(settings: Settings, data: Any) -> dict[str, Any]:
    from keras_plastic.experiments.internal import check_entries, own_entries

    own = own_entries(settings.method, settings.activation, settings.entries)

    def with_adam(stream: dict[str, Any], examples: int) -> dict[str, Any]:
        optimizer = {"name": "adam", "learning_rate": 1e-3}
        return {
            "data": data.table(examples),
            "stream": {**stream, "batch_size": 128},
            "model": {"name": "mlp", "width": 128, "depth": 3},
            "optimizer": optimizer,
            "variants": entries(settings, optimizer, own),
        }

    sgd = {"name": "sgd", "learning_rate": 0.01}
    online = {
        "data": data.table(settings.online_examples),
        "stream": {"name": "permuted_pixels", "tasks": settings.online_tasks, "batch_size": 1},
        "model": {"name": "mlp", "width": 100, "depth": 3},
        "optimizer": sgd,
        "variants": entries(settings, sgd, own),
        "report": {"metric": "online_accuracy", "select": "online_accuracy"},
    }
    ordinary = {"name": "stationary", "epochs_per_task": 8}
    recovery = {
        "name": "recovery",
        "random_tasks": settings.random_tasks,
        "epochs_per_task": 40,
        "memorized": 1280,
        "true_epochs": 8,
    }
    label_noise = {"name": "label_noise", "tasks": 5, "epochs_per_task": settings.epochs}
    warm_start = {"name": "warm_start", "epochs_per_task": settings.epochs}
    held_out = f"{data.held_out}_accuracy"
    check_entries(list(own), online)
    return {
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "threads": 1,
        "tests": {
            "ordinary": with_adam(ordinary, settings.examples),
            "online": online,
            "recovery": with_adam(recovery, settings.examples),
            "label_noise": with_adam(label_noise, settings.examples * 2 // 5),
            "warm_start": with_adam(warm_start, settings.examples),
        },
        "columns": {  # each averages the tasks [start:stop], or else takes the last one
            "Online": {"test": "online", "metric": "online_accuracy", "start": -3},
            "Random labels": {
                "test": "recovery",
                "metric": "train_accuracy",
                "start": -4,
                "stop": -1,
            },
            "True labels after": {"test": "recovery", "metric": held_out},
            "Ordinary task": {"test": "ordinary", "metric": held_out},
            "Label noise": {"test": "label_noise", "metric": held_out},
            "Warm start": {"test": "warm_start", "metric": held_out},
        },
    }


def entries(settings: Settings, optimizer: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Returns the variants of a test with that optimizer. The user's `own` come last."""
    import keras

    def grid(key: str, values: Sequence[float]) -> dict[str, Any]:
        return {key: list(values) if settings.tuning_seeds else [values[len(values) // 2]]}

    # Whatever has no setting of its own tunes the rate.
    rates = [optimizer["learning_rate"] * factor for factor in (3, 1, 0.3)]
    rate_grid = grid("optimizer.learning_rate", rates)
    variants: dict[str, Any] = {
        label: {"model": model, "grid": rate_grid} for label, model in ACTIVATIONS.items()
    }
    for label, method in METHODS.items():
        variants[label] = {
            "methods": [{"name": method.name, **method.fixed}],
            "grid": grid(f"methods.{method.tuned}", method.values) if method.tuned else rate_grid,
        }
    for label in ("Weight cap", "Normalize and project"):  # both are made for normalized layers
        variants[label]["model"] = {"normalization": "layer"}
    if optimizer["name"] != "sgd":
        variants["UPGD"]["optimizer"] = {"name": "sgd", "learning_rate": 0.2}
    if keras.backend.backend() == "tensorflow":  # XLA sorts slowly on a CPU
        variants["Wasserstein"]["plan"] = "graph"
    if settings.only is not None:
        variants = chosen(variants, ["ReLU", *settings.only])
    for label, variant in own.items():
        its_grid: dict[str, Any] = {}
        for key, values in variant.get("grid", {}).items():
            its_grid |= grid(key, values)
        variants[label] = variant | {"grid": its_grid or rate_grid}
    return variants


def chosen(variants: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Returns the variants of those names, which are their labels without the mark ‡."""
    labels = {label.removesuffix(" ‡"): label for label in variants}
    for name in names:
        if name not in labels:
            raise ValueError(f"--only has no entry {name!r}. It takes: {', '.join(labels)}.")
    return {labels[name]: variants[labels[name]] for name in names}


EXPERIMENTS = {"leaderboard": leaderboard}

if __name__ == "__main__":
    run_recipe(globals())
