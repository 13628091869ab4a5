"""`attach()`, and the two kinds of model that it returns."""

import inspect
import types
from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_plastic._keras.compiling import compile_on_logits
from keras_plastic._keras.models import check_built, own_training_methods
from keras_plastic.regularizers._penalty import Penalty


def attach(
    model: keras.Model, regularizer: keras.Regularizer | Sequence[keras.Regularizer]
) -> keras.Model:
    """Return a model that shares the weights of `model` and has the penalty in its losses.

    The penalty covers every trainable layer, nested ones included, on every backend, and its state
    is saved with the model. `model` itself is not changed: compile and train the one returned.

    Args:
        model: Any built model.
        regularizer: `L2Init`, `Spectral`, any Keras regularizer (it is applied to weights and
            biases, not to normalization layers), or a list of them.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    >>> model = kp.regularizers.attach(model, kp.regularizers.L2Init(0.5))
    >>> _ = model.layers[-1].bias.assign([1.0, 3.0])
    >>> float(sum(model.losses))
    5.0
    """
    check_built(model, "attaching a regularizer")
    if isinstance(model, _Regularized) and own_training_methods(model):
        raise ValueError(
            f"The model {model.name!r} comes from `with_methods`, and `attach` would drop its "
            "methods. List the regularizer among them, or attach it first."
        )
    regularizers = list(regularizer) if isinstance(regularizer, list | tuple) else [regularizer]
    if not regularizers:
        raise ValueError("Expected at least one regularizer. Received: regularizer=[]")
    if is_only_a_graph(model):
        return RegularizedGraph(model, regularizers)
    if replaced := own_training_methods(model):
        raise ValueError(
            f"{type(model).__name__} has its own {replaced}, which `attach` would drop. Attach the "
            "regularizer to a model inside it, or give it to `kp.with_methods`, which keeps a "
            "`compute_loss`."
        )
    return RegularizedModel(model, regularizers)


def is_only_a_graph(model: keras.Model) -> bool:
    """Whether the model is nothing but its graph of layers, and perhaps penalties."""
    plain = type(model).__module__.startswith("keras.") and hasattr(model, "inputs")
    return plain or isinstance(model, RegularizedGraph)


def plain_model(model: keras.Model) -> keras.Model:
    """The model that `attach` or `with_methods` made `model` from, or else `model` itself."""
    return plain_model(model._source.model) if isinstance(model, _Regularized) else model


def model_from_config(config: dict[str, Any], custom_objects: Any) -> keras.Model:
    """The built model, from its serialized form."""
    model = keras.saving.deserialize_keras_object(config, custom_objects)
    if not model.built:  # Keras would build it only after the model around it
        model.build_from_config(keras.saving.deserialize_keras_object(config.get("build_config")))
    return model


class _Regularized(keras.Layer):
    """What both kinds share: the penalties, and a config from which they are bound again."""

    def _bind(self, model: keras.Model, regularizers: Sequence[keras.Regularizer]) -> None:
        self._source = types.SimpleNamespace(model=model, regularizers=regularizers)  # untracked
        self.dtype_policy = model.dtype_policy
        compile_on_logits(self)
        inherited = model.penalties if isinstance(model, RegularizedGraph) else []
        self.penalties: list[Penalty] = [*inherited, *(Penalty(model, r) for r in regularizers)]

    def _advance(self, training: bool | None) -> None:
        if training:
            for penalty in self.penalties:
                penalty(keras.ops.zeros(()), training=True)

    def get_config(self) -> dict[str, Any]:
        model, regularizers = self._source.model, self._source.regularizers
        return {
            "model": keras.saving.serialize_keras_object(model),
            "regularizers": [keras.regularizers.serialize(r) for r in regularizers],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        model = model_from_config(config["model"], custom_objects)
        regularizers = [
            keras.regularizers.deserialize(r, custom_objects) for r in config["regularizers"]
        ]
        return cls(model, regularizers)


@keras.saving.register_keras_serializable(package="keras_plastic")
class RegularizedGraph(_Regularized, keras.Model):
    """A functional or Sequential model with penalties: the same layers, names and summary."""

    def __init__(self, model: keras.Model, regularizers: Sequence[keras.Regularizer]) -> None:
        if isinstance(model, keras.Sequential):
            inputs, outputs = (x[0] if len(x) == 1 else x for x in (model.inputs, model.outputs))
        else:
            inputs, outputs = model.input, model.output
        super().__init__(inputs=inputs, outputs=outputs, name=model.name)
        self._bind(model, regularizers)

    @property
    def layers(self) -> list[keras.Layer]:
        """A Sequential model does not count its input, and indices must keep their meaning."""
        listed = "_source" not in vars(self) or not isinstance(plain_model(self), keras.Sequential)
        return [x for x in super().layers if listed or not isinstance(x, keras.layers.InputLayer)]

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        self._advance(training)
        return super().call(inputs, training=training, mask=mask)


@keras.saving.register_keras_serializable(package="keras_plastic")
class RegularizedModel(_Regularized, keras.Model):
    """A subclassed model, kept as the attribute `model`, with penalties."""

    def __init__(self, model: keras.Model, regularizers: Sequence[keras.Regularizer]) -> None:
        super().__init__(name=model.name, autocast=False)
        self.model = model
        self._bind(model, regularizers)
        self.built = True

    def call(self, inputs: Any, training: bool | None = None, **kwargs: Any) -> Any:
        self._advance(training)
        if "training" in inspect.signature(self.model.call).parameters:
            kwargs["training"] = training
        return self.model(inputs, **kwargs)
