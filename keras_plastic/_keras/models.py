"""Checks and questions about a Keras model, and reading one from its file."""

import contextlib
import textwrap
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_plastic._base.text import gist
from keras_plastic._base.types import Tensor
from keras_plastic._keras.internals import all_layers
from keras_plastic._keras.parameters import check_model

_NAMES_SHOWN = 6


def check_built(model: keras.Model, purpose: str) -> None:
    """Refuse anything but a model with weights. `purpose` completes "before ..."."""
    check_model(model)
    if not model.built:
        raise ValueError(
            f"The model {model.name!r} has no weights yet. Give it a `keras.Input`, or call it on "
            f"a batch, before {purpose}."
        )


def check_trainable(model: keras.Model) -> None:
    if not model.trainable_variables:
        raise ValueError(f"The model {model.name!r} has no trainable weights. Unfreeze a layer.")


def input_dtype(model: keras.Model) -> str:
    inputs = getattr(model, "inputs", None)
    return str(inputs[0].dtype) if inputs else "float32"


def listing(names: Iterable[str], kind: str = "layers") -> str:
    """Names for a message; of very many, the first few and the last."""
    names = list(names)
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    first = names[: _NAMES_SHOWN - 2]
    return f"{', '.join(first)}, ... {names[-1]} ({len(names)} {kind})"


def wrapped(line: str) -> str:
    """One item of a printed report, with a hanging indent. Names are never broken."""
    return textwrap.fill(
        line, 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def overrides(model: keras.Model, name: str) -> bool:
    """Whether the model's class replaces that method of Keras's."""
    return getattr(type(model), name) is not getattr(keras.Model, name)


def own_training_methods(model: keras.Model) -> str:
    """Names those of `fit`'s methods that the model's class replaces; empty if there are none."""
    names = "train_step", "test_step", "compute_loss"
    return " and ".join(name for name in names if overrides(model, name))


def at_least_float32(x: Tensor) -> Tensor:
    """`x` in float32, unless it is float64."""
    return (
        x if keras.backend.standardize_dtype(x.dtype) == "float64" else keras.ops.cast(x, "float32")
    )


@contextlib.contextmanager
def unchanged(model: keras.Model) -> Iterator[None]:
    """Undo what forward passes do: to a stateful layer, a counter, a seed or a metric."""
    trained = set(map(id, model.trainable_variables))
    others = [v for v in [*model.variables, *model.metrics_variables] if id(v) not in trained]
    states = (getattr(layer, "states", None) for layer in all_layers(model))
    others += [v for v in keras.tree.flatten(list(states)) if isinstance(v, keras.Variable)]
    values = [variable.numpy() for variable in others]
    try:
        yield
    finally:
        for variable, value in zip(others, values, strict=True):
            variable.assign(value)


def fixed_batch_size(model: keras.Model) -> int | None:
    """That of a model with a stateful recurrent layer, which can take no other."""
    stateful = (layer for layer in all_layers(model) if getattr(layer, "stateful", False))
    states = keras.tree.flatten([getattr(layer, "states", None) for layer in stateful])
    return next((state.shape[0] for state in states if state is not None), None)


def whole_batch(model: keras.Model, inputs: Any) -> Any:
    """`inputs`, cut or repeated to the model's fixed batch size if it has one."""
    if (size := fixed_batch_size(model)) is None:
        return inputs
    return keras.tree.map_structure(lambda x: np.resize(x, (size, *x.shape[1:])), inputs)


def refuse_stateful(model: keras.Model, user: str, instead: str) -> None:
    if fixed_batch_size(model) is not None:
        raise ValueError(
            f"{user} shuffles the examples and evaluates in batches of its own, and a stateful "
            f"recurrent layer needs them in order. {instead}"
        )


def read_model(
    path: Path, *, remedy: str = "", compile: bool = False, **options: Any
) -> keras.Model:
    """Any .keras file. Keras's own error would print the model's whole config."""
    check_intact(path)
    try:
        return keras.saving.load_model(path, compile=compile, **options)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"Keras cannot load {path}: {gist(error)}{remedy}") from error


def check_intact(path: Path) -> None:
    """Keras may read the weights without looking at their checksum."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}." + " It is a folder." * path.is_dir())
    with (
        contextlib.suppress(zipfile.BadZipFile, zlib.error, EOFError),
        zipfile.ZipFile(path) as archive,
    ):
        if path.suffix == ".keras" and archive.testzip() is None:
            return
    raise ValueError(f"{path} is damaged, or is not a .keras file.")
