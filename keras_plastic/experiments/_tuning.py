"""A sweep in rounds: the grid on the tuning seeds, perhaps wider, then its best on the rest."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from keras_plastic.experiments._analysis import Comparison, Group, group_of
from keras_plastic.experiments._grid import PlannedRun
from keras_plastic.experiments._manifest import Manifest
from keras_plastic.experiments._status import RunStatus
from keras_plastic.training.internal import RunFolder

Added: TypeAlias = Sequence[tuple[str, str, float]]
_ENDED = "done", "diverged"


class Tuning:
    """`plan(added)` has every point with every seed. Without `seeds`, there is no second round.

    Each list of a grid may get up to `extend` more values.
    """

    def __init__(
        self,
        plan: Callable[[Added], list[PlannedRun]],
        seeds: list[int],
        report: dict[str, Any],
        extend: int,
    ) -> None:
        self._plan, self.seeds, self._report, self._extend = plan, seeds, report, extend
        self._added: Added = []
        self.planned = plan(self._added)
        points = collections.defaultdict(set)
        for run in self.planned:
            points[self._group(run)].add(PurePosixPath(run.folder).parent)
        self._tuned = {group for group, tried in points.items() if seeds and len(tried) > 1}

    def _group(self, run: PlannedRun | RunStatus) -> Group:
        return group_of(run.label, run.settings, self._report.get("along"))

    def refuse_dropped_trials(self, out: Path) -> None:
        """The report would choose among them, or count their seed as a reported one."""
        earlier, labels = Manifest.read(out), {run.label for run in self.planned}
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
            r for r in self.planned if (r.seed in self.seeds) == (self._group(r) in self._tuned)
        ]

    def take_up(self, out: Path) -> None:
        """Add the values by which an earlier call extended the grids."""
        earlier = Manifest.read(out)
        runs = earlier.runs if earlier and self._extend else []
        for run in sorted(runs, key=lambda run: run.seed not in self.seeds):  # in the order tried
            for key, value in run.settings.items():
                values = [r.settings.get(key) for r in self.planned if r.label == run.label]
                numbers = values and all(type(v) in (int, float) for v in (value, *values))
                if numbers and value not in values:
                    self._add(run.label, key, value)

    def extend(self, first: list[RunStatus]) -> bool:
        """Add a value beyond each choice that ends its grid. Returns whether there was any."""
        before, (ended, _) = self._added, self._settled(first)
        edges = self._compared(ended).edges() if ended and self._extend else {}
        for (label, key), (edge, neighbour) in edges.items():
            tried = [value for *where, value in self._added if where == [label, key]]
            beyond = float(f"{edge * (edge / neighbour if neighbour else 3):.2g}")
            whole = type(edge) is type(neighbour) is int and round(beyond) not in (0, edge)
            value = round(beyond) if whole else beyond
            outwards = (value - edge) * (edge - neighbour) > 0
            if outwards and value not in tried and len(tried) < self._extend:
                self._add(label, key, value)
        return self._added is not before

    def _add(self, label: str, key: str, value: float) -> None:
        added = [*self._added, (label, key, value)]
        with contextlib.suppress(ValueError):  # the setting takes no such value
            self.planned, self._added = self._plan(added), added

    def _settled(self, runs: list[RunStatus]) -> tuple[list[RunStatus], dict[Group, str]]:
        """(the runs of the groups that have ended, the other groups' labels).

        An added value that fails, such as an odd width, is left out and holds nothing up.
        """

        def is_added(run: RunStatus) -> bool:
            return any((run.label, *setting) in self._added for setting in run.settings.items())

        runs = [run for run in runs if not (run.state == "failed" and is_added(run))]
        undecided = {self._group(run): run.label for run in runs if run.state not in _ENDED}
        return [run for run in runs if self._group(run) not in undecided], undecided

    def second_round(self, first: list[RunStatus]) -> tuple[list[PlannedRun], list[str]]:
        """(the runs of the chosen settings, the variants whose tuning runs have not all ended)."""
        ended, undecided = self._settled([run for run in first if run.seed in self.seeds])
        best = {}
        if ended:
            best = {group: c.settings for group, c in self._compared(ended).chosen.items()}
        runs = [
            run
            for run in self.planned
            if run.seed not in self.seeds and best.get(self._group(run)) == run.settings
        ]
        return runs, list(dict.fromkeys(undecided.values()))

    def _compared(self, runs: list[RunStatus]) -> Comparison:
        options = {k: value for k, value in self._report.items() if k not in ("baseline", "also")}
        if not any(options.get("along") in run.settings for run in runs):
            options.pop("along", None)
        return Comparison(runs, options, self.seeds)
