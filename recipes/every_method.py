"""All methods and controls on random labels. Each has as many settings, from its authors."""

import dataclasses
from typing import Any

from keras_plastic_launcher import run_recipe

THREE_RATES = [5e-3, 1e-3, 5e-4]
NINE_RATES = [1e-2, 5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 3e-4, 2e-4, 1e-4]
STRENGTHS = [1e-2, 1e-3, 1e-4]
THRESHOLDS = [0.0, 0.01, 0.1]
NOISES = [1e-1, 1e-2, 1e-3]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int
    paper_splits: bool = False  # split the data as the paper does; see docs/recipes.md
    examples: int
    tasks: int
    epochs: int  # in each task
    batch_size: int
    width: int
    redo_period: int
    tortoise_period: int  # a quarter of a task
    replacement_rates: list[float]  # continual backprop's
    on_a_cpu: bool = False  # where XLA sorts slowly, so Wasserstein goes without it
    rates_with_method: list[float] | None = None  # tried with each value of a method's setting
    rates_alone: list[float] | None = None  # for the rest, so that each gets as many trials
    tuning_seeds: list[int] | None = None  # without any, each grid gives only its middle value
    extend: int = 0  # how often a grid may grow at the edge where its best lies


PRESETS = {
    "quick": Settings(
        dataset="fashion_mnist_small",
        seeds=2,
        examples=1280,
        tasks=5,
        epochs=40,
        batch_size=128,
        width=128,
        redo_period=200,
        tortoise_period=100,
        replacement_rates=STRENGTHS,
        on_a_cpu=True,
    ),
    "medium": Settings(
        dataset="fashion_mnist",
        seeds=3,
        examples=1280,
        tasks=20,
        epochs=40,
        batch_size=128,
        width=128,
        redo_period=200,
        tortoise_period=100,
        replacement_rates=STRENGTHS,
        on_a_cpu=True,
        rates_alone=THREE_RATES,
        tuning_seeds=[100],
    ),
    "paper": Settings(
        dataset="mnist",
        seeds=10,
        examples=25600,
        tasks=100,
        epochs=100,
        batch_size=256,
        width=256,
        redo_period=1000,
        tortoise_period=2500,
        replacement_rates=[1e-4, 1e-5, 1e-6],
        rates_with_method=THREE_RATES,
        rates_alone=NINE_RATES,
        tuning_seeds=[100],
        extend=3,
        paper_splits=True,
    ),
}


def every_method(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "data": data.table(settings.examples),
        "stream": {
            "name": "random_labels",
            "tasks": settings.tasks,
            "epochs_per_task": settings.epochs,
            "batch_size": settings.batch_size,
        },
        "model": {"name": "mlp", "width": settings.width, "depth": 3},
        "optimizer": {"name": "adam", "learning_rate": 1e-3},
        "variants": variants_of(settings),
        "tuning_seeds": settings.tuning_seeds,
        "extend": settings.extend,
    }


def variants_of(settings: Settings) -> dict[str, Any]:
    import keras

    def untuned(**sections: Any) -> dict[str, Any]:
        """Returns a variant that has no setting of its own, and so tunes only the rate."""
        return {**sections, "grid": {"optimizer.learning_rate": settings.rates_alone}}

    def tuned(name: str, key: str, values: list[float], **fixed: Any) -> dict[str, Any]:
        """Returns a variant with one method, whose setting `key` is tuned."""
        return {
            "methods": [{"name": name, **fixed}],
            "grid": grid(settings, f"methods.{key}", values),
        }

    backprop = "continual_backprop", "replacement_rate", settings.replacement_rates
    redo = "redo", "threshold", THRESHOLDS
    if settings.extend:  # only a grid of numbers can be extended
        shrink = tuned("shrink_and_perturb", "perturb", NOISES, shrink=0.9999)
        shrink_per_task = tuned("shrink_and_perturb", "shrink", [0.2, 0.4, 0.8], every="task")
    else:
        shrink = shrink_in_pairs(settings, "step", [(0.9999, noise) for noise in NOISES])
        shrink_per_task = shrink_in_pairs(settings, "task", [(0.2, 0.8), (0.4, 0.1), (0.8, 0.2)])
    upgd: dict[str, Any] = {
        "methods": [{"name": "upgd", "noise": 1e-3, "weight_decay": 1e-3}],
        "optimizer": {"name": "sgd", "learning_rate": 0.1},
        "grid": grid(settings, "optimizer.learning_rate", [0.5, 0.2, 0.05]),
    }
    if settings.rates_with_method:  # its rates are its setting, so the noise is the second one
        upgd["grid"]["methods.noise"] = STRENGTHS
    wasserstein = tuned("wasserstein", "strength", [1e-1, 1e-2, 1e-3])
    if settings.on_a_cpu and keras.backend.backend() == "tensorflow":
        wasserstein["plan"] = "graph"
    normalized = {"activation": "relu", "normalization": "layer"}
    return {
        "ReLU": untuned(model={"activation": "relu"}),
        "Deep Fourier": untuned(model={"activation": "fourier"}),
        "CReLU": untuned(model={"activation": "crelu"}),
        "L2": tuned("l2", "l2", STRENGTHS),
        "L2 init": tuned("l2_init", "strength", STRENGTHS),
        "Spectral": tuned("spectral", "strength", STRENGTHS),
        "ReDo": tuned(*redo, period=settings.redo_period),
        "Shrink and perturb": shrink,
        "Streaming EWC": tuned("streaming_ewc", "strength", [100.0, 1.0, 0.01]),
        "Shrink and perturb, per task": shrink_per_task,
        "Continual backprop": tuned(*backprop),
        "Continual backprop, moments kept": tuned(*backprop, zero_moments=False),
        "ReDo, moments zeroed": tuned(*redo, period=settings.redo_period, zero_moments=True),
        "Layer norm": untuned(model=normalized),
        "Normalize and project": untuned(model=normalized, methods=["normalize_and_project"]),
        "UPGD": upgd,
        "Weight clipping": tuned("weight_clipping", "factor", [1.0, 2.0, 4.0]),
        "Hare and tortoise": tuned(
            "hare_and_tortoise", "momentum", [0.9, 0.99, 0.999], period=settings.tortoise_period
        ),
        "Wasserstein": wasserstein,
        "Optimizer reset": untuned(methods=["reset_optimizer"]),
        "Fresh network": untuned(methods=["fresh_network"]),
    }


def grid(settings: Settings, key: str, values: list[Any]) -> dict[str, Any]:
    """Returns the grid of a method's three values; only the middle one if nothing is tuned."""
    if not settings.tuning_seeds:
        values = [values[1]]
    return {"optimizer.learning_rate": settings.rates_with_method, key: values}


def shrink_in_pairs(
    settings: Settings, every: str, pairs: list[tuple[float, float]]
) -> dict[str, Any]:
    """Returns shrink and perturb, tuned over pairs of its two settings."""
    methods = [
        {"name": "shrink_and_perturb", "every": every, "shrink": shrink, "perturb": perturb}
        for shrink, perturb in pairs
    ]
    return {"grid": grid(settings, "methods", methods)}


EXPERIMENTS = {"every_method": every_method}

if __name__ == "__main__":
    run_recipe(globals())
