"""What a folder holds: sweep.json lists a sweep's runs, and board.json a board's sweeps."""

import contextlib
import dataclasses
from pathlib import Path, PurePosixPath
from typing import Any

import filelock

from keras_plastic import formats
from keras_plastic._base import checks
from keras_plastic._base.text import changed_run_error, differences
from keras_plastic._stored.listing import PlannedRun, check_test_name, read_board, read_sweep
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.experiments._config import check_keys, with_value
from keras_plastic.experiments._experiment import result_settings
from keras_plastic.experiments._grid import seeds_of, variant_labels

_BOARD_KEYS = ("tests", "columns", "published")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of sweep.json.

    Attributes:
        runs: Every run that was ever planned and has begun, and those that are planned now.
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
        content = read_sweep(out)
        if content is None:
            return None
        return cls(
            runs=content["runs"],
            threads=content["threads"],
            report=content["report"],
            shared=content["shared"],
            tuning_seeds=content["tuning_seeds"],
            commands=content["commands"],
        )

    def started_runs(self, out: Path) -> list[PlannedRun]:
        return [run for run in self.runs if RunFolder(out / run.folder).has_work()]

    def check_against(self, out: Path, root: Path) -> None:
        """Refuses runs that cannot join those in `out`. Files are named relative to `root`."""
        earlier = Manifest.read(out)
        if earlier:
            self._refuse_changes(earlier, earlier.started_runs(out), out, root)

    def store(self, out: Path, root: Path, *, keep_threads: bool) -> "Manifest":
        """Writes it, joined with the runs that `out` already holds. Needs `sweep_lock`."""
        joined = self
        earlier = Manifest.read(out)
        started = earlier.started_runs(out) if earlier else []
        if earlier and started:
            self._refuse_changes(earlier, started, out, root)
            runs = {run.folder: run for run in [*started, *self.runs]}
            # Variants keep their order, and with it their colours.
            labels = list(dict.fromkeys(run.label for run in [*earlier.runs, *self.runs]))
            ordered = sorted(runs.values(), key=lambda run: (run.seed, labels.index(run.label)))
            if self.tuning_seeds:  # an untuned variant has no run with the tuning seeds
                ordered.sort(key=lambda run: labels.index(run.label))
            threads = earlier.threads if keep_threads else self.threads
            commands = list(dict.fromkeys([*earlier.commands, *self.commands]))
            joined = dataclasses.replace(self, runs=ordered, threads=threads, commands=commands)
        formats.write_json(out / "sweep.json", "sweep", dataclasses.asdict(joined))
        return joined

    def _refuse_changes(
        self, earlier: "Manifest", started: list[PlannedRun], out: Path, root: Path
    ) -> None:
        """Refuses new runs that cannot be compared with the old, which stay in the report."""
        by_point = {PurePosixPath(run.folder).parent: run for run in self.runs}
        by_label = {run.label: run for run in self.runs}
        for old in started:
            point = PurePosixPath(old.folder).parent
            new = by_point.get(point, by_label.get(old.label))
            if new:
                _refuse_another_file(old.config, new.config, out / point, root)
                sides = [result_settings(run.config, seed=False) for run in (old, new)]
                if point not in by_point:  # they may differ in what is tuned, and in nothing else
                    for key, value in (old.settings | new.settings).items():
                        with contextlib.suppress(ValueError):  # then the difference is elsewhere
                            sides = [with_value(side, key, value) for side in sides]
            else:
                sides = [result_settings(earlier.shared), result_settings(self.shared)]
            changes = differences(*sides)
            if changes:
                raise changed_run_error(out / point, changes)


def _refuse_another_file(
    old: dict[str, Any], new: dict[str, Any], folder: Path, root: Path
) -> None:
    """A function's file may move. If the old one is still there and differs, it is another."""
    names = [config.get("function", {}).get("name", "") for config in (old, new)]
    before, now = (root / Path(name.rpartition(":")[0]).expanduser() for name in names)
    if before.is_file() and now.is_file() and before.read_bytes() != now.read_bytes():
        raise changed_run_error(folder, [f"function.name: {names[0]!r} -> {names[1]!r}"])


