"""The Fourier paper's figure 6 at its full width, with shorter tasks and nothing tuned.

python recipes/full_width.py                 # CIFAR-100; it needs a GPU
python recipes/full_width.py --preset tiny   # only checks that it runs; works on a CPU
"""

import dataclasses
import math
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    examples: int | None = None  # to train on; by default all
    tasks: int
    steps: int  # in each task
    batch_size: int
    width: int  # the channels of the first stage


PRESETS = {
    "gpu": Settings(
        dataset="cifar100",
        seeds=2,
        tasks=10,
        steps=400,
        batch_size=250,
        width=64,
    ),
    "tiny": Settings(
        dataset="fashion_mnist_small",
        seeds=1,
        examples=200,
        tasks=2,
        steps=2,
        batch_size=4,
        width=4,
    ),
}


def full_width(settings: Settings, data: Any) -> dict[str, Any]:
    cosine = {
        "name": "cosine_decay_restarts",
        "first_decay_steps": settings.steps,
        "t_mul": 1.0,
        "initial_learning_rate": 1e-3,
    }
    return {
        "data": {"name": data.name, "validation": 0, "subset": settings.examples},
        "precision": "mixed_bfloat16",
        "stream": {
            "name": "class_incremental",
            "classes_per_task": math.ceil(data.loaded.num_classes / settings.tasks),
            "steps_per_task": settings.steps,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "resnet18", "width": settings.width},
        "optimizer": {"name": "adam", "learning_rate": cosine},
        "variants": {
            "ReLU": {},
            "Fourier + spectral": {"model": {"activation": "fourier"}, "methods": ["spectral"]},
            "Stable Fourier": {"model": {"activation": "stable_fourier"}},
        },
        "report": {"metric": "test_accuracy_all", "baseline": "ReLU"},
    }


EXPERIMENTS = {"full_width": full_width}

if __name__ == "__main__":
    run_recipe(globals())
