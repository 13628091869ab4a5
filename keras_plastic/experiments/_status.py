"""What has become of each run in a folder."""

import collections
import dataclasses
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.experiments._job import ERROR_FILE
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.experiments._slurm import jobs_in_queue
from keras_plastic.training.internal import RunFolder

STATES = ("done", "running", "queued", "stopped", "diverged", "failed", "damaged", "missing")
_LEAST_FREE_BYTES = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunStatus:
    """One run of a sweep.

    Attributes:
        label: The name of its variant.
        settings: Its point on the grid.
        seed: Its seed.
        folder: Its run folder.
        state: "done", "running", "queued" (in SLURM), "stopped" (begun, and can resume),
            "diverged", "failed", "damaged" (done, but a file is cut) or "missing" (not begun).
        step: The training steps done.
        steps: The training steps in all; 0 before it begins.
        message: Why it diverged or failed, what is damaged, or how its environment changed.
    """

    label: str
    settings: dict[str, Any]
    seed: int
    folder: Path
    state: str
    step: int
    steps: int
    message: str


def status(folder: str | os.PathLike[str]) -> list[RunStatus]:
    """List the runs in a folder, with what has become of each.

    Args:
        folder: A sweep folder, a run folder, or a folder with run folders below it.
    """
    out = Path(folder).expanduser()
    manifest = Manifest.read(out)
    return statuses(out, manifest.runs if manifest else _found_runs(out))


def statuses(out: Path, runs: list[PlannedRun]) -> list[RunStatus]:
    found = [status_of(out, run) for run in runs]
    waiting = [run.folder for run in found if run.state not in ("done", "diverged", "running")]
    queued = jobs_in_queue(waiting)
    return [dataclasses.replace(r, state="queued") if r.folder in queued else r for r in found]


def status_of(out: Path, run: PlannedRun) -> RunStatus:
    folder = RunFolder(out / run.folder)
    alive = folder.in_use()  # first, so that a run that ends in between is seen as done
    stored, error = folder.status(), folder.path / ERROR_FILE
    state, message = stored.get("state"), stored.get("message", "")
    if damage := folder.damage():
        state, message = "damaged", f"{damage} Run it again."
    if state != "done" and alive:
        state, message = "running", ""
    elif state not in ("done", "diverged") and error.exists():
        state, message = "failed", error.read_text(encoding="utf-8").strip()
    elif state in (None, "running"):
        state = "stopped" if folder.config_file.exists() else "missing"
    if state == "stopped" and shutil.disk_usage(folder.path).free < _LEAST_FREE_BYTES:
        message = "Its disk is full."
    if not message and (changes := stored.get("environment_changes")):
        message = f"Resumed in another environment, so not bit-identical: {'; '.join(changes)}"
    return RunStatus(
        label=run.label,
        settings=run.settings,
        seed=run.seed,
        folder=folder.path,
        state=state,
        step=stored.get("step", 0),
        steps=stored.get("steps", 0),
        message=message,
    )


def summary(runs: list[RunStatus]) -> str:
    counts = collections.Counter(run.state for run in runs)
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def _found_runs(out: Path) -> list[PlannedRun]:
    """Runs made one by one. Those that differ only in their seed form a variant."""
    if not out.is_dir():
        raise FileNotFoundError(f"There is no folder {out}.")
    labels: dict[str, str] = {}
    runs: list[PlannedRun] = []
    for file in sorted(out.rglob("config.json")):
        try:
            config = RunFolder(file.parent).config()
        except FileExistsError:  # some other program's config.json
            continue
        assert config
        folder, settings = file.parent.relative_to(out).as_posix(), config["settings"]
        if experiment := config.get("experiment"):  # a stream may draw its examples by the seed
            settings["data"] = experiment["data"]
        key, seed = json.dumps(_without_seeds(settings)), settings["seed"]
        if key not in labels:
            name = re.sub(rf"(^|[-_/ .])((seed|s)[-_=]?)?0*{seed}$", "", folder)
            name = out.resolve().name if name in ("", ".") else name
            labels[key] = folder if name in labels.values() else name
        seeds = [run.seed for run in runs if run.label == labels[key]]
        if seed in seeds:
            raise ValueError(
                f"{file.parent} has the same settings and seed ({seed}) as another run in {out}. "
                "Give each repetition its own `seed` in `kp.train`."
            )
        runs.append(PlannedRun(labels[key], {}, seed, folder, {}))
    if not runs:
        raise FileNotFoundError(f"{out} holds no sweep and no run.")
    return runs


def _without_seeds(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_seeds(v) for k, v in value.items() if k not in ("seed", "class_order")}
    return [_without_seeds(item) for item in value] if isinstance(value, list) else value
