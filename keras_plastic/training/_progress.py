"""Telling the user how far a run is: a bar on a terminal, plain lines elsewhere."""

import datetime
import sys
import time
from typing import Any, Self

import rich.console
import rich.progress

_QUIET_SECONDS = 30  # without a terminal, the longest that no line is printed


class Display:
    """Shows progress towards `total`, with the time left. A total of 0 is not known."""

    def __init__(self, total: float, *, verbose: bool) -> None:
        self._total = total
        self._verbose = verbose
        self._first: tuple[float, float] | None = None  # (done, time) of the first `advance`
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
            self._row = self._bar.add_task("starting", total=total or None, left="")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        """Print a line, above the bar if there is one."""
        self._last_line = time.monotonic()
        if self._bar:
            self._bar.console.print(
                text, markup=False, emoji=False, highlight=False, soft_wrap=True
            )
        elif self._verbose:
            print(text, flush=True)

    def advance(self, done: float, text: str) -> None:
        """Show that `done` of the total is done, with `text` as its description."""
        if self._first is None:  # the pace is taken from here, since what came before also compiled
            self._first = done, time.monotonic()
        if self._bar:
            self._bar.update(self._row, description=text, completed=done, left=self._left(done))
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.say(f"{text}  {self._left(done)}".rstrip())

    def _left(self, done: float) -> str:
        """Return the words for the time that is left; none until there is a pace to go by."""
        if self._first is None:
            return ""
        first_done, first_time = self._first
        if not first_done < done < self._total:
            return ""
        pace = (time.monotonic() - first_time) / (done - first_done)
        return f"{datetime.timedelta(seconds=round(pace * (self._total - done)))} left"


class Progress(Display):
    """Shows one run. `position` is a task's place in the stream, and `step` the total so far."""

    def __init__(self, tasks: int, steps: int, *, verbose: bool) -> None:
        super().__init__(steps, verbose=verbose)
        self._tasks = tasks

    def trained(self, position: int, step: int) -> None:
        self.advance(step, f"task {position + 1}/{self._tasks}  step {step}/{self._total}")

    def evaluated(self, position: int, row: dict[str, Any], label: str) -> None:
        """Print a line for an evaluation, after `label`."""
        parts = [f"{label}task {position + 1}/{self._tasks}", f"step {row['step']}"]
        if row["online_accuracy"] is not None:
            parts.append(f"loss {row['online_loss']:.3f}")
        kind = "loss" if row["train_accuracy"] is None else "accuracy"
        figures = {split: row[f"{split}_{kind}"] for split in ("online", "train", "val", "test")}
        figures["on all seen"] = row.get("test_accuracy_seen", row.get("val_accuracy_seen"))
        shown = [f"{name} {value:.3f}" for name, value in figures.items() if value is not None]
        parts.append(f"{kind}: {', '.join(shown)}")
        parts += [f"{key.replace('_', ' ')}: {row[key]}" for key in row if "_reset" in key]
        if not self._bar:
            parts.append(self._left(row["step"]))
        self.say("  ".join(parts).rstrip())
