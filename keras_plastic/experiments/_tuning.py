"""A sweep in two rounds: the grid on the tuning seeds, then its best points on the others."""

import collections
from pathlib import Path, PurePosixPath
from typing import Any

from keras_plastic.experiments._analysis import Comparison, Group, group_of
from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.experiments._status import RunStatus
from keras_plastic.training._folders._run_folder import RunFolder


class Tuning:
    """`planned` has every point with every seed. Without `seeds`, the first round is all of it."""

    def __init__(self, planned: list[PlannedRun], seeds: list[int], report: dict[str, Any]) -> None:
        self._planned, self.seeds, self._report = planned, seeds, report
        points = collections.defaultdict(set)
        for run in planned:
            points[self._group(run)].add(PurePosixPath(run.folder).parent)
        self._tuned = {group for group, tried in points.items() if seeds and len(tried) > 1}

    def _group(self, run: PlannedRun | RunStatus) -> Group:
        return group_of(run.label, run.settings, self._report.get("along"))

    def refuse_dropped_trials(self, out: Path) -> None:
        """The report would choose among them, or count their seed as a reported one."""
        earlier, labels = Manifest.read(out), {run.label for run in self._planned}
        kept = {run.folder for run in self.first_round() if run.seed in self.seeds}
        for run in earlier.runs if earlier else []:
            relevant = run.label in labels or run.seed not in self.seeds
            dropped = earlier and run.seed in earlier.tuning_seeds and run.folder not in kept
            if relevant and dropped and RunFolder(out / run.folder).has_work():
                raise ValueError(
                    f"{out} was tuned with '{run.title}', which this sweep drops. Tuning seeds "
                    "and settings can only be added. Use another folder."
                )

    def first_round(self) -> list[PlannedRun]:
        """A variant with nothing to tune goes straight to the reported seeds."""
        return [
            r for r in self._planned if (r.seed in self.seeds) == (self._group(r) in self._tuned)
        ]

    def second_round(self, first: list[RunStatus]) -> tuple[list[PlannedRun], list[str]]:
        """(the runs of the chosen settings, the variants whose tuning runs have not all ended)."""
        trials = [run for run in first if run.seed in self.seeds]
        undecided = {self._group(r): r.label for r in trials if r.state not in ("done", "diverged")}
        best = {}
        if ended := [run for run in trials if self._group(run) not in undecided]:
            options = {key: value for key, value in self._report.items() if key != "baseline"}
            if not any(options.get("along") in run.settings for run in ended):
                options.pop("along", None)
            best = {g: c.settings for g, c in Comparison(ended, options, self.seeds).chosen.items()}
        runs = [
            run
            for run in self._planned
            if run.seed not in self.seeds and best.get(self._group(run)) == run.settings
        ]
        return runs, list(dict.fromkeys(undecided.values()))
