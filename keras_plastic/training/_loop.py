"""Driving runs through their schedule."""

import collections
import contextlib
import time
from collections.abc import Hashable

import numpy as np

from keras_plastic._engine import vectorized
from keras_plastic.training._progress import Progress
from keras_plastic.training._result import DivergedError
from keras_plastic.training._run import Block, TrainingRun

_CHECK_SECONDS = 0.1  # between two reads of the loss, since each makes an accelerator wait


def train_runs(runs: list[TrainingRun], *, verbose: bool, labelled: bool = False) -> None:
    """Train each run from where it stands to its end, or until it diverges and has an `error`.

    Several must be on JAX. Those with the same program and the same steps ahead are vectorized.
    `labelled` puts the seed before each line.
    """
    backend = runs[0].backend
    verbose = verbose and backend.is_chief
    with backend.scope(), contextlib.ExitStack() as all_open:
        groups = collections.defaultdict[Hashable, dict[TrainingRun, contextlib.ExitStack]](dict)
        for run in runs:
            # Each run has a stack of its own, so that it can be closed before the others.
            opened = all_open.enter_context(contextlib.ExitStack())
            opened.enter_context(run.checkpointer.opened())
            if run.checkpointer.finished:
                if verbose:
                    print(f"{_label(run, labelled)}This run is already finished.", flush=True)
                continue
            run.start()
            key = _vectorization_key(run) if len(runs) > 1 else None
            groups[key][run] = opened
        for group in groups.values():
            first = next(iter(group))
            with Progress(len(first.stream), sum(first.steps), verbose=verbose) as progress:
                _RunGroup(group, progress, labelled).train()


def _label(run: TrainingRun, labelled: bool) -> str:
    return f"seed {run.seed}  " if labelled else ""


def _vectorization_key(run: TrainingRun) -> Hashable:
    """Return a key that is equal for runs with the same program and the same steps ahead."""
    xs, ys = next(run.batches(0))
    program = run.trainer.train_block.fingerprint(xs, ys, np.array(0, np.int32))
    return run.checkpointer.step, run.steps, program


class _RunGroup:
    """Trains runs in lockstep. `live` has those that go on, each with what closes its folder."""

    def __init__(
        self, live: dict[TrainingRun, contextlib.ExitStack], progress: Progress, labelled: bool
    ) -> None:
        self._live = live
        self._progress = progress
        self._labelled = labelled
        self._first = next(iter(live))
        self._vectorized = vectorized(self._first.trainer.train_block) if len(live) > 1 else None

    def train(self) -> None:
        options = self._first.options
        start = self._first.checkpointer.step
        # Workers must check together, which they cannot do by the clock.
        patience = 0 if self._first.backend.has_workers else _CHECK_SECONDS
        checked_at = time.monotonic()
        self._announce()
        feeds = {run: run.batches(start) for run in self._live}
        schedules = {run: run.schedule(start) for run in self._live}
        total_steps = sum(self._first.steps)
        step = start
        while self._live and step < total_steps:
            blocks = {run: next(schedules[run]) for run in self._live}
            lead, block = next(iter(blocks.items()))  # all have the same steps, on their own tasks
            self._train_block([next(feeds[run]) for run in blocks], block.length)
            step = block.step
            is_due = block.due(options.eval_every) or block.due(options.checkpoint_every)
            if (
                is_due
                or lead.checkpointer.interrupted()
                or time.monotonic() - checked_at >= patience
            ):
                self._check_and_evaluate(blocks)
                self._save(block)
                checked_at = time.monotonic()
        for opened in self._live.values():
            opened.close()

    def _announce(self) -> None:
        first = self._first
        say = self._progress.say
        for line in (str(first.plan), *first.trainer.engine.notes):
            say(line)
        if self._vectorized:
            say(f"Vectorized over the seeds {', '.join(str(run.seed) for run in self._live)}.")
        if first.checkpointer.step:
            say(f"Resuming from step {first.checkpointer.step} of {sum(first.steps)}.")

    def _train_block(self, batches: list[tuple[object, object]], length: int) -> None:
        """Take `length` steps of each live run, on its (xs, ys)."""
        programs = [run.trainer.train_block for run in self._live]
        if self._vectorized:
            self._vectorized(programs, batches, np.array(length, np.int32))
        else:
            programs[0](*batches[0], np.array(length, np.int32))

    def _check_and_evaluate(self, blocks: dict[TrainingRun, Block]) -> None:
        """Drop the runs that have diverged, and evaluate the others if that is due."""
        for run, block in blocks.items():
            try:
                run.check_finite(block)
                self._progress.trained(block.position, block.step)
                if block.due(run.options.eval_every):
                    row = run.evaluate(block)
                    self._progress.evaluated(block.position, row, _label(run, self._labelled))
            except DivergedError as error:
                run.error = error
                with contextlib.suppress(DivergedError), self._live.pop(run):
                    raise  # through the checkpointer, which notes it in the folder

    def _save(self, block: Block) -> None:
        """Let the checkpointers save what is due, and then let a held signal act."""
        checkpointers = [run.checkpointer for run in self._live]
        if not checkpointers:
            return
        stopping = checkpointers[0].must_stop()
        is_due = block.due(self._first.options.checkpoint_every)
        for checkpointer in checkpointers:
            checkpointer.reached(block.step, checkpoint=is_due, last=stopping)
        if stopping:
            checkpointers[0].stop()
