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

from keras_plastic._keras.graph import output_calls
from keras_plastic._keras.internals import Functional, reduce_as_keras_model

_CROSS_ENTROPIES = {
    losses.binary_crossentropy: losses.BinaryCrossentropy,
    losses.binary_focal_crossentropy: losses.BinaryFocalCrossentropy,
    losses.categorical_crossentropy: losses.CategoricalCrossentropy,
    losses.categorical_focal_crossentropy: losses.CategoricalFocalCrossentropy,
    losses.sparse_categorical_crossentropy: losses.SparseCategoricalCrossentropy,
}


def compile_model(model: keras.Model, *args: Any, **kwargs: Any) -> None:
    """Run Keras's `compile`. If the model puts out logits, adapt cross-entropies and metrics."""
    call = inspect.signature(keras.Model.compile).bind(model, *args, **kwargs)
    arguments = call.arguments
    loss_objects = [loss_object(loss) for loss in keras.tree.flatten(arguments.get("loss"))]
    if any(_wants_probabilities(loss) for loss in loss_objects) and _puts_out_logits(model):
        arguments["loss"] = keras.tree.map_structure(_loss_on_logits, arguments["loss"])
        adapt = functools.partial(
            _metric_on_logits,
            is_binary=all(type(loss).__name__.startswith("Binary") for loss in loss_objects),
            has_one_column=model.outputs[0].shape[-1] == 1,
        )
        for name in ("metrics", "weighted_metrics"):
            if name in arguments:
                arguments[name] = keras.tree.map_structure(adapt, arguments[name])
    keras.Model.compile(*call.args, **call.kwargs)


def compile_on_logits(model: keras.Model) -> keras.Model:
    """Make `compile_model` this model's `compile`, and return the model.

    It is set on the instance: Keras loads a model uncompiled if its class overrides `compile`.
    """
    vars(model)["compile"] = types.MethodType(compile_model, model)
    return model


@keras.saving.register_keras_serializable(package="keras_plastic", name="Functional")
class ZooModel(Functional):
    """A functional model that gets `compile_on_logits` again when it is loaded.

    Keras looks a stored class up by its registered name, and failing that by its module and name.
    Those two are Keras's own here, so without this package the file loads as a plain model.
    """

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return compile_on_logits(super().from_config(config, custom_objects))

    def __reduce__(self) -> Any:
        """Keep this class out of a pickle, which would look for it under Keras's name."""
        return reduce_as_keras_model(self)


ZooModel.__module__ = Functional.__module__
ZooModel.__name__ = Functional.__name__


def loss_object(loss: Any) -> Any:
    """Resolve the name of a loss, and turn Keras's cross-entropy functions into objects."""
    if isinstance(loss, str):
        loss = losses.get(loss)
    if inspect.isfunction(loss) and loss in _CROSS_ENTROPIES:
        return _CROSS_ENTROPIES[loss]()
    return loss


def _puts_out_logits(model: keras.Model) -> bool:
    """Return whether every output comes from a dense layer without an activation."""
    heads = [call.layer for call in output_calls(model).values()]
    return bool(heads) and all(
        type(head) is keras.layers.Dense and head.activation is keras.activations.linear
        for head in heads
    )


def _wants_probabilities(loss: Any) -> bool:
    return type(loss) in _CROSS_ENTROPIES.values() and not loss.get_config()["from_logits"]


def _loss_on_logits(loss: Any) -> Any:
    resolved = loss_object(loss)
    return _with_settings(resolved, from_logits=True) if _wants_probabilities(resolved) else loss


def _metric_on_logits(metric: Any, *, is_binary: bool, has_one_column: bool) -> Any:
    """Return a metric that reads logits rightly, in place of one of `compile`'s.

    A name is replaced. An object that needs a change is refused, since its owner may be reading
    its results. `is_binary` says whether the logits are those of sigmoids.
    """
    is_name = isinstance(metric, str)
    if is_name and metric in ("accuracy", "acc"):
        # Keras chooses the kind by the shapes. Only the binary kind has a threshold.
        return metrics.BinaryAccuracy(name=metric, threshold=0.0) if has_one_column else metric
    resolved = metrics.get(metric) if is_name else metric
    settings = _settings_for_logits(resolved)
    if not settings:
        return metric
    if is_name and (is_binary or "Crossentropy" in type(resolved).__name__):
        return _with_settings(resolved, **settings)
    wanted = ", ".join(f"{key}={value}" for key, value in settings.items())
    raise ValueError(
        f"The model puts out logits, but the metric {resolved.name!r} expects probabilities. Give "
        f"it `{wanted}`, or end the model in a softmax or a sigmoid."
    )


def _settings_for_logits(metric: Any) -> dict[str, Any]:
    """Return the settings that one of Keras's own metrics must change to read logits.

    Thresholds go to 0, which is the logit of a probability of one half.
    """
    if not isinstance(metric, keras.Metric) or not type(metric).__module__.startswith("keras."):
        return {}
    config = metric.get_config()
    if "from_logits" in config:
        return {} if config["from_logits"] else {"from_logits": True}
    if config.get("threshold"):
        return {"threshold": 0.0}
    if config.get("thresholds", 0) != 0 and not config.get("top_k"):
        return {"thresholds": 0.0}
    return {}


def _with_settings(original: Any, **settings: Any) -> Any:
    return type(original).from_config(original.get_config() | settings)
