"""From a sweep's runs to its comparison: chosen settings, means and paired differences."""

import collections
import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.statistics import mean_and_error
from keras_plastic._base.types import Array
from keras_plastic._stored.status import ENDED, Record, RunStatus, read_record
from keras_plastic.experiments._config import check_keys
from keras_plastic.streams.internal import DISJOINT, DOMAINS, MEMORIZED
from keras_plastic.training.internal import METRICS, TRANSFER, matrix_of, task_rows

COSTS = "seconds", "stored_bytes"
"""What a finished run's status holds, and a table can show like a metric."""
_OPTIONS = ("baseline", "metric", "select", "over", "along", "also")
_TABLE_ONLY_OPTIONS = ("colours", "minimize", "step_label")  # which `report` has no argument for
_LOWER_IS_BETTER = ("loss", "loss_seen", "dead_fraction", "dormant_fraction", "forgetting")
_DATA_BY_SEED = ("random_labels", "slowly_changing_regression")  # streams that draw their own data
_TEST_FIGURES = ("test", "earlier")  # how the metrics begin that come from the test split


class Group(NamedTuple):
    """What gets one row of the table.

    Attributes:
        label: A variant's name.
        position: Its value of `along` as JSON, or "" if it has none.
    """

    label: str
    position: str


class Edge(NamedTuple):
    """A chosen value that ends its grid, and the value next to it."""

    value: float
    neighbour: float


class _Rank(NamedTuple):
    """The lowest wins. So a setting that diverges more often loses, however well its seeds do."""

    has_no_score: bool
    diverged_share: float
    score: float


def is_number(value: Any) -> bool:
    return type(value) in (int, float)  # and so no bool


def check_report_options(options: Any) -> None:
    """Checks what can be checked without knowing the runs."""
    if not isinstance(options, dict):
        raise ValueError(f"`report` must be a table. Received: report={options!r}")
    check_keys(options, [*_OPTIONS, *_TABLE_ONLY_OPTIONS], "report")
    checks.as_list("also", options.get("also", []))
    checks.choice("over", options.get("over", "last"), ["last", "mean"])
    checks.flag("minimize", options.get("minimize", False))
    colours = options.get("colours", {})
    if not isinstance(colours, dict) or not all(
        re.fullmatch("#[0-9a-fA-F]{6}", str(colour)) for colour in colours.values()
    ):
        raise ValueError(f'`colours` must map labels to such as "#0072B2". Received: {colours!r}')
    for key in ("metric", "select", "step_label"):
        if not isinstance(options.get(key, ""), str):
            raise ValueError(f"`{key}` must be text. Received: {key}={options[key]!r}")
    if options.get("select", "").startswith(_TEST_FIGURES):
        raise ValueError(
            f"Settings are never chosen on test data. Received: select={options['select']!r}"
        )


def check_metric_names(options: dict[str, Any]) -> None:
    """Refuses a metric that `kp.train` never measures."""
    for name in options.get("also", []):
        checks.choice("also", name, [*METRICS, *COSTS])
    for key in ("metric", "select"):
        if key in options:
            checks.choice(key, options[key], METRICS)


def check_along(along: Any, settings: Iterable[dict[str, Any]]) -> None:
    if along is None:
        return
    keys = dict.fromkeys(key for point in settings for key in point)
    if not keys:
        raise ValueError(f"`along` names a key of the grid, and there is none. Received: {along=}")
    checks.choice("along", along, keys)


def group_of(label: str, settings: dict[str, Any], along: str | None) -> Group:
    position = json.dumps(settings[along], sort_keys=True) if along in settings else ""
    return Group(label, position)


def is_evaluation(row: dict[str, Any]) -> bool:
    """Returns whether a row is of a network or a classifier, and not of a user's function."""
    return "task_end" in row


