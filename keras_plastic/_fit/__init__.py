"""Methods under Keras's own `fit`, and adding classes to a model that it has trained."""

from keras_plastic._fit._add_classes import add_classes
from keras_plastic._fit._models import ModelWithMethods, WithMethods, runner_of
from keras_plastic._fit._pseudo_examples import pseudo_examples
from keras_plastic._fit._refresh import refresh
from keras_plastic._fit._with_methods import with_methods

__all__ = [
    "ModelWithMethods",
    "WithMethods",
    "add_classes",
    "pseudo_examples",
    "refresh",
    "runner_of",
    "with_methods",
]
