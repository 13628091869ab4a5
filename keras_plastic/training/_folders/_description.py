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
from keras_plastic.methods import Method
from keras_plastic.methods.internal import Regularize
from keras_plastic.streams import Stream

_GENERATED_KEYS = ("name", "identity", "shared_object_id")  # these differ from process to process
_SAMPLED_ROWS = 512
_MOST_CHECKED_BYTES = 2**30


def describe_settings(
    model: keras.Model,
    stream: Stream,
    optimizer: keras.Optimizer,
    methods: list[Method],
    loss: Loss,
    eval_every: int | None,
    seed: int,
) -> dict[str, Any]:
    """What a resumed run must not change."""
    return {
        **describe_stream(stream),
        "model": [_layer(layer) for layer in all_layers(model)],
        "graph": _wiring(model),
        "optimizer": _plain(optimizer),
        "methods": [_plain(m.regularizer if isinstance(m, Regularize) else m) for m in methods],
        "loss": _plain(loss),
        "eval_every": eval_every,
        "seed": seed,
    }


def describe_stream(stream: Stream) -> dict[str, Any]:
    settings = stream._description() | _augmentation(stream)
    widened = {"whole_numbers": True} if stream.data is not stream._given_data else {}
    return {"data": _data(stream._given_data) | widened, "stream": _plain(settings)}


def _data(data: Dataset) -> dict[str, Any]:
    """Sizes, and a digest of all labels and of evenly spaced inputs. Moving the files is fine."""
    digest = hashlib.sha256()
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    for split in splits.values():
        digest.update(split.labels.tobytes())
        for row in range(0, len(split), max(1, len(split) // _SAMPLED_ROWS)):
            digest.update(split._read(slice(row, row + 1)).tobytes())
    sizes = {name: len(split) for name, split in splits.items()}
    return {**sizes, "shape": _plain(data.input_shape), "digest": digest.hexdigest()[:16]}


def data_checksum(stream: Stream) -> int | None:
    """Of every input, which the digest only samples. None for data that would take long to read."""
    data, checksum = stream._given_data, 0
    splits = data.train, data.validation, data.test
    if sum(map(len, splits)) * data.train._read(slice(1)).nbytes > _MOST_CHECKED_BYTES:
        return None
    for split in splits:
        for start in range(0, len(split), _SAMPLED_ROWS):
            rows = split._read(slice(start, start + _SAMPLED_ROWS))
            checksum = zlib.crc32(rows.tobytes(), checksum)
    return checksum


def _augmentation(stream: Stream) -> dict[str, Any]:
    layer = stream._schedule.augment
    return (
        {"augment": list(map(_layer, all_layers(layer)))} if isinstance(layer, keras.Layer) else {}
    )


def _layer(layer: keras.Layer) -> dict[str, Any]:
    shapes = [list(weight.shape) for weight in layer.weights]
    if isinstance(layer, keras.Model):  # its config would repeat those of its layers
        return {"class": type(layer).__name__}
    functions = (getattr(layer, key, None) for key in ("activation", "function"))
    own = [_plain(f) for f in functions if getattr(f, "__name__", "") == "<lambda>"]
    return {**_plain(layer), "weight_shapes": shapes, "lambdas": own}


def _wiring(model: keras.Model) -> str:
    """A digest of which layer or operation feeds which."""
    calls = flat_graph(model) or []
    position = {call: i for i, call in enumerate(calls)}
    links = [
        (type(call.layer).__name__, [v.producer and position[v.producer] for v in call.inputs])
        for call in calls
    ]
    return hashlib.sha256(repr(links).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    """JSON data that is the same for equal settings in any process."""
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
            return _object(value["class_name"], value["config"])
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, functools.partial):
        return _plain([value.func, value.args, value.keywords])
    if getattr(value, "__name__", "") == "<lambda>":  # bytecode differs between Pythons
        constants = [c for c in value.__code__.co_consts if isinstance(c, int | float | str)]
        return f"lambda of {' '.join(map(str, [*value.__code__.co_names, *constants]))}"
    if isinstance(value, Method):
        config = value.get_config()
        spread = sorted(set(config) - set(inspect.signature(type(value).__init__).parameters))
        return _object(type(value).__name__, config | {"keywords": spread})
    if hasattr(value, "__qualname__"):  # a function or a class
        return value.__qualname__
    try:
        return _object(type(value).__name__, value.get_config())
    except (AttributeError, NotImplementedError):
        public = getattr(value, "__dict__", {}).items()
        simple = {k: v for k, v in public if k[0] != "_" and isinstance(v, int | float | str)}
        return _object(type(value).__name__, {} if isinstance(value, keras.Layer) else simple)


def _object(kind: str, config: Any) -> dict[str, Any]:
    if kind == "__lambda__":  # its code holds the path of its file
        config = {}
    if kind.endswith("DTypePolicy"):
        config = {"policy": config["name"]}
    if not isinstance(config, Mapping):
        config = {"value": config}
    return {"class": kind, **{k: _plain(v) for k, v in config.items() if k not in _GENERATED_KEYS}}


def describe_environment(plan: str, device: str, replicas: int) -> dict[str, Any]:
    """What decides the last bits of the result without being part of the experiment."""
    backend = keras.backend.backend()
    threads = {"tensorflow": "TF_NUM_INTRAOP_THREADS", "jax": "PJRT_NPROC"}[backend]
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
        "threads": int(os.environ.get(threads) or 0) or available_cores(),
        "XLA_FLAGS": os.environ.get("XLA_FLAGS"),
    }
    if backend == "tensorflow":
        import tensorflow as tf

        chosen = tf.config.threading.get_intra_op_parallelism_threads()
        environment["threads"] = chosen or environment["threads"]
        environment["TF_ENABLE_ONEDNN_OPTS"] = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    return environment


def _cpu() -> str:
    """The name, and the numbers of family and model, since virtual machines blur the name."""
    fields = processor()
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} ({fields.get('cpu family')}/{fields.get('model')})"
