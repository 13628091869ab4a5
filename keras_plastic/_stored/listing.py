"""The runs that a sweep's sweep.json lists, and the sweeps that a board's board.json lists."""

import dataclasses
import json
from pathlib import Path, PurePosixPath
from typing import Any

from keras_plastic import formats


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """One run of a sweep.

    Attributes:
        label: The name of its variant.
        settings: Its point on the grid.
        folder: Relative to the sweep's folder.
        config: The run's whole configuration.
    """

    label: str
    settings: dict[str, Any]
    seed: int
    folder: str
    config: dict[str, Any]

    @property
    def title(self) -> str:
        parts = [self.label, settings_text(self.settings), f"seed {self.seed}"]
        return ", ".join(part for part in parts if part)


def settings_text(settings: dict[str, Any]) -> str:
    """Returns "key=value, ...", with each key cut to its last part where that is unambiguous."""
    last_parts = [key.rpartition(".")[2] for key in settings]
    texts = []
    for last, (key, value) in zip(last_parts, settings.items(), strict=True):
        unambiguous = last_parts.count(last) == 1 and last != "name"
        texts.append(f"{last if unambiguous else key}={_value_text(value)}")
    return ", ".join(texts)


def _value_text(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        return f"{value['name']}({settings_text({k: v for k, v in value.items() if k != 'name'})})"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_sweep(out: Path) -> dict[str, Any] | None:
    """Returns the content of sweep.json, with each of its "runs" as a `PlannedRun`."""
    content = formats.read_json(out / "sweep.json", "sweep")
    if content is None:
        return None
    runs = [PlannedRun(**run) for run in content["runs"]]
    for run in runs:
        if PurePosixPath(run.folder).is_absolute() or ".." in PurePosixPath(run.folder).parts:
            raise ValueError(f"{out / 'sweep.json'} names a run outside it: {run.folder}")
    return content | {"runs": runs}


def read_board(out: Path) -> dict[str, Any] | None:
    """Returns the content of board.json."""
    content = formats.read_json(out / "board.json", "board")
    for name in content["tests"] if content else []:
        check_test_name(name)
    return content


def check_test_name(name: str) -> None:
    if name == "report" or not name.replace("-", "").replace("_", "").isalnum():
        raise ValueError(
            "A test's name is its folder, so it may have only letters, digits, - and _, and "
            f"cannot be 'report'. Received: {name!r}"
        )
