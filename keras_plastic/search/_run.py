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
from keras_plastic._base.types import Array
from keras_plastic.data import Dataset, Split
from keras_plastic.search._folder import ARCHITECTURE, SHARE
from keras_plastic.search._results import SearchResult, results
from keras_plastic.training.internal import Display, RunFolder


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
        seed: Of the search and of the priors' weights.
        verbose: Print the progress.
        options: For `DeepPriorOracle`, such as `max_trials`, `space`, `learner` and `max_flops`.
    """
    import keras_tuner

    from keras_plastic.search._hypermodel import DeepPriorHyperModel
    from keras_plastic.search._oracle import DeepPriorOracle

    if not isinstance(data, Dataset):
        raise TypeError(f"`data` must come from `kp.data`. Received: data={checks.shown(data)}")
    kept, shape, out = _checked_classes(data, classes), data.input_shape, Path(out).expanduser()
    train, validation = (_of_classes(split, kept) for split in (data.train, data.validation))
    if not len(validation[1]):
        raise ValueError(f"{data.name} has no validation examples of the classes {kept}.")
    oracle = DeepPriorOracle(shape, seed=seed, **options)
    settings: dict[str, Any] = {"reward": reward, "examples": examples, "epochs": epochs}
    hypermodel = DeepPriorHyperModel(shape, len(kept), seed=seed, **settings)
    distributed = "KERASTUNER_ORACLE_IP" in os.environ
    in_charge = not distributed or "chief" in os.environ.get("KERASTUNER_TUNER_ID", "")
    progress = Display(oracle.max_trials, verbose=verbose)

    class Tuner(keras_tuner.Tuner):
        def on_trial_end(self, trial: Any) -> None:
            super().on_trial_end(trial)
            number, score = int(trial.trial_id) + 1, self.oracle.get_trial(trial.trial_id).score
            outcome = "failed" if score is None else f"{100 * score:.2f}%"
            text = trial.hyperparameters[ARCHITECTURE]
            share = trial.hyperparameters.values.get(SHARE, 1)
            outcome += f" on {share:.0%} of the examples" * (share < 1)
            progress.say(f"trial {trial.trial_id}  {outcome}  {text}")
            progress.advance(number, f"{number}/{oracle.max_trials} trials")

    with RunFolder(out).locked() if in_charge else contextlib.nullcontext(), progress:
        with contextlib.redirect_stdout(io.StringIO()):  # "Reloading Tuner from ..."
            whole = out.resolve()
            tuner = Tuner(oracle, hypermodel, directory=whole.parent, project_name=whole.name)
        hypermodel._check_folder(out, *train, validation)
        if oracle.end_order:
            progress.say(f"{len(oracle.end_order)} of {oracle.max_trials} trials are done.")
        tuner.search(*train, validation_data=validation, verbose=0)
        found = results(out)
        if in_charge:
            found.plot(out / "figure")
            _write_table(found, out / "trials.csv")
    return found


def _checked_classes(data: Dataset, classes: Sequence[int] | None) -> list[int]:
    present: list[int] = np.unique(data.train.labels).tolist()
    kept = (
        present if classes is None else [checks.integer("classes", c, minimum=0) for c in classes]
    )
    if len(set(kept)) < 2 or not set(kept) <= set(present):
        raise ValueError(
            f"A search needs two or more of the classes that {data.name} has examples of. "
            f"Received: classes={kept}"
        )
    return sorted(set(kept))


def _of_classes(split: Split, classes: list[int]) -> tuple[Array, Array]:
    rows = np.flatnonzero(np.isin(split.labels, classes))
    return split._read(rows), np.searchsorted(classes, split.labels[rows])


def _write_table(found: SearchResult, path: Path) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(found.trials[0]))
    writer.writeheader()
    writer.writerows(found.trials)
    file_io.write_text(path, text.getvalue())
