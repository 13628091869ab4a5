"""The online learners on real streams, beside River's models and beside their own parts.

python recipes/real_streams.py                              # on streams that come with River
python recipes/real_streams.py --experiment river_streams   # River's models on the same
python recipes/real_streams.py --preset medium --dataset FOLDER   # see docs/results.md

It needs the extra `river`. An error is the percentage of wrong classes, or the mean absolute error.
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
NETWORKS = ["stable Fourier", "ReLU", "ReLU, L2 init"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    dataset: str  # the folder with the files of the streams that River lacks
    seeds: int
    streams: list[str]
    tasks: int  # of the long stream, with 10,000 rows each


PRESETS = {
    "quick": Settings(dataset=".", seeds=2, streams=["segments", "approval", "chicks"], tasks=30),
    "medium": Settings(
        dataset=".", seeds=5, streams=[*FOR_CHOOSING, *HELD_OUT, *FURTHER], tasks=1000
    ),
}


def real_streams(settings: Settings, data: Any) -> dict[str, Any]:
    return _on_each_stream("stream_learners.py:defaults", settings, data)


def river_streams(settings: Settings, data: Any) -> dict[str, Any]:
    return _on_each_stream("stream_rivals.py:rivals", settings, data)


def stream_parts(settings: Settings, data: Any) -> dict[str, Any]:
    return _on_each_stream("stream_learners.py:parts", settings, data)


def _on_each_stream(function: str, settings: Settings, data: Any) -> dict[str, Any]:
    return {
        "function": {"name": str(FUNCTIONS / function), "folder": data.name},
        "variants": {stream: {"function": {"source": stream}} for stream in settings.streams},
        "threads": 1,
    }


def long_stream(settings: Settings, data: Any) -> dict[str, Any]:
    networks = {f"Only the network: {name}": name for name in NETWORKS}
    return {
        "function": {
            "name": f"{FUNCTIONS}/stream_learners.py:long_stream",
            "tasks": settings.tasks,
        },
        "variants": {
            label: {"function": {"network": network}}
            for label, network in {"The default": None, **networks}.items()
        },
        "threads": 1,
        "report": {"metric": "error", "minimize": True, "step_label": "Rows"},
    }


def forecasts(settings: Settings, data: Any) -> dict[str, Any]:
    """It needs ETTh2.csv in the folder."""
    return {
        "function": {"name": f"{FUNCTIONS}/stream_learners.py:forecast", "folder": data.name},
        "variants": {
            f"{form}, {horizon} ahead": {"function": {"form": form, "horizon": horizon}}
            for form in ("levels", "changes")
            for horizon in (1, 24)
        },
        "threads": 1,
    }


EXPERIMENTS = {
    "real_streams": real_streams,
    "river_streams": river_streams,
    "stream_parts": stream_parts,
    "long_stream": long_stream,
    "forecasts": forecasts,
}

if __name__ == "__main__":
    run_recipe(globals())
