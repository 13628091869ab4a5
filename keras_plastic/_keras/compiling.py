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

from keras_plastic._keras.internals import Functional
from keras_plastic._keras.logits import output_calls

_CROSS_ENTROPIES = {
    losses.binary_crossentropy: losses.BinaryCrossentropy,
    losses.binary_focal_crossentropy: losses.BinaryFocalCrossentropy,
    losses.categorical_crossentropy: losses.CategoricalCrossentropy,
    losses.categorical_focal_crossentropy: losses.CategoricalFocalCrossentropy,
    losses.sparse_categorical_crossentropy: losses.SparseCategoricalCrossentropy,
}


def compile_model(model: keras.Model, *args: Any, **kwargs: Any) -> None:
    """Keras's `compile`. For logits, a cross-entropy and the metrics' names are made to fit."""
    call = inspect.signature(keras.Model.compile).bind(model, *args, **kwargs)
    given = call.arguments
    stated = [loss_object(loss) for loss in keras.tree.flatten(given.get("loss"))]
    if any(map(_wants_probabilities, stated)) and _puts_out_logits(model):
        given["loss"] = keras.tree.map_structure(_loss_on_logits, given["loss"])
        adapt = functools.partial(
            _metric_on_logits,
            is_binary=all(type(loss).__name__.startswith("Binary") for loss in stated),
            has_one_column=model.outputs[0].shape[-1] == 1,
        )
        for key in given.keys() & {"metrics", "weighted_metrics"}:
            given[key] = keras.tree.map_structure(adapt, given[key])
    keras.Model.compile(*call.args, **call.kwargs)


def compile_on_logits(model: keras.Model) -> keras.Model:
    """Give `model` that `compile`. If its class had it, Keras would load the model uncompiled."""
    vars(model)["compile"] = types.MethodType(compile_model, model)
    return model


@keras.saving.register_keras_serializable(package="keras_plastic", name="Functional")
class ZooModel(Functional):
    """A functional model that gets that `compile` again when it is loaded.

    Keras looks a stored class up by its registered name, and failing that by its module and name.
    Those two are Keras's own here, so without this package the file loads as a plain model.
    """

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return compile_on_logits(super().from_config(config, custom_objects))

    def __reduce__(self) -> Any:
        """Pickle would look for this class where it is not."""
        _, stored = super().__reduce__()
        return keras.Model._unpickle_model, stored


ZooModel.__module__, ZooModel.__name__ = Functional.__module__, Functional.__name__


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


def _metric_on_logits(given: Any, *, is_binary: bool, has_one_column: bool) -> Any:
    """A name is replaced. An object is refused, since its owner may be reading its results."""
    if isinstance(given, str) and given in ("accuracy", "acc"):  # Keras chooses by the shapes
        return metrics.BinaryAccuracy(given, threshold=0.0) if has_one_column else given
    metric = metrics.get(given) if isinstance(given, str) else given
    is_keras_own = isinstance(metric, keras.Metric) and type(metric).__module__.startswith("keras.")
    settings = _settings_for_logits(metric) if is_keras_own else {}
    if not settings:
        return given
    if isinstance(given, str) and (is_binary or "Crossentropy" in type(metric).__name__):
        return _changed(metric, **settings)
    wanted = ", ".join(f"{key}={value}" for key, value in settings.items())
    raise ValueError(
        f"The model puts out logits, but the metric {metric.name!r} expects probabilities. Give it "
        f"`{wanted}`, or end the model in a softmax or a sigmoid."
    )


def _settings_for_logits(metric: keras.Metric) -> dict[str, Any]:
    """What it must change. A probability of one half is a logit of 0."""
    config = metric.get_config()
    if "from_logits" in config:
        return {} if config["from_logits"] else {"from_logits": True}
    if config.get("threshold"):
        return {"threshold": 0.0}
    if config.get("thresholds", 0) != 0 and not config.get("top_k"):
        return {"thresholds": 0.0}
    return {}


def _changed(original: Any, **settings: Any) -> Any:
    return type(original).from_config(original.get_config() | settings)
