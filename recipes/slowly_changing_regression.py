"""Five hidden units track a teacher of 100 as its inputs slowly change, as in Dohare et al.

python recipes/slowly_changing_regression.py --preset medium
"""

from typing import Any

from keras_plastic_launcher import run_recipe

SIZES = {  # quick, medium, paper
    "data": (None, None, None),  # the stream makes its own
    "tasks": (20, 100, 300),
    "rates": (None, [1e-2, 3e-3, 1e-3], [1e-2, 3e-3, 1e-3]),
    "extend": (None, 1, 2),
    "seeds": (2, 3, 10),
    "tuning_seeds": (None, [100], [100]),
}


def slowly_changing_regression(data: Any, size: Any) -> dict[str, Any]:
    resets = {"name": "continual_backprop", "replacement_rate": 1e-4, "maturity": 100}
    return {
        "seeds": size.seeds,
        "tuning_seeds": size.tuning_seeds,
        "extend": size.extend,
        "stream": {"name": "slowly_changing_regression", "tasks": size.tasks},
        "model": {"name": "mlp", "width": 5, "depth": 1},
        "optimizer": {"name": "sgd", "learning_rate": 1e-2},
        "grid": {"optimizer.learning_rate": size.rates},
        "variants": {
            "ReLU": {},
            "Linear": {"model": {"depth": 0}},
            "Continual backprop": {"methods": [resets]},
            "Stable Fourier": {"model": {"activation": "stable_fourier", "width": 10}},  # 5 units
        },
        "report": {"metric": "online_loss", "select": "online_loss", "over": "mean"},
    }


if __name__ == "__main__":
    run_recipe(globals())
