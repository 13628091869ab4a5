"""How often is the verdict of `kp.diagnose` right, and does the remedy that it ranks first help?

KERAS_BACKEND=jax python recipes/diagnose_verdicts.py --preset mlp
python recipes/diagnose_verdicts.py --preset resnet
KERAS_BACKEND=jax python recipes/diagnose_verdicts.py --preset transformer --dataset data_full.json
python recipes/diagnose_verdicts.py --preset resnet --experiment weight_cap   # when the cap helps

Each model gets a history, and is then diagnosed on 4,000 new examples. The truth comes from really
retraining it on 4,000 others, and comparing its validation accuracy with that of fresh models. With
--remedies, each remedy is also followed by such a retraining. The test split is never looked at.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "verdicts.py"
FLAGS = {
    "--remedies": {"action": "store_true", "help": "measure those too"},
    "--histories": {"nargs": "+", "help": "only these"},
}
FOLDER_SETTINGS = ["remedies"]


def worn(history: str, *, tasks: int, rate: float, kind: str = "") -> dict[str, Any]:
    """Returns, by its label, a history of that many tasks for that kind of model."""
    label = f"{tasks} {history} at {rate:g}"
    if kind:
        label += f", {kind}"
    return {label: {"history": history, "kind": kind, "options": {"tasks": tasks, "rate": rate}}}


ORDINARY = {"untrained": {"history": "untrained"}, "one ordinary training": {"history": "ordinary"}}
HISTORIES: dict[str, dict[str, Any]] = {
    "mlp": {
        **ORDINARY,
        "spent schedule": {"history": "spent schedule"},
        "frozen first layer": {"history": "frozen first layer"},
        "stale batch norm": {"history": "ordinary", "kind": "batch norm", "options": {"scale": 4}},
        **worn("class orders", tasks=40, rate=1e-3),
        **worn("class orders", tasks=40, rate=1e-2),
        **worn("random labellings", tasks=30, rate=1e-3),
        **worn("random labellings", tasks=30, rate=3e-3),
        **worn("random labellings", tasks=30, rate=1e-3, kind="crelu"),
        **worn("random labellings", tasks=30, rate=1e-3, kind="fourier"),
    },
    "resnet": {
        **ORDINARY,
        **worn("class orders", tasks=10, rate=1e-3),
        **worn("class orders", tasks=10, rate=1e-2),
        **worn("class orders", tasks=10, rate=1e-1),
        **worn("random labellings", tasks=4, rate=3e-2),
        **worn("class orders", tasks=20, rate=1e-2, kind="no normalization"),
    },
    "transformer": {
        **ORDINARY,
        **worn("class orders", tasks=20, rate=1e-3),
        **worn("class orders", tasks=20, rate=3e-3),
        **worn("class orders", tasks=20, rate=1e-2),
        **worn("random labellings", tasks=10, rate=1e-3),
        **worn("random labellings", tasks=10, rate=3e-3),
    },
}
HEALTHY = {"history": "true labels", "options": {"epochs": 8, "rate": 1e-2}}  # its weights grow


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int | list[int] = 4
    fresh_models: int = 4  # whose mean accuracy a model is compared with
    family: str  # of the model
    histories: list[str] | None = None  # those of the family's that run; by default all
    remedies: bool = False  # measure those too


PRESETS = {
    "mlp": Settings(dataset="fashion_mnist", family="mlp"),
    "resnet": Settings(dataset="cifar10", seeds=3, fresh_models=3, family="resnet"),
    "transformer": Settings(dataset="data_full.json", family="transformer"),
}


def sweep_of(
    settings: Settings, data: Any, histories: dict[str, Any], function: dict[str, Any]
) -> dict[str, Any]:
    for label in settings.histories or []:
        if label not in histories:
            raise ValueError(f"There is no history {label!r}. There are: {'; '.join(histories)}.")
    function = {**function, "family": settings.family}
    variants = {label: {"function": histories[label]} for label in settings.histories or histories}
    if settings.family == "transformer":
        return {"function": {**function, "intents": data.file()}, "variants": variants}
    return {"data": data.name, "function": function, "variants": variants}


def diagnose_verdicts(settings: Settings, data: Any) -> dict[str, Any]:
    function = {
        "name": f"{FUNCTIONS}:verdict",
        "fresh_seeds": list(range(settings.fresh_models)),
        "remedies": settings.remedies,
    }
    return sweep_of(settings, data, HISTORIES[settings.family], function)


def weight_cap(settings: Settings, data: Any) -> dict[str, Any]:
    histories = {"healthy": HEALTHY}
    for label, history in HISTORIES[settings.family].items():
        if "tasks" in history.get("options", {}):
            histories[label] = history
    return sweep_of(settings, data, histories, {"name": f"{FUNCTIONS}:capped"})


EXPERIMENTS = {"diagnose_verdicts": diagnose_verdicts, "weight_cap": weight_cap}

if __name__ == "__main__":
    run_recipe(globals())
