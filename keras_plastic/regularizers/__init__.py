"""Penalties that keep weights where they train well."""

from keras_plastic.regularizers._attach import attach
from keras_plastic.regularizers._l2_init import L2Init
from keras_plastic.regularizers._parseval import Parseval
from keras_plastic.regularizers._spectral import Spectral
from keras_plastic.regularizers._wasserstein import Wasserstein

__all__ = ["L2Init", "Parseval", "Spectral", "Wasserstein", "attach"]
