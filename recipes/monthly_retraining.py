"""An intent model, retrained every month on drifting queries. Does the advice that it gets help?

KERAS_BACKEND=jax python recipes/monthly_retraining.py --dataset data_full.json   # CLINC150

The queries are real, and the drift is staged: 40 of the 150 intents are in use at a time, and each
month the 10 oldest give way to new ones. A month brings 25 labelled queries of each intent in use,
and none comes twice. The advice sees the validation queries, and never the test ones.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "retraining.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str = "data_full.json"  # CLINC150's
    seeds: int = 3
    months: int = 12


PRESETS = {
    "medium": Settings(),
}


def monthly_retraining(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "function": {
            "name": f"{FUNCTIONS}:year",
            "intents": data.file(),
            "months": settings.months,
        },
        "variants": {
            "Carry on": {"function": {"policy": "carry on"}},
            "Start afresh": {"function": {"policy": "afresh"}},
            "Follow the advice": {"function": {"policy": "advice"}},
        },
        "report": {
            "metric": "later_months_accuracy",
            "baseline": "Follow the advice",
            "step_label": "Month",
        },
    }


EXPERIMENTS = {"monthly_retraining": monthly_retraining}

if __name__ == "__main__":
    run_recipe(globals())
