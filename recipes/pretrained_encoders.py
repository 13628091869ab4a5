"""The exact head on pretrained encoders, beside other heads on the same embeddings.

python recipes/pretrained_encoders.py --preset intents --dataset data_full.json   # CLINC150
python recipes/pretrained_encoders.py --preset photos --dataset cifar100

It needs the extras `pretrained` and `sklearn`. The embeddings are kept in the sweep's folder.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions" / "encoders.py"
FLAGS = {"--per-class": {"type": int, "nargs": 3, "help": "photos to train, validate and test on"}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str
    seeds: int = 3
    encoder: str
    per_class: list[int] | None = None  # images to train, validate and test on; text has none


PRESETS = {
    "intents": Settings(
        dataset="data_full.json",
        encoder="sentence-transformers/all-MiniLM-L6-v2",
    ),
    "photos": Settings(
        dataset="cifar100",
        encoder="facebook/dinov2-small",
        per_class=[50, 5, 20],
    ),
}


def pretrained_encoders(settings: Settings, data: Any) -> dict[str, Any]:
    source = {
        "dataset": data.name if settings.per_class else data.file(),
        "encoder": settings.encoder,
        "per_class": settings.per_class,
    }

    def variant(function: str, **arguments: Any) -> dict[str, Any]:
        return {"function": {"name": f"{FUNCTIONS}:{function}", "source": source, **arguments}}

    return {
        "variants": {
            "Nearest class mean": variant("nearest_class_mean"),
            "Logistic regression, on all at once": variant("logistic_regression"),
            "Exact head": variant("exact_head", expansion=0),
            "Exact head, expansion 4096": variant("exact_head", expansion=4096),
        },
    }


EXPERIMENTS = {"pretrained_encoders": pretrained_encoders}

if __name__ == "__main__":
    run_recipe(globals())
