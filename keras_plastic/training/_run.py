"""One run: a model, a stream and a seed, with all that trains, measures and keeps them."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_plastic._base import _checks
from keras_plastic._base._text import command_line
from keras_plastic._base._types import Array
from keras_plastic._engine import backend_for
from keras_plastic._keras._objective import Loss, Objective
from keras_plastic._keras._optimizers import as_optimizer
from keras_plastic.methods import Method
from keras_plastic.methods._regularize import as_methods
from keras_plastic.streams import Stream, Task
from keras_plastic.training._evaluation import Evaluator
from keras_plastic.training._folders._description import describe_environment, describe_settings
from keras_plastic.training._folders._earlier_defaults import keep_stored_defaults
from keras_plastic.training._folders._keeper import FolderKeeper, Keeper
from keras_plastic.training._folders._run_folder import RunFolder
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._inputs import as_model
from keras_plastic.training._plan import choose_plan
from keras_plastic.training._result import DivergedError, Result
from keras_plastic.training._trainer import Trainer


@dataclasses.dataclass
class Options:
    """The arguments of `train` that all seeds share."""

    loss: Loss
    eval_every: int | None
    diagnostics: bool
    accuracy_matrix: bool
    checkpoint_every: int | None
    plan: str
    steps_per_call: int | None

    def __post_init__(self) -> None:
        for name in ("eval_every", "checkpoint_every"):
            if getattr(self, name) is not None:
                setattr(self, name, _checks.integer(name, getattr(self, name)))
        _checks.flag("diagnostics", self.diagnostics)
        _checks.flag("accuracy_matrix", self.accuracy_matrix)


@dataclasses.dataclass(frozen=True)
class Call:
    """One compiled call: `count` steps of a task from `start`, which bring the run to `step`."""

    position: int
    task: Task
    start: int
    count: int
    step: int
    task_end: bool

    def due(self, every: int | None) -> bool:
        return self.task_end or (every is not None and self.step % every == 0)


class Run:
    """Checks its arguments and builds its state, but touches no file until its keeper is opened.

    Attributes:
        steps: Of each task.
        error: Set if it diverged.
    """

    def __init__(
        self,
        model: keras.Model | Callable[[], keras.Model],
        stream: Stream,
        optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None,
        methods: Any,
        run_dir: str | os.PathLike[str] | None,
        seed: int,
        options: Options,
        signals: HeldSignals,
    ) -> None:
        started = time.monotonic()
        if not isinstance(stream, Stream):
            raise TypeError(
                f"`stream` must come from `kp.streams`. Received: stream={_checks.shown(stream)}"
            )
        if not stream:
            raise ValueError(f"The stream has no tasks. Received: stream={stream!r}")
        if options.checkpoint_every is not None and run_dir is None:
            raise ValueError(
                "Checkpoints need a `run_dir`. "
                f"Received: checkpoint_every={options.checkpoint_every}"
            )
        self.stream, self.options = stream, options
        self.seed = _checks.integer("seed", seed, minimum=0)
        self.error: DivergedError | None = None
        hooks, self._objective = as_methods(methods), Objective(options.loss)
        self.model = as_model(model, stream, self.seed)
        self._objective.check_model(self.model)
        self.backend = backend_for(self.model)
        self.steps = tuple(task.steps for task in stream)
        stretch = min(max(self.steps), options.eval_every or max(self.steps))
        self.plan = choose_plan(
            self.model, stream, self.backend, options.plan, options.steps_per_call, stretch
        )
        folder = run_dir if isinstance(run_dir, RunFolder | None) else RunFolder(run_dir)
        kept = [] if folder is None else keep_stored_defaults(hooks, folder, self.backend)
        with self.backend.scope():
            optimizer = as_optimizer(optimizer, self.model)
            self.trainer = Trainer(
                *(self.model, stream, optimizer, hooks, self._objective, self.backend),
                *(self.plan, self.seed),
            )
        self.keeper = Keeper(started)
        self.trainer.engine.notes += kept
        if folder is not None:
            config = self._config(optimizer, hooks)
            self.keeper = FolderKeeper(started, folder, config, self.trainer.engine, signals)

    def _config(self, optimizer: keras.Optimizer, methods: list[Method]) -> dict[str, Any]:
        options, plan = self.options, self.plan
        settings = describe_settings(
            self.model, self.stream, optimizer, methods, options.loss, options.eval_every, self.seed
        )
        extras = {"diagnostics": options.diagnostics, "accuracy_matrix": options.accuracy_matrix}
        return {
            "command": command_line(),
            "names": {"data": self.stream.data.name, "model": self.model.name},
            "steps": sum(self.steps),
            "environment": describe_environment(plan.name, plan.device, self.backend.replicas),
            "settings": settings | extras,
        }

    def start(self) -> None:
        """Get ready to train, once the keeper has restored the state."""
        self._evaluator = evaluator = Evaluator(self.trainer, self.stream, self.backend.replicas)
        if self.options.accuracy_matrix:
            evaluator.extras.append(evaluator.accuracy_on_every_task)
        if self.options.diagnostics:
            evaluator.extras.append(evaluator.diagnostician(self.model))
        self._objective.adapt_to(evaluator.sample_outputs(self.stream[0]))

    def calls(self, step: int) -> Iterator[Call]:
        """The calls that remain after `step` steps."""
        periods = [p for p in (self.options.eval_every, self.options.checkpoint_every) if p]
        end = 0
        for position, task in enumerate(self.stream):
            first, end = end, end + task.steps
            while step < end:
                count = min(self.plan.steps_per_call, end - step, *(p - step % p for p in periods))
                start, step = step - first, step + count
                yield Call(position, task, start, count, step, step == end)

    def blocks(self, step: int) -> Iterator[tuple[Array, Array]]:
        """Those calls' batches, of one shape. A short block ends in zeros, which are never read."""
        for call in self.calls(step):
            xs, ys = call.task._block(call.start, call.count)
            yield _padded(xs, self.plan.steps_per_call), _padded(ys, self.plan.steps_per_call)

    def check_finite(self, call: Call) -> None:
        if step := self.trainer.diverged_at():
            raise DivergedError(call.task.index, step)

    def evaluate(self, call: Call) -> dict[str, Any]:
        """Measure and record, and cross the boundary if a task ends."""
        last = call.task_end and call.position == len(self.stream) - 1
        if last:
            self.trainer.finish()
        history = self.keeper.history
        since = call.step - (history[-1]["step"] if history else 0)
        loss, accuracy = self.trainer.take_online_means(since)
        row = {
            "task": call.task.index,
            "step": call.step,
            "task_end": call.task_end,
            "online_loss": loss,
            "online_accuracy": accuracy,
            **self._evaluator(call.task, task_end=call.task_end),
            **self.trainer.engine.resets(),
        }
        if not math.isfinite(row["train_loss"]):
            raise DivergedError(call.task.index, call.step)
        self.keeper.record(row)
        if call.task_end and not last:
            self.trainer.end_task(call.task)
        return row

    def result(self) -> Result:
        history, seconds = self.keeper.history, self.keeper.seconds()
        return Result(history=history, model=self.model, plan=self.plan.name, seconds=seconds)


def _padded(block: Array, length: int) -> Array:
    if len(block) == length:
        return block
    padded = np.zeros((length, *block.shape[1:]), block.dtype)
    padded[: len(block)] = block
    return padded
