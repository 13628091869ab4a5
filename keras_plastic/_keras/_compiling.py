"""A `compile` that knows when the model puts out logits.

Keras takes "sparse_categorical_crossentropy" and its like to mean probabilities, and clips
whatever it is given to [0, 1]. A dense layer without an activation cannot put out probabilities, so
there the cross-entropy of the logits is the only thing that can be meant.
"""

import functools
import inspect
import types
from typing import Any

import keras
from keras import losses, metrics

from keras_plastic._keras._logits import output_calls

_CROSS_ENTROPIES = {
    losses.binary_crossentropy: losses.BinaryCrossentropy,
    losses.binary_focal_crossentropy: losses.BinaryFocalCrossentropy,
    losses.categorical_crossentropy: losses.CategoricalCrossentropy,
    losses.categorical_focal_crossentropy: losses.CategoricalFocalCrossentropy,
    losses.sparse_categorical_crossentropy: losses.SparseCategoricalCrossentropy,
}


def compile_on_logits(model: keras.Model) -> keras.Model:
    """Give `model` that `compile`. Its class stays Keras's, so that its file needs only Keras."""
    vars(model)["compile"] = types.MethodType(_compile, model)
    return model


@functools.wraps(keras.Model.compile)
def _compile(model: keras.Model, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(keras.Model.compile).bind(model, *args, **kwargs)
    given = call.arguments
    stated = [loss_object(loss) for loss in keras.tree.flatten(given.get("loss"))]
    if any(map(_wants_probabilities, stated)) and _puts_out_logits(model):
        given["loss"] = keras.tree.map_structure(_loss_on_logits, given["loss"])
        adapt = functools.partial(_metric_on_logits, is_binary=model.outputs[0].shape[-1] == 1)
        for key in given.keys() & {"metrics", "weighted_metrics"}:
            given[key] = keras.tree.map_structure(adapt, given[key])
    keras.Model.compile(*call.args, **call.kwargs)


def _puts_out_logits(model: keras.Model) -> bool:
    heads = [layer for layer, _ in output_calls(model).values()]
    return bool(heads) and all(
        type(head) is keras.layers.Dense and head.activation is keras.activations.linear
        for head in heads
    )


def loss_object(loss: Any) -> Any:
    """What a name stands for, and any of Keras's cross-entropies as an object."""
    found = losses.get(loss) if isinstance(loss, str) else loss
    is_ours = inspect.isfunction(found) and found in _CROSS_ENTROPIES
    return _CROSS_ENTROPIES[found]() if is_ours else found


def _wants_probabilities(loss: Any) -> bool:
    return type(loss) in _CROSS_ENTROPIES.values() and not loss.get_config()["from_logits"]


def _loss_on_logits(given: Any) -> Any:
    loss = loss_object(given)
    return _changed(loss, from_logits=True) if _wants_probabilities(loss) else given


def _metric_on_logits(given: Any, *, is_binary: bool) -> Any:
    """A probability of one half is a logit of 0."""
    if isinstance(given, str) and given in ("accuracy", "acc"):  # Keras chooses by the shapes
        return metrics.BinaryAccuracy(given, threshold=0.0) if is_binary else given
    metric = metrics.get(given) if isinstance(given, str) else given
    if not (isinstance(metric, keras.Metric) and type(metric).__module__.startswith("keras.")):
        return given
    config = metric.get_config()
    if config.get("from_logits") is False:
        return _changed(metric, from_logits=True)
    if isinstance(metric, metrics.BinaryAccuracy) and config["threshold"] == 0.5:
        return _changed(metric, threshold=0.0)
    if isinstance(metric, metrics.Precision | metrics.Recall) and not config["top_k"]:
        return _changed(metric, thresholds=0.0) if config["thresholds"] is None else given
    return given


def _changed(original: Any, **settings: Any) -> Any:
    return type(original).from_config(original.get_config() | settings)
