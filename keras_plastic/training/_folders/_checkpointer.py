"""Keeping a run in its folder as it goes, and taking it up again."""

import contextlib
import copy
import json
import time
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras_plastic import formats
from keras_plastic._base import file_io
from keras_plastic._base.text import changed_run_error, differences
from keras_plastic._base.types import Array
from keras_plastic._engine import Engine
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.training._folders._checkpoints import Checkpoint, newest_usable
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._result import DivergedError

_CHECKPOINT_SECONDS = 120
_STATUS_SECONDS = 2


class WorkerStoppedError(RuntimeError):
    """Ends the other workers when one of them gets a signal."""


class Checkpointer:
    """Tracks where a run stands. This base class, for a run without a folder, writes nothing.

    Attributes:
        step: The steps done.
        history: The evaluations so far.
        finished: Whether an earlier call completed the run.
        unfinished: What `Trainer.finish` returned.
    """

    def __init__(self, started: float) -> None:
        self.step = 0
        self.finished = False
        self.history: list[dict[str, Any]] = []
        self.unfinished: dict[int, Array] = {}
        self._started = started

    def seconds(self) -> float:
        """Return the time that the run has taken, earlier calls included."""
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Around training: restore the state before it, and note how it ended after it."""
        yield

    def record(self, row: dict[str, Any]) -> None:
        """Add an evaluation to the history."""
        self.history.append(row)

    def interrupted(self) -> bool:
        """Return whether this process holds a signal back."""
        return False

    def must_stop(self) -> bool:
        """Return whether any worker was interrupted. All must ask together."""
        return False

    def reached(self, step: int, *, checkpoint: bool, last: bool) -> None:
        """Note the step between two compiled calls, and save if that is due.

        The state must be finite. `checkpoint` asks for a save, and `last` says that `stop` follows.
        """

    def stop(self) -> None:
        """Let the signals act. If their handlers return, the run goes on."""


class _Stored(NamedTuple):
    """What the chief finds in the folder beside a checkpoint, and tells the other workers."""

    rows: list[dict[str, Any]]
    finished: bool
    seconds: float | None  # of a finished run
    replays_apart: bool = False  # see `formats.replayed_apart`


class FolderCheckpointer(Checkpointer):
    """Keeps a run in its folder, and resumes it from there.

    Among several workers only the chief touches the folder, and it tells the others.
    """

    def __init__(
        self,
        started: float,
        *,
        folder: RunFolder,
        config: dict[str, Any],
        engine: Engine,
        signals: HeldSignals,
    ) -> None:
        super().__init__(started)
        self._folder = folder
        self._config = config
        self._engine = engine
        self._backend = engine.backend
        self._signals = signals
        self._saved_at = time.monotonic()
        self._status_at = time.monotonic()
        self._total_seconds: float | None = None
        self._environment_changes: list[str] = []

    def seconds(self) -> float:
        return super().seconds() if self._total_seconds is None else self._total_seconds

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
        """Restore the state and the history that the folder has, on every worker."""
        content = b""
        message: dict[str, Any] = {}
        if self._backend.is_chief:
            try:
                content, stored = self._read(stack)
            except Exception as error:  # the others are waiting for a message
                self._backend.from_chief(json.dumps({"error": str(error)}).encode())
                raise
            message = stored._asdict()
        message = json.loads(self._backend.from_chief(json.dumps(message).encode()))
        if "error" in message:
            raise RuntimeError(f"The chief worker stopped: {message['error']}")
        stored = _Stored(**message)
        content = self._backend.from_chief(content)

        self.finished = stored.finished
        self._total_seconds = stored.seconds
        self._engine.passes.replays_apart = stored.replays_apart
        if content:
            checkpoint = Checkpoint.from_bytes(content)
            self.unfinished = checkpoint.restore(self._engine.state)
            self.step = checkpoint.step
            self.history = stored.rows[: checkpoint.rows]
            self._started -= checkpoint.seconds
        if self.finished:
            self.history = stored.rows

    def _read(self, stack: contextlib.ExitStack) -> tuple[bytes, _Stored]:
        """Lock and check the folder. Return the checkpoint to go on from, if any, and the rest."""
        folder = self._folder
        if folder.status().get("state") != "done":  # a finished run can be read from anywhere
            stack.enter_context(folder.locked())
        stored_config = folder.config()
        if stored_config is None or not folder.has_work():
            stored_config = self._config
            folder.create(stored_config)
        self._check_settings(stored_config["settings"])

        rows = folder.rows()
        status = folder.status()
        damage = folder.damage()
        if damage:
            stack.enter_context(folder.locked())
            warnings.warn(
                f"{damage} The run goes on from its last usable checkpoint.", stacklevel=2
            )
        content = newest_usable(folder.checkpoints, len(rows))
        if status.get("state") == "done" and not damage:
            if not content or Checkpoint.from_bytes(content).step != rows[-1]["step"]:
                content = b""
                self._load_final_weights()
            return content, _Stored(rows, finished=True, seconds=status["seconds"])

        if not content and any(folder.checkpoints.glob("step-*.npz")):
            raise ValueError(
                f"No checkpoint in {folder.checkpoints} is usable. Delete them to start again."
            )
        self._environment_changes = status.get("environment_changes", [])
        self._compare_environment(stored_config["environment"])
        apart = formats.replayed_apart(stored_config)
        return content, _Stored(rows, finished=False, seconds=None, replays_apart=apart)

    def _check_settings(self, stored: dict[str, Any]) -> None:
        """Refuse to go on with a run that had other settings."""
        settings = copy.deepcopy(self._config["settings"])
        iterations = int(self._engine.optimizer.variables[0].numpy())
        if iterations > 0 and isinstance(settings["optimizer"].get("learning_rate"), float):
            # A method may have changed the rate since the run began.
            del settings["optimizer"]["learning_rate"]
        changes = differences(stored, settings, shared_keys_only=True)
        if changes:
            raise changed_run_error(self._folder.path, changes)

    def _load_final_weights(self) -> None:
        """Load the saved model's weights, for a finished run whose last checkpoint is gone."""
        folder = self._folder
        if not zipfile.is_zipfile(folder.model_file):
            raise ValueError(
                f"{folder.model_file} is missing, and so is the last checkpoint. "
                f"Delete {folder.status_file} to train from what is left."
            )
        self._engine.model.load_weights(folder.model_file)

    def _compare_environment(self, first: dict[str, Any]) -> None:
        changes = differences(first, self._config["environment"], shared_keys_only=True)
        if changes:
            self._environment_changes = list(dict.fromkeys(self._environment_changes + changes))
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
        self.step = step
        now = time.monotonic()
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
            checkpoint = Checkpoint.of(
                self._engine.state,
                step=self.step,
                rows=len(self.history),
                seconds=self.seconds(),
                unfinished=self.unfinished,
            )
            checkpoint.save(self._folder.checkpoints)
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        self._total_seconds = self.seconds()
        if not self._backend.is_chief:
            return
        try:
            with file_io.replacing(self._folder.model_file) as temporary:
                self._engine.model.save(temporary)
        except (NotImplementedError, TypeError, ValueError) as error:
            warnings.warn(
                f"Keras cannot save the model; the last checkpoint has its weights: {error}",
                stacklevel=2,
            )
        self._write_status("done", stored_bytes=self._engine.stored_bytes())

    def _fail(self, error: Exception) -> None:
        if isinstance(error, DivergedError):
            self.step = error.step
            self._write_status("diverged", message=str(error), task=error.task)
        elif not isinstance(error, WorkerStoppedError):
            self._write_status("failed", message=f"{type(error).__name__}: {error}")

    def _write_status(self, state: str, **details: Any) -> None:
        if self._backend.is_chief:
            status = {
                "state": state,
                "step": self.step,
                "steps": self._config["steps"],
                "seconds": self.seconds(),
                "environment_changes": self._environment_changes,
                **details,
            }
            self._folder.write_status(status)
        self._status_at = time.monotonic()
