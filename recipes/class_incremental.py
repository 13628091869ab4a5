"""ReLU against Fourier features in a ResNet-18, as classes join a growing pool.

python recipes/class_incremental.py                  # minutes, and no download
python recipes/class_incremental.py --tune           # also chooses each row's rate anew
python recipes/class_incremental.py --preset medium  # CIFAR-100, 2.25 core-hours
python recipes/class_incremental.py --preset paper   # the Fourier paper's figure 6: GPUs

The first has no normalization, where networks differ most, and batch norm as a control.
"""

import dataclasses
import math
from typing import Any

from keras_plastic_launcher import run_recipe

NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
VARIANTS: dict[str, dict[str, Any]] = {
    "ReLU": {"model": {"activation": "relu"}},
    "Fourier + spectral": {"model": {"activation": "fourier"}, "methods": ["spectral"]},
    "Deep Fourier": {"model": {"activation": "fourier"}},
    "Spectral": {"methods": ["spectral"]},
    "Stable Fourier": {"model": {"activation": "stable_fourier"}},
    "Weight cap": {"methods": ["weight_cap"]},
    "FIRE": {"methods": ["fire"]},
    "Fresh network": {"methods": ["fresh_network"]},
    "CReLU": {"model": {"activation": "crelu"}},
    "L2": {"methods": ["l2"]},
    "L2 init": {"methods": ["l2_init"]},
    "ReDo": {"methods": [{"name": "redo", "period": 1000}]},
    "Shrink and perturb": {"methods": [{"name": "shrink_and_perturb", "shrink": 0.9999}]},
    "Streaming EWC": {"methods": ["streaming_ewc"]},
}
AT_ONCE = "All classes from the start"  # a control: ReLU, for as many steps
METHOD_GRIDS: dict[str, dict[str, Any]] = {  # the spectral regularizer's is in each preset
    "L2": {"methods.l2": [1e-2, 1e-3, 1e-4]},
    "L2 init": {"methods.strength": [1e-2, 1e-3, 1e-4]},
    "ReDo": {"methods.threshold": [0.0, 0.01, 0.1]},
    "Shrink and perturb": {"methods.perturb": [1e-1, 1e-2, 1e-3]},
    "Streaming EWC": {"methods.strength": [100.0, 1.0, 0.01]},
}


def cosine(steps: int) -> dict[str, Any]:
    """Returns a rate that falls to 0 in that many steps and starts again. The grid sets its top."""
    return {"name": "cosine_decay_restarts", "first_decay_steps": steps, "t_mul": 1.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int | None = None  # the most to train on; by default all
    cifar_validation: int | None = None  # validation images, if more than the usual 2,000
    classes_per_task: int | None = None  # by default as few as fit into `most_tasks`
    most_tasks: int = 5
    tasks: int | None = None  # by default until every class has joined
    steps: int  # in each task
    steps_on_tiny_imagenet: int | None = None  # in place of `steps`
    batch_size: int
    width: int  # the channels of the first stage
    stem: str | None = None  # by default the model's, as is the normalization
    normalization: str | None = None
    learning_rate: float | dict[str, Any]  # Adam's: a number or a schedule
    metric: str  # "accuracy_all" counts all classes, and "accuracy" those that have joined
    variants: list[str]  # those that run: of VARIANTS, "Batch norm" and AT_ONCE
    spectral_strengths: list[float]
    rates_with_method: list[float] | None = None  # tried with each of METHOD_GRIDS; by default none
    rates_alone: list[float] | None = None  # tried without one, so that all get as many trials
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies
    chosen_rates: dict[str, float] | None = None  # by variant, to spare the tuning
    tune: bool = False  # even if there are `chosen_rates`


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=6000,
        most_tasks=10,
        steps=100,
        batch_size=32,
        width=16,
        stem="imagenet",
        normalization="none",
        learning_rate=cosine(100),
        metric="accuracy_all",
        variants=[
            "ReLU",
            "Stable Fourier",
            "Fourier + spectral",
            "Weight cap",
            "Fresh network",
            "Batch norm",
            AT_ONCE,
        ],
        spectral_strengths=[1e-2],
        rates_with_method=[3e-3, 1e-3, 3e-4],
        rates_alone=[3e-3, 1e-3, 3e-4],
        tuning_seeds=[100],
        extend=2,
        chosen_rates={
            "ReLU": 3e-4,
            "Stable Fourier": 1e-3,
            "Fourier + spectral": 3e-3,
            "Weight cap": 3e-4,
            "Fresh network": 3e-3,
            "Batch norm": 1e-3,
            AT_ONCE: 3e-3,
        },
    ),
    "medium": Settings(
        dataset="cifar100",
        seeds=3,
        examples=5000,
        cifar_validation=10000,
        classes_per_task=5,
        tasks=4,
        steps=200,
        batch_size=64,
        width=8,
        learning_rate=cosine(200),
        metric="accuracy",
        variants=[
            "ReLU",
            "Fourier + spectral",
            "Deep Fourier",
            "Spectral",
            "Stable Fourier",
            "FIRE",
            "Fresh network",
        ],
        spectral_strengths=[1e-1, 1e-2],
        rates_with_method=[4e-2, 2e-2],
        rates_alone=[8e-2, 4e-2, 2e-2, 1e-2],
        tuning_seeds=[100],
        extend=1,
    ),
    "paper": Settings(
        dataset="cifar100",
        seeds=10,
        classes_per_task=5,
        tasks=80,
        steps=6000,
        steps_on_tiny_imagenet=10000,
        batch_size=250,
        width=64,
        learning_rate=5e-4,
        metric="accuracy_all",
        variants=list(VARIANTS),
        spectral_strengths=[1e-1, 1e-2, 1e-3],
        rates_with_method=[5e-3, 1e-3, 5e-4],
        rates_alone=NINE_RATES,
        tuning_seeds=[100],
        extend=3,
        paper_splits=True,
    ),
}
FLAGS = {"--tune": {"action": "store_true", "help": "the larger presets always do"}}
FOLDER_SETTINGS = ["tune"]


