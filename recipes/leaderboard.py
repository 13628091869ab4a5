"""The activations and the methods for plasticity, tuned alike in each of eight tests.

python recipes/leaderboard.py                                        # a few of each, in 5 minutes
python recipes/leaderboard.py --preset medium --streams FOLDER       # all, overnight on 2 cores
python recipes/leaderboard.py --method mine.py:Mine --only FIRE DASH # your own beside a few
python recipes/leaderboard.py --entries mine.toml --only             # with labels and grids
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_plastic_launcher import run_recipe

RECIPES = Path(__file__).absolute().parent

# The entries. Each is a sweep's variant, whose grid has three values of one setting of its own.

STRENGTHS = [1e-2, 1e-3, 1e-4]
LAYER_NORM = {"model": {"normalization": "layer"}}
CONCATENATING = ("crelu", "fourier", "running_fourier", "stable_fourier")


def activation(name: str) -> dict[str, Any]:
    return {"model": {"activation": name}}


def method(name: str, **settings: Any) -> dict[str, Any]:
    """Returns the entry of a method. A setting that is a list is tuned."""
    tuned = {key: value for key, value in settings.items() if isinstance(value, list)}
    fixed = {key: value for key, value in settings.items() if key not in tuned}
    grid = {f"methods.{key}": values for key, values in tuned.items()}
    return {"methods": [{"name": name, **fixed}], "grid": grid}


ENTRIES: dict[str, dict[str, Any]] = {  # ‡ marks those that are told where tasks end
    "ReLU": {},
    "Leaky ReLU": activation("leaky_relu"),
    "Sine": activation("sin"),
    "CReLU": activation("crelu"),
    "Deep Fourier": activation("fourier"),
    "Running Fourier": activation("running_fourier"),
    "Stable Fourier": activation("stable_fourier"),
    "Interval dropout": activation("interval_dropout"),
    "Layer norm": LAYER_NORM,
    "Weight cap": method("weight_cap", norm=[0.75, 1.5, 3]),
    "Weight cap + layer norm": method("weight_cap", norm=[0.75, 1.5, 3]) | LAYER_NORM,
    "Weight cap + running norm": method("weight_cap")
    | {"model": {"activation": {"name": f"{RECIPES}/functions/running_relu.py:RunningReLU"}}},
    "Weight decay": {"grid": {"optimizer.weight_decay": [0.3, 0.03, 0.003]}},
    "L2": method("l2", l2=[1e-3, 1e-4, 1e-5]),
    "L2 init": method("l2_init", strength=STRENGTHS),
    "Spectral": method("spectral", strength=STRENGTHS),
    "Parseval": method("parseval", strength=STRENGTHS),
    "Wasserstein": method("wasserstein", strength=[1e-1, 1e-2, 1e-3]),
    "ReDo": method("redo", threshold=[0.001, 0.025, 0.1], period=200, zero_moments=False),
    "Continual backprop": method("continual_backprop", replacement_rate=[1e-3, 1e-4, 1e-5]),
    "Self-normalized resets": method("self_normalized_resets", significance=[0.08, 0.01, 0.00125]),
    "Weight resets": method("selective_reinitialization", share=[0.2, 0.05, 0.01], period=200),
    "Shrink and perturb": method("shrink_and_perturb", perturb=[3e-2, 1e-2, 3e-3]),
    "Streaming EWC": method("streaming_ewc", strength=[100, 1, 0.01]),
    "UPGD": method("upgd", noise=[1e-2, 1e-3, 1e-4], weight_decay=1e-3)
    | {"optimizer": {"name": "sgd", "learning_rate": 0.2}},  # where the test has another
    "Weight clipping": method("weight_clipping", factor=[1, 2, 4]),
    "Normalize and project": method("normalize_and_project", period=[1, 10, 100]) | LAYER_NORM,
    "Hare and tortoise": method("hare_and_tortoise", momentum=[0.8, 0.9, 0.99], period=100),
    "C-CHAIN": method("cchain", share=[0.1, 0.01, 0.001]),
    "TRAC": method("trac"),
    "FIRE ‡": method("fire", iterations=[5, 10, 20]),
    "DASH ‡": method("dash", floor=[0.1, 0.3, 0.5]),
    "Shrink per task ‡": method("shrink_and_perturb", shrink=[0.2, 0.4, 0.8], every="task"),
    "Optimizer reset ‡": method("reset_optimizer"),
    "Fresh network ‡": method("fresh_network"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str  # for the MLPs
    photos: str  # for the convolutional network
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    tests: Sequence[str]
    streams: str | None = None  # the folder of the real streams, which are left out without it
    online_tasks: int
    online_examples: int = 2000
    random_tasks: int
    examples: int  # with true labels
    steps: int  # of the convolutional network, in each task
    precision: str = "float32"  # of that network
    iterations: int = 30  # of PPO, in each level
    tune_own_settings: bool = True  # otherwise only the rate is tuned
    extend: int = 0  # how often a grid may grow at the edge where its best lies
    method: Sequence[str] = ()  # your own, each as file.py:Name
    activation: Sequence[str] = ()  # likewise
    entries: str | None = None  # a TOML file with `variants` of your own
    only: Sequence[str] = ("all",)  # the entries to run beside ReLU and your own


# The tests.


class Test(NamedTuple):
    """A column of the board.

    Attributes:
        heading: The column's.
        column: What it shows.
        sweep: All but the variants and the optimizer.
        optimizer: With the middle of the rates that are tried.
    """

    heading: str
    column: dict[str, Any]
    sweep: dict[str, Any]
    optimizer: dict[str, Any]


ADAM = {"name": "adam", "learning_rate": 1e-3}
SLOWER_ADAM = ADAM | {"learning_rate": 5e-4}
MLP = {"name": "mlp", "width": 128, "depth": 3}
TUNING_SEED = 100
RATE_FACTOR = 4  # every entry's rates reach from a test's middle one by this factor each way


def online(settings: Settings, data: Any) -> Test:
    """One pass over the images under each of many permutations, one image a step."""
    sweep = {
        "data": data.table(settings.online_examples),
        "stream": {"name": "permuted_pixels", "tasks": settings.online_tasks, "batch_size": 1},
        "model": MLP | {"width": 100},
        "report": {"metric": "online_accuracy", "select": "online_accuracy", "over": "mean"},
    }
    column = {"metric": "online_accuracy", "start": 0}
    return Test("Online", column, sweep, {"name": "sgd", "learning_rate": 0.003})


def random_labels(settings: Settings, data: Any) -> Test:
    """The same few images, to be learned by heart with ever new labels."""
    stream = {"name": "random_labels", "tasks": settings.random_tasks, "epochs_per_task": 20}
    sweep = {"data": data.table(1280), "stream": stream | {"batch_size": 128}, "model": MLP}
    return Test("Random labels", {"metric": "train_accuracy", "start": -3}, sweep, SLOWER_ADAM)


def recovery(settings: Settings, data: Any) -> Test:
    """Those tasks, and then true labels on more images."""
    stream = {
        "name": "recovery",
        "random_tasks": settings.random_tasks,
        "epochs_per_task": 20,
        "memorized": 1280,
        "true_epochs": 2,
        "batch_size": 128,
    }
    sweep = {"data": data.table(settings.examples), "stream": stream, "model": MLP}
    return Test("True labels after", {"metric": f"{data.held_out}_accuracy"}, sweep, SLOWER_ADAM)


def convnet(settings: Settings, data: Any) -> Test:
    """A few photos with mostly wrong labels, then more with fewer, then all with true ones."""
    photos = data.other(settings.photos)
    schedule = {
        "name": "cosine_decay_restarts",
        "initial_learning_rate": 0.01,
        "first_decay_steps": settings.steps,
        "t_mul": 1.0,  # so a method that resets the optimizer keeps the same schedule
    }
    sweep = {
        "data": photos.table(),
        "precision": settings.precision,
        "stream": {
            "name": "label_noise",
            "tasks": 3,
            "initial_noise": 0.9,
            "growing": [0.01, 0.03, 1.0],
            "steps_per_task": settings.steps,
            "batch_size": 64,
        },
        "model": {
            "name": "wide_resnet",
            "depth": 10,
            "width_factor": 1,
            "width": 16,
            "stem": "prior",
            "downsampling": "pool",
        },
    }
    optimizer = {"name": "adam", "learning_rate": schedule}
    column = {"metric": f"{photos.held_out}_accuracy"}
    return Test("Noisy photos", column, sweep, optimizer)


def control(settings: Settings, data: Any) -> Test:
    """PPO on CartPole, whose observations get a new offset in each of ten levels."""
    sweep = {
        "function": {"name": f"{RECIPES}/ppo.py:ppo", "iterations": settings.iterations},
        "seeds": 2 * len(seeds_of(settings)),  # returns are noisy
        "tuning_seeds": [TUNING_SEED, TUNING_SEED + 1],
        "report": {"metric": "return", "over": "mean", "step_label": "Environment steps"},
    }
    column = {"metric": "return", "better": "higher", "start": 0}
    return Test("Control (return)", column, sweep, ADAM)


def real_stream(settings: Settings, heading: str, source: str) -> Test:
    """Each row is predicted and then learned. The first third tunes, and the rest is reported."""
    function = {
        "name": f"{RECIPES}/functions/stream_networks.py:progressive",
        "folder": str(Path(settings.streams or "").expanduser().absolute()),
        "source": source,
        "width": 64,
        "depth": 2,
    }
    sweep = {"function": function, "report": {"metric": "test_accuracy", "step_label": "Rows"}}
    optimizer = {"name": "sgd", "learning_rate": 0.1}
    return Test(heading, {"metric": "test_accuracy"}, sweep, optimizer)


def electricity(settings: Settings, data: Any) -> Test:
    return real_stream(settings, "Electricity", "electricity")


def outdoor(settings: Settings, data: Any) -> Test:
    return real_stream(settings, "Outdoor objects", "outdoor")


def ordinary(settings: Settings, data: Any) -> Test:
    """One task and a fresh network: a guard against an entry that buys plasticity with accuracy."""
    stream = {"name": "stationary", "epochs_per_task": 8, "batch_size": 128}
    sweep = {"data": data.table(settings.examples), "stream": stream, "model": MLP}
    return Test("Ordinary task", {"metric": f"{data.held_out}_accuracy"}, sweep, ADAM)


TESTS = {
    test.__name__: test
    for test in (online, random_labels, recovery, convnet, control, electricity, outdoor, ordinary)
}
STREAM_TESTS = ("electricity", "outdoor")

PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        photos="fashion_mnist_small",
        seeds=3,
        tests=["online", "random_labels", "recovery", "ordinary"],
        online_tasks=12,
        random_tasks=8,
        examples=2560,
        steps=50,
        tune_own_settings=False,
        only=["Deep Fourier", "Running Fourier", "Weight cap + layer norm"],
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        photos="cifar10",
        seeds=5,
        tests=list(TESTS),
        online_tasks=40,
        random_tasks=15,
        examples=12800,
        steps=500,
        precision="mixed_bfloat16",
    ),
    "paper": Settings(
        dataset="fashion_mnist",
        photos="cifar10",
        seeds=10,
        tests=list(TESTS),
        online_tasks=200,
        online_examples=5000,
        random_tasks=200,
        examples=12800,
        steps=5000,
        precision="mixed_bfloat16",
        iterations=60,
        extend=2,
        paper_splits=True,
    ),
}
FLAGS: dict[str, dict[str, Any]] = {
    "--method": {"nargs": "+", "action": "extend", "help": "add a method, as file.py:Name"},
    "--activation": {"nargs": "+", "action": "extend", "help": "add a layer, as file.py:Name"},
    "--entries": {"metavar": "TOML", "help": "add the `variants` of that file"},
    "--only": {"nargs": "*", "help": "the entries to run beside ReLU and your own, or all"},
    "--tests": {"nargs": "+", "choices": list(TESTS), "help": "control needs Gymnasium"},
    "--photos": {"help": "the data set of the convolutional network"},
    "--streams": {"metavar": "FOLDER", "help": "with elec.csv and outdoorStream.csv"},
    "--precision": {
        "choices": ["float32", "mixed_bfloat16"],
        "help": "of the convolutional network; bfloat16 is faster only on a processor that has it",
    },
}


# The board.


def leaderboard(settings: Settings, data: Any) -> dict[str, Any]:
    from keras_plastic.experiments.internal import check_entries, own_entries

    own = own_entries(settings.method, settings.activation, settings.entries)
    entries = chosen(settings.only) | own
    tests = {name: TESTS[name](settings, data) for name in tests_to_run(settings)}
    sweeps = {name: sweep_of(test, entries, settings) for name, test in tests.items()}
    check_entries(list(own), sweep_of(online(settings, data), own, settings))
    return {
        "tuning_seeds": [TUNING_SEED],
        "extend": settings.extend,
        "threads": 1,
        "tests": sweeps,
        "columns": {test.heading: {"test": name, **test.column} for name, test in tests.items()},
    }


def seeds_of(settings: Settings) -> list[int]:
    return list(range(settings.seeds)) if isinstance(settings.seeds, int) else settings.seeds


def tests_to_run(settings: Settings) -> list[str]:
    names = [name for name in TESTS if name in settings.tests]
    if settings.streams:
        return names
    others = [name for name in names if name not in STREAM_TESTS]
    if not others:
        raise ValueError("The real streams need --streams FOLDER. docs/results.md has the source.")
    return others


def chosen(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns ReLU and the entries of those names, which are their labels without the mark ‡."""
    if "all" in names:
        return ENTRIES
    labels = {label.removesuffix(" ‡"): label for label in ENTRIES}
    for name in names:
        if name not in labels:
            raise ValueError(f"--only has no entry {name!r}. It takes: all, {', '.join(labels)}.")
    return {labels[name]: ENTRIES[labels[name]] for name in ["ReLU", *names]}


