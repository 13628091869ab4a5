"""The exact head for scikit-learn. It needs the extra `sklearn`."""

from keras_plastic._base.checks import import_optional

import_optional("sklearn", "sklearn", "`kp.sklearn`")

from keras_plastic.sklearn._exact_classifier import ExactClassifier  # noqa: E402

__all__ = ["ExactClassifier"]
