from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_plastic._base.types import Array
from keras_plastic.data.internal import checked_weights
from keras_plastic.incremental import ExactHead
from keras_plastic.incremental.internal import ExactLearner, learner_of, numbered, warn_of_outliers


class ExactClassifier(ClassifierMixin, BaseEstimator):
    """`ExactHead` as an estimator. Any calls of `partial_fit` give what one `fit` would.

    Args:
        ridge, balanced, standardize, expansion, bandwidth, seed: As in `ExactHead`.

    Attributes:
        classes_: The labels so far, sorted.

    Example:

    >>> model = kp.sklearn.ExactClassifier().partial_fit([[0, 1], [1, 2]], ["up", "up"])
    >>> model.partial_fit([[5, 0], [6, 1]], ["right", "right"]).predict([[0, 2]]).tolist()
    ['up']
    """

    def __init__(
        self,
        *,
        ridge: float | None = None,
        balanced: bool = False,
        standardize: bool | None = None,
        expansion: int | None = None,
        bandwidth: float | None = None,
        seed: int = 0,
    ) -> None:
        self.ridge = ridge
        self.balanced = balanced
        self.standardize = standardize
        self.expansion = expansion
        self.bandwidth = bandwidth
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn these examples alone, and return the estimator.

        Args:
            X: A row of numbers for each example.
            y: Their labels.
            sample_weight: How many times each counts.
        """
        self._learn(X, y, None, sample_weight, anew=True)
        self._learner.solved()
        return self

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add examples of new or known classes, and return the estimator.

        Args:
            X, y, sample_weight: As for `fit`.
            classes: Labels to list in `classes_` before any example has them. It is never needed.
        """
        self._learn(X, y, classes, sample_weight, anew=not hasattr(self, "classes_"))
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """A row of probabilities for each example, with a column for each of `classes_`.

        Args:
            X: A row of numbers for each example.
        """
        z = self._checked(X)
        probabilities = np.zeros((len(z), len(self.classes_)))
        columns = np.searchsorted(self.classes_, np.array(self._learned, self.classes_.dtype))
        probabilities[:, columns] = self._learner.readouts()[0].outputs(z)
        return probabilities

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest label of each example.

        Args:
            X: A row of numbers for each example.
        """
        places = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[places]
        return labels

    def novelty(self, X: ArrayLike) -> Array:
        """As `IncrementalClassifier.novelty`.

        Args:
            X: A row of numbers for each example.
        """
        z = self._checked(X)
        return self._learner.readouts()[0].novelty(z)

    def _checked(self, x: ArrayLike) -> Any:
        check_is_fitted(self, "classes_")
        return validate_data(self, x, reset=False, dtype=np.float64)

    def _learn(self, x: Any, y: Any, classes: Any, weights: Any, *, anew: bool) -> None:
        x, y = validate_data(self, x, y, reset=anew, dtype=np.float64)
        check_classification_targets(y)
        weights = np.ones(len(y)) if weights is None else checked_weights(weights, len(y))
        counts = weights > 0
        if not counts.any():
            raise ValueError("Every sample weight is zero, so there is nothing to learn.")
        labels_so_far = [y] if classes is None else [y, classes]
        if anew:
            learner = learner_of(ExactHead(**self.get_params()))
            assert isinstance(learner, ExactLearner)
            learner.choose_defaults(pretrained=False, table=True, dtype="float64")
            learned = []
        else:
            learner, learned = self._learner, self._learned
            labels_so_far.append(self.classes_)
        all_classes = unique_labels(*labels_so_far)
        warn_of_outliers(x, None, None if learner.expansion else learner.sums)
        learned, labels = numbered(y[counts], learned)
        batches = np.array_split(x[counts], 1 + len(labels) // 4096)
        learner.learn(batches, labels, len(learned), weights[counts])
        self._learner: ExactLearner = learner
        self._learned: list[Any] = learned
        self.classes_: Array = all_classes
