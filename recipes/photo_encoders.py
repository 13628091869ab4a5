"""Encoders on a folder of photos. Each seed is a random split into two thirds and one third.

python recipes/photo_encoders.py --dataset FOLDER --encoders photos resnet.keras

An encoder is a deep prior or a .keras file with a fixed input size. The head is that of
`keras-plastic learn`.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "encoders.py"
FLAGS = {
    "--encoders": {"nargs": "+", "help": "deep priors and .keras files"},
    "--calibrate": {"action": "store_true", "help": "the priors, on each training set"},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str = "stamps"  # the folder of docs/encoders.md
    seeds: int = 10
    encoders: Sequence[str] = ("photos", "photos_2", "cifar")
    calibrate: bool = False  # the priors, on each split's training photos


PRESETS = {
    "medium": Settings(),
}


def photo_encoders(settings: Settings, data: Any) -> dict[str, Any]:
    suffix = ", calibrated" if settings.calibrate else ""
    return {
        "data": {"name": data.name, "validation": 0},  # so that changed photos are noticed
        "function": {"name": f"{FUNCTIONS}:photo_split", "folder": data.name},
        "variants": {
            encoder + suffix: {"function": {"encoder": encoder, "calibrate": settings.calibrate}}
            for encoder in settings.encoders
        },
    }


EXPERIMENTS = {"photo_encoders": photo_encoders}

if __name__ == "__main__":
    run_recipe(globals())
