"""Keras 3 layers, models and training loops for networks that must keep learning."""

import importlib
from typing import Any

from keras_plastic import (
    callbacks,
    data,
    diagnostics,
    experiments,
    incremental,
    layers,
    methods,
    optimizers,
    regularizers,
    search,
    streams,
    testing,
    units,
    zoo,
)
from keras_plastic._base.version import __version__
from keras_plastic._diagnose import Diagnosis, diagnose
from keras_plastic._fit import add_classes, pseudo_examples, refresh, with_methods
from keras_plastic._own_loop import CompiledStep, compile_call, compile_step
from keras_plastic.exporting import export
from keras_plastic.incremental import IncrementalClassifier
from keras_plastic.online import OnlineClassifier, OnlineRegressor
from keras_plastic.training import DivergedError, Result, train, train_seeds
from keras_plastic.units.internal import convert

__all__ = [
    "CompiledStep",
    "Diagnosis",
    "DivergedError",
    "IncrementalClassifier",
    "OnlineClassifier",
    "OnlineRegressor",
    "Result",
    "__version__",
    "add_classes",
    "callbacks",
    "compile_call",
    "compile_step",
    "convert",
    "data",
    "diagnose",
    "diagnostics",
    "experiments",
    "export",
    "incremental",
    "layers",
    "methods",
    "optimizers",
    "pseudo_examples",
    "refresh",
    "regularizers",
    "search",
    "streams",
    "testing",
    "train",
    "train_seeds",
    "units",
    "with_methods",
    "zoo",
]


def __getattr__(name: str) -> Any:
    """These are imported on first use, since scikit-learn and Gymnasium are optional."""
    if name in ("control", "sklearn"):
        return importlib.import_module(f"keras_plastic.{name}")
    raise AttributeError(f"module 'keras_plastic' has no attribute {name!r}")
