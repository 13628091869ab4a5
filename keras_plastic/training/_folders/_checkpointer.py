"""Keeping a run in its folder as it goes, and taking it up again."""

import contextlib
import copy
import json
import time
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from keras_plastic._base import file_io
from keras_plastic._base.text import changed_run, differences
from keras_plastic._base.types import Array
from keras_plastic._engine import Engine
from keras_plastic.training._folders._checkpoints import Checkpoint, newest_usable
from keras_plastic.training._folders._run_folder import RunFolder
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._result import DivergedError

_CHECKPOINT_SECONDS = 120
_STATUS_SECONDS = 2


class WorkerStoppedError(RuntimeError):
    """Ends the other workers when one of them gets a signal."""


class Checkpointer:
    """Where a run stands. This one keeps nothing on disk.

    Attributes:
        step: The steps done.
        history: The evaluations so far.
        finished: Whether an earlier call completed the run.
        unfinished: What `Trainer.finish` returned.
    """

    def __init__(self, started: float) -> None:
        self.step, self.finished = 0, False
        self.history: list[dict[str, Any]] = []
        self.unfinished: dict[int, Array] = {}
        self._started = started

    def seconds(self) -> float:
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        yield

    def record(self, row: dict[str, Any]) -> None:
        self.history.append(row)

    def interrupted(self) -> bool:
        return False

    def must_stop(self) -> bool:
        """Whether any worker was interrupted. All must ask together."""
        return False

    def reached(self, step: int, *, checkpoint: bool, last: bool) -> None:
        """Called between compiled calls, with a finite state. If `last`, `stop` follows."""

    def stop(self) -> None:
        """Let the signals act. If their handlers return, the run goes on."""


