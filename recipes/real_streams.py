"""The online learners on real streams, beside River's models and beside their own parts.

python recipes/real_streams.py                                    # streams that come with River
python recipes/real_streams.py --preset medium --dataset FOLDER   # see docs/results.md

It needs the extra `river`. The metric is the percentage of wrong classes, or the absolute error.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_plastic_launcher import run_recipe

FUNCTIONS = Path(__file__).absolute().parent / "functions"
FLAGS = {"--streams": {"nargs": "+", "help": "only these"}}
FOR_CHOOSING = ["electricity", "outdoor", "bikes"]
HELD_OUT = ["weather", "luxembourg", "chess"]
FURTHER = ["phishing", "segments", "shuttle", "bananas", "approval", "chicks"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str  # the folder with the files of the streams that River lacks
    seeds: int
    streams: list[str]


PRESETS = {
    "quick": Settings(dataset=".", seeds=2, streams=["segments", "approval", "chicks"]),
    "medium": Settings(dataset=".", seeds=5, streams=[*FOR_CHOOSING, *HELD_OUT, *FURTHER]),
}


def river_streams(settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "function": {"name": f"{FUNCTIONS / 'stream_rivals.py'}:rivals", "folder": data.name},
        "variants": {stream: {"function": {"source": stream}} for stream in settings.streams},
        "threads": 1,
    }


EXPERIMENTS = {"river_streams": river_streams}

if __name__ == "__main__":
    run_recipe(globals())