@dataclasses.dataclass(frozen=True)
class Candidate:
    """The runs of one variant at one point of its grid, and what each seed has stored."""

    label: str
    settings: dict[str, Any]
    runs: list[RunStatus]
    records: dict[int, Record]

    def seeds(self, *states: str) -> list[int]:
        return [run.seed for run in self.runs if run.state in states]

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of all its seeds."""
        return [row for record in self.records.values() for row in record.rows]

    def settings_by_seed(self) -> dict[int, dict[str, Any]]:
        """Returns the `settings` in the config.json of each seed that has begun."""
        configs = {seed: record.config for seed, record in self.records.items()}
        return {seed: config["settings"] for seed, config in configs.items() if config}

    def curve(self, seed: int, metric: str) -> list[float]:
        """Returns a metric after each task, or in each row that a function logged."""
        rows = self.records[seed].rows
        if rows and is_evaluation(rows[0]):
            rows = task_rows(rows)
        return [row[metric] for row in rows if is_number(row.get(metric)) and "final" not in row]

    def scores(self, metric: str, over: str) -> dict[int, float]:
        """Returns, for each finished seed, a metric's "last" value or its "mean"."""
        scores = {seed: self._score(seed, metric, over) for seed in self.seeds("done")}
        return {seed: float(score) for seed, score in scores.items() if is_number(score)}

    def _score(self, seed: int, metric: str, over: str) -> Any:
        record = self.records[seed]
        if metric in COSTS:
            return record.status.get(metric)
        curve = self.curve(seed, metric)
        if over == "mean" and curve:
            return float(np.mean(curve))
        if record.rows and is_evaluation(record.rows[0]):
            return task_rows(record.rows)[-1].get(metric)
        return record.final.get(metric, curve[-1] if curve else None)

    def texts(self) -> dict[str, dict[str, int]]:
        """Returns, for each final value that is text, how many seeds gave each text."""
        counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for seed in self.seeds("done"):
            for name, value in self.records[seed].final.items():
                if isinstance(value, str):
                    counts[name][value] += 1
        return {name: dict(counter) for name, counter in counts.items()}

    def matrices(self, key: str) -> Array:
        """Returns the finished seeds' accuracy matrices; none unless all have one of one size."""
        histories = [self.records[seed].rows for seed in self.seeds("done")]
        if not all(is_evaluation(row) for history in histories for row in history):
            return np.array([])
        tasks = [task_rows(history) for history in histories]
        same_size = len({len(rows) for rows in tasks}) == 1
        if not (same_size and all(key in row for rows in tasks for row in rows)):
            return np.array([])
        return np.array([matrix_of(rows, key) for rows in tasks])


