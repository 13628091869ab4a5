"""Five hidden units track a teacher of 100 as its inputs slowly change, as in Dohare et al.

python recipes/slowly_changing_regression.py --preset medium
"""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: None = None  # the stream makes its own
    seeds: int
    tasks: int
    rates: list[float] | None = None  # to tune
    tuning_seeds: list[int] | None = None  # the grids run on these, and their best on `seeds`
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(seeds=2, tasks=20),
    "medium": Settings(
        seeds=3,
        tasks=100,
        rates=[1e-2, 3e-3, 1e-3],
        tuning_seeds=[100],
        extend=1,
    ),
    "paper": Settings(
        seeds=10,
        tasks=300,
        rates=[1e-2, 3e-3, 1e-3],
        tuning_seeds=[100],
        extend=2,
    ),
}


def slowly_changing_regression(settings: Settings, data: Any) -> dict[str, Any]:
    resets = {"name": "continual_backprop", "replacement_rate": 1e-4, "maturity": 100}
    return {
        "stream": {"name": "slowly_changing_regression", "tasks": settings.tasks},
        "model": {"name": "mlp", "width": 5, "depth": 1},
        "optimizer": {"name": "sgd", "learning_rate": 1e-2},
        "variants": {
            "ReLU": {},
            "Linear": {"model": {"depth": 0}},
            "Continual backprop": {"methods": [resets]},
            "Stable Fourier": {"model": {"activation": "stable_fourier", "width": 10}},  # 5 units
        },
        "grid": {"optimizer.learning_rate": settings.rates},
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
        "report": {"metric": "online_loss", "select": "online_loss", "over": "mean"},
    }


EXPERIMENTS = {"slowly_changing_regression": slowly_changing_regression}

if __name__ == "__main__":
    run_recipe(globals())