def sweep_lock(out: Path) -> contextlib.AbstractContextManager[Any]:
    """Takes the lock that a sweep holds while it decides what is left, and submits that."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(out / "sweep.lock").acquire()
    except OSError as error:
        raise OSError(f"Cannot write to the folder {out}: {error.strerror}") from None


def sweeps_of(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the configuration of each test: the board's other keys, replaced by the test's."""
    tests = config["tests"]
    if not (tests and isinstance(tests, dict) and all(isinstance(t, dict) for t in tests.values())):
        raise ValueError(
            f"`tests` must hold one table for each sweep. Received: tests={checks.shown(tests)}"
        )
    for name in tests:
        check_test_name(name)
    shared = {key: value for key, value in config.items() if key not in _BOARD_KEYS}
    return {name: shared | test for name, test in tests.items()}


@dataclasses.dataclass(frozen=True)
class Board:
    """The content of board.json.

    Attributes:
        tests: For the folder of each sweep, the "variants" and the "seeds" that the table shows.
        columns: For each heading, its "test", its "metric", the "start" and "stop" of the slice of
            tasks that is averaged, and perhaps whether "higher" or "lower" is "better".
        published: Others' figures in percent, by variant and then in the order of the columns.
    """

    tests: dict[str, dict[str, list[Any]]]
    columns: dict[str, dict[str, Any]]
    published: dict[str, list[float | None]]

    @classmethod
    def planned(cls, config: dict[str, Any], sweeps: dict[str, dict[str, Any]]) -> "Board":
        columns = config.get("columns")
        if not (columns and isinstance(columns, dict)):
            raise ValueError(f"A board needs a table `columns`. Received: columns={columns!r}")
        tests: dict[str, dict[str, list[Any]]] = {
            name: {"variants": variant_labels(sweep), "seeds": seeds_of(sweep)}
            for name, sweep in sweeps.items()
        }
        return cls(
            tests=tests,
            columns={title: _checked_column(title, columns[title], tests) for title in columns},
            published=_checked_published(config.get("published", {}), len(columns)),
        )

    @classmethod
    def read(cls, out: Path) -> "Board | None":
        content = read_board(out)
        if content is None:
            return None
        return cls(content["tests"], content["columns"], content["published"])

    def store(self, out: Path) -> None:
        if (out / "sweep.json").exists():
            raise FileExistsError(f"{out} holds a single sweep. Give the board another folder.")
        out.mkdir(parents=True, exist_ok=True)
        formats.write_json(out / "board.json", "board", dataclasses.asdict(self))

    def seeds(self) -> dict[str, list[int]]:
        """Returns the seeds of each column."""
        return {
            title: self.tests[column["test"]]["seeds"] for title, column in self.columns.items()
        }

    def labels(self) -> list[str]:
        tests = self.tests.values()
        return list(dict.fromkeys(label for test in tests for label in test["variants"]))

    def is_ranked(self) -> bool:
        """Returns whether every variant is in every test, with no published figures beside it."""
        count = len(self.labels())
        complete = all(len(test["variants"]) == count for test in self.tests.values())
        return complete and not self.published


def _checked_published(published: Any, columns: int) -> dict[str, list[float | None]]:
    is_table = isinstance(published, dict)
    if not is_table or not all(
        isinstance(row, list) and len(row) <= columns for row in published.values()
    ):
        raise ValueError(
            f"`published` must give each label a list of figures, in the order of the {columns} "
            f"columns. Received: {checks.shown(published)}"
        )
    return dict(published)


def _checked_column(title: str, column: Any, tests: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(column, dict):
        raise ValueError(
            f"The column {title!r} must be a table with a `test` and a `metric`. "
            f"Received: {checks.shown(column)}"
        )
    check_keys(column, ["test", "metric", "better", "start", "stop"], f"the column {title!r}")
    checks.choice("test", column.get("test"), tests)
    if not isinstance(column.get("metric"), str):
        raise ValueError(f"The column {title!r} needs the name of a `metric`: {column}")
    if "accuracy" not in column["metric"] and "better" not in column:
        raise ValueError(
            f'The column {title!r} needs an accuracy as its `metric`, or `better` as "higher" or '
            f'"lower": {column}'
        )
    checks.choice("better", column.get("better", "higher"), ["higher", "lower"])
    full = {"start": -1, "stop": None, **column}
    if type(full["start"]) is not int or type(full["stop"]) not in (int, type(None)):
        raise ValueError(f"`start` and `stop` of the column {title!r} must be integers: {column}")
    return full
