"""Telling the user how far a run is: a bar on a terminal, plain lines elsewhere."""

import datetime
import sys
import time
from typing import Any, Self

import rich.console
import rich.progress

_QUIET_SECONDS = 30


class Display:
    """Progress towards `total`, with the time left."""

    def __init__(self, total: float, *, verbose: bool) -> None:
        self._total, self._verbose = total, verbose
        self._first: tuple[float, float] | None = None
        self._last_line = time.monotonic()
        self._bar: rich.progress.Progress | None = None
        if verbose and sys.stdout.isatty():
            self._bar = rich.progress.Progress(
                rich.progress.TextColumn("{task.description}"),
                rich.progress.BarColumn(),
                rich.progress.TaskProgressColumn(),
                rich.progress.TextColumn("{task.fields[left]}"),
                console=rich.console.Console(),
                transient=True,
                refresh_per_second=2,
            )
            self._row = self._bar.add_task("starting", total=total, left="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._last_line = time.monotonic()
        if self._bar:
            self._bar.console.print(
                text, markup=False, emoji=False, highlight=False, soft_wrap=True
            )
        elif self._verbose:
            print(text, flush=True)

    def advance(self, done: float, text: str) -> None:
        self._first = self._first or (done, time.monotonic())  # what came before also compiled
        if self._bar:
            self._bar.update(self._row, description=text, completed=done, left=self._left(done))
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.say(f"{text}  {self._left(done)}".rstrip())

    def _left(self, done: float) -> str:
        if self._first is None or not self._first[0] < done < self._total:
            return ""
        pace = (time.monotonic() - self._first[1]) / (done - self._first[0])
        return f"{datetime.timedelta(seconds=round(pace * (self._total - done)))} left"


class Progress(Display):
    """Of one run. `position` is a task's place in the stream, and `step` the total so far."""

    def __init__(self, tasks: int, steps: int, *, verbose: bool) -> None:
        super().__init__(steps, verbose=verbose)
        self._tasks = tasks

    def trained(self, position: int, step: int) -> None:
        self.advance(step, f"task {position + 1}/{self._tasks}  step {step}/{self._total}")

    def evaluated(self, position: int, row: dict[str, Any], label: str) -> None:
        kind = "loss" if row["train_accuracy"] is None else "accuracy"
        figures = {split: row[f"{split}_{kind}"] for split in ("online", "train", "val", "test")}
        figures["on all seen"] = row.get("test_accuracy_seen", row.get("val_accuracy_seen"))
        shown = [f"{name} {value:.3f}" for name, value in figures.items() if value is not None]
        loss = "" if row["online_accuracy"] is None else f"loss {row['online_loss']:.3f}  "
        resets = "".join(f"{k.replace('_', ' ')}: {v}  " for k, v in row.items() if "_reset" in k)
        left = "" if self._bar else self._left(row["step"])
        self.say(
            f"{label}task {position + 1}/{self._tasks}  step {row['step']}  "
            f"{loss}{kind}: {', '.join(shown)}  {resets}{left}".rstrip()
        )
