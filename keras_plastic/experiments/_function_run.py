"""Running a function in a run folder: a user's own, or the classifier's loop."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.text import changed_run_error, command_line, differences
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.data import Dataset
from keras_plastic.experiments._experiment import Experiment, result_settings
from keras_plastic.streams import Stream
from keras_plastic.training import DivergedError, Result
from keras_plastic.training.internal import data_checksum, describe_environment, describe_stream

_STATUS_SECONDS = 2
_PLAN = "function"
_RESERVED_NAMES = ("step", "final", "task_end", "seconds", "stored_bytes", "")


class RunLog:
    """The rows and the status of a run that `kp.train` does not write.

    Attributes:
        rows: Those of this attempt, after any that it has kept of an interrupted one.
        steps: How many there are in all; 0 if that is not known before the end.
    """

    def __init__(self, folder: RunFolder, steps: int) -> None:
        self.folder = folder
        self.rows: list[dict[str, Any]] = []
        self.steps = steps
        self._earlier_rows = folder.rows()
        self._earlier_seconds = folder.status().get("seconds", 0)
        self._started = time.monotonic()
        self._status_written_at = self._started
        self._file_is_current = False

    @property
    def step(self) -> int:
        return int(self.rows[-1]["step"]) if self.rows else 0

    @property
    def earlier_step(self) -> int:
        """The last step that an interrupted attempt logged, or 0."""
        return int(self._earlier_rows[-1]["step"]) if self._earlier_rows else 0

    def resume_from(self, step: int) -> None:
        """Keeps the interrupted attempt's rows up to `step`, and counts its time."""
        self.rows = [
            row for row in self._earlier_rows if row["step"] <= step and not row.get("final")
        ]
        self._started -= self._earlier_seconds
        self._earlier_seconds = 0

    def append(self, row: dict[str, Any]) -> None:
        # The earlier rows stay on disk until now, so an attempt that fails early loses none.
        if not self._file_is_current:
            self.folder.write_rows(self.rows)
            self._file_is_current = True
        self.folder.append_row(row)
        self.rows.append(row)
        if self.steps or time.monotonic() - self._status_written_at > _STATUS_SECONDS:
            self.write_status("running")

    def finish(self, **details: Any) -> None:
        self.folder.write_rows(self.rows)
        self.steps = self.step
        self.write_status("done", **details)

    def write_status(self, state: str, **details: Any) -> None:
        self._status_written_at = time.monotonic()
        seconds = self._status_written_at - self._started
        self.folder.write_status(
            {"state": state, "step": self.step, "steps": self.steps, "seconds": seconds, **details}
        )


def run_in_folder(
    folder: RunFolder,
    description: dict[str, Any],
    body: Callable[[RunLog], dict[str, Any]],
    *,
    verbose: bool,
) -> None:
    """Calls `body` under the folder's lock, unless the run is done, and records how it ends.

    Args:
        folder: The run folder.
        description: For config.json. Its "settings" must be those that the run began with.
        body: It logs the rows, and returns any further keys for the status.
        verbose: Say so if there is nothing to do.
    """
    with folder.locked():
        stored = folder.config()
        if stored is None or not folder.has_work():
            folder.create(description)
            stored = description
        changes = differences(stored["settings"], description["settings"], shared_keys_only=True)
        if changes:
            raise changed_run_error(folder.path, changes)
        damage = folder.damage()
        if damage:
            warnings.warn(f"{damage} The run is made again.", stacklevel=2)
        elif folder.status().get("state") == "done":
            if verbose:
                print("This run is already finished.", flush=True)
            return
        log = RunLog(folder, description["steps"])
        log.write_status("running")
        try:
            log.finish(**body(log))
        except DivergedError as error:
            log.write_status("diverged", message=str(error))
            raise
        except Exception as error:
            with contextlib.suppress(OSError):  # the disk may be the cause
                log.write_status("failed", message=f"{type(error).__name__}: {error}")
            raise


def describe_run(
    stream: Stream | None, settings: dict[str, Any], *, model: str, steps: int, plan: str
) -> dict[str, Any]:
    """Returns the content of config.json, with the keys that `kp.train` gives it."""
    description: dict[str, Any] = {
        "command": command_line(),
        "names": {"model": model},
        "steps": steps,
        "data_checksum": None,
        "environment": describe_environment(plan, "CPU", 1),
        "settings": settings,
    }
    if stream is not None:
        description["names"]["data"] = stream.data.name
        description["data_checksum"] = data_checksum(stream)
        description["settings"] = describe_stream(stream) | settings
    return description


class _NotFiniteError(DivergedError):
    """A function logged NaN or an infinity."""

    def __init__(self, metric: str, step: int) -> None:
        super().__init__(0, step)
        self.metric = metric

    def __str__(self) -> str:
        return f"The run diverged: {self.metric} is not finite at step {self.step}."


