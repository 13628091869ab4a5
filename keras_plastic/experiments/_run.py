"""`run()`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from keras_plastic._base.text import changed_run, differences
from keras_plastic.experiments._classifier import is_classifier
from keras_plastic.experiments._classifier_run import run_classifier
from keras_plastic.experiments._config import Config, read_config
from keras_plastic.experiments._experiment import (
    EXECUTION_KEYS,
    MEASURING_KEYS,
    Experiment,
    essence,
)
from keras_plastic.experiments._registry import parameters_of, resolve
from keras_plastic.training import Result, train
from keras_plastic.training.internal import RunFolder


def run(
    config: Config,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    verbose: bool = True,
) -> Result:
    """Train what `config` describes in the run folder `out`, or resume it there.

    Args:
        config: A dict, or the path of a TOML file, with the keys of docs/experiments.md.
        out: The run folder.
        overrides: Values that replace the configuration's, by keys such as "model.width".
        verbose: Print the plan and the progress.

    Returns:
        What `train` returns.

    Example:

    >>> config = {"stream": {"name": "permuted_pixels", "tasks": 2}, "methods": ["l2_init"]}
    >>> len(kp.experiments.run(config, "runs/first", verbose=False).tasks)
    2
    """
    return run_experiment(Experiment.checked(*read_config(config, overrides)), out, verbose=verbose)


def run_experiment(
    experiment: Experiment,
    out: str | os.PathLike[str],
    *,
    verbose: bool,
    other_seeds: Iterable[RunFolder] = (),
) -> Result:
    """`other_seeds` are the runs of a sweep that this one will be averaged with."""
    config, seed = experiment.config, experiment.config["seed"]
    folder = RunFolder(out, config)
    stored = (folder.config() or {}).get("experiment")
    if stored and folder.has_work() and (changes := differences(essence(stored), essence(config))):
        raise changed_run(folder.path, changes)
    methods = _methods_as_begun(experiment, [folder, *other_seeds])
    stream = experiment.stream()
    shapes = {"input_shape": stream.data.input_shape, "num_classes": stream.num_classes}
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(config["precision"])
    try:
        if is_classifier(config):
            return run_classifier(experiment, stream, folder, verbose=verbose)
        return train(
            lambda: experiment.build("model", config["model"], **shapes, seed=seed),
            stream,
            optimizer=experiment.build("optimizer", config["optimizer"]),
            methods=[experiment.build("method", table) for table in methods],
            loss=experiment.loss(),
            run_dir=folder,
            seed=seed,
            verbose=verbose,
            **{key: config[key] for key in (*MEASURING_KEYS, *EXECUTION_KEYS) if key in config},
        )
    finally:
        keras.config.set_dtype_policy(policy)


def _methods_as_begun(experiment: Experiment, folders: list[RunFolder]) -> list[dict[str, Any]]:
    """The tables of `methods`, with the defaults that the first of `folders` to have begun had.

    So a run or a sweep stays one experiment, even if a default changes before it ends.
    """
    tables: list[dict[str, Any]] = experiment.config["methods"]
    for folder in folders:
        begun = folder.config() if folder.has_work() else None
        if tables and begun and (begun["experiment"] or {}).get("methods") == tables:
            pairs = zip(tables, begun["settings"]["methods"], strict=True)
            return [_stored_arguments(experiment, table, stored) | table for table, stored in pairs]
    return tables


def _stored_arguments(
    experiment: Experiment, table: dict[str, Any], stored: dict[str, Any]
) -> dict[str, Any]:
    if not table["name"].isidentifier():  # the user's own, whose arguments may be any objects
        return {}
    named, _ = parameters_of(resolve("method", table["name"], experiment.root))
    return {key: value for key, value in stored.items() if key in named}
