"""One run: a model, a stream and a seed, with all that trains, measures and keeps them."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from keras_plastic._base import checks
from keras_plastic._base.example_arrays import by_name
from keras_plastic._base.text import command_line
from keras_plastic._base.types import Array
from keras_plastic._engine import backend_for, remember_methods
from keras_plastic._keras.batches import zero_padded
from keras_plastic._keras.objective import Loss, Objective, compiled_loss
from keras_plastic._keras.optimizers import as_optimizer
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.data import Split
from keras_plastic.data.internal import require_classes
from keras_plastic.methods import Joint, Method
from keras_plastic.methods.internal import as_methods, unwrapped
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import (
    Mixture,
    TaskExamples,
    design_of,
    examples_of,
    joint_groups,
)
from keras_plastic.training._after import (
    FinalState,
    first_columns_of,
    warn_of_changed_weights,
    warn_of_lost_state,
)
from keras_plastic.training._evaluation import Evaluator, evaluated_rows
from keras_plastic.training._folders._checkpointer import Checkpointer, FolderCheckpointer
from keras_plastic.training._folders._description import (
    data_checksum,
    describe_environment,
    describe_settings,
)
from keras_plastic.training._folders._signals import HeldSignals
from keras_plastic.training._inputs import input_scale, model_and_stream
from keras_plastic.training._kept_trainer import KeptTrainer, Needs
from keras_plastic.training._measures import Matrix, Measures, Scores, check_matrix, overlapping
from keras_plastic.training._plan import Plan, choose_plan
from keras_plastic.training._result import DivergedError, Result, attach_final_state
from keras_plastic.training._trainer import Trainer, data_signature, replay_augmentation

Callback: TypeAlias = Callable[[keras.Model, Task, dict[str, Any]], Mapping[str, float] | None]


@dataclasses.dataclass(kw_only=True)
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
        if self.eval_every is not None:
            self.eval_every = checks.integer("eval_every", self.eval_every)
        if self.checkpoint_every is not None:
            self.checkpoint_every = checks.integer("checkpoint_every", self.checkpoint_every)
        checks.flag("diagnostics", self.diagnostics)
        check_matrix(self.accuracy_matrix)
        callbacks: Any = self.callbacks
        is_single = callable(callbacks) or not isinstance(callbacks, Iterable)
        self.callbacks = [callbacks] if is_single else list(callbacks)
        for callback in self.callbacks:
            if not callable(callback):
                raise TypeError(
                    "`callbacks` must list functions of (model, task, row). Keras's callbacks are "
                    f"for `fit`. Received: {checks.shown(callback)}"
                )


class Block(NamedTuple):
    """The steps that one compiled call takes."""

    position: int  # of the task in the stream
    task: Task
    start: int  # the task's steps before these
    length: int
    step: int  # the run's steps after these
    task_end: bool

    def due(self, every: int | None) -> bool:
        """Return whether it ends a task, or a period of `every` steps."""
        return self.task_end or (every is not None and self.step % every == 0)


class TrainingRun:
    """One model's training on one stream.

    Making it checks the arguments and builds the state. It touches no file until its checkpointer
    is opened.

    Attributes:
        steps: Of each task.
        error: Set if it diverged.
    """

    def __init__(
        self,
        model: keras.Model | Callable[[], keras.Model],
        stream: Stream,
        *,
        optimizer: keras.Optimizer | str | Callable[[], keras.Optimizer] | None,
        methods: Any,
        run_dir: str | os.PathLike[str] | None,
        seed: int,
        options: Options,
        signals: HeldSignals,
        after: FinalState | None = None,
    ) -> None:
        _check_stream(stream)
        if options.checkpoint_every is not None and run_dir is None:
            raise ValueError(
                "Checkpoints need a `run_dir`. "
                f"Received: checkpoint_every={options.checkpoint_every}"
            )
        self.options = options
        self.seed = checks.integer("seed", seed, minimum=0)
        self.error: DivergedError | None = None
        self._methods = _checked_methods(methods, stream)
        self.model, self.stream = model_and_stream(model, stream, self.seed)
        self.steps = tuple(task.steps for task in self.stream)
        self._input_scale = input_scale(self.model, self.stream.data)

        self._after = after
        self._streams = [self.stream] if after is None else [*after.streams, self.stream]
        self._earlier_history = [] if after is None else after.history
        self._objective = self._make_objective()
        self._index_offset = 0  # so that this stream's tasks are numbered after the earlier ones
        self._weights_have_changed = False
        if after is not None:
            after.check_model(self.model)
            self._weights_have_changed = not after.matches(self.model)
            self._index_offset = max(0, after.history[-1]["task"] + 1 - self.stream[0].index)
        self._measures = Measures(self._streams, self._scores, matrix=options.accuracy_matrix)

        self._stores_examples = any(method.stores_examples for method in self._methods)
        self.backend = backend_for(self.model)
        self.plan = self._choose_plan()
        with self.backend.scope():
            if after is not None and optimizer is None:
                optimizer = after.optimizer_for(self.model)
            self._optimizer = as_optimizer(optimizer, self.model)
            self._set_up_trainer()

        # Only now: building is far slower in a process's first run, which would seem the dearest.
        started = time.monotonic()
        self.checkpointer = Checkpointer(started)
        if run_dir is not None:
            self.checkpointer = FolderCheckpointer(
                started,
                folder=run_dir if isinstance(run_dir, RunFolder) else RunFolder(run_dir),
                config=self._config(),
                engine=self.trainer.engine,
                signals=signals,
            )

    def _make_objective(self) -> Objective:
        regression = self.stream.data.regression
        self._loss = self.options.loss
        if self._loss is None:
            self._loss = compiled_loss(self.model, regression=regression)
        objective = Objective(
            self._loss,
            regression=regression,
            per_token=self.stream.data.per_token,
            groups=joint_groups(self._streams),
            masked=design_of(self.stream).masks is not None,
        )
        objective.check_model(self.model)
        return objective

    def _choose_plan(self) -> Plan:
        longest_stretch = max(self.steps)
        if self.options.eval_every is not None:
            longest_stretch = min(longest_stretch, self.options.eval_every)
        return choose_plan(
            self.model,
            self.stream,
            self.backend,
            requested=self.options.plan,
            steps_per_call=self.options.steps_per_call,
            longest_stretch=longest_stretch,
            augment=replay_augmentation(self.stream) if self._stores_examples else False,
        )

    def _set_up_trainer(self) -> None:
        """Build or take the trainer. With `after`, it has that state, and that task has ended."""
        needs = self._needs()
        kept = None if self._after is None else self._after.take_trainer(needs)
        self._kept = kept or KeptTrainer(
            self._new_trainer(), needs, carries_on=self._after is not None
        )
        self.trainer = self._kept.trainer
        self.backend = self.trainer.engine.backend
        self.plan = self._kept.needs.plan
        self._objective = self.trainer.objective
        if self._after is not None:
            self._after.hand_over(self.trainer.engine)
            self.trainer.end_task(self._earlier_history[-1]["task"], self.stream[0])

    def _needs(self) -> Needs:
        # Each call numbers the tasks anew, and only which classes share one matters.
        groups = [] if self._objective.groups is None else self._objective.groups.tolist()
        return Needs(
            model=self.model,
            optimizer=self._optimizer,
            methods=self._methods,
            loss=self._loss,
            augment=replay_augmentation(self.stream) if self._stores_examples else False,
            settings=[
                data_signature(self.stream),
                [groups.index(group) if group >= 0 else group for group in groups],
                self._input_scale,
                self.seed,
            ],
            plan=self.plan,
            evaluated_rows=evaluated_rows(self.stream, self.backend.replicas),
            steps_are_fixed=self.options.steps_per_call is not None,
        )

    def _new_trainer(self) -> Trainer:
        return Trainer(
            self.model,
            self.stream,
            optimizer=self._optimizer,
            methods=self._methods,
            objective=self._objective,
            backend=self.backend,
            plan=self.plan,
            seed=self.seed,
            input_scale=self._input_scale,
        )

    def _config(self) -> dict[str, Any]:
        """Return the content of the folder's config.json."""
        settings = describe_settings(
            self.model,
            self.stream,
            optimizer=self._optimizer,
            methods=self._methods,
            loss=self._loss,
            eval_every=self.options.eval_every,
            seed=self.seed,
        )
        settings["diagnostics"] = self.options.diagnostics
        settings["accuracy_matrix"] = self.options.accuracy_matrix
        settings["raw_pixels"] = self._input_scale is not None
        environment = describe_environment(self.plan.name, self.plan.device, self.backend.replicas)
        return {
            "command": command_line(),
            "names": {"data": self.stream.data.name, "model": self.model.name},
            "steps": sum(self.steps),
            "data_checksum": data_checksum(self.stream),
            "environment": environment,
            "settings": settings,
        }

    def start(self) -> None:
        """Get ready to train, once the checkpointer has restored the state."""
        self._evaluator = Evaluator(self.trainer, self._kept.needs.evaluated_rows)
        self._evaluator.check(self.model)
        if self.options.diagnostics:
            rows = evaluated_rows(self.stream, self.backend.replicas)
            self._diagnose = self._evaluator.diagnostics_function(self.model, rows)
        self._objective.adapt_to(self._evaluator.sample_outputs(self.stream[0]))
        if self.checkpointer.step:  # the weights and the state both come from the checkpoint
            return
        if self._after is None:
            warn_of_lost_state(self.trainer.engine)
        elif self._weights_have_changed:
            warn_of_changed_weights()

    def _scores(self, task: Task, examples: Split) -> Scores:
        return self._evaluator.scores(task, examples)

    def schedule(self, step: int) -> Iterator[Block]:
        """Yield the blocks that remain after `step` steps. None spans a task's or period's end."""
        periods = [p for p in (self.options.eval_every, self.options.checkpoint_every) if p]
        task_start = 0
        for position, task in enumerate(self.stream):
            task_stop = task_start + task.steps
            while step < task_stop:
                length = min(self.plan.steps_per_call, task_stop - step)
                for period in periods:
                    length = min(length, period - step % period)
                start = step - task_start
                step += length
                yield Block(position, task, start, length, step, task_end=step == task_stop)
            task_start = task_stop

    def batches(self, step: int) -> Iterator[tuple[list[Any], Array]]:
        """Yield the (xs, ys) of each of those blocks, as `Trainer.train_block` takes them.

        All have one shape. A short block ends in zeros, which are never read.
        """
        size = self.plan.steps_per_call
        is_joint = any(isinstance(method, Joint) for method in self._methods)
        mixture = Mixture(self.stream) if is_joint else None
        needs_plain = self._stores_examples and bool(design_of(self.stream).schedule.augment)
        source: TaskExamples | Mixture
        for block in self.schedule(step):
            if mixture is None:
                source, start = examples_of(block.task), block.start
            else:
                source, start = mixture, block.step - block.length
            x, y = source.block(start, block.length, plain=False)
            xs = [by_name(zero_padded(x, size))]
            if needs_plain:
                plain, _ = source.block(start, block.length, plain=True)
                xs.append(by_name(zero_padded(plain, size)))
            yield xs, zero_padded(y, size)

    def check_finite(self, block: Block) -> None:
        """Raise `DivergedError` if the loss of any step so far was not finite."""
        step = self.trainer.diverged_at()
        if step:
            raise DivergedError(block.task.index, step)

    def evaluate(self, block: Block) -> dict[str, Any]:
        """Measure and record after a block, and cross the boundary if a task ends."""
        is_last = block.task_end and block.position == len(self.stream) - 1
        index = block.task.index + self._index_offset
        if block.task_end:
            self.trainer.prepare(block.task, index)
        if is_last:
            self.checkpointer.unfinished = self.trainer.finish()
        history = self.checkpointer.history
        last_evaluated = history[-1]["step"] if history else 0
        loss, accuracy = self.trainer.take_online_means(block.step - last_evaluated)
        row: dict[str, Any] = {
            "task": index,
            "step": block.step,
            "task_end": block.task_end,
            "online_loss": loss,
            "online_accuracy": accuracy,
        }
        with self.trainer.engine.evaluating():
            row.update(self._measure(block))
            row.update(self.trainer.engine.resets())
            if block.task_end:
                for callback in self.options.callbacks:
                    returned = callback(self.model, block.task, dict(row))
                    row.update(_callback_figures(returned, row))
        self.checkpointer.record(row)
        if block.task_end and not is_last:
            self.trainer.end_task(index, self.stream[block.position + 1])
        return row

    def _measure(self, block: Block) -> dict[str, Any]:
        history = [*self._earlier_history, *self.checkpointer.history]
        row = self._measures.row(block.task, history, task_end=block.task_end)
        if not math.isfinite(row["train_loss"]):
            raise DivergedError(block.task.index, block.step)
        if block.task_end and self.options.diagnostics:
            row.update(self._diagnose(block.task))
        return row

    def result(self) -> Result:
        """Return the result of a run that has ended, from which a later one can carry on."""
        checkpointer = self.checkpointer
        earlier_steps = self._earlier_history[-1]["step"] if self._earlier_history else 0
        new_rows = [row | {"step": row["step"] + earlier_steps} for row in checkpointer.history]
        history = [*self._earlier_history, *new_rows]
        result = Result(
            history=history,
            model=self.model,
            plan=self.plan.name,
            seconds=checkpointer.seconds(),
            _overlapping=overlapping(self._streams, history),
        )
        final_state = FinalState(
            engine=self.trainer.engine,
            optimizer=self._optimizer,
            loss=self.options.loss,
            streams=self._streams,
            history=history,
            unfinished=checkpointer.unfinished,
            first_columns=first_columns_of(self.model),
            has_state=not checkpointer.finished or checkpointer.step > 0,
            kept=self._kept,
        )
        attach_final_state(result, final_state)
        remember_methods(self.model, [unwrapped(method) for method in self._methods])
        return result


def _check_stream(stream: Stream) -> None:
    if not isinstance(stream, Stream):
        raise TypeError(
            f"`stream` must come from `kp.streams`. Received: stream={checks.shown(stream)}"
        )
    if not stream:
        raise ValueError(f"The stream has no tasks. Received: stream={stream!r}")


def _checked_methods(argument: Any, stream: Stream) -> list[Method]:
    methods = as_methods(argument)
    for method in methods:
        if method.needs_classes:
            require_classes(stream.data, type(method).__name__)
    return methods


def _callback_figures(returned: Any, row: dict[str, Any]) -> dict[str, float]:
    """Return what a callback adds to an evaluation."""
    if not isinstance(returned, Mapping):
        return {}
    unusable = [key for key in returned if key in row or not isinstance(key, str)]
    if unusable:
        raise ValueError(f"A callback's figures need new names, as text. Received: {unusable}")
    return {key: float(value) for key, value in returned.items()}
