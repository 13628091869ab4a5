"""From a ridge regression to the logits of labels, of which an example may have several."""

import numpy as np

from keras_plastic.incremental._readout import Fit
from keras_plastic.incremental._regression import MOST_FITTED, Problem, Regression


def label_logits(problem: Problem, regression: Regression) -> Fit:
    """Returns for each of several labels the log odds that an example has it.

    A label's score is its regression's. Least squares shrinks the scores of a rare label, so its
    threshold is lower than a half, by a rule that was fitted on validation data of Reuters.
    """
    kernel, shares, weight = regression.kernel, problem.shares, problem.sums.weight
    # All is worked out for the rarer of having and lacking the label.
    rarer = np.clip(np.minimum(shares, 1 - shares), 1e-9, 0.5 - 1e-6)
    variance, log_odds = rarer * (1 - rarer), np.log(1 / rarer - 1)
    fit = np.einsum("cj,cj->c", kernel, problem.right, dtype=np.float64) / weight / variance
    lengths = np.einsum("cj,cj->c", kernel, kernel, dtype=np.float64) / weight

    # On new examples: how far apart the scores with and without it lie, and their spread.
    left = 1 - min((regression.fitted + 1) / problem.sizes.count, MOST_FITTED)
    apart = np.clip(1 - (1 - fit) / left, 1e-9, 1)
    error = (variance * (1 - fit) - regression.strength * lengths) / left**2
    spread = np.maximum(error - variance * (1 - apart) ** 2, 1e-9)

    # Both are distances from the mean score. The second holds where the scores are Gaussian.
    by_rule = (0.5 - rarer) * (0.36 + 0.56 * (rarer + apart * (1 - rarer)))
    by_densities = apart * (0.5 - rarer) + spread / apart * log_odds
    threshold = np.minimum(by_rule, np.maximum(by_densities, 0.7 * fit * (1 - rarer)))
    slope = np.minimum(apart / spread, 5.5 / (rarer + threshold))
    slope = np.maximum(slope, log_odds / threshold)  # an average example gets the base rate at most
    bias = np.where(shares < 0.5, -slope, slope) * threshold
    return Fit(kernel * slope[:, None].astype(kernel.dtype), bias)
