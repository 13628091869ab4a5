"""Several topics for each story of Reuters-21578, beside one logistic regression for each topic.

python recipes/several_labels.py --dataset json-data

It needs the extras `pretrained` and `sklearn`. docs/classifier.md says where the data is.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "heads.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int


PRESETS = {"medium": Settings(dataset="json-data", seeds=3)}


def several_labels(settings: Settings, data: Any) -> dict[str, Any]:
    def variant(function: str, **arguments: Any) -> dict[str, Any]:
        return {"function": {"name": f"{FUNCTIONS}:{function}", "folder": data.name, **arguments}}

    return {
        "variants": {
            "Logistic regression for each topic": variant("topics_by_logistic_regression"),
            "Exact head": variant("topics_by_exact_head", expansion=0),
            "Exact head, expansion 4096": variant("topics_by_exact_head", expansion=4096),
        }
    }


EXPERIMENTS = {"several_labels": several_labels}

if __name__ == "__main__":
    run_recipe(globals())
