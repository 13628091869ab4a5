"""The default head beside tuned ridge, LDA and logistic regression, on tables and embeddings.

python recipes/classifier_heads.py                                    # the bundled data
python recipes/classifier_heads.py --preset medium --dataset FOLDER   # see docs/classifier.md

It needs the extra `sklearn`, and for `medium` also `pretrained`.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "heads.py"
FLAGS = {"--sets": {"nargs": "+", "help": "only these data sets"}}
CONDITIONS = "plain", "few", "unequal", "shifted", "repeats", "weights"
BUNDLED = ["iris", "wine", "breast_cancer", "digits"]
TABLES = ["elec", "weather", "outdoorStream", "phishing", "LUdata", "chessweka", "bike_seasons"]
WIDE = ["fashion_pixels", "clinc_words", "clinc_minilm", "reuters_minilm", "cifar100_dinov2"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str  # the folder with the files of the sets that are not bundled
    seeds: int
    sets: list[str]


PRESETS = {
    "quick": Settings(dataset=".", seeds=2, sets=BUNDLED),
    "medium": Settings(dataset=".", seeds=3, sets=[*BUNDLED, *TABLES, *WIDE, "cifar10_prior"]),
}


def classifier_heads(settings: Settings, data: Any) -> dict[str, Any]:
    function = {"name": f"{FUNCTIONS}:against_rivals", "folder": data.name}
    return {
        "variants": {
            f"{name}, {condition}": {
                "function": function | {"source": name, "condition": condition}
            }
            for name in settings.sets
            for condition in CONDITIONS
        }
    }


EXPERIMENTS = {"classifier_heads": classifier_heads}

if __name__ == "__main__":
    run_recipe(globals())
