"""Disjoint sets of classes for one head: the deep-prior paper's figures 5 and 6, and table 3."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic_launcher import SEARCH_FLAGS, SearchSettings, run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "deep_priors.py"


class Protocol(NamedTuple):
    """The tasks of one of the paper's experiments, and the options of each `SoftmaxHead`."""

    dataset: str
    classes_per_task: int
    softmax_heads: dict[str, dict[str, Any]]
    classes: int | None = None  # the first so many; by default all


CORE_SETS: dict[str, dict[str, Any]] = {
    **{f"{size} a task": {"core_set": size} for size in (0, 40, 120, 240, 300)},
    "Every example": {"core_set": None},
}
MEMORY = {"Memory of 2,000": {"core_set": None, "memory": 2000}}
PROTOCOLS = {
    "fashion": Protocol("fashion_mnist", classes_per_task=2, softmax_heads=CORE_SETS),
    "mnist": Protocol("mnist", classes_per_task=2, softmax_heads={"10 a task": {"core_set": 10}}),
    "cifar_5_by_1": Protocol("cifar10", classes=5, classes_per_task=1, softmax_heads=MEMORY),
    "cifar_10_by_5": Protocol("cifar10", classes_per_task=5, softmax_heads=MEMORY),
}
FLAGS = SEARCH_FLAGS | {
    "--protocol": {"choices": PROTOCOLS, "help": "default: fashion"},
    "--prior": {"help": "a name or an architecture, in place of the search"},
}
FOLDER_SETTINGS = ["protocol"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(SearchSettings):
    usual_dataset: str | None = None  # by default the protocol's
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    protocol: str = "fashion"
    prior: str | None = None  # by default the best of a search on the first task

    @property
    def dataset(self) -> str:
        return self.usual_dataset or PROTOCOLS[self.protocol].dataset


PRESETS = {
    "quick": Settings(
        usual_dataset="fashion_mnist_small",
        seeds=2,
        trials=25,
        max_flops=1e7,
        max_features=2048,
        examples=1000,
        reward="ridge",
    ),
    "medium": Settings(
        usual_dataset="fashion_mnist",
        seeds=3,
        trials=200,
        max_flops=2e7,
        max_features=4096,
        examples=2000,
        reward="ridge",
    ),
    "paper": Settings(
        seeds=10, trials=2500, max_features=20000, reward="adam", space="paper", paper_splits=True
    ),
}


def single_head(settings: Settings, data: Any) -> dict[str, Any]:
    protocol = PROTOCOLS[settings.protocol]
    heads = {**protocol.softmax_heads, "Exact, none stored": None}
    return {
        "data": data.table_with_test_split(),
        "function": {
            "name": f"{FUNCTIONS}:single_head",
            "prior": settings.prior,
            "search": settings.search_options(),
            "classes": protocol.classes,
            "classes_per_task": protocol.classes_per_task,
        },
        "variants": {label: {"function": {"softmax": head}} for label, head in heads.items()},
        "report": {"step_label": "Task"},
    }


EXPERIMENTS = {"single_head": single_head}

if __name__ == "__main__":
    run_recipe(globals())
