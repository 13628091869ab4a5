"""Take an eight-class model to ten classes, with no old data and with 20 old images a class.

python recipes/add_classes.py
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "growing_models.py"
OLD_DATA = {  # what stands for the old classes
    "New data alone": "nothing",
    "Pseudo-examples": "pseudo-examples",
    "20 old images a class": "a few images",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str = "fashion_mnist_small"  # it must have ten classes
    seeds: int = 3


PRESETS = {
    "quick": Settings(),
}


def add_classes(settings: Settings, data: Any) -> dict[str, Any]:
    variants: dict[str, Any] = {"The eight-class model": {"function": {"old_data": None}}}
    for label, old_data in OLD_DATA.items():
        variants[label] = {"function": {"old_data": old_data, "lwf": False}}
        variants[f"{label}, with LwF"] = {"function": {"old_data": old_data, "lwf": True}}
    return {
        "data": data.table_with_test_split(),
        "function": f"{FUNCTIONS}:add_classes",
        "variants": variants,
    }


EXPERIMENTS = {"add_classes": add_classes}

if __name__ == "__main__":
    run_recipe(globals())
