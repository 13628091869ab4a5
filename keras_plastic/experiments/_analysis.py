"""From a sweep's runs to its comparison: chosen settings, means and paired differences."""

import dataclasses
import functools
import json
import re
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.types import Array
from keras_plastic.experiments._config import check_keys
from keras_plastic.experiments._status import RunStatus
from keras_plastic.streams.internal import DISJOINT, DOMAINS, MEMORIZED
from keras_plastic.training.internal import METRICS, TRANSFER, RunFolder, matrix_of, task_rows

Group: TypeAlias = tuple[str, str]
"""What gets one row of the table: a variant's label, and its value of `along` as JSON."""
_LOWER_IS_BETTER = ("loss", "loss_seen", "dead_fraction", "dormant_fraction", "forgetting")
COSTS = "seconds", "stored_bytes"
"""What a finished run's status holds, and a table can show like a metric."""
_DATA_BY_SEED = ("random_labels", "slowly_changing_regression")
_TEST_FIGURES = ("test", "earlier")


def check_report_options(options: Any) -> None:
    if not isinstance(options, dict):
        raise ValueError(f"`report` must be a table. Received: report={options!r}")
    keys = ["baseline", "metric", "select", "over", "along", "also", "colours"]
    check_keys(options, keys, "report")
    for name in checks.ordered("also", options.get("also", [])):
        checks.choice("also", name, [*METRICS, *COSTS])
    for key in ("metric", "select"):
        checks.choice(key, options.get(key, "val_accuracy"), METRICS)
    colours = options.get("colours", {})
    if not isinstance(colours, dict) or not all(
        re.fullmatch("#[0-9a-fA-F]{6}", str(c)) for c in colours.values()
    ):
        raise ValueError(f'`colours` must map labels to such as "#0072B2". Received: {colours!r}')
    checks.choice("over", options.get("over", "last"), ["last", "mean"])
    if str(options.get("select")).startswith(_TEST_FIGURES):
        raise ValueError(
            f"Settings are never chosen on test data. Received: select={options['select']!r}"
        )


def check_along(along: Any, settings: Iterable[dict[str, Any]]) -> None:
    if along is not None:
        if not (keys := dict.fromkeys(key for point in settings for key in point)):
            raise ValueError(
                f"`along` names a key of the grid, and there is none. Received: {along=}"
            )
        checks.choice("along", along, keys)


def group_of(label: str, settings: dict[str, Any], along: str | None) -> Group:
    return label, json.dumps(settings[along], sort_keys=True) if along in settings else ""


@dataclasses.dataclass(frozen=True)
class Candidate:
    """The runs of one variant at one point of its grid, and their evaluations by seed."""

    label: str
    settings: dict[str, Any]
    runs: list[RunStatus]
    histories: dict[int, list[dict[str, Any]]]

    @functools.cached_property
    def costs(self) -> dict[int, dict[str, Any]]:
        return {run.seed: RunFolder(run.folder).status() for run in self.runs}

    def matrices(self, key: str) -> Array:
        """The finished seeds' accuracy matrices; none unless all have one of one size."""
        tasks = [task_rows(self.histories[seed]) for seed in self.seeds("done")]
        whole = len(set(map(len, tasks))) == 1 and all(key in r for rows in tasks for r in rows)
        return np.array([matrix_of(rows, key) for rows in tasks if whole])

    def seeds(self, *states: str) -> list[int]:
        return [run.seed for run in self.runs if run.state in states]

    def scores(self, metric: str, over: str) -> dict[int, float]:
        """Of each finished seed: `metric` after the last task, or its mean over the tasks."""
        scores = {}
        for seed in self.seeds("done"):
            tasks = [self.costs[seed]] if metric in COSTS else task_rows(self.histories[seed])
            values = [row.get(metric) for row in (tasks[-1:] if over == "last" else tasks)]
            if known := [value for value in values if value is not None]:
                scores[seed] = float(np.mean(known))
        return scores


