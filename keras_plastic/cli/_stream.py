"""Predict each row of a table or of standard input, and then learn it."""

import argparse
import contextlib
import csv
import itertools
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ._changing import locked
from ._printing import say, say_notes, say_table
from ._reading_flags import add_cell_flags, add_column_flags, column, reading_options

_PIPE = "-"
_SECONDS_BETWEEN_SAVES = 60
_SETTINGS = {
    "coverage": "coverage",
    "seed": "seed",
    "decimal": "decimal",
    "date_order": "date-order",
    "column_types": "column-type",
}
"""A learner's arguments, and their flags."""


def add_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a table in the order of time, or - for CSV, TSV or JSON Lines on standard input",
    )
    parser.add_argument(
        "--label-column",
        action="append",
        type=column,
        metavar="COLUMN",
        help="a heading, or a number from 1; repeat it to predict several numbers (default: the "
        "model's, or one headed like 'label')",
    )
    parser.add_argument(
        "--task", choices=["classify", "regress"], help="if the labels are whole numbers"
    )
    parser.add_argument(
        "--model",
        metavar="MODEL.npz",
        help="carry on with this learner, or create it; rows of FILE that it has had are skipped",
    )
    parser.add_argument(
        "--out",
        metavar="FOLDER",
        help="for predictions.csv and errors.png (default: a new one below runs/)",
    )
    parser.add_argument(
        "--print", action="store_true", help="print the predictions, as CSV, as they are made"
    )
    parser.add_argument(
        "--delay", type=int, default=0, metavar="ROWS", help="learn each label so many rows late"
    )
    parser.add_argument("--coverage", type=float, help="of a regression's intervals (default: 0.9)")
    parser.add_argument("--seed", type=int, help="default: 0")
    group = parser.add_argument_group("how to read the data")
    add_column_flags(group)
    add_cell_flags(group)
    parser.epilog = "A row without a label is only predicted. Ctrl-C saves what has been learned."


def execute(options: argparse.Namespace) -> int:
    from keras_plastic.online.internal import checked_target

    with contextlib.ExitStack() as stack:
        path = None
        if options.model:
            path = checked_target(Path(options.model).expanduser())
            stack.enter_context(locked(path, options.model))
        stack.enter_context(_ending_on_sigterm())
        _Command(options, path).run()
    return 0