class Run:
    """What the `function` of a run is given: its seed, data and folders, and a log.

    The function may return a dict of final metrics. See docs/experiments.md for an example.

    Attributes:
        seed: The run's seed. Python, NumPy and Keras have been seeded with it.
        folder: The run folder, where the function may keep files of its own.
        sweep_folder: For files that the runs of a sweep share. Outside a sweep it is `folder`.
    """

    def __init__(
        self,
        log: RunLog,
        *,
        seed: int,
        sweep_folder: Path,
        data: Dataset | None,
        stream: Stream | None,
        verbose: bool,
    ) -> None:
        self.seed = seed
        self.folder = log.folder.path
        self.sweep_folder = sweep_folder
        self._log = log
        self._data = data
        self._stream = stream
        self._verbose = verbose

    @property
    def data(self) -> Dataset:
        """The data set that the configuration's `data` describes."""
        if self._data is None:
            raise ValueError("The function reads `run.data`, but its configuration has no `data`.")
        return self._data

    @property
    def stream(self) -> Stream:
        """The configuration's `stream`, with the tasks that the networks of this seed get."""
        if self._stream is None:
            raise ValueError(
                "The function reads `run.stream`, but its configuration has no `stream`."
            )
        return self._stream

    def log(self, metrics: Mapping[str, Any], *, step: int | None = None) -> None:
        """Add a row to the run's curves. It is on disk when this returns.

        Args:
            metrics: Numbers by their names; None stands for no value. A name with "accuracy" in
                it is a fraction. A number that is not finite ends the run as diverged.
            step: The row's place on the horizontal axis, which must grow from row to row. By
                default one more than the last row's.
        """
        following = self._log.step + 1
        if step is None:
            step = following
        step = checks.integer("step", step, minimum=following if self._log.rows else 0)
        row = {"step": step, **_checked_metrics(metrics, step, texts=False)}
        self._log.append(row)
        if self._verbose:
            print(_line(row), flush=True)

    def resume_from(self, step: int) -> None:
        """Keep the rows that an interrupted attempt logged up to `step`.

        Without this call the run starts anew. Call it before `log`, after loading a checkpoint
        that the function saved in `folder` at that step.

        Args:
            step: The step that the checkpoint had reached.
        """
        if self._log.rows:
            raise ValueError("`resume_from` must be called once, before the first `log`.")
        self._log.resume_from(checks.integer("step", step, minimum=0))


def _checked_metrics(metrics: Any, step: int, *, texts: bool) -> dict[str, Any]:
    """Returns them as JSON values. Only final metrics may be `texts`."""
    if not isinstance(metrics, Mapping):
        raise TypeError(
            "Metrics must be a dict such as {'reward': 0.5}, whether they are logged or returned. "
            f"Received: {checks.shown(metrics)}"
        )
    checked: dict[str, Any] = {}
    for name, value in metrics.items():
        if not isinstance(name, str) or name in _RESERVED_NAMES:
            raise ValueError(
                f"A metric's name must be text, and none of {_RESERVED_NAMES}. Received: {name!r}"
            )
        if value is None or (texts and isinstance(value, str)):
            checked[name] = value
            continue
        array = np.asarray(value)
        # The kind "V" with no fields is that of bfloat16.
        if array.shape or array.dtype.kind not in "biufV" or array.dtype.fields:
            raise TypeError(f"A metric must be one number. Received: {name}={checks.shown(value)}")
        checked[name] = float(array)
        if not math.isfinite(checked[name]):
            raise _NotFiniteError(name, step)
    return checked


def _line(row: dict[str, Any]) -> str:
    return "  ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in row.items()
        if value is not None
    )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _FunctionResult(Result):
    """The result of a function, which has no model, and whose rows each stand alone."""

    @property
    def tasks(self) -> list[dict[str, Any]]:
        return self.history


def run_function(
    experiment: Experiment, folder: RunFolder, *, sweep_folder: Path, verbose: bool
) -> Result:
    """Calls the user's function that `experiment` names, unless its run is done."""
    config = experiment.config
    data: Dataset | None = None
    stream: Stream | None = None
    if experiment.reads_data():
        data = experiment.load_data()
        stream = experiment.stream(data)
    elif "stream" in config:  # which makes its own data
        stream = experiment.stream()
        data = stream.data
    settings = {"function": result_settings(config)["function"], "seed": config["seed"]}
    if config.get("methods"):
        settings["function"] = settings["function"] | {"methods": config["methods"]}
    description = describe_run(stream, settings, model="function", steps=0, plan=_PLAN)
    description["environment"]["device"] = None  # the function chooses it
    if "stream" not in config:
        description["settings"].pop("stream", None)  # it only stood for the data

    def body(log: RunLog) -> dict[str, Any]:
        run = Run(
            log,
            seed=config["seed"],
            sweep_folder=sweep_folder,
            data=data,
            stream=stream if "stream" in config else None,
            verbose=verbose,
        )
        keras.config.set_dtype_policy(config["precision"])  # `run_experiment` puts it back
        keras.utils.set_random_seed(run.seed)
        methods = [experiment.build("method", method) for method in config.get("methods", [])]
        final = experiment.build(
            "function", config["function"], run=run, seed=run.seed, methods=methods
        )
        if final is not None:
            metrics = _checked_metrics(final, log.step, texts=True)
            # At a step of its own, since a run whose last step is missing counts as damaged.
            log.append({"step": log.step + 1, "final": True, **metrics})
        if not any(isinstance(value, float) for row in log.rows for value in row.values()):
            raise ValueError(
                f"{settings['function']['name']} measured nothing. It must call `run.log`, or "
                "return a dict of numbers."
            )
        return {}

    run_in_folder(folder, description, body, verbose=verbose)
    seconds = folder.status()["seconds"]
    return _FunctionResult(history=folder.rows(), model=None, plan=_PLAN, seconds=seconds)