class Comparison:
    """Every candidate, and the one chosen for each group.

    Attributes:
        candidates: What the choice was made from: the runs of the tuning seeds, if there are any.
        chosen: What is reported, which never includes those runs.
        positions: The values of `along` as JSON, in the order of the grid.
        also: The metrics and costs that the table has beside `metric`.
        memorizing: Whether every run had random labels.
    """

    def __init__(
        self, runs: list[RunStatus], options: dict[str, Any], tuning_seeds: Collection[int] = ()
    ) -> None:
        check_report_options(options)
        self.runs, self.tuning_seeds = runs, tuning_seeds
        self.over, self.along = options.get("over", "last"), options.get("along")
        check_along(self.along, (run.settings for run in runs))
        self.labels = list(dict.fromkeys(run.label for run in runs))
        self.baseline = checks.choice(
            "baseline", options.get("baseline", self.labels[0]), self.labels
        )
        self.colours: dict[str, str] = options.get("colours", {})
        self.configs = {run.folder: c for run in runs if (c := RunFolder(run.folder).config())}
        reported = self._by_point([run for run in runs if run.seed not in tuning_seeds])
        trials = self._by_point([run for run in runs if run.seed in tuning_seeds])
        self.candidates = trials if tuning_seeds else reported
        groups = [self.group(c) for c in self._in_order([*trials, *reported])]
        self.positions = [position for position in dict.fromkeys(g[1] for g in groups) if position]
        self.tuned = len(self.candidates) > len({self.group(c) for c in self.candidates})
        self._choose_metrics([*trials, *reported], options)
        self.chosen: dict[Group, Candidate] = {}
        for group in dict.fromkeys(groups):
            tried = [c for c in self.candidates if self.group(c) == group]
            best = min(tried or [c for c in reported if self.group(c) == group], key=self._rank)
            same = (c for c in reported if (c.label, c.settings) == (best.label, best.settings))
            self.chosen[group] = next(same, Candidate(best.label, best.settings, [], {}))

    def group(self, candidate: Candidate) -> Group:
        return group_of(candidate.label, candidate.settings, self.along)

    def _in_order(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return sorted(candidates, key=lambda candidate: self.labels.index(candidate.label))

    def _by_point(self, runs: list[RunStatus]) -> list[Candidate]:
        points: dict[tuple[str, str], list[RunStatus]] = {}
        for run in runs:
            points.setdefault((run.label, json.dumps(run.settings, sort_keys=True)), []).append(run)
        return self._in_order(map(_candidate, points.values()))

    def _choose_metrics(self, candidates: list[Candidate], options: dict[str, Any]) -> None:
        rows = [row for c in candidates for history in c.histories.values() for row in history]
        measured = dict.fromkeys(
            k for row in rows for k, value in row.items() if isinstance(value, int | float)
        )
        self.metrics = [key for key in measured if key in METRICS] or ["train_accuracy"]
        streams = {config["settings"]["stream"]["name"] for config in self.configs.values()}
        memorizing = self.memorizing = streams <= MEMORIZED
        kind = "accuracy" if any("accuracy" in key for key in measured) or not rows else "loss"
        usual = [f"test_{kind}", f"val_{kind}"] * (not memorizing) + [f"train_{kind}"]
        if streams & (DISJOINT | DOMAINS):
            ends = [h[-1] for c in candidates for h in c.histories.values() if h]
            # Release 0.1.0 has only "all", which is the same at the end of disjoint tasks.
            endings = ["seen", "all"] if streams & DISJOINT else ["seen"]
            wider = (f"{split}_{kind}_{ending}" for split in ("test", "val") for ending in endings)
            usual = [m for m in wider if all(row.get(m) is not None for row in ends)] + usual
        default = next(metric for metric in usual if metric in self.metrics)
        self.metric = checks.choice("metric", options.get("metric", default), self.metrics)
        twin = "val_" + re.sub("^(test|val)_", "", self.metric)
        held_out = twin if self.metric.startswith(("test_", "val_")) or twin in measured else None
        fallback = "train_accuracy" if memorizing else held_out or f"val_{kind}"
        self.select = options.get("select", fallback)
        split = "test" if "test_forgetting" in measured else "val"
        forgets = [f"{split}_{name}" for name in TRANSFER if f"{split}_forgetting" in measured]
        self.also = [
            m for m in options.get("also", forgets and [*forgets, *COSTS]) if m != self.metric
        ]
        for name in self.also if rows else ():
            checks.choice("also", name, [*self.metrics, *COSTS, *forgets])
        if self.tuned and rows and self.select not in self.metrics:
            raise ValueError(
                f"Settings are chosen on {self.select}, which these runs lack. Give `select` as "
                f"one of {', '.join(m for m in self.metrics if not m.startswith(_TEST_FIGURES))}."
            )

    def same_tasks(self) -> bool:
        """Whether runs of one seed saw the same data and stream, as pairing them assumes."""
        seen: dict[int, Any] = {}
        for run in (run for candidate in self.chosen.values() for run in candidate.runs):
            if config := self.configs.get(run.folder):
                tasks = [config["settings"].get(key) for key in ("data", "stream")]
                if seen.setdefault(run.seed, tasks) != tasks:
                    return False
        return True

    def mixed_data(self) -> list[str]:
        """The variants whose seeds read one source, and found different data in it."""

        def versions(candidate: Candidate) -> set[str]:
            configs = filter(None, (self.configs.get(run.folder) for run in candidate.runs))
            return {
                json.dumps(c["settings"].get("data"), sort_keys=True)
                for c in configs
                if c["settings"]["stream"]["name"] not in _DATA_BY_SEED
            }

        return list(dict.fromkeys(c.label for c in self.chosen.values() if len(versions(c)) > 1))

    def mixed_settings(self) -> list[str]:
        """The variants whose seeds differ in a method's settings, as after a default changed."""

        def kinds(candidate: Candidate) -> set[str]:
            configs = filter(None, (self.configs.get(run.folder) for run in candidate.runs))
            return {json.dumps(c["settings"].get("methods"), sort_keys=True) for c in configs}

        return list(dict.fromkeys(c.label for c in self.chosen.values() if len(kinds(c)) > 1))

    def edges(self) -> dict[tuple[str, str], tuple[float, float]]:
        """By (label, key), the chosen numbers that end their grid, each with its neighbour.

        One that another value ties with does not count, nor does 0.
        """
        found = {}
        for group, chosen in self.chosen.items():
            tried = [c for c in self.candidates if self.group(c) == group]
            for key, value in chosen.settings.items():
                values = [c.settings.get(key) for c in tried]
                if not value or any(type(v) not in (int, float) for v in values):
                    continue
                others = sorted({c.settings[key] for c in tried} - {value})
                if not others or others[0] < value < others[-1]:
                    continue
                ranks = [(self._rank(c), c.settings[key] == value) for c in tried]
                if min(ranks)[1]:
                    found[chosen.label, key] = value, others[0 if value < others[0] else -1]
        return found

    def _rank(self, candidate: Candidate) -> tuple[bool, float, float]:
        """A setting that diverges more often loses, however well its surviving seeds do."""
        scores = list(candidate.scores(self.select, self.over).values())
        diverged = len(candidate.seeds("diverged"))
        sign = 1 if self.select.endswith(_LOWER_IS_BETTER) else -1
        score = sign * (mean_and_error(scores)[0] or 0)
        return not scores, diverged / max(1, diverged + len(scores)), score

    def row(self, candidate: Candidate) -> dict[str, Any]:
        scores = candidate.scores(self.metric, self.over)
        beside = self.chosen.get((self.baseline, self.group(candidate)[1]))
        baseline = beside or self.chosen.get((self.baseline, ""))
        reference = baseline.scores(self.metric, self.over) if baseline else {}
        paired = [scores[s] - reference[s] for s in scores if s in reference]
        if candidate.label == self.baseline:
            paired = []
        mean, error = mean_and_error(list(scores.values()))
        difference, difference_error = mean_and_error(paired)
        ended = candidate.seeds("done", "diverged")
        return {
            "method": candidate.label,
            "settings": candidate.settings,
            "mean": mean,
            "standard_error": error,
            "n": len(scores),
            "difference": difference,
            "difference_standard_error": difference_error,
            "pairs": len(paired),
            "diverged": candidate.seeds("diverged"),
            "unfinished": [run.seed for run in candidate.runs if run.seed not in ended],
            "also": {
                name: mean_and_error(list(candidate.scores(name, self.over).values()))
                for name in self.also
            },
        }


def _candidate(runs: list[RunStatus]) -> Candidate:
    runs = sorted(runs, key=lambda run: run.seed)
    histories = {run.seed: RunFolder(run.folder).rows() for run in runs}
    return Candidate(runs[0].label, runs[0].settings, runs, histories)
