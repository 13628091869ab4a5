"""The files of a search folder. docs/formats.md describes them."""

import json
import math
from pathlib import Path
from typing import Any

from keras_plastic import formats
from keras_plastic._base.text import changed_run_error, differences

# The names of a trial's two hyperparameters, and of the metric that breaks ties.
ARCHITECTURE = "architecture"
SHARE = "share"
LOSS = "val_loss"

ENDED = ("COMPLETED", "FAILED")
"""The statuses of a trial that is not run again."""


def write_oracle(folder: Path, state: dict[str, Any]) -> None:
    formats.write_json(folder / "oracle.json", "search", state)


def read_oracle(folder: Path) -> dict[str, Any] | None:
    """Returns the oracle's stored state, or None if no search has started there."""
    return formats.read_json(folder / "oracle.json", "search")


def check_input_shape(folder: Path, shape: tuple[int, int, int]) -> None:
    """Refuses a hypermodel's shape that is not the oracle's, for which alone its budget holds."""
    try:
        state = read_oracle(folder)
    except FileExistsError:  # the file is that of one of Keras Tuner's oracles, which has no shape
        return
    if state is None:
        return
    oracle_shape = tuple(state["settings"]["input_shape"])
    if oracle_shape != shape:
        raise ValueError(
            f"The oracle has input_shape={oracle_shape}, but the hypermodel has "
            f"input_shape={shape}."
        )


def record_reward(folder: Path, settings: dict[str, Any]) -> None:
    """Stores the settings of the data and the reward, which an oracle cannot see.

    Once a trial has been scored under the stored ones, others are refused.
    """
    path = folder / "reward.json"
    stored = formats.read_json(path, "reward")
    if stored and any(folder.glob("trial_*/checkpoint*")):
        require_same(folder, stored["settings"], settings)
    else:
        formats.write_json(path, "reward", {"settings": settings})


def require_same(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    """Refuses to carry on a search with other settings, and lists what has changed."""
    changes = differences(stored, settings, shared_keys_only=True)
    if changes:
        raise changed_run_error(folder, changes)


def read_trials(folder: Path) -> list[dict[str, Any]]:
    """Returns the stored state of each trial, in the order in which they were created."""
    trials = []
    for path in folder.glob("trial_*/trial.json"):
        try:
            trials.append(json.loads(path.read_bytes()))
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
    trials.sort(key=lambda trial: int(trial["trial_id"]))
    for number, trial in enumerate(trials):
        if int(trial["trial_id"]) != number:
            raise ValueError(f"{folder} is damaged: trial {number} is missing.")
    return trials


def loss_of(trial: dict[str, Any]) -> float:
    """Returns the validation loss in a trial's stored state; infinite if it has none."""
    observations = trial["metrics"]["metrics"].get(LOSS, {}).get("observations")
    return float(observations[-1]["value"][0]) if observations else math.inf


def mend_tuner_files(folder: Path) -> None:
    """Restores a tuner's state file, which is always "{}", if a kill has left it empty.

    Keras Tuner writes that file in place, and could not start again from an empty one.
    """
    for path in folder.glob("*.json"):
        if path.stat().st_size == 0 and not path.name.startswith("."):
            path.write_text("{}")