class _Command:
    """One run of the command. `model_path` is locked."""

    def __init__(self, options: argparse.Namespace, model_path: Path | None) -> None:
        from keras_plastic.data import Account
        from keras_plastic.online.internal import ensemble_of

        self._options = options
        self._model_path = model_path
        self._file = None if options.file == _PIPE else Path(options.file).expanduser()
        self._account = Account()
        self._learner: Any = None
        if model_path and model_path.exists():
            self._learner = _loaded(model_path, options)
        self._notes: dict[str, Any] = ensemble_of(self._learner).notes if self._learner else {}
        self._known: Any = None  # for a file, which of its rows the model has had
        self._is_continued = self._learner is not None

    def run(self) -> None:
        import numpy as np

        from keras_plastic.online.internal import KnownRows, TableRun, ensemble_of, label_headings

        options, notes = self._options, self._notes
        tables = self._tables()
        first = next(tables, None)
        if first is None:
            raise ValueError(f"{self._file or 'Standard input'} has no rows below its headings.")
        if options.label_column or "labels" not in notes:
            labels = label_headings(first, options.label_column)
            if notes.setdefault("labels", labels) != labels:
                raise ValueError(
                    f"{options.model} predicts {', '.join(notes['labels'])}, and that cannot "
                    "change. Leave --label-column out, or start a new model."
                )
        notes["columns"] = options.columns or notes.get("columns")
        self._learner = self._learner or _new_learner(first, notes["labels"], options)
        ensemble_of(self._learner).notes = notes
        run = TableRun(self._learner, notes["labels"], notes["columns"], options.delay)
        if self._file and self._model_path:
            self._known = KnownRows(first, notes["labels"], notes)
            skipped = len(first) - len(self._known.new)
            first = first.take(np.isin(np.arange(len(first)), self._known.new))
            if not len(first):
                say_notes([f"{options.model} has had every row of {self._file}."])
                return
            if skipped:
                say_notes([f"{options.model} has had {skipped:,} of the rows, which are skipped."])
        self._follow(run, itertools.chain([first], tables), len(first) if self._file else 0)

    def _tables(self) -> Iterator[Any]:
        from keras_plastic.data import internal as data

        options = data.ReadOptions(**reading_options(self._options))
        expected = data.expected_headings(options, self._notes.get("labels", ()))
        if self._file is None:
            yield from data.piped_tables(sys.stdin.buffer, expected, self._account)
            return
        if not self._file.is_file():
            raise FileNotFoundError(f"There is no file {self._file}.")
        if not data.is_table(self._file):
            raise ValueError(f"The name of {self._file} must end in {', '.join(data.SUFFIXES)}.")
        table = data.read_table(self._file, expected, options.sheet, self._account)
        if len(table):
            data.check_has_headings(table)
            yield table

    def _follow(self, run: Any, tables: Iterator[Any], total: int) -> None:
        """Takes all rows. Whatever ends that, the model and the results so far are kept."""
        from keras_plastic.training.internal import Display, HeldSignals

        options = self._options
        folder = self._folder()
        saved_at = time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.callback(self._finish, run, folder)
            display = stack.enter_context(Display(total, verbose=not options.print))
            outputs: list[Any] = []
            for table in tables:
                with HeldSignals() as signals:  # so that no row is half learned
                    for records in run.take(table, is_piped=self._file is None):
                        if not outputs:  # only now, so that a refused table replaces nothing
                            outputs = self._outputs(stack, folder, run.headings())
                        for output in outputs:
                            csv.writer(output, lineterminator="\n").writerows(records)
                            output.flush()
                        display.advance(run.rows, _progress(run))
                        if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                            self._save(run)
                            saved_at = time.monotonic()
                        if signals.pending:
                            signals.release()
                self._say_account()

    def _folder(self) -> Path:
        from keras_plastic._base import file_io

        if self._options.out:
            folder = Path(self._options.out).expanduser()
        else:
            name = f"stream-{self._file.name.partition('.')[0]}" if self._file else "stream"
            names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
            folder = next(Path("runs", name) for name in names if not Path("runs", name).exists())
        predictions = folder / "predictions.csv"
        if self._file and predictions.exists() and predictions.samefile(self._file):
            raise ValueError(f"{predictions} is the input, and would be replaced. Change --out.")
        file_io.check_writable(predictions)
        return folder

    def _outputs(self, stack: contextlib.ExitStack, folder: Path, headings: list[str]) -> list[Any]:
        """Opens the files for the predictions. A model that carries on adds to its earlier ones."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / "predictions.csv"
        mode = "a" if self._is_continued else "w"
        file = stack.enter_context(path.open(mode, encoding="utf-8", newline=""))
        printed = [sys.stdout] if self._options.print else []
        for output in printed if file.tell() else [file, *printed]:
            csv.writer(output, lineterminator="\n").writerow(headings)
        return [file, *printed]

    def _say_account(self) -> None:
        from keras_plastic.data.internal import warn_of_left_out

        say_notes(self._account.notes)
        warn_of_left_out(self._account.left_out)
        self._account.notes.clear()
        self._account.left_out.clear()

    def _save(self, run: Any) -> None:
        if self._model_path is None:
            return
        if self._known:
            self._known.note(run.rows - run.held)
        self._learner.save(self._model_path)

    def _finish(self, run: Any, folder: Path) -> None:
        from keras_plastic.online.internal import plot
        from keras_plastic.training.internal import HeldSignals

        if not run.rows:
            return
        with HeldSignals():
            run.finish()
            self._save(run)
        written = [folder / "predictions.csv"]
        if any(errors.count for errors in run.errors.values()):
            written.append(folder / "errors.png")
            plot(run.errors, written[-1])
        with contextlib.redirect_stdout(sys.stderr if self._options.print else sys.stdout):
            _say_summary(run)
            say(f"Wrote {' and '.join(map(str, written))}.")
            if self._model_path:
                say(f"{self._options.model} has learned {self._learner.rows_learned:,} rows.")


def _given_settings(options: argparse.Namespace) -> dict[str, Any]:
    given = vars(options) | reading_options(options)
    return {name: given[name] for name in _SETTINGS if given[name] is not None}


def _new_learner(table: Any, labels: list[str], options: argparse.Namespace) -> Any:
    import keras_plastic as kp
    from keras_plastic.online.internal import has_classes

    settings = _given_settings(options)
    if not table.has_keys:
        for name in settings.get("column_types", ()):
            table.column(name, "column")
    if options.task == "regress" or (options.task is None and not has_classes(table, labels)):
        return kp.OnlineRegressor(**settings)
    if "coverage" in settings or len(labels) > 1:
        raise ValueError("--coverage, and more than one --label-column, are for --task regress.")
    return kp.OnlineClassifier(**settings)


def _loaded(path: Path, options: argparse.Namespace) -> Any:
    import keras_plastic as kp
    from keras_plastic.online.internal import ensemble_of, holds_regressor, read, restored

    header, arrays = read(path)
    is_regressor = holds_regressor(header)
    kind = kp.OnlineRegressor if is_regressor else kp.OnlineClassifier
    learner = restored(kind, (header, arrays), path)
    stored = ensemble_of(learner).settings.arguments()
    stored["task"] = "regress" if is_regressor else "classify"
    given = _given_settings(options) | {"task": options.task or stored["task"]}
    for name, value in given.items():
        if stored.get(name) != value:
            flag = f"--{_SETTINGS.get(name, name)}"
            raise ValueError(
                f"{options.model} was made with {name}={stored.get(name)!r}, and that cannot "
                f"change. Leave {flag} out, or start a new model."
            )
    return learner


@contextlib.contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """By default that, or a closed terminal, ends the process at once, with nothing saved."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers: dict[Any, Any] = {signal.SIGTERM: lambda number, _: sys.exit(128 + number)}
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # no nohup
        handlers[signal.SIGHUP] = lambda *_: signal.raise_signal(signal.SIGTERM)
    usual = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _figure(errors: Any, value: float) -> str:
    if errors.has_classes:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def _progress(run: Any) -> str:
    errors = next(iter(run.errors.values()))
    learner, last, _ = (_figure(errors, value) for value in errors.means())
    return f"{run.rows:,} rows" + (f", error {learner} (last label {last})" if errors.count else "")


def _say_summary(run: Any) -> None:
    from keras_plastic._base.text import counted

    scored = {name: errors for name, errors in run.errors.items() if errors.count}
    if not scored:
        say(f"{counted(run.rows, 'row')}, and none could be scored against a label.")
        return
    first = next(iter(scored.values()))
    measure = "Wrong classes" if first.has_classes else "Mean absolute error"
    say(f"{counted(run.rows, 'row')}. {measure}, each row predicted before it was learned:")
    headings = ["column", "rows", *(name.lower() for name in first.names)]
    rows = []
    for name, errors in scored.items():
        rows.append([name, f"{errors.count:,}", *(_figure(errors, v) for v in errors.means())])
        if not errors.has_classes:
            rows[-1].append(f"{errors.covered / errors.count:.1%}")
    say_table(headings if first.has_classes else [*headings, "within interval"], rows, text=1)
