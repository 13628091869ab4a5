"""DP-NAS: finding a deep prior by Q-learning, in Keras Tuner."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_plastic.search._model import PriorClassifier
from keras_plastic.search._results import SearchResult, results
from keras_plastic.search._run import run

if TYPE_CHECKING:
    from keras_plastic.search._hypermodel import DeepPriorHyperModel
    from keras_plastic.search._oracle import DeepPriorOracle

__all__ = [
    "DeepPriorHyperModel",
    "DeepPriorOracle",
    "PriorClassifier",
    "SearchResult",
    "results",
    "run",
]
_NEED_KERAS_TUNER = {"DeepPriorHyperModel": "_hypermodel", "DeepPriorOracle": "_oracle"}


def __getattr__(name: str) -> Any:
    """Imports the two classes that need Keras Tuner on their first use."""
    if name not in _NEED_KERAS_TUNER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_NEED_KERAS_TUNER[name]}"), name)