def sweep_of(test: Test, entries: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    variants = {label: tuned(entry, test, settings) for label, entry in entries.items()}
    if "function" in test.sweep:
        variants = {label: for_a_function(variant) for label, variant in variants.items()}
    return test.sweep | {"variants": variants}


def tuned(entry: Mapping[str, Any], test: Test, settings: Settings) -> dict[str, Any]:
    """Returns an entry's variant in a test. All get as many trials, and each tunes the rate."""
    variant = dict(entry)
    own_grid = dict(entry.get("grid", {}))
    count = 3
    if not settings.tune_own_settings:
        own_grid = {key: [values[len(values) // 2]] for key, values in own_grid.items()}
    elif not own_grid:
        count *= 3

    optimizer = optimizer_of(entry, test)
    key, rate = "optimizer.learning_rate", optimizer["learning_rate"]
    if isinstance(rate, dict):
        key, rate = f"{key}.initial_learning_rate", rate["initial_learning_rate"]
    rates = np.geomspace(rate / RATE_FACTOR, rate * RATE_FACTOR, count)
    variant["optimizer"] = optimizer
    variant["grid"] = {key: [float(f"{rate:.2g}") for rate in rates]} | own_grid

    if "stem" in test.sweep.get("model", {}) and "model" in entry:
        variant["model"] = for_convolutions(entry["model"], test.sweep["model"]["width"])
    return variant


def for_convolutions(model: dict[str, Any], width: int) -> dict[str, Any]:
    """Returns an entry's changes to the convolutional network, which has that width with ReLU."""
    if model.get("activation") in CONCATENATING:
        model = model | {"width": round(1.5 * width)}  # for about as many weights
    if model.get("activation") == "stable_fourier":
        # After batch norm the zoo builds `BalancedFourier` for this name, as for "running_fourier".
        model = model | {"activation": {"name": "stable_fourier"}}
    return model


def optimizer_of(entry: Mapping[str, Any], test: Test) -> dict[str, Any]:
    """Returns the test's optimizer with an entry's changes, or the other one that it names."""
    own: dict[str, Any] = entry.get("optimizer", {})
    if own.get("name", test.optimizer["name"]) == test.optimizer["name"]:
        return own | test.optimizer
    rate = test.optimizer["learning_rate"]
    if isinstance(rate, dict) and isinstance(own.get("learning_rate"), float):
        return own | {"learning_rate": rate | {"initial_learning_rate": own["learning_rate"]}}
    return {"learning_rate": rate} | own


def for_a_function(variant: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the variant for a test that is a function, whose keys include the model's."""

    def renamed(key: str) -> str:
        return key if key.startswith("methods.") else f"function.{key.removeprefix('model.')}"

    return {
        "function": variant.get("model", {}) | {"optimizer": variant["optimizer"]},
        "methods": variant.get("methods"),
        "grid": {renamed(key): values for key, values in variant["grid"].items()},
    }


EXPERIMENTS = {"leaderboard": leaderboard}

if __name__ == "__main__":
    run_recipe(globals())
