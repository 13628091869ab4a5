"""`sweep.json`: which runs a sweep folder holds."""

import contextlib
import dataclasses
from pathlib import Path, PurePosixPath
from typing import Any

import filelock

from keras_plastic import formats
from keras_plastic._base.text import changed_run, differences
from keras_plastic.experiments._config import with_value
from keras_plastic.experiments._experiment import essence
from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.training.internal import RunFolder


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of the file.

    Attributes:
        threads: For each run. Kept, because the last bits of a result depend on it.
        report: The defaults of `report`.
        shared: The part of the configuration that is outside the variants and the grid.
        tuning_seeds: Those on which settings are chosen, and which are not reported.
        commands: Those that started or extended the sweep.
    """

    runs: list[PlannedRun]
    threads: int
    report: dict[str, Any]
    shared: dict[str, Any]
    tuning_seeds: list[int]
    commands: list[str | None]

    @classmethod
    def read(cls, out: Path) -> "Manifest | None":
        content = formats.read_json(out / "sweep.json", "sweep")
        if content is None:
            return None
        runs = [PlannedRun(**run) for run in content["runs"]]
        for run in runs:
            if PurePosixPath(run.folder).is_absolute() or ".." in PurePosixPath(run.folder).parts:
                raise ValueError(f"{out / 'sweep.json'} names a run outside it: {run.folder}")
        parts = [content[k] for k in ("threads", "report", "shared", "tuning_seeds", "commands")]
        return cls(runs, *parts)

    def store(self, out: Path, *, keep_threads: bool) -> "Manifest":
        """Write it, joined with the runs that `out` already holds. Needs `sweep_lock`."""
        joined, earlier = self, Manifest.read(out)
        started = (
            [r for r in earlier.runs if RunFolder(out / r.folder).has_work()] if earlier else []
        )
        if earlier and started:
            self._refuse_changes(earlier, started, out)
            runs = {run.folder: run for run in [*started, *self.runs]}
            # Variants keep their order, and with it their colours.
            labels = list(dict.fromkeys(run.label for run in [*earlier.runs, *self.runs]))
            ordered = sorted(runs.values(), key=lambda run: (run.seed, labels.index(run.label)))
            threads = (earlier if keep_threads else self).threads
            commands = list(dict.fromkeys([*earlier.commands, *self.commands]))
            joined = dataclasses.replace(self, runs=ordered, threads=threads, commands=commands)
        formats.write_json(out / "sweep.json", "sweep", dataclasses.asdict(joined))
        return joined

    def _refuse_changes(self, earlier: "Manifest", started: list[PlannedRun], out: Path) -> None:
        """Old runs stay in the report, so they must be comparable with the new ones."""
        by_point = {PurePosixPath(run.folder).parent: run for run in self.runs}
        by_label = {run.label: run for run in self.runs}
        for old in started:
            point = PurePosixPath(old.folder).parent
            if new := by_point.get(point) or by_label.get(old.label):
                sides = [essence(run.config, "seed") for run in (old, new)]
                if point not in by_point:  # they may differ in what is tuned, and in nothing else
                    for key, value in (old.settings | new.settings).items():
                        with contextlib.suppress(ValueError):  # then the difference is elsewhere
                            sides = [with_value(side, key, value) for side in sides]
            else:
                sides = [essence(earlier.shared), essence(self.shared)]
            if changes := differences(*sides):
                raise changed_run(out / point, changes)


def sweep_lock(out: Path) -> contextlib.AbstractContextManager[Any]:
    """Held while a sweep decides what is left, and while it submits that."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(out / "sweep.lock").acquire()
    except OSError as error:
        raise OSError(f"Cannot write to the folder {out}: {error.strerror}") from None
