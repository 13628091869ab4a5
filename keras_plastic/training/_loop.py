"""Driving runs through their schedule."""

import collections
import contextlib
import time
from collections.abc import Hashable

import numpy as np

from keras_plastic.training._progress import Progress
from keras_plastic.training._result import DivergedError
from keras_plastic.training._run import Block, Run

_LOOK_SECONDS = 0.1  # looking at the loss makes an accelerator wait


def train_runs(runs: list[Run], *, verbose: bool, labelled: bool = False) -> None:
    """Train each run from where it stands to its end, or until it diverges and has an `error`.

    Several must be on JAX. Those with the same program and the same steps ahead are vectorized.
    `labelled` puts the seed before each line.
    """
    backend = runs[0].backend
    verbose = verbose and backend.is_chief
    with backend.scope(), contextlib.ExitStack() as all_open:
        groups = collections.defaultdict[Hashable, dict[Run, contextlib.ExitStack]](dict)
        for run in runs:
            opened = all_open.enter_context(contextlib.ExitStack())
            opened.enter_context(run.checkpointer.opened())
            if run.checkpointer.finished:
                if verbose:
                    print(f"{_label(run, labelled)}This run is already finished.", flush=True)
                continue
            run.start()
            groups[_vectorization_key(run) if len(runs) > 1 else None][run] = opened
        for group in groups.values():
            first = next(iter(group))
            with Progress(len(first.stream), sum(first.steps), verbose=verbose) as progress:
                _RunGroup(group, progress, labelled).run()


def _label(run: Run, labelled: bool) -> str:
    return f"seed {run.seed}  " * labelled


def _vectorization_key(run: Run) -> Hashable:
    example = *next(run.blocks(0)), np.array(0, np.int32)
    return run.checkpointer.step, run.steps, run.trainer.train_block.fingerprint(*example)


class _RunGroup:
    """Trains runs together. `live` has those that go on, each with what closes its folder."""

    def __init__(
        self, live: dict[Run, contextlib.ExitStack], progress: Progress, labelled: bool
    ) -> None:
        self._live, self._progress, self._labelled = live, progress, labelled
        self._first = next(iter(live))
        self._vectorized = None
        if len(live) > 1:
            from keras_plastic._engine._backends._jax import vectorized

            self._vectorized = vectorized(self._first.trainer.train_block)

    def run(self) -> None:
        first, options = self._first, self._first.options
        start, looked = first.checkpointer.step, time.monotonic()
        patience = 0 if first.backend.has_workers else _LOOK_SECONDS  # workers must look together
        self._announce()
        feeds = {run: run.blocks(start) for run in self._live}
        schedules = {run: run.calls(start) for run in self._live}
        while self._live and (call := next(schedules[lead := next(iter(self._live))], None)):
            calls = {run: call if run is lead else next(schedules[run]) for run in self._live}
            self._train([next(feeds[run]) for run in calls], call.count)
            urgent = call.due(options.eval_every) or call.due(options.checkpoint_every)
            if urgent or lead.checkpointer.interrupted() or time.monotonic() - looked >= patience:
                self._look(calls)
                looked = time.monotonic()
        for opened in self._live.values():
            opened.close()

    def _announce(self) -> None:
        first, say = self._first, self._progress.say
        for line in (str(first.plan), *first.trainer.engine.notes):
            say(line)
        if self._vectorized:
            say(f"Vectorized over the seeds {', '.join(str(run.seed) for run in self._live)}.")
        if first.checkpointer.step:
            say(f"Resuming from step {first.checkpointer.step} of {sum(first.steps)}.")

    def _train(self, blocks: list[tuple[object, object]], count: int) -> None:
        programs = [run.trainer.train_block for run in self._live]
        if self._vectorized:
            self._vectorized(programs, blocks, np.array(count, np.int32))
        else:
            programs[0](*blocks[0], np.array(count, np.int32))

    def _look(self, calls: dict[Run, Block]) -> None:
        options = self._first.options
        for run, call in calls.items():
            label = _label(run, self._labelled)
            try:
                run.check_finite(call)
                self._progress.trained(call.position, call.step)
                if call.due(options.eval_every):
                    self._progress.evaluated(call.position, run.evaluate(call), label)
            except DivergedError as error:
                run.error = error
                with contextlib.suppress(DivergedError), self._live.pop(run):
                    raise  # through the checkpointer, which notes it in the folder
        checkpointers = [run.checkpointer for run in self._live]
        stopping = bool(checkpointers) and checkpointers[0].must_stop()
        for checkpointer in checkpointers:
            checkpointer.reached(
                call.step, checkpoint=call.due(options.checkpoint_every), last=stopping
            )
        if stopping:
            checkpointers[0].stop()
