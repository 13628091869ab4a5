"""An `IncrementalClassifier` through a stream, into a run folder like a trained network's."""

import time
import warnings
from typing import Any

import keras
import numpy as np

from keras_plastic._base.text import changed_run, command_line, differences
from keras_plastic._base.types import Array
from keras_plastic.data import Split
from keras_plastic.experiments._classifier import encoder_for
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.incremental import IncrementalClassifier
from keras_plastic.streams import Stream, Task
from keras_plastic.training import Result
from keras_plastic.training.internal import (
    Measures,
    Progress,
    RunFolder,
    Scores,
    data_checksum,
    describe_environment,
    describe_stream,
    overlapping,
)

_BATCH = 4096
_SAVE_SECONDS = 120
_PLAN = "closed form"


def run_classifier(
    experiment: Experiment, stream: Stream, folder: RunFolder, *, verbose: bool
) -> Result:
    """It learns each task's new examples once, so a task counts as one step."""
    stream.data._require_classes("An incremental_classifier")
    config = {
        "command": command_line(),
        "names": {"data": stream.data.name, "model": "incremental_classifier"},
        "steps": len(stream),
        "data_checksum": data_checksum(stream),
        "environment": describe_environment(_PLAN, "CPU", 1),
        "settings": describe_stream(stream)
        | {"model": experiment.config["model"], "seed": experiment.config["seed"]},
    }
    with folder.locked():
        if (stored := folder.config()) is None or not folder.has_work():
            folder.create(stored := config)
        if changes := differences(stored["settings"], config["settings"], shared_keys_only=True):
            raise changed_run(folder.path, changes)
        if damage := folder.damage():
            warnings.warn(f"{damage} The run is made again.", stacklevel=2)
        if damage or folder.status().get("state") != "done":
            _learn(experiment, stream, folder, verbose)
        elif verbose:
            print("This run is already finished.", flush=True)
    history, model = folder.rows(), keras.saving.load_model(folder.model_file, compile=False)
    return Result(
        history=history,
        model=model,
        plan=_PLAN,
        seconds=folder.status()["seconds"],
        _overlapping=overlapping([stream], history),
    )


def _learn(experiment: Experiment, stream: Stream, folder: RunFolder, verbose: bool) -> None:
    config, rows = experiment.config, folder.rows()
    saved = [p for p in sorted(folder.checkpoints.glob("*.keras")) if int(p.stem) <= len(rows)]
    if saved:
        classifier, rows = IncrementalClassifier.load(saved[-1]), rows[: int(saved[-1].stem)]
    else:
        encoder = encoder_for(config["model"], experiment.root, stream[0], config["seed"])
        head, rows = config["model"].get("head", "exact"), []
        head = {"name": f"{head}_head"} if isinstance(head, str) else head
        head = experiment.build("object", head, seed=config["seed"])
        classifier = IncrementalClassifier(encoder, head=head)
    folder.write_rows(rows)
    saved_at = time.monotonic()
    started = saved_at - (folder.status().get("seconds", 0) if saved else 0)

    def note(state: str, **details: Any) -> None:
        progress = {"step": len(rows), "steps": len(stream), "seconds": time.monotonic() - started}
        folder.write_status({"state": state, **progress, **details})

    def score(task: Task, examples: Split) -> Scores:
        parts = [
            _scores(classifier, stream, *task._read(examples, slice(start, start + _BATCH)))
            for start in range(0, len(examples), _BATCH)
        ]
        return Scores(*np.hstack([np.zeros((3, 0)), *parts]))

    measures = Measures([stream], score, matrix=config.get("accuracy_matrix", False))
    note("running")
    with Progress(len(stream), len(stream), verbose=verbose) as progress:
        for task in stream[len(rows) :]:
            new = task._examples("train", all_classes=True)._select(task._new_indices("train"))
            if len(new):
                classifier.learn(*task._read(new, slice(None)))
            row: dict[str, Any] = {"task": task.index, "step": len(rows) + 1, "task_end": True}
            row |= {"online_loss": None, "online_accuracy": None}
            rows.append(row | measures.row(task, rows, task_end=True))
            folder.append_row(rows[-1])
            progress.evaluated(len(rows) - 1, rows[-1], "")
            if len(rows) < len(stream) and time.monotonic() - saved_at > _SAVE_SECONDS:
                folder.checkpoints.mkdir(exist_ok=True)
                classifier.save(folder.checkpoints / f"{len(rows):06d}.keras")
                saved_at = time.monotonic()
            note("running")
    classifier.save(folder.model_file)
    held = [*classifier.encoder.get_weights(), *classifier.head._state().values()]
    note("done", stored_bytes=sum(array.nbytes for array in held))
    for checkpoint in folder.checkpoints.glob("*.keras"):
        checkpoint.unlink()


def _scores(classifier: IncrementalClassifier, stream: Stream, x: Array, y: Array) -> Array:
    """`Scores`, as three rows. A class that it has not learned has no probability."""
    found = np.zeros((len(y), stream.num_classes))
    found[:, classifier.classes] = classifier.predict_proba(x) + 1e-30
    masked = found
    if stream._groups is not None:
        masked = found * (stream._groups[y][:, None] == stream._groups)
    found = found if stream._masks is None else masked
    own = found[np.arange(len(y)), y] / np.maximum(found.sum(axis=1), 1e-30)
    right = [(each.argmax(axis=1) == y) & (own > 0) for each in (found, masked)]
    return np.array([-np.log(np.maximum(own, 1e-30)), *right])
