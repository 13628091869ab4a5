"""The files of a search folder. docs/formats.md describes them."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from keras_plastic import formats
from keras_plastic._base.text import changed_run, differences

ARCHITECTURE, SHARE = "architecture", "share"
LOSS = "val_loss"
ENDED = ("COMPLETED", "FAILED")


def write_oracle(folder: Path, state: dict[str, Any]) -> None:
    formats.write_json(folder / "oracle.json", "search", state)


def read_oracle(folder: Path) -> dict[str, Any] | None:
    """None if no search has started there."""
    return formats.read_json(folder / "oracle.json", "search")


def check_input_shape(folder: Path, shape: tuple[int, int, int]) -> None:
    """The oracle's budget holds only for its own shape. Keras Tuner's other oracles have none."""
    with contextlib.suppress(FileExistsError):
        state = read_oracle(folder)
        if state and (own := tuple(state["settings"]["input_shape"])) != shape:
            raise ValueError(
                f"The oracle has input_shape={own}, but the hypermodel has input_shape={shape}."
            )


def claim(folder: Path, settings: dict[str, Any]) -> None:
    """Record the data and the reward, which an oracle cannot see, or check them."""
    stored = formats.read_json(path := folder / "reward.json", "reward")
    if stored and any(folder.glob("trial_*/checkpoint*")):
        require_same(folder, stored["settings"], settings)
    else:
        formats.write_json(path, "reward", {"settings": settings})


def require_same(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    if changes := differences(stored, settings, shared_keys_only=True):
        raise changed_run(folder, changes)


def read_trials(folder: Path) -> list[dict[str, Any]]:
    """In the order in which they were created."""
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
    """From a trial's state, the validation loss that breaks ties. Infinite if it has none."""
    observations = trial["metrics"]["metrics"].get(LOSS, {}).get("observations")
    return float(observations[-1]["value"][0]) if observations else math.inf


def mend_tuner_files(folder: Path) -> None:
    """A tuner writes its state, "{}", in place. Killed just then, it could not start again."""
    for path in folder.glob("*.json"):
        if not path.stat().st_size and not path.name.startswith("."):
            path.write_text("{}")
