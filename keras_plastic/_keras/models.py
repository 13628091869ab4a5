"""Checks and questions about a Keras model, and reading one from its file."""

import contextlib
import inspect
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base import checks
from keras_plastic._base.file_io import is_intact_zip
from keras_plastic._base.text import error_summary
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers

_LARGE_FILE = 2**25
_KERAS_ENTRIES = ("config.json", "metadata.json", "model.weights.h5", "assets/")


def check_model(model: object) -> None:
    """Refuse anything but a Keras model."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={checks.shown(model)}")


def check_built(model: keras.Model, purpose: str) -> None:
    """Refuse anything but a model with weights. `purpose` completes "before ..."."""
    check_model(model)
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} has no weights yet. Give it a `keras.Input`, or call it on "
            f"a batch, before {purpose}."
        )


def check_trainable(model: keras.Model) -> None:
    """Refuse a model whose weights are all frozen."""
    if not model.trainable_variables:
        raise ValueError(f"The model {model.name!r} has no trainable weights. Unfreeze a layer.")


def check_has_optimizer(model: keras.Model) -> None:
    """Refuse a model that was not compiled with an optimizer."""
    if getattr(model, "optimizer", None) is None:
        raise ValueError("The model has no optimizer. Call `model.compile(optimizer)` first.")


def input_dtype(model: keras.Model) -> str:
    """Return the dtype of the model's first input, or "float32" if it declares none."""
    inputs = getattr(model, "inputs", None)
    return str(inputs[0].dtype) if inputs else "float32"


def takes_training(layer: keras.Layer) -> bool:
    """Return whether the `call` of that layer or model has the parameter `training`."""
    return "training" in inspect.signature(layer.call).parameters


def overrides(model: keras.Model, name: str) -> bool:
    """Return whether the model's class replaces Keras's method of that `name`."""
    return getattr(type(model), name) is not getattr(keras.Model, name)


def own_training_methods(model: keras.Model) -> str:
    """Name those of `fit`'s methods that the model's class replaces. Empty if there are none."""
    names = "train_step", "test_step", "compute_loss"
    return " and ".join(name for name in names if overrides(model, name))


def at_least_float32(x: Tensor) -> Tensor:
    """Return `x` in float32, unless it is float64."""
    if keras.backend.standardize_dtype(x.dtype) == "float64":
        return x
    return keras.ops.cast(x, "float32")


@contextlib.contextmanager
def preserving_state(model: keras.Model) -> Iterator[None]:
    """Undo what the block's forward passes do to stateful layers, counters, seeds and metrics."""
    trainable = {id(variable) for variable in model.trainable_variables}
    variables = model.variables + model.metrics_variables
    state = [variable for variable in variables if id(variable) not in trainable]
    state += _recurrent_states(all_layers(model))
    values = [variable.numpy() for variable in state]
    try:
        yield
    finally:
        for variable, value in zip(state, values, strict=True):
            variable.assign(value)


def _recurrent_states(layers: list[keras.Layer]) -> list[keras.Variable]:
    """Return the variables that those of `layers` that are recurrent carry from batch to batch."""
    states = keras.tree.flatten([getattr(layer, "states", None) for layer in layers])
    return [state for state in states if isinstance(state, keras.Variable)]


def fixed_batch_size(model: keras.Model) -> int | None:
    """Return the only batch size that a model with a stateful layer can take; None for others."""
    stateful = [layer for layer in all_layers(model) if getattr(layer, "stateful", False)]
    states = keras.tree.flatten([getattr(layer, "states", None) for layer in stateful])
    return next((state.shape[0] for state in states if state is not None), None)


def resized_to_fixed_batch(model: keras.Model, inputs: Any) -> Any:
    """Return `inputs`, cut or repeated to the model's fixed batch size if it has one."""
    size = fixed_batch_size(model)
    if size is None:
        return inputs
    return keras.tree.map_structure(lambda x: np.resize(x, (size, *x.shape[1:])), inputs)


def refuse_stateful(model: keras.Model, user: str, instead: str) -> None:
    """Refuse a stateful model on behalf of the function `user`. `instead` says what to do."""
    if fixed_batch_size(model) is not None:
        raise ValueError(
            f"{user} shuffles the examples and evaluates in batches of its own, and a stateful "
            f"recurrent layer needs them in order. {instead}"
        )


def read_model(
    path: Path, *, remedy: str = "", compile: bool = False, **options: Any
) -> keras.Model:
    """Load any .keras file. If that fails, raise a short error that ends with `remedy`.

    Keras's own error would print the model's whole config.
    """
    check_intact(path)
    try:
        with _unpacked_if_large(path) as source:
            return keras.saving.load_model(source, compile=compile, **options)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"Keras cannot load {path}: {error_summary(error)}{remedy}") from error


@contextlib.contextmanager
def _unpacked_if_large(path: Path) -> Iterator[Path]:
    """Yield what Keras is to load: a temporary folder, or if there is no room, the file itself.

    From a folder it reads one weight at a time. From a file it first reads them all, twice over.
    """
    with contextlib.ExitStack() as cleanup:
        source = path
        with zipfile.ZipFile(path) as archive, contextlib.suppress(OSError):
            entries = [e for e in archive.infolist() if e.filename.startswith(_KERAS_ENTRIES)]
            # What is compressed, which Keras never writes, is left to its checks of the size.
            if _LARGE_FILE < sum(entry.file_size for entry in entries) <= path.stat().st_size:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory())
                archive.extractall(folder, entries)
                source = Path(folder)
        yield source


def check_intact(path: Path) -> None:
    """Refuse a missing or damaged .keras file. Keras may read weights without their checksum."""
    if path.is_dir():
        raise FileNotFoundError(f"There is no file {path}. It is a folder.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix != ".keras" or not is_intact_zip(path):
        raise ValueError(f"{path} is damaged, or is not a .keras file.")


def has_users_code(parts: list[Any]) -> bool:
    """Return whether any of these layers, losses or the like is neither Keras's nor ours."""

    def is_known(part: Any) -> bool:
        if part is None or isinstance(part, str | int):  # a name, or an augmentation's size
            return True
        if isinstance(part, keras.layers.Lambda):
            return False
        module = getattr(getattr(part, "fn", part), "__module__", "")  # a loss may wrap a function
        return str(module).startswith(("keras.", "keras_plastic."))

    return not all(map(is_known, parts))
