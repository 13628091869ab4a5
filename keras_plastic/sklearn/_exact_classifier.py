import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_plastic._base.types import Array
from keras_plastic.data.internal import checked_weights, precise_hashes_of
from keras_plastic.incremental import ExactHead
from keras_plastic.incremental.internal import (
    Entries,
    ExactLearner,
    check_outliers,
    learner_of,
    numbered,
)

_VALUES_AT_ONCE = 2**22


class ExactClassifier(ClassifierMixin, BaseEstimator):
    """`ExactHead` as an estimator. Any calls of `partial_fit` give what one `fit` would.

    It takes dense or sparse matrices, of at most 32,768 columns unless it has an `expansion`.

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
        learned = np.concatenate([outputs.probabilities() for outputs in self._outputs(X)])
        probabilities = np.zeros((len(learned), len(self.classes_)))
        columns = np.searchsorted(self.classes_, np.array(self._learned, self.classes_.dtype))
        probabilities[:, columns] = learned
        return probabilities

    def predict(self, X: ArrayLike) -> Array:
        """The likeliest label of each example.

        Args:
            X: A row of numbers for each example.
        """
        places = np.concatenate([outputs.ranks().argmax(axis=1) for outputs in self._outputs(X)])
        labels: Array = np.array(self._learned, self.classes_.dtype)[places]
        return labels

    def novelty(self, X: ArrayLike) -> Array:
        """As `IncrementalClassifier.novelty`.

        Args:
            X: A row of numbers for each example.
        """
        return np.concatenate([outputs.novelty() for outputs in self._outputs(X)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _outputs(self, x: Any) -> Iterator[Any]:
        check_is_fitted(self, "classes_")
        x = validate_data(self, x, reset=False, accept_sparse="csr", dtype=np.float64)
        (readout,) = self._learner.readouts()
        return map(readout.of, _dense_batches(x))

    def _learn(self, x: Any, y: Any, classes: Any, weights: Any, *, anew: bool) -> None:
        x, y = validate_data(self, x, y, reset=anew, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        weights = np.ones(len(y)) if weights is None else checked_weights(weights, len(y))
        counts = np.flatnonzero(weights > 0)
        if not len(counts):
            raise ValueError("Every sample weight is zero, so there is nothing to learn.")
        labels_so_far = [y] if classes is None else [y, classes]
        learner = self._new_learner() if anew else self._learner_with_settings()
        all_classes = unique_labels(*labels_so_far, *([] if anew else [self.classes_]))
        if isinstance(x, np.ndarray) or x.shape[0] * x.shape[1] <= _VALUES_AT_ONCE:
            rows = x if isinstance(x, np.ndarray) else x.toarray()
            check_outliers(rows, None, None if learner.expansion else learner.sums)
        else:  # a column that is mostly 0 has no outliers
            dense = np.flatnonzero(np.bincount(x.indices) > x.shape[0] / 4)
            check_outliers(x[:, dense].toarray(), dense.tolist(), None)
        if len(counts) < len(y):
            x, y, weights = x[counts], y[counts], weights[counts]
        learned, labels = numbered(y, [] if anew else self._learned)
        learner.learn(_dense_batches(x), labels, len(learned), weights)
        hashes = np.concatenate([precise_hashes_of(batch) for batch in _dense_batches(x)])
        learner.ledger = learner.ledger.added(Entries.of(hashes, labels), photos=False)
        self._learner: ExactLearner = learner
        self._learned: list[Any] = learned
        self.classes_: Array = all_classes

    def _new_learner(self) -> ExactLearner:
        learner = learner_of(ExactHead(**self.get_params()))
        assert isinstance(learner, ExactLearner)
        learner.choose_defaults(pretrained=False, table=True, dtype="float64")
        return learner

    def _learner_with_settings(self) -> ExactLearner:
        """Returns a copy of the learner, with whatever `set_params` has changed since."""
        learner, new = copy.copy(self._learner), self._new_learner()
        if new.expansion != learner.expansion:
            raise ValueError(
                "`expansion`, `bandwidth` and `seed` cannot change between calls of `partial_fit`, "
                "since what was learned depends on them. Start anew with `fit`."
            )
        if new.settings() != learner.settings():
            learner.ridge, learner.balanced = new.ridge, new.balanced
            learner.standardize = new.standardize
            learner.hold(learner.sums)
        return learner


def _dense_batches(x: Any) -> Iterator[Array]:
    size = max(1, _VALUES_AT_ONCE // x.shape[1])
    for start in range(0, x.shape[0], size):
        batch = x[start : start + size]
        yield batch if isinstance(batch, np.ndarray) else batch.toarray()
