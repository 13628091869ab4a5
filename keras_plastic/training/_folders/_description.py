"""Describing a run in plain data, to tell whether two calls ask for the same one."""

import functools
import hashlib
import importlib
import inspect
import os
import platform
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_plastic._base.hardware import available_cores, processor
from keras_plastic._base.version import __version__
from keras_plastic._keras.graph import flat_graph
from keras_plastic._keras.internals import all_layers
from keras_plastic._keras.objective import Loss
from keras_plastic.data import Dataset
from keras_plastic.data.internal import stored_inputs
from keras_plastic.methods import Method
from keras_plastic.methods.internal import unwrapped
from keras_plastic.streams import Stream
from keras_plastic.streams.internal import description_of, design_of

_GENERATED_KEYS = ("name", "identity", "shared_object_id")  # these differ from process to process
_SAMPLED_ROWS = 512
_MOST_CHECKED_BYTES = 2**30


def describe_settings(
    model: keras.Model,
    stream: Stream,
    *,
    optimizer: keras.Optimizer,
    methods: list[Method],
    loss: Loss,
    eval_every: int | None,
    seed: int,
) -> dict[str, Any]:
    """Return what a resumed run must not change."""
    return {
        **describe_stream(stream),
        "model": [_describe_layer(layer) for layer in all_layers(model)],
        "graph": _wiring(model),
        "optimizer": _as_json(optimizer),
        "methods": [_as_json(unwrapped(method)) for method in methods],
        "loss": _as_json(loss),
        "eval_every": eval_every,
        "seed": seed,
    }


def describe_stream(stream: Stream) -> dict[str, Any]:
    """Return the settings of the stream, and a description of its data."""
    data = _describe_data(design_of(stream).given_data)
    if stream.data is not design_of(stream).given_data:
        data["whole_numbers"] = True
    settings = dict(description_of(stream))
    augment = design_of(stream).schedule.augment
    if isinstance(augment, keras.Layer):
        settings["augment"] = [_describe_layer(layer) for layer in all_layers(augment)]
    return {"data": data, "stream": _as_json(settings)}


def _describe_data(data: Dataset) -> dict[str, Any]:
    """Return its sizes, and a digest of all labels and some inputs. Moving its files is fine."""
    digest = hashlib.sha256()
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    for split in splits.values():
        digest.update(split.labels.tobytes())
        for row in range(0, len(split), max(1, len(split) // _SAMPLED_ROWS)):
            digest.update(stored_inputs(split, slice(row, row + 1)).tobytes())
    sizes = {name: len(split) for name, split in splits.items()}
    return {**sizes, "shape": _as_json(data.input_shape), "digest": digest.hexdigest()[:16]}


def data_checksum(stream: Stream) -> int | None:
    """Return a checksum of every input, which the digest only samples; None for large data."""
    data = design_of(stream).given_data
    splits = data.train, data.validation, data.test
    row_bytes = stored_inputs(data.train, slice(1)).nbytes
    if sum(len(split) for split in splits) * row_bytes > _MOST_CHECKED_BYTES:
        return None
    checksum = 0
    for split in splits:
        for start in range(0, len(split), _SAMPLED_ROWS):
            rows = stored_inputs(split, slice(start, start + _SAMPLED_ROWS))
            checksum = zlib.crc32(rows.tobytes(), checksum)
    return checksum


def _describe_layer(layer: keras.Layer) -> dict[str, Any]:
    shapes = [list(weight.shape) for weight in layer.weights]
    if isinstance(layer, keras.Model):  # its config would repeat those of its layers
        return {"class": type(layer).__name__}
    functions = (getattr(layer, key, None) for key in ("activation", "function"))
    lambdas = [_as_json(f) for f in functions if getattr(f, "__name__", "") == "<lambda>"]
    return {**_as_json(layer), "weight_shapes": shapes, "lambdas": lambdas}


def _wiring(model: keras.Model) -> str:
    """Return a digest of which layer or operation feeds which."""
    calls = flat_graph(model) or []
    position = {call: i for i, call in enumerate(calls)}
    links = []
    for call in calls:
        sources = [None if v.producer is None else position[v.producer] for v in call.inputs]
        links.append((type(call.layer).__name__, sources))
    return hashlib.sha256(repr(links).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    """Return JSON data that is the same for equal settings in any process."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray):
        return f"array {hashlib.sha256(value.tobytes()).hexdigest()[:16]}"
    if isinstance(value, Mapping):
        if "class_name" in value and "config" in value:  # an object that Keras has serialized
            return _describe_object(value["class_name"], value["config"])
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(item) for item in value)
    if isinstance(value, functools.partial):
        return _as_json([value.func, value.args, value.keywords])
    return _describe_code_or_instance(value)


def _describe_code_or_instance(value: Any) -> Any:
    """Describe a function, a class or an instance of one, as far as it shows its settings."""
    if getattr(value, "__name__", "") == "<lambda>":
        # By the names and constants that it uses, since its bytecode differs between Pythons.
        constants = [c for c in value.__code__.co_consts if isinstance(c, int | float | str)]
        words = [str(word) for word in (*value.__code__.co_names, *constants)]
        return f"lambda of {' '.join(words)}"
    if isinstance(value, Method):
        config = value.get_config()
        keywords = sorted(set(config) - set(inspect.signature(type(value).__init__).parameters))
        return _describe_object(type(value).__name__, config | {"keywords": keywords})
    if hasattr(value, "__qualname__"):  # a function or a class
        return value.__qualname__
    try:
        return _describe_object(type(value).__name__, value.get_config())
    except (AttributeError, NotImplementedError):
        public = getattr(value, "__dict__", {}).items()
        simple = {k: v for k, v in public if k[0] != "_" and isinstance(v, int | float | str)}
        return _describe_object(
            type(value).__name__, {} if isinstance(value, keras.Layer) else simple
        )


def _describe_object(kind: str, config: Any) -> dict[str, Any]:
    """Describe an object by the name of its class and its config."""
    if kind == "__lambda__":  # its code holds the path of its file
        config = {}
    if kind.endswith("DTypePolicy"):
        config = {"policy": config["name"]}
    if not isinstance(config, Mapping):
        config = {"value": config}
    return {
        "class": kind,
        **{k: _as_json(v) for k, v in config.items() if k not in _GENERATED_KEYS},
    }


def describe_environment(plan: str, device: str, replicas: int) -> dict[str, Any]:
    """Return what decides the last bits of the result without being part of the experiment."""
    backend = keras.backend.backend()
    environment = {
        "keras_plastic": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "keras": keras.__version__,
        "backend": f"{backend} {importlib.import_module(backend).__version__}",
        "plan": plan,
        "device": device,
        "replicas": replicas,
        "cpu": _cpu(),
        "threads": _threads(backend),
        "XLA_FLAGS": os.environ.get("XLA_FLAGS"),
    }
    if backend == "tensorflow":
        environment["TF_ENABLE_ONEDNN_OPTS"] = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    return environment


def _threads(backend: str) -> int:
    """Return how many threads the backend computes with. A setting of 0 means all the cores."""
    if backend == "tensorflow":
        import tensorflow as tf

        configured: int = tf.config.threading.get_intra_op_parallelism_threads()
        if configured:
            return configured
    setting = os.environ.get({"tensorflow": "TF_NUM_INTRAOP_THREADS", "jax": "PJRT_NPROC"}[backend])
    return int(setting) if setting and int(setting) else available_cores()


def _cpu() -> str:
    """Return its name, with its family and model, since virtual machines blur the name."""
    fields = processor()
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} ({fields.get('cpu family')}/{fields.get('model')})"
