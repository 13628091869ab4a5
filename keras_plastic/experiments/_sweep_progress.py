"""Telling the user how far a sweep is."""

from pathlib import Path

from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.experiments._job import Job
from keras_plastic.experiments._status import status_of
from keras_plastic.training.internal import Display, RunFolder

_MOST_RELAYED = 6  # with more runs than this, their own lines stay in their logs


class SweepProgress(Display):
    """Counts in runs, and in fractions of those that are under way."""

    def __init__(self, out: Path, runs: list[PlannedRun], *, verbose: bool) -> None:
        super().__init__(len(runs), verbose=verbose)
        self._out, self._ended = out, 0
        self._runs = {str((out / run.folder).absolute()): run for run in runs}

    def relay(self, job: Job, lines: list[str]) -> None:
        if len(self._runs) <= _MOST_RELAYED:
            for line in lines:
                if line.startswith(("Plan:", "Resuming", "task ")):
                    self.say(f"[{self._runs[job.folder].title}] {line}")

    def refresh(self, running: list[Job]) -> None:
        found = [RunFolder(job.folder).status() for job in running]
        partly = sum(status["step"] / status["steps"] for status in found if status)
        if self._ended + partly:
            self.advance(self._ended + partly, f"{self._ended}/{len(self._runs)} runs ended")

    def ended(self, job: Job) -> None:
        self._ended += 1
        run = self._runs[job.folder]
        outcome = status_of(self._out, run)
        reason = f": {outcome.message}" if outcome.message else ""
        self.say(f"[{run.title}] {outcome.state} ({self._ended}/{len(self._runs)}){reason}")