class Comparison:
    """Every candidate, and the one chosen for each group.

    Args:
        runs: Those to compare.
        options: The report's.
        tuning_seeds: Those on which settings are chosen.
        read: Returns what a run has stored.

    Attributes:
        candidates: What the choice was made from: the runs of the tuning seeds, if there are any.
        chosen: What is reported, which never includes those runs.
        tuned: Whether any group had more than one candidate.
        configs: The config.json of each run that has begun.
        positions: The values of `along` as JSON, in the order of the grid.
        metrics: Those that any run has measured.
        metric: The one that is reported.
        select: The one that settings are chosen on.
        also: The metrics and costs that the table has beside `metric`.
        memorizing: Whether every run had random labels.
        only_functions: Whether every row was logged by a user's function.
    """

    def __init__(
        self,
        runs: list[RunStatus],
        options: dict[str, Any],
        tuning_seeds: Collection[int] = (),
        read: Callable[[RunStatus], Record] = read_record,
    ) -> None:
        check_report_options(options)
        self.runs = runs
        self.tuning_seeds = tuning_seeds
        self.over = options.get("over", "last")
        self.along = options.get("along")
        check_along(self.along, (run.settings for run in runs))
        self.labels = list(dict.fromkeys(run.label for run in runs))
        baseline = options.get("baseline", self.labels[0])
        self.baseline = checks.choice("baseline", baseline, self.labels)
        self.colours: dict[str, str] = options.get("colours", {})
        self.step_label: str = options.get("step_label", "Step")

        trials = self._by_point([run for run in runs if run.seed in tuning_seeds], read)
        reported = self._by_point([run for run in runs if run.seed not in tuning_seeds], read)
        everything = self._in_order([*trials, *reported])
        records = [record for candidate in everything for record in candidate.records.values()]
        self.configs = [record.config for record in records if record.config]
        self.candidates = trials if tuning_seeds else reported
        self.tuned = len(self.candidates) > len({self.group(c) for c in self.candidates})
        groups = list(dict.fromkeys(self.group(candidate) for candidate in everything))
        self.positions = list(dict.fromkeys(group.position for group in groups if group.position))

        rows = [row for record in records for row in record.rows]
        self.only_functions = bool(rows) and not any(is_evaluation(row) for row in rows)
        self.metrics = _measured_metrics(rows)
        if not self.metrics:  # every run diverged at once, which the report must still show
            self.metrics = [options.get("metric", "train_accuracy")]
        self._streams = {_stream_name(config["settings"]) for config in self.configs}
        self.memorizing = bool(self._streams) and self._streams <= MEMORIZED
        self._kind = "accuracy" if any("accuracy" in name for name in self.metrics) else "loss"
        metric = options.get("metric", self._default_metric(records))
        self.metric = checks.choice("metric", metric, self.metrics)
        self.select = options.get("select", self._default_select())
        self.minimize = options.get("minimize", self.select.endswith(_LOWER_IS_BETTER))
        also = options.get("also", self._default_also(records))
        self.also = [name for name in also if name != self.metric]
        if rows:
            self._check_that_measured()

        self.chosen = {group: self._choose(group, reported) for group in groups}

    def group(self, candidate: Candidate) -> Group:
        return group_of(candidate.label, candidate.settings, self.along)

    def _in_order(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return sorted(candidates, key=lambda candidate: self.labels.index(candidate.label))

    def _by_point(
        self, runs: list[RunStatus], read: Callable[[RunStatus], Record]
    ) -> list[Candidate]:
        points: dict[tuple[str, str], list[RunStatus]] = {}
        for run in runs:
            points.setdefault((run.label, json.dumps(run.settings, sort_keys=True)), []).append(run)
        candidates = []
        for seeds in points.values():
            seeds.sort(key=lambda run: run.seed)
            records = {run.seed: read(run) for run in seeds}
            candidates.append(Candidate(seeds[0].label, seeds[0].settings, seeds, records))
        return self._in_order(candidates)

    def _default_metric(self, records: list[Record]) -> str:
        """Returns the first of the usual metrics that was measured, or else a function's first."""
        splits = ["train"] if self.memorizing else ["test", "val", "train"]
        usual = [f"{split}_{self._kind}" for split in splits]
        if self._streams & (DISJOINT | DOMAINS):
            # Release 0.1.0 has only "all", which is the same at the end of disjoint tasks.
            endings = ["seen", "all"] if self._streams & DISJOINT else ["seen"]
            wider = [f"{split}_{self._kind}_{end}" for split in ("test", "val") for end in endings]
            last_rows = [record.rows[-1] for record in records if record.rows]
            usual = [m for m in wider if all(row.get(m) is not None for row in last_rows)] + usual
        candidates = [*usual, *_final_metrics(records), *self.metrics]
        return next(name for name in candidates if name in self.metrics)

    def _default_select(self) -> str:
        if self.memorizing and not self.only_functions:
            return "train_accuracy"
        twin = "val_" + re.sub("^(test|val)_", "", self.metric)
        if self.metric.startswith(("test_", "val_")) or twin in self.metrics:
            return twin
        return self.metric if self.only_functions else f"val_{self._kind}"

    def _transfer_metrics(self) -> list[str]:
        """Returns the figures of an accuracy matrix, if there is one."""
        for split in ("test", "val"):
            if f"{split}_forgetting" in self.metrics:
                return [f"{split}_{name}" for name in TRANSFER]
        return []

    def _default_also(self, records: list[Record]) -> list[str]:
        if self.only_functions:
            return _final_metrics(records)
        transfer = self._transfer_metrics()
        return [*transfer, *COSTS] if transfer else []

    def _check_that_measured(self) -> None:
        for name in self.also:
            checks.choice("also", name, [*self.metrics, *COSTS, *self._transfer_metrics()])
        if self.tuned and self.select not in self.metrics:
            others = [name for name in self.metrics if not name.startswith(_TEST_FIGURES)]
            remedy = (
                f"Give `select` as one of {', '.join(others)}." if others else "Measure it too."
            )
            raise ValueError(
                f"Settings are chosen on {self.select}, which these runs lack. {remedy}"
            )
        if self.select not in self.metrics and self.select != self._default_select():
            checks.choice("select", self.select, [*self.metrics, *METRICS])

    def _choose(self, group: Group, reported: list[Candidate]) -> Candidate:
        """Returns the reported runs of the group's best settings; none, if they are yet to come."""
        tried = [candidate for candidate in self.candidates if self.group(candidate) == group]
        reported = [candidate for candidate in reported if self.group(candidate) == group]
        best = min(tried if tried else reported, key=self._rank)
        for candidate in reported:
            if candidate.settings == best.settings:
                return candidate
        return Candidate(best.label, best.settings, runs=[], records={})

    def _rank(self, candidate: Candidate) -> _Rank:
        scores = list(candidate.scores(self.select, self.over).values())
        diverged = len(candidate.seeds("diverged"))
        mean = float(np.mean(scores)) if scores else 0.0
        return _Rank(
            has_no_score=not scores,
            diverged_share=diverged / max(1, diverged + len(scores)),
            score=mean if self.minimize else -mean,
        )

    def same_tasks(self) -> bool:
        """Returns whether runs of one seed saw the same data and stream, as pairing assumes."""
        first: dict[tuple[int, str], Any] = {}
        for candidate in self.chosen.values():
            for seed, settings in candidate.settings_by_seed().items():
                for key in settings.keys() & {"data", "stream"}:
                    if first.setdefault((seed, key), settings[key]) != settings[key]:
                        return False
        return True

    def mixed_data(self) -> list[str]:
        """Returns the variants whose seeds read one source, and found different data in it."""
        return self._varying_over_seeds("data", except_on_streams=_DATA_BY_SEED)

    def mixed_settings(self) -> list[str]:
        """Returns the variants whose seeds differ in a method's settings, as by a new default."""
        return self._varying_over_seeds("methods")

    def _varying_over_seeds(self, key: str, except_on_streams: Collection[str] = ()) -> list[str]:
        labels = []
        for candidate in self.chosen.values():
            versions = {
                json.dumps(settings.get(key), sort_keys=True)
                for settings in candidate.settings_by_seed().values()
                if _stream_name(settings) not in except_on_streams
            }
            if len(versions) > 1 and candidate.label not in labels:
                labels.append(candidate.label)
        return labels

    def edges(self) -> dict[tuple[str, str], Edge]:
        """Returns the chosen numbers that end their grid, by their variant and key.

        One that another value ties with does not count, nor does 0.
        """
        edges = {}
        for group, chosen in self.chosen.items():
            tried = [c for c in self.candidates if self.group(c) == group]
            for key, value in chosen.settings.items():
                if not value or not all(is_number(c.settings.get(key)) for c in tried):
                    continue
                others = sorted({c.settings[key] for c in tried} - {value})
                if not others or others[0] < value < others[-1]:
                    continue
                ranks = [self._rank(c) for c in tried if c.settings[key] == value]
                best_other = min(self._rank(c) for c in tried if c.settings[key] != value)
                if any(rank < best_other for rank in ranks):
                    neighbour = others[0] if value < others[0] else others[-1]
                    edges[chosen.label, key] = Edge(value, neighbour)
        return edges

    def row(self, candidate: Candidate) -> dict[str, Any]:
        """Returns its figures, as `Report.rows` has them."""
        scores = candidate.scores(self.metric, self.over)
        reference = self._baseline_scores(candidate)
        paired = [scores[seed] - reference[seed] for seed in scores if seed in reference]
        mean, error = mean_and_error(list(scores.values()))
        difference, difference_error = mean_and_error(paired)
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
            "unfinished": [run.seed for run in candidate.runs if run.state not in ENDED],
            "also": {
                name: mean_and_error(list(candidate.scores(name, self.over).values()))
                for name in self.also
            },
            "texts": candidate.texts(),
        }

    def _baseline_scores(self, candidate: Candidate) -> dict[int, float]:
        """Returns the baseline's scores at the candidate's value of `along`, or its only ones."""
        if candidate.label != self.baseline:
            for position in (self.group(candidate).position, ""):
                baseline = self.chosen.get(Group(self.baseline, position))
                if baseline:
                    return baseline.scores(self.metric, self.over)
        return {}


def _stream_name(settings: dict[str, Any]) -> str | None:
    name: str | None = settings.get("stream", {}).get("name")
    return name


def _measured_metrics(rows: list[dict[str, Any]]) -> list[str]:
    """Returns the keys that hold a measured number."""
    names: dict[str, None] = {}
    for row in rows:
        for name, value in row.items():
            is_metric = name in METRICS if is_evaluation(row) else name != "step"
            if is_metric and is_number(value):
                names[name] = None
    return list(names)


def _final_metrics(records: list[Record]) -> list[str]:
    finals = [item for record in records for item in record.final.items()]
    return list(dict.fromkeys(name for name, value in finals if is_number(value)))