def class_incremental(settings: Settings, data: Any) -> dict[str, Any]:
    """Returns the sweep's configuration, in which a value of None keeps its default.

    docs/experiments.md has its keys, and docs/recipes.md describes `data`, a `RecipeData`.
    """
    data_table = data.table(settings.examples)
    if settings.cifar_validation and data.kind == "cifar":
        data_table["validation"] = settings.cifar_validation
    classes_per_task = settings.classes_per_task
    if classes_per_task is None:
        classes_per_task = math.ceil(data.loaded.num_classes / settings.most_tasks)
    steps = settings.steps
    if settings.steps_on_tiny_imagenet and data.kind == "tiny imagenet":
        steps = settings.steps_on_tiny_imagenet
    if settings.tune:
        settings = dataclasses.replace(settings, chosen_rates=None)
    elif settings.chosen_rates:
        settings = dataclasses.replace(settings, tuning_seeds=None, extend=0)
    known = VARIANTS | {"Batch norm": {"model": {"normalization": "batch"}}}
    if AT_ONCE in settings.variants:
        classes = data.loaded.num_classes
        tasks = settings.tasks or math.ceil(classes / classes_per_task)
        known[AT_ONCE] = {"stream": {"classes_per_task": classes, "tasks": tasks}}
    return {
        "data": data_table,
        "stream": {
            "name": "class_incremental",
            "classes_per_task": classes_per_task,
            "tasks": settings.tasks,
            "steps_per_task": steps,
            "batch_size": settings.batch_size,
        },
        "model": {
            "name": "resnet18",
            "width": settings.width,
            "stem": settings.stem,
            "normalization": settings.normalization,
        },
        "optimizer": {"name": "adam", "learning_rate": settings.learning_rate},
        "variants": variants_with_grids(settings, known),
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "report": {"metric": f"{data.held_out}_{settings.metric}"} if data.held_out else {},
    }


def variants_with_grids(settings: Settings, known: dict[str, Any]) -> dict[str, Any]:
    """Returns the variants. Each tunes the rate, together with its method's setting if any."""
    method_grids = {
        "Fourier + spectral": {"methods.strength": settings.spectral_strengths},
        "Spectral": {"methods.strength": settings.spectral_strengths},
        **METHOD_GRIDS,
    }
    rate = "optimizer.learning_rate"
    if isinstance(settings.learning_rate, dict):  # a schedule
        rate = "optimizer.learning_rate.initial_learning_rate"
    variants = {}
    for label in settings.variants:
        if label in method_grids:
            grid = {rate: settings.rates_with_method, **method_grids[label]}
        else:
            grid = {rate: settings.rates_alone}
        if settings.chosen_rates:
            grid[rate] = [settings.chosen_rates[label]]
        variants[label] = {**known[label], "grid": grid}
    return variants


EXPERIMENTS = {"class_incremental": class_incremental}

if __name__ == "__main__":
    run_recipe(globals())
