"""One run: a network, a classifier or a function, from a configuration to a run folder."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_plastic._base.text import changed_run_error, differences
from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.experiments._as_begun import with_defaults_as_begun
from keras_plastic.experiments._classifier_run import run_classifier
from keras_plastic.experiments._config import Config, read_config
from keras_plastic.experiments._experiment import (
    EXECUTION_KEYS,
    MEASURING_KEYS,
    Experiment,
    is_classifier,
    result_settings,
)
from keras_plastic.experiments._function_run import run_function
from keras_plastic.streams import Stream
from keras_plastic.training import Result, train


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
        What `train` returns. For a `function`, `history` has the rows that it logged and then its
        final metrics, and `model` is None.

    Example:

    >>> config = {"stream": {"name": "permuted_pixels", "tasks": 2}, "methods": ["l2_init"]}
    >>> len(kp.experiments.run(config, "runs/first", verbose=False).tasks)
    2
    """
    experiment = Experiment.checked(*read_config(config, overrides))
    return run_experiment(experiment, out, verbose=verbose)


def run_experiment(
    experiment: Experiment,
    out: str | os.PathLike[str],
    *,
    verbose: bool,
    sweep_folder: Path | None = None,
    other_seeds: Iterable[RunFolder] = (),
) -> Result:
    """Runs or resumes it. In a sweep, `other_seeds` are the runs that it is averaged with."""
    config = experiment.config
    folder = RunFolder(out, config)
    stored = (folder.config() or {}).get("experiment")
    if stored and folder.has_work():
        changes = differences(result_settings(stored), result_settings(config))
        if changes:
            raise changed_run_error(folder.path, changes)
    policy = keras.config.dtype_policy()
    try:
        if "function" in config:
            shared = sweep_folder or folder.path
            return run_function(experiment, folder, sweep_folder=shared, verbose=verbose)
        stream = experiment.stream()  # first, so that its augmentation layers stay in float32
        keras.config.set_dtype_policy(config["precision"])
        if is_classifier(config):
            return run_classifier(experiment, stream, folder, verbose=verbose)
        as_begun = with_defaults_as_begun(experiment, [folder, *other_seeds])
        return _train_network(as_begun, stream, folder, verbose=verbose)
    finally:
        keras.config.set_dtype_policy(policy)


def _train_network(
    experiment: Experiment, stream: Stream, folder: RunFolder, *, verbose: bool
) -> Result:
    config = experiment.config
    options = {key: config[key] for key in (*MEASURING_KEYS, *EXECUTION_KEYS) if key in config}
    return train(
        lambda: experiment.model(stream, config["seed"]),
        stream,
        optimizer=experiment.build("optimizer", config["optimizer"]),
        methods=[experiment.build("method", table) for table in config["methods"]],
        loss=experiment.loss(),
        run_dir=folder,
        seed=config["seed"],
        verbose=verbose,
        **options,
    )
