"""The files of a run folder. docs/formats.md describes them."""

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_plastic import formats
from keras_plastic._base import file_io

ERROR_FILE = "error.txt"
JOB_FILE = "slurm_job.txt"
_BOOKKEEPING = (
    "config.json",
    "status.json",
    "metrics.jsonl",
    "lock",
    "log.txt",
    ERROR_FILE,
    JOB_FILE,
)
_LOCK_SECONDS = 1.0  # outlasts another process's look at whether the run is alive


class FolderInUseError(RuntimeError):
    """Another process is running in the folder."""


class RunFolder:
    """The files of one run. `experiment` is stored in its config if a run starts there."""

    def __init__(self, path: str | os.PathLike[str], experiment: Any = None) -> None:
        self.path = Path(path).expanduser()
        self._experiment = experiment
        self.config_file = self.path / "config.json"
        self.status_file = self.path / "status.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.model_file = self.path / "model.keras"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self._lock_file = self.path / "lock"

    def __fspath__(self) -> str:
        return str(self.path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. The system frees it when the process dies, however it dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._lock_file).acquire(timeout=_LOCK_SECONDS)
        except filelock.Timeout:
            raise FolderInUseError(f"Another process is already running in {self.path}.") from None
        except OSError as error:
            raise OSError(f"Cannot write to the folder {self.path}: {error.strerror}") from None
        with lock:
            yield

    def in_use(self) -> bool:
        """Return whether a process holds the lock."""
        if not self._lock_file.exists():
            return False
        try:
            with filelock.FileLock(self._lock_file).acquire(timeout=0.05):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # someone else's folder, or a read-only copy
            return False

    def config(self) -> dict[str, Any] | None:
        """Return the content of config.json; None if no run has started here."""
        return formats.read_json(self.config_file, "run")

    def has_work(self) -> bool:
        """Return whether a run has started here, and did not fail with nothing to keep."""
        if not self.config_file.exists():
            return False
        if self.status().get("state") != "failed":
            return True
        checkpoints = self.checkpoints.glob("step-*.npz")
        has_trained = any(path.stem.strip("step-0") for path in checkpoints)  # one after step 0
        return has_trained or bool(self.rows()) or self._has_files_of_a_function()

    def _has_files_of_a_function(self) -> bool:
        """A user's function may have saved a checkpoint, which other arguments must not resume."""
        if "function" not in (self.config() or {}).get("settings", {}):
            return False
        return any(path.name not in _BOOKKEEPING for path in self.path.iterdir())

    def create(self, config: dict[str, Any]) -> None:
        """Start a run here. Refuse a folder in which that would overwrite someone's files."""
        ours = (
            self.status_file,
            self.metrics_file,
            self.model_file,
            self.checkpoints,
            self.tensorboard,
        )
        taken = [path.name for path in ours if path.exists()]
        if self.config_file.exists():  # a run failed here before it had any work
            for path in self.checkpoints.glob("step-*.npz"):
                path.unlink()
        elif taken:
            raise FileExistsError(
                f"{self.path} has {', '.join(taken)} but no config.json, so it is not a run to "
                "resume. Choose another folder."
            )
        formats.write_json(self.config_file, "run", {"experiment": self._experiment} | config)

    def status(self) -> dict[str, Any]:
        """Return the content of status.json; empty if that is missing or damaged."""
        try:
            status: dict[str, Any] = json.loads(self.status_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}
        return status

    def write_status(self, status: dict[str, Any]) -> None:
        """Write it. On a full disk, a failure overwrites the old status, which has the room."""
        text = json.dumps(status, indent=2) + "\n"
        try:
            file_io.write_text(self.status_file, text)
        except OSError:
            if status["state"] != "failed":
                raise
            with self.status_file.open("r+", encoding="utf-8", newline="") as file:
                file.write(text)
                file.truncate()

    def damage(self) -> str:
        """Return what is wrong with a finished run's files, or "". Its model may be deleted."""
        status = self.status()
        if status.get("state") != "done":
            return ""
        rows = self.rows()
        if not rows or rows[-1].get("step") != status.get("steps"):
            return f"{self.metrics_file} is damaged: it ends before the run does."
        if self.model_file.exists() and not zipfile.is_zipfile(self.model_file):
            return f"{self.model_file} is damaged: it is no whole .keras file."
        return ""

    def rows(self) -> list[dict[str, Any]]:
        """Return the evaluations, up to a line that a kill has cut short."""
        rows = []
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            for line in self.metrics_file.read_bytes().splitlines():
                rows.append(json.loads(line))
        return rows

    def write_rows(self, rows: list[dict[str, Any]]) -> None:
        """Replace the evaluations."""
        file_io.write_text(self.metrics_file, "".join(_line(row) for row in rows))

    def append_row(self, row: dict[str, Any]) -> None:
        """Add an evaluation. It is on disk on return, before any checkpoint counts it."""
        path = self.metrics_file
        with file_io.naming_in_errors(path), path.open("a", encoding="utf-8", newline="") as file:
            file.write(_line(row))
            file.flush()
            os.fsync(file.fileno())

    @contextlib.contextmanager
    def charting(self, rows: list[dict[str, Any]]) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield what adds a row for TensorBoard. It starts anew, so that each step shows once."""
        try:
            from tensorboard.summary import Writer
        except ImportError:  # a bare JAX installation; metrics.jsonl has the same figures
            yield lambda _: None
            return

        def add(row: dict[str, Any]) -> None:
            with file_io.naming_in_errors(self.tensorboard):
                for key, value in row.items():
                    if isinstance(value, int | float) and key not in ("step", "task_end"):
                        writer.add_scalar(key, value, step=row["step"])
                writer.flush()

        for old in self.tensorboard.glob("events.out.tfevents.*"):
            old.unlink()
        with contextlib.closing(Writer(str(self.tensorboard))) as writer:
            for row in rows:
                add(row)
            yield add


def _line(row: dict[str, Any]) -> str:
    return json.dumps(row) + "\n"
