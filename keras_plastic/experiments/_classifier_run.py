"""The model `incremental_classifier`: a function that takes a classifier through a stream."""

import functools
import io
import time
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic import zoo
from keras_plastic._base.example_arrays import scaled
from keras_plastic._base.seeds import derive_seed, seeded
from keras_plastic._base.types import Array
from keras_plastic._keras.batches import fixed_sample
from keras_plastic._keras.models import read_model
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.data import Split
from keras_plastic.data.internal import part_of, require_classes, single_input_shape
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._function_run import RunLog, describe_run, run_in_folder
from keras_plastic.incremental import IncrementalClassifier
from keras_plastic.streams import Stream, Task
from keras_plastic.streams.internal import design_of, examples_of
from keras_plastic.training import Result
from keras_plastic.training.internal import Measures, Progress, Scores, overlapping

_BATCH = 4096
_CALIBRATION_IMAGES = 512
_SAVE_SECONDS = 120
_PLAN = "closed form"
_TINY = 1e-30  # keeps a probability's logarithm finite
_LEDGERS = (
    "photos",
    "rows",
    "tables",
    "sheets",
    "precise",
)  # the arrays of hashes in a classifier's file


def run_classifier(
    experiment: Experiment, stream: Stream, folder: RunFolder, *, verbose: bool
) -> Result:
    """Runs or resumes it. It learns each task's new examples once, so a task counts as a step."""
    require_classes(stream.data, "An incremental_classifier")
    settings = {"model": experiment.config["model"], "seed": experiment.config["seed"]}
    description = describe_run(
        stream, settings, model="incremental_classifier", steps=len(stream), plan=_PLAN
    )
    body = functools.partial(_learn_tasks, experiment, stream, verbose=verbose)
    run_in_folder(folder, description, body, verbose=verbose)
    for checkpoint in folder.checkpoints.glob("*.keras"):
        checkpoint.unlink()
    history = folder.rows()
    return Result(
        history=history,
        model=keras.saving.load_model(folder.model_file, compile=False),
        plan=_PLAN,
        seconds=folder.status()["seconds"],
        _overlapping=overlapping([stream], history),
    )


def _learn_tasks(
    experiment: Experiment, stream: Stream, log: RunLog, *, verbose: bool
) -> dict[str, Any]:
    folder = log.folder
    checkpoints = sorted(folder.checkpoints.glob("*.keras"))  # each is named by its step
    usable = [path for path in checkpoints if int(path.stem) <= log.earlier_step]
    if usable:
        classifier = IncrementalClassifier.load(usable[-1])
        log.resume_from(int(usable[-1].stem))
    else:
        classifier = _new_classifier(experiment, stream[0])
    score = functools.partial(_score_split, classifier, stream)
    measures = Measures([stream], score, matrix=experiment.config.get("accuracy_matrix", False))
    saved_at = time.monotonic()
    with Progress(len(stream), len(stream), verbose=verbose) as progress:
        for task in stream[log.step :]:
            new = part_of(
                examples_of(task).split("train", all_classes=True),
                examples_of(task).new_indices("train"),
            )
            if len(new):
                classifier.learn(*examples_of(task).read(new, slice(None)))
            row = {
                "task": task.index,
                "step": log.step + 1,
                "task_end": True,
                "online_loss": None,
                "online_accuracy": None,
                **measures.row(task, log.rows, task_end=True),
            }
            log.append(row)
            progress.evaluated(log.step - 1, row, "")
            if log.step < len(stream) and time.monotonic() - saved_at > _SAVE_SECONDS:
                folder.checkpoints.mkdir(exist_ok=True)
                classifier.save(folder.checkpoints / f"{log.step:06d}.keras")
                saved_at = time.monotonic()
    classifier.save(folder.model_file)
    encoder_bytes = sum(weight.nbytes for weight in classifier.encoder.get_weights())
    return {"stored_bytes": encoder_bytes + _head_bytes(folder.model_file)}


def _new_classifier(experiment: Experiment, first_task: Task) -> IncrementalClassifier:
    encoder = _encoder(experiment, first_task)
    head = experiment.config["model"].get("head", "exact")
    if isinstance(head, str):
        head = {"name": f"{head}_head"}
    head = experiment.build("object", head, seed=experiment.config["seed"])
    return IncrementalClassifier(encoder, head=head)


def _encoder(experiment: Experiment, first_task: Task) -> keras.Model:
    """Builds or loads the encoder. A prior that needs calibrating sees only the first task."""
    model = experiment.config["model"]
    seed = experiment.config["seed"]
    shape = single_input_shape(examples_of(first_task).data, "An incremental_classifier")
    if "prior" in model:
        rows = np.sort(fixed_sample(len(examples_of(first_task).train), _CALIBRATION_IMAGES))
        x, _ = examples_of(first_task).read(examples_of(first_task).train, rows)
        return zoo.deep_prior(model["prior"], seed=seed, input_shape=shape, calibration=scaled(x))
    if ":" not in model["encoder"]:
        return read_model(experiment.root / Path(model["encoder"]).expanduser())
    with seeded(derive_seed(seed, "model")):
        return experiment.build("encoder", {"name": model["encoder"]}, input_shape=shape, seed=seed)


def _head_bytes(file: Path) -> int:
    """Returns the size of the head's arrays in a classifier's file; see docs/formats.md."""
    total = 0
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if name.endswith(".npy") and Path(name).stem not in _LEDGERS:
                total += np.load(io.BytesIO(archive.read(name))).nbytes
    return total


def _score_split(
    classifier: IncrementalClassifier, stream: Stream, task: Task, examples: Split
) -> Scores:
    parts = [np.zeros((3, 0))]  # a split may be empty
    for start in range(0, len(examples), _BATCH):
        x, y = examples_of(task).read(examples, slice(start, start + _BATCH))
        parts.append(_score_batch(classifier, stream, x, y))
    return Scores(*np.hstack(parts))


def _score_batch(classifier: IncrementalClassifier, stream: Stream, x: Array, y: Array) -> Array:
    """Returns three rows: the losses, the hits, and the hits among each task's own classes."""
    probabilities = np.zeros((len(y), stream.num_classes))  # 0 for a class that is not learned
    probabilities[:, classifier.classes] = classifier.predict_proba(x) + _TINY
    within_task = probabilities
    groups = design_of(stream).groups
    if groups is not None:
        same_task = groups[y][:, None] == groups
        within_task = np.where(same_task, probabilities, 0)
    if design_of(stream).masks is not None:  # the stream tells the model each example's task
        probabilities = within_task
    totals = np.maximum(probabilities.sum(axis=1), _TINY)
    of_label = probabilities[np.arange(len(y)), y] / totals
    losses = -np.log(np.maximum(of_label, _TINY))
    hits = (probabilities.argmax(axis=1) == y) & (of_label > 0)
    hits_within_task = (within_task.argmax(axis=1) == y) & (of_label > 0)
    return np.array([losses, hits, hits_within_task])
