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

_LOCK_SECONDS = 1.0  # outlasts another process's look at whether the run is alive


class FolderInUseError(RuntimeError):
    """Another process is running in the folder."""


class RunFolder:
    """A path, and the `experiment` to store in its config if a run starts there."""

    def __init__(self, path: str | os.PathLike[str], experiment: Any = None) -> None:
        self.path, self._experiment = Path(path).expanduser(), experiment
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
        """The system frees the lock when its process dies, however it dies."""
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
        """None if no run has started here."""
        return formats.read_json(self.config_file, "run")

    def has_work(self) -> bool:
        """False too for a run that failed before it had anything to keep. That may start anew."""
        later = [path for path in self.checkpoints.glob("step-*.npz") if path.stem.strip("step-0")]
        false_start = self.status().get("state") == "failed" and not (later or self.rows())
        return self.config_file.exists() and not false_start

    def create(self, config: dict[str, Any]) -> None:
        ours = (
            self.status_file,
            self.metrics_file,
            self.model_file,
            self.checkpoints,
            self.tensorboard,
        )
        if self.config_file.exists():  # a false start
            for path in self.checkpoints.glob("step-*.npz"):
                path.unlink()
        elif taken := [path.name for path in ours if path.exists()]:
            raise FileExistsError(
                f"{self.path} has {', '.join(taken)} but no config.json, so it is not a run to "
                "resume. Choose another folder."
            )
        formats.write_json(self.config_file, "run", {"experiment": self._experiment} | config)

    def status(self) -> dict[str, Any]:
        try:
            status: dict[str, Any] = json.loads(self.status_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}
        return status

    def write_status(self, status: dict[str, Any]) -> None:
        """On a full disk, a failure is written over the old status, which has the room."""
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
        """What is wrong with the files of a run that is done. A model may have been deleted."""
        if (status := self.status()).get("state") != "done":
            return ""
        if [row.get("step") for row in self.rows()[-1:]] != [status.get("steps")]:
            return f"{self.metrics_file} is damaged: it ends before the run does."
        if self.model_file.exists() and not zipfile.is_zipfile(self.model_file):
            return f"{self.model_file} is damaged: it is no whole .keras file."
        return ""

    def rows(self) -> list[dict[str, Any]]:
        """The metrics, up to a line that a kill has cut short."""
        rows = []
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            for line in self.metrics_file.read_bytes().splitlines():
                rows.append(json.loads(line))
        return rows

    def write_rows(self, rows: list[dict[str, Any]]) -> None:
        file_io.write_text(self.metrics_file, "".join(map(_line, rows)))

    def append_row(self, row: dict[str, Any]) -> None:
        """On disk when this returns, so no checkpoint can count a row that is not."""
        path = self.metrics_file
        with file_io.naming(path), path.open("a", encoding="utf-8", newline="") as file:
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
            with file_io.naming(self.tensorboard):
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
