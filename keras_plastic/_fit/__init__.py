"""Methods under Keras's own `fit`, and adding classes to a model that it has trained."""

from keras_plastic._fit._add_classes import add_classes
from keras_plastic._fit._data import spec_of
from keras_plastic._fit._models import (
    ModelWithMethods,
    WithMethods,
    methods_config,
    methods_from_config,
    runner_of,
)
from keras_plastic._fit._pseudo_examples import pseudo_examples
from keras_plastic._fit._refresh import refresh
from keras_plastic._fit._runner import Runner
from keras_plastic._fit._step import CompiledLoss, OwnLoss
from keras_plastic._fit._with_methods import with_methods

__all__ = [
    "CompiledLoss",
    "ModelWithMethods",
    "OwnLoss",
    "Runner",
    "WithMethods",
    "add_classes",
    "methods_config",
    "methods_from_config",
    "pseudo_examples",
    "refresh",
    "runner_of",
    "spec_of",
    "with_methods",
]
