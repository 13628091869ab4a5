"""The shortcut designs of the Fourier ResNet-18, on a growing pool and on random labels.

python recipes/fourier_shortcuts.py   # all of Fashion-MNIST, and under 45 minutes on 2 cores
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "zoo_models.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str = "fashion_mnist"
    seeds: int = 3
    width: int = 16  # the channels of the first stage


PRESETS = {
    "medium": Settings(),
}


def fourier_shortcuts(settings: Settings, data: Any) -> dict[str, Any]:
    designs = {"relu": {"activation": "relu"}}
    for shortcut in ("identity", "preactivation", "projection"):
        designs[shortcut] = {"activation": "fourier", "shortcut": shortcut}
    return {
        "data": data.name,
        "function": {"name": f"{FUNCTIONS}:shortcut_design", "width": settings.width},
        "variants": {label: {"function": {"design": design}} for label, design in designs.items()},
        "report": {"also": ["random_labels_accuracy"], "step_label": "Task"},
    }


EXPERIMENTS = {"fourier_shortcuts": fourier_shortcuts}

if __name__ == "__main__":
    run_recipe(globals())
