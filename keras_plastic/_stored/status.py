"""What has become of each run in a folder."""

import collections
import dataclasses
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from keras_plastic import formats
from keras_plastic._base.tables import ReportColumn, ReportTable
from keras_plastic._stored.listing import PlannedRun, read_board, read_sweep, settings_text
from keras_plastic._stored.run_folder import ERROR_FILE, JOB_FILE, RunFolder

STATES = ("done", "running", "queued", "stopped", "diverged", "failed", "damaged", "missing")
ENDED = ("done", "diverged")
"""The states of a run that is not run again."""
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
        steps: The training steps in all; 0 before it begins, and for a function until it ends.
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
        folder: A sweep folder, a board's, a run folder, or a folder with run folders below it.
    """
    out = Path(folder).expanduser()
    board = read_board(out)
    if board:
        begun = [out / name for name in board["tests"] if read_sweep(out / name)]
        return [run for test in begun for run in status(test)]
    return open_runs(out).runs


class Record(NamedTuple):
    """What a run has stored: its config.json if it has begun, its metrics, and its status.json."""

    config: dict[str, Any] | None
    rows: list[dict[str, Any]]
    status: dict[str, Any]

    @property
    def final(self) -> dict[str, Any]:
        """What a user's function returned."""
        if not (self.rows and self.rows[-1].get("final")):
            return {}
        return {key: value for key, value in self.rows[-1].items() if key not in ("step", "final")}


def read_record(run: RunStatus) -> Record:
    folder = RunFolder(run.folder)
    return Record(folder.config(), folder.rows(), folder.status())


class StoredRuns(NamedTuple):
    """The runs in a folder, and how to read each."""

    runs: list[RunStatus]
    read: Callable[[RunStatus], Record] = read_record


def open_runs(out: Path) -> StoredRuns:
    sweep = read_sweep(out)
    if sweep:
        return StoredRuns(statuses(out, sweep["runs"]))
    study = formats.read_study(out)
    if not study:
        return StoredRuns(statuses(out, _separate_runs(out)))
    runs = [
        RunStatus(
            label=label,
            settings={},
            seed=seed,
            folder=out,
            state="done",
            step=len(rows),
            steps=len(rows),
            message="",
        )
        for (label, seed), rows in study.items()
    ]
    return StoredRuns(runs, read=lambda run: Record(None, study[run.label, run.seed], {}))


def statuses(out: Path, runs: list[PlannedRun]) -> list[RunStatus]:
    """Returns the status of each run, from its folder and from SLURM's queue."""
    on_disk = [status_of(out, run) for run in runs]
    queued = _jobs_in_queue([run.folder for run in on_disk if run.state not in (*ENDED, "running")])
    return [dataclasses.replace(r, state="queued") if r.folder in queued else r for r in on_disk]


def _jobs_in_queue(folders: list[Path]) -> set[Path]:
    """Returns the run folders whose job SLURM still has, waiting or starting."""
    ids = {f: (f / JOB_FILE).read_text().strip() for f in folders if (f / JOB_FILE).exists()}
    if not ids or not shutil.which("squeue"):
        return set()
    command = ["squeue", "--noheader", "--array", "--format=%i"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    if listing.returncode:
        raise OSError(f"Cannot ask SLURM which jobs are queued: {listing.stderr.strip()}")
    queue = set(listing.stdout.split())
    return {folder for folder, job in ids.items() if job in queue}


def status_of(out: Path, run: PlannedRun) -> RunStatus:
    folder = RunFolder(out / run.folder)
    alive = folder.in_use()  # first, so that a run that ends in between is seen as done
    stored = folder.status()
    state = stored.get("state")
    message = stored.get("message", "")
    error = folder.path / ERROR_FILE
    damage = folder.damage()
    if damage:
        state, message = "damaged", f"{damage} Run it again."
    if state != "done" and alive:
        state, message = "running", ""
    elif state not in ENDED and error.exists():
        state, message = "failed", error.read_text(encoding="utf-8").strip()
    elif state in (None, "running"):
        state = "stopped" if folder.config_file.exists() else "missing"
    if state == "stopped" and shutil.disk_usage(folder.path).free < _LEAST_FREE_BYTES:
        message = "Its disk is full."
    changes = stored.get("environment_changes")
    if changes and not message:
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


def runs_table(runs: list[RunStatus], caption: str) -> ReportTable:
    columns = [
        ReportColumn("Method", [run.label for run in runs], numeric=False),
        ReportColumn("Settings", [settings_text(run.settings) for run in runs], numeric=False),
        ReportColumn("Seed", [str(run.seed) for run in runs]),
        ReportColumn("State", [run.state for run in runs], numeric=False),
        ReportColumn("Step", [_step_cell(run) for run in runs]),
        ReportColumn("Note", [" ".join(run.message.split()) for run in runs], numeric=False),
    ]
    return ReportTable.of(columns, caption)


def _step_cell(run: RunStatus) -> str:
    if run.steps:
        return f"{run.step}/{run.steps}"
    return str(run.step) if run.step else ""


def _separate_runs(out: Path) -> list[PlannedRun]:
    """Returns the runs that were made one by one. Those that differ only in seed are a variant."""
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
        folder = file.parent.relative_to(out).as_posix()
        settings = config["settings"]
        if config.get("experiment"):  # a stream may draw its examples by the seed
            settings["data"] = config["experiment"].get("data")
        seed = settings["seed"]
        key = json.dumps(_without_seeds(settings))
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
        runs.append(PlannedRun(labels[key], settings={}, seed=seed, folder=folder, config={}))
    if not runs:
        raise FileNotFoundError(f"{out} holds no sweep and no run.")
    return runs


def _without_seeds(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_seeds(v) for k, v in value.items() if k not in ("seed", "class_order")}
    return [_without_seeds(item) for item in value] if isinstance(value, list) else value
