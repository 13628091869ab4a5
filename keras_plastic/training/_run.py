"""One run: a model, a stream and a seed, with all that trains, measures and keeps them."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import by_name
from keras_plastic._base.text import command_line
from keras_plastic._base.types import Array
from keras_plastic._engine import backend_for
from keras_plastic._keras.objective import Loss, Objective, compiled_loss
from keras_plastic._keras.optimizers import as_optimizer
from keras_plastic.data import Split
from keras_plastic.methods import Joint, Method
from keras_plastic.methods.internal import as_methods
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import Mixture, joint_groups
from keras_plastic.training._after import FinalState, mark_of, note_use, warn_of_lost_state
from keras_plastic.training._evaluation import Evaluator
from keras_plastic.training._folders._checkpointer import Checkpointer, FolderCheckpointer
from keras_plastic.training._folders._description import (
    data_checksum,
    describe_environment,
    describe_settings,
)
from keras_plastic.training._folders._run_folder import RunFolder
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._inputs import input_scale, model_and_stream
from keras_plastic.training._measures import Matrix, Measures, Scores, check_matrix, overlapping
from keras_plastic.training._plan import choose_plan
from keras_plastic.training._result import DivergedError, Result
from keras_plastic.training._trainer import Trainer, replay_augmentation

Callback: TypeAlias = Callable[[keras.Model, Task, dict[str, Any]], Mapping[str, float] | None]


@dataclasses.dataclass
class Options:
    """The arguments of `train` that all seeds share."""

    loss: Loss
    eval_every: int | None
    diagnostics: bool
    accuracy_matrix: Matrix
    checkpoint_every: int | None
    plan: str
    steps_per_call: int | None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        for name in ("eval_every", "checkpoint_every"):
            if getattr(self, name) is not None:
                setattr(self, name, checks.integer(name, getattr(self, name)))
        checks.flag("diagnostics", self.diagnostics)
        check_matrix(self.accuracy_matrix)
        given: Any = [self.callbacks] if callable(self.callbacks) else self.callbacks
        self.callbacks = list(given) if isinstance(given, Iterable) else [given]
        for callback in self.callbacks:
            if not callable(callback):
                raise TypeError(
                    "`callbacks` must list functions of (model, task, row). Keras's callbacks are "
                    f"for `fit`. Received: {checks.shown(callback)}"
                )


@dataclasses.dataclass(frozen=True)
class Block:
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
    """Checks its arguments and builds its state, but touches no file until its checkpointer is opened.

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
        after: FinalState | None = None,
    ) -> None:
        started = time.monotonic()
        if not isinstance(stream, Stream):
            raise TypeError(
                f"`stream` must come from `kp.streams`. Received: stream={checks.shown(stream)}"
            )
        if not stream:
            raise ValueError(f"The stream has no tasks. Received: stream={stream!r}")
        if options.checkpoint_every is not None and run_dir is None:
            raise ValueError(
                "Checkpoints need a `run_dir`. "
                f"Received: checkpoint_every={options.checkpoint_every}"
            )
        self.stream, self.options = stream, options
        self.seed = checks.integer("seed", seed, minimum=0)
        self.error: DivergedError | None = None
        self._after = after
        self._streams = [*(after.streams if after else []), stream]
        self._earlier = after.history if after else []
        self._shift = max(0, self._earlier[-1]["task"] + 1 - stream[0].index) if after else 0
        hooks = _checked_methods(methods, stream)
        self.model, stream = model_and_stream(model, stream, self.seed)
        self.stream = self._streams[-1] = stream
        self._input_scale = input_scale(self.model, stream.data)
        self._loss = options.loss
        if self._loss is None:
            self._loss = compiled_loss(self.model, regression=stream.data.regression)
        self._objective = Objective(
            self._loss,
            regression=stream.data.regression,
            groups=joint_groups(self._streams),
            masked=stream._masks is not None,
        )
        self._objective.check_model(self.model)
        if after:
            after.check_model(self.model)
        self._first_mark = mark_of(self.model)
        self._measures = Measures(self._streams, self._scores, matrix=options.accuracy_matrix)
        self._joint = any(isinstance(method, Joint) for method in hooks)
        remembers = any(method._remembers for method in hooks)
        self._views = [False, True] if remembers and stream._schedule.augment else [False]
        self.backend = backend_for(self.model)
        self.steps = tuple(task.steps for task in stream)
        stretch = min(max(self.steps), options.eval_every or max(self.steps))
        self.plan = choose_plan(
            *(self.model, stream, self.backend, options.plan, options.steps_per_call, stretch),
            replay_augmentation(stream) if remembers else False,
        )
        folder = run_dir if isinstance(run_dir, RunFolder | None) else RunFolder(run_dir)
        with self.backend.scope():
            if after and optimizer is None:
                optimizer = after.optimizer_for(self.model)
            self._optimizer = optimizer = as_optimizer(optimizer, self.model)
            self.trainer = Trainer(
                *(self.model, stream, optimizer, hooks, self._objective, self.backend),
                *(self.plan, self.seed, self._input_scale),
            )
            if after:
                after.hand_over(self.trainer.engine)
                self.trainer.end_task(self._earlier[-1]["task"], stream[0])
        self.checkpointer = Checkpointer(started)
        if folder is not None:
            config = self._config(optimizer, hooks)
            self.checkpointer = FolderCheckpointer(
                started, folder, config, self.trainer.engine, signals
            )

    def _config(self, optimizer: keras.Optimizer, methods: list[Method]) -> dict[str, Any]:
        options, plan = self.options, self.plan
        settings = describe_settings(
            self.model, self.stream, optimizer, methods, self._loss, options.eval_every, self.seed
        )
        extras = {"diagnostics": options.diagnostics, "accuracy_matrix": options.accuracy_matrix}
        extras["raw_pixels"] = self._input_scale is not None
        return {
            "command": command_line(),
            "names": {"data": self.stream.data.name, "model": self.model.name},
            "steps": sum(self.steps),
            "data_checksum": data_checksum(self.stream),
            "environment": describe_environment(plan.name, plan.device, self.backend.replicas),
            "settings": settings | extras,
        }

    def start(self) -> None:
        """Get ready to train, once the checkpointer has restored the state."""
        self._evaluator = Evaluator(self.trainer, self.stream, self.backend.replicas)
        self._evaluator.check(self.model)
        if self.options.diagnostics:
            self._diagnose = self._evaluator.diagnostician(self.model)
        self._objective.adapt_to(self._evaluator.sample_outputs(self.stream[0]))
        if not self.checkpointer.step:
            warn_of_lost_state(self.trainer.engine, self._first_mark, self._after)

    def _scores(self, task: Task, examples: Split) -> Scores:
        return self._evaluator.scores(task, examples)

    def calls(self, step: int) -> Iterator[Block]:
        """The calls that remain after `step` steps."""
        periods = [p for p in (self.options.eval_every, self.options.checkpoint_every) if p]
        end = 0
        for position, task in enumerate(self.stream):
            first, end = end, end + task.steps
            while step < end:
                count = min(self.plan.steps_per_call, end - step, *(p - step % p for p in periods))
                start, step = step - first, step + count
                yield Block(position, task, start, count, step, step == end)

    def blocks(self, step: int) -> Iterator[tuple[list[Any], Array]]:
        """Those calls' batches, of one shape. A short block ends in zeros, which are never read."""
        mixture, length = self._joint and Mixture(self.stream), self.plan.steps_per_call
        for call in self.calls(step):
            source, start = (
                (mixture, call.step - call.count) if mixture else (call.task, call.start)
            )
            views = [source._block(start, call.count, plain=plain) for plain in self._views]
            yield [by_name(_padded(xs, length)) for xs, _ in views], _padded(views[0][1], length)

    def check_finite(self, call: Block) -> None:
        if step := self.trainer.diverged_at():
            raise DivergedError(call.task.index, step)

    def evaluate(self, call: Block) -> dict[str, Any]:
        """Measure and record, and cross the boundary if a task ends."""
        last = call.task_end and call.position == len(self.stream) - 1
        index, history = call.task.index + self._shift, self.checkpointer.history
        if call.task_end:
            self.trainer.prepare(call.task, index)
        if last:
            self.checkpointer.unfinished = self.trainer.finish()
        since = call.step - (history[-1]["step"] if history else 0)
        loss, accuracy = self.trainer.take_online_means(since)
        row: dict[str, Any] = {"task": index, "step": call.step, "task_end": call.task_end}
        row |= {"online_loss": loss, "online_accuracy": accuracy}
        with self.trainer.engine.evaluating():
            row |= self._measured(call) | self.trainer.engine.resets()
            for callback in self.options.callbacks if call.task_end else ():
                row |= _own_figures(callback(self.model, call.task, dict(row)), row)
        self.checkpointer.record(row)
        if call.task_end and not last:
            self.trainer.end_task(index, self.stream[call.position + 1])
        return row

    def _measured(self, call: Block) -> dict[str, Any]:
        history = [*self._earlier, *self.checkpointer.history]
        row = self._measures.row(call.task, history, task_end=call.task_end)
        if not math.isfinite(row["train_loss"]):
            raise DivergedError(call.task.index, call.step)
        if call.task_end and self.options.diagnostics:
            row |= self._diagnose(call.task)
        return row

    def result(self) -> Result:
        steps = self._earlier[-1]["step"] if self._earlier else 0
        own = [row | {"step": row["step"] + steps} for row in self.checkpointer.history]
        history, seconds = [*self._earlier, *own], self.checkpointer.seconds()
        result = Result(
            history=history,
            model=self.model,
            plan=self.plan.name,
            seconds=seconds,
            _overlapping=overlapping(self._streams, history),
        )
        engine, checkpointer = self.trainer.engine, self.checkpointer
        parts = self._optimizer, self.options.loss, self._streams, history, checkpointer.unfinished
        has_state = not checkpointer.finished or checkpointer.step > 0
        mark = mark_of(self.model)
        vars(result)["_ending"] = FinalState(engine, *parts, mark, has_state)
        note_use(engine, mark)
        return result


def _checked_methods(methods: Any, stream: Stream) -> list[Method]:
    hooks = as_methods(methods)
    for method in hooks:
        if method._classifies:
            stream.data._require_classes(type(method).__name__)
    return hooks


def _own_figures(returned: Any, row: dict[str, Any]) -> dict[str, float]:
    """What a callback adds to an evaluation."""
    if not isinstance(returned, Mapping):
        return {}
    if taken := [key for key in returned if key in row or not isinstance(key, str)]:
        raise ValueError(f"A callback's figures need new names, as text. Received: {taken}")
    return {key: float(value) for key, value in returned.items()}


def _padded(block: Array, length: int) -> Array:
    if len(block) == length:
        return block
    padded = np.zeros((length, *block.shape[1:]), block.dtype)
    padded[: len(block)] = block
    return padded
