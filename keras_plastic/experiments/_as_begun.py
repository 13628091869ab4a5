"""Keeps a run or a sweep one experiment, even if a default changes before it ends."""

import dataclasses
from typing import Any

from keras_plastic._stored.run_folder import RunFolder
from keras_plastic.experiments._experiment import Experiment
from keras_plastic.experiments._registry import is_built_in, named_parameters, resolve


def with_defaults_as_begun(experiment: Experiment, folders: list[RunFolder]) -> Experiment:
    """Returns the experiment with the defaults of the first of `folders` to have begun."""
    config = dict(experiment.config)
    if stored := _stored_settings(experiment, folders, "methods"):
        pairs = zip(config["methods"], stored, strict=True)
        config["methods"] = [_arguments(experiment, table, old) | table for table, old in pairs]
    if stored := _stored_settings(experiment, folders, "model"):
        config["model"] = _with_stored_activation(config["model"], stored)
    return dataclasses.replace(experiment, config=config)


def _stored_settings(
    experiment: Experiment, folders: list[RunFolder], key: str
) -> list[dict[str, Any]]:
    """Returns what config.json says of each method or layer that was built from the same `key`."""
    for folder in folders:
        begun = folder.config() if folder.has_work() else None
        if begun and (begun["experiment"] or {}).get(key) == experiment.config[key]:
            return list(begun["settings"][key])
    return []


def _arguments(
    experiment: Experiment, table: dict[str, Any], stored: dict[str, Any]
) -> dict[str, Any]:
    """Returns the constructor's arguments among what config.json says of a method."""
    if not is_built_in(table["name"]):  # the user's own, whose arguments may be any objects
        return {}
    parameters = named_parameters(resolve("method", table["name"], experiment.root))
    return {key: value for key, value in stored.items() if key in parameters}


def _with_stored_activation(table: dict[str, Any], layers: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the model's table. In a ResNet of 0.2.0, "stable_fourier" meant `StableFourier`."""
    if (
        table["name"] in ("resnet18", "wide_resnet")
        and table.get("activation") == "stable_fourier"
        and any(layer["class"] == "StableFourier" for layer in layers)
    ):
        return table | {"activation": {"name": "stable_fourier"}}  # the layer itself
    return table
