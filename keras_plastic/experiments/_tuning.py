"""A sweep in rounds: the grid on the tuning seeds, perhaps wider, then its best on the rest."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from keras_plastic._stored.listing import PlannedRun
from keras_plastic._stored.status import ENDED, RunStatus
from keras_plastic.experiments._analysis import Comparison, Group, group_of, is_number
from keras_plastic.experiments._grid import AddedValue
from keras_plastic.experiments._manifest import Manifest

_FACTOR_BEYOND_ZERO = 3  # the step of a grid whose last two values have no ratio


class Tuning:
    """Decides which runs each round of a sweep has.

    Args:
        plan: Returns every point of the grids with every seed, given the values added to them.
        seeds: The tuning seeds. Without any, there is no second round.
        report: The report's options, which say how settings are chosen.
        extend: How many values each list of a grid may gain.
    """

    def __init__(
        self,
        plan: Callable[[Sequence[AddedValue]], list[PlannedRun]],
        seeds: list[int],
        report: dict[str, Any],
        extend: int,
    ) -> None:
        self.seeds = seeds
        self._plan = plan
        self._report = report
        self._extend = extend
        self._added: list[AddedValue] = []
        self.planned = plan(self._added)
        points = collections.defaultdict(set)
        for run in self.planned:
            points[self._group(run)].add(PurePosixPath(run.folder).parent)
        self._tuned = {group for group, tried in points.items() if seeds and len(tried) > 1}

    def _group(self, run: PlannedRun | RunStatus) -> Group:
        return group_of(run.label, run.settings, self._report.get("along"))

    def refuse_dropped_trials(self, out: Path) -> None:
        """Refuses to drop tuning runs: the report would choose among them, or report their seed."""
        earlier = Manifest.read(out)
        if earlier is None:
            return
        labels = {run.label for run in self.planned}
        trials = {run.folder for run in self.first_round() if run.seed in self.seeds}
        for run in earlier.started_runs(out):
            relevant = run.label in labels or run.seed not in self.seeds
            dropped = run.seed in earlier.tuning_seeds and run.folder not in trials
            if relevant and dropped:
                raise ValueError(
                    f"{out} was tuned with '{run.title}', which this sweep drops. Tuning seeds "
                    "and settings can only be added. Use another folder."
                )

    def first_round(self) -> list[PlannedRun]:
        """Returns the tuning runs, and the reported runs of the variants with nothing to tune."""
        runs = []
        for run in self.planned:
            is_trial = run.seed in self.seeds
            is_tuned = self._group(run) in self._tuned
            if (is_tuned and is_trial) or (not is_tuned and not is_trial):
                runs.append(run)
        return runs

    def restore_added_values(self, out: Path) -> None:
        """Adds the values by which an earlier call extended the grids."""
        earlier = Manifest.read(out)
        if earlier is None or not self._extend:
            return
        in_order_tried = sorted(earlier.runs, key=lambda run: run.seed not in self.seeds)
        for run in in_order_tried:
            for key, value in run.settings.items():
                grid = [
                    other.settings.get(key) for other in self.planned if other.label == run.label
                ]
                if grid and value not in grid and all(map(is_number, [value, *grid])):
                    self._add(AddedValue(run.label, key, value))

    def extend(self, first: list[RunStatus]) -> bool:
        """Adds a value beyond each choice that ends its grid. Returns whether there was any."""
        ended, _ = self._split_by_ended(first)
        if not (ended and self._extend):
            return False
        count = len(self._added)
        for (label, key), (edge, neighbour) in self._compared(ended).edges().items():
            tried = [
                added.value for added in self._added if (added.label, added.key) == (label, key)
            ]
            value = _beyond(edge, neighbour)
            outwards = (value - edge) * (edge - neighbour) > 0
            if outwards and value not in tried and len(tried) < self._extend:
                self._add(AddedValue(label, key, value))
        return len(self._added) > count

    def _add(self, value: AddedValue) -> None:
        with contextlib.suppress(ValueError):  # the setting takes no such value
            self.planned = self._plan([*self._added, value])
            self._added.append(value)

    def _split_by_ended(self, runs: list[RunStatus]) -> tuple[list[RunStatus], list[str]]:
        """Returns the runs of the groups whose runs have all ended, and the other groups' labels.

        An added value that fails, such as an odd width, is left out and holds nothing up.
        """

        def is_added(run: RunStatus) -> bool:
            settings = run.settings.items()
            return any(AddedValue(run.label, key, value) in self._added for key, value in settings)

        runs = [run for run in runs if not (run.state == "failed" and is_added(run))]
        undecided = {self._group(run): run.label for run in runs if run.state not in ENDED}
        ended = [run for run in runs if self._group(run) not in undecided]
        return ended, list(dict.fromkeys(undecided.values()))

    def second_round(self, first: list[RunStatus]) -> tuple[list[PlannedRun], list[str]]:
        """Returns the runs of the chosen settings, and the variants that are still being tuned."""
        ended, undecided = self._split_by_ended([run for run in first if run.seed in self.seeds])
        best = {}
        if ended:
            chosen = self._compared(ended).chosen
            best = {group: candidate.settings for group, candidate in chosen.items()}
        runs = [
            run
            for run in self.planned
            if run.seed not in self.seeds and best.get(self._group(run)) == run.settings
        ]
        return runs, undecided

    def _compared(self, runs: list[RunStatus]) -> Comparison:
        """Compares some of the sweep's runs, without the options that need the others."""
        options = {k: value for k, value in self._report.items() if k not in ("baseline", "also")}
        if not any(options.get("along") in run.settings for run in runs):
            options.pop("along", None)
        return Comparison(runs, options, self.seeds)


def _beyond(edge: float, neighbour: float) -> float:
    """Returns the value that continues a grid by the ratio of its last two, to two digits."""
    factor = edge / neighbour if neighbour else _FACTOR_BEYOND_ZERO
    value = float(f"{edge * factor:.2g}")
    whole_numbers = type(edge) is int and type(neighbour) is int
    if whole_numbers and round(value) not in (0, edge):
        return round(value)
    return value