class FolderCheckpointer(Checkpointer):
    """Among several workers only the chief touches the folder, and it tells the others."""

    def __init__(
        self,
        started: float,
        folder: RunFolder,
        config: dict[str, Any],
        engine: Engine,
        signals: HeldSignals,
    ) -> None:
        super().__init__(started)
        self._folder, self._config, self._model = folder, config, engine.model
        self._state, self._backend, self._optimizer = engine.state, engine.backend, engine.optimizer
        self._signals = signals
        self._stored_bytes = engine.stored_bytes
        self._saved_at = self._status_at = time.monotonic()
        self._total: float | None = None
        self._notes: list[str] = []

    def seconds(self) -> float:
        return super().seconds() if self._total is None else self._total

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._resume(stack)
            if self.finished:
                yield
                return
            stack.enter_context(self._signals)
            try:
                if self._backend.is_chief:
                    self._start_writing(stack)
                yield
                self._finish()
            except Exception as error:
                with contextlib.suppress(OSError):  # the disk may be the cause
                    self._fail(error)
                raise

    def _resume(self, stack: contextlib.ExitStack) -> None:
        content, found = b"", dict[str, Any]()
        try:
            if self._backend.is_chief:
                content, found = self._read(stack)
        except Exception as error:
            self._backend.from_chief(json.dumps({"error": str(error)}).encode())
            raise
        found = json.loads(self._backend.from_chief(json.dumps(found).encode()))
        if "error" in found:
            raise RuntimeError(f"The chief worker stopped: {found['error']}")
        self.finished, self._total = found["finished"], found["seconds"]
        if content := self._backend.from_chief(content):
            checkpoint = Checkpoint.from_bytes(content)
            self.unfinished = checkpoint.restore(self._state)
            self.step, self.history = checkpoint.step, found["rows"][: checkpoint.rows]
            self._started -= checkpoint.seconds
        if self.finished:
            self.history = found["rows"]

    def _read(self, stack: contextlib.ExitStack) -> tuple[bytes, dict[str, Any]]:
        folder = self._folder
        if folder.status().get("state") != "done":  # a finished run can be read from anywhere
            stack.enter_context(folder.locked())
        if (stored := folder.config()) is None or not folder.has_work():
            folder.create(stored := self._config)
        settings = copy.deepcopy(self._config["settings"])
        used = int(self._optimizer.variables[0].numpy()) > 0  # its count of iterations
        if used and isinstance(settings["optimizer"].get("learning_rate"), float):
            # A method may have changed the rate since the run began.
            settings["optimizer"].pop("learning_rate", None)
        if changes := differences(stored["settings"], settings, shared_keys_only=True):
            raise changed_run(folder.path, changes)
        rows, status = folder.rows(), folder.status()
        damage = folder.damage()
        finished = status.get("state") == "done" and not damage
        if damage:
            stack.enter_context(folder.locked())
            warnings.warn(
                f"{damage} The run goes on from its last usable checkpoint.", stacklevel=2
            )
        content = newest_usable(folder.checkpoints, len(rows))
        if not (content or finished) and any(folder.checkpoints.glob("step-*.npz")):
            raise ValueError(
                f"No checkpoint in {folder.checkpoints} is usable. Delete them to start again."
            )
        if finished and not (content and Checkpoint.from_bytes(content).step == rows[-1]["step"]):
            content = b""  # the last checkpoint is gone, so the weights alone must do
            if not zipfile.is_zipfile(folder.model_file):
                raise ValueError(
                    f"{folder.model_file} is missing, and so is the last checkpoint. "
                    f"Delete {folder.status_file} to train from what is left."
                )
            self._model.load_weights(folder.model_file)
        if not finished:
            self._notes = status.get("environment_changes", [])
            self._compare_environment(stored["environment"])
        seconds = status["seconds"] if finished else None
        return content, {"rows": rows, "finished": finished, "seconds": seconds}

    def _compare_environment(self, first: dict[str, Any]) -> None:
        if changes := differences(first, self._config["environment"], shared_keys_only=True):
            self._notes = list(dict.fromkeys(self._notes + changes))
            warnings.warn(
                f"The run in {self._folder.path} started in another environment, so its result may "
                f"not be bit-identical to an unbroken run's: {'; '.join(changes)}",
                stacklevel=2,
            )

    def _start_writing(self, stack: contextlib.ExitStack) -> None:
        folder = self._folder
        for place in (folder.path, folder.checkpoints):
            file_io.remove_partial_files(place)
        folder.write_rows(self.history)
        self._chart = stack.enter_context(folder.charting(self.history))
        self._write_status("running")
        if self.step == 0:  # fixes the initial weights, even those of an unseeded model
            self._checkpoint()

    def record(self, row: dict[str, Any]) -> None:
        super().record(row)
        if self._backend.is_chief:
            self._folder.append_row(row)
            self._chart(row)

    def interrupted(self) -> bool:
        return bool(self._signals.pending)

    def must_stop(self) -> bool:
        return self._backend.any_worker(self.interrupted())

    def reached(self, step: int, *, checkpoint: bool, last: bool) -> None:
        self.step, now = step, time.monotonic()
        if checkpoint or last or now - self._saved_at > _CHECKPOINT_SECONDS:
            self._checkpoint()
        if last or now - self._status_at > _STATUS_SECONDS:
            self._write_status("running")

    def stop(self) -> None:
        # The others wait until the chief has saved, and until then nobody leaves.
        self._backend.any_worker(False)
        self._signals.release()
        if self._backend.has_workers:  # one of them is leaving, and nobody can go on alone
            raise WorkerStoppedError(
                f"A worker was told to stop. The run is saved at step {self.step}; start all the "
                "workers again to resume it."
            )

    def _checkpoint(self) -> None:
        if self._backend.is_chief:
            position = self.step, len(self.history), self.seconds()
            Checkpoint.of(self._state, *position, self.unfinished).save(self._folder.checkpoints)
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        self._total = self.seconds()
        if not self._backend.is_chief:
            return
        try:
            with file_io.replacing(self._folder.model_file) as temporary:
                self._model.save(temporary)
        except (NotImplementedError, TypeError, ValueError) as error:
            warnings.warn(
                f"Keras cannot save the model; the last checkpoint has its weights: {error}",
                stacklevel=2,
            )
        self._write_status("done", stored_bytes=self._stored_bytes())

    def _fail(self, error: Exception) -> None:
        if isinstance(error, DivergedError):
            self.step = error.step
            self._write_status("diverged", message=str(error), task=error.task)
        elif not isinstance(error, WorkerStoppedError):
            self._write_status("failed", message=f"{type(error).__name__}: {error}")

    def _write_status(self, state: str, **details: Any) -> None:
        if self._backend.is_chief:
            progress = {
                "step": self.step,
                "steps": self._config["steps"],
                "seconds": self.seconds(),
            }
            self._folder.write_status(
                {"state": state, **progress, "environment_changes": self._notes, **details}
            )
        self._status_at = time.monotonic()
