"""A whole search on a data set, in one call."""

import contextlib
import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_plastic._base import checks, file_io
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.data import Dataset, Split
from keras_plastic.data.internal import require_classes, stored_inputs
from keras_plastic.search._folder import ARCHITECTURE, SHARE
from keras_plastic.search._results import SearchResult, results
from keras_plastic.search._reward import LabelledImages
from keras_plastic.training.internal import Display


def run(
    data: Dataset,
    out: str | os.PathLike[str],
    *,
    classes: Sequence[int] | None = None,
    reward: str = "ridge",
    examples: int | None = None,
    epochs: int = 30,
    seed: int = 0,
    verbose: bool = True,
    **options: Any,
) -> SearchResult:
    """Search for a deep prior, or carry on, and write figure.png and trials.csv.

    Rewards come from the validation split. The test split is never read.

    Args:
        data: Images, from `kp.data`.
        out: The search folder.
        classes: The only class indices to search on, such as those of the first task.
        reward: "ridge" or "adam", as for `DeepPriorHyperModel`.
        examples: The most for a reward to train on, and the most to validate on.
        epochs: For "adam".
        seed: The seed of the search and of the priors' weights.
        verbose: Print the progress.
        options: For `DeepPriorOracle`, such as `max_trials`, `space`, `learner` and `max_flops`.
    """
    # These import Keras Tuner, which is loaded only on first use.
    from keras_plastic.search._hypermodel import DeepPriorHyperModel, check_folder
    from keras_plastic.search._oracle import DeepPriorOracle

    if not isinstance(data, Dataset):
        raise TypeError(f"`data` must come from `kp.data`. Received: data={checks.shown(data)}")
    classes = _checked_classes(data, classes)
    train = _examples_of(data.train, classes)
    validation = _examples_of(data.validation, classes)
    if len(validation.labels) == 0:
        raise ValueError(f"{data.name} has no validation examples of the classes {classes}.")
    oracle = DeepPriorOracle(data.input_shape, seed=seed, **options)
    hypermodel = DeepPriorHyperModel(
        data.input_shape, len(classes), reward=reward, examples=examples, epochs=epochs, seed=seed
    )
    folder = Path(out).expanduser()
    is_worker = _is_worker()
    lock = contextlib.nullcontext() if is_worker else RunFolder(folder).locked()
    progress = Display(oracle.max_trials, verbose=verbose)
    with lock, progress:
        tuner = _reporting_tuner(oracle, hypermodel, folder, progress)
        check_folder(hypermodel, folder, train, validation)
        if oracle.end_order:
            progress.say(f"{len(oracle.end_order)} of {oracle.max_trials} trials are done.")
        tuner.search(train.images, train.labels, validation_data=validation, verbose=0)
        result = results(folder)
        if not is_worker:
            result.plot(folder / "figure")
            _write_table(result, folder / "trials.csv")
    return result


def _is_worker() -> bool:
    """Returns whether this process runs trials for a chief, who then owns the folder."""
    is_distributed = "KERASTUNER_ORACLE_IP" in os.environ
    return is_distributed and "chief" not in os.environ.get("KERASTUNER_TUNER_ID", "")


def _reporting_tuner(oracle: Any, hypermodel: Any, folder: Path, progress: Display) -> Any:
    """Returns a `keras_tuner.Tuner` that works in `folder`, and prints a line for each trial."""
    import keras_tuner

    class ReportingTuner(keras_tuner.Tuner):
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            progress.say(_trial_line(trial, self.oracle.get_trial(trial.trial_id).score))
            number = int(trial.trial_id) + 1
            progress.advance(number, f"{number}/{oracle.max_trials} trials")

    folder = folder.resolve()
    with contextlib.redirect_stdout(io.StringIO()):  # "Reloading Tuner from ..."
        return ReportingTuner(oracle, hypermodel, directory=folder.parent, project_name=folder.name)


def _trial_line(trial: Any, score: float | None) -> str:
    outcome = "failed" if score is None else f"{100 * score:.2f}%"
    share = trial.hyperparameters.values.get(SHARE, 1)
    if share < 1:
        outcome += f" on {share:.0%} of the examples"
    return f"trial {trial.trial_id}  {outcome}  {trial.hyperparameters[ARCHITECTURE]}"


def _checked_classes(data: Dataset, classes: Sequence[int] | None) -> list[int]:
    """Returns the classes to search on, sorted: by default, all that have training examples."""
    require_classes(data, "A search")
    present: list[int] = np.unique(data.train.labels).tolist()
    if classes is None:
        chosen = present
    else:
        chosen = [checks.integer("classes", label, minimum=0) for label in classes]
    if len(set(chosen)) < 2 or not set(chosen) <= set(present):
        raise ValueError(
            f"A search needs two or more of the classes that {data.name} has examples of. "
            f"Received: classes={chosen}"
        )
    return sorted(set(chosen))


def _examples_of(split: Split, classes: list[int]) -> LabelledImages:
    """Returns the examples of `classes`, labelled by their places in that sorted list."""
    rows = np.flatnonzero(np.isin(split.labels, classes))
    return LabelledImages(stored_inputs(split, rows), np.searchsorted(classes, split.labels[rows]))


def _write_table(result: SearchResult, path: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, fieldnames=list(result.trials[0]))
    writer.writeheader()
    writer.writerows(result.trials)
    file_io.write_text(path, text.getvalue())
