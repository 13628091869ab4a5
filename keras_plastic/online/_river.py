"""River's base classes, if it is installed. Its pipelines and metrics take no others."""

import importlib.util
from typing import Any

CLASSIFIER: tuple[Any, ...] = ()
REGRESSOR: tuple[Any, ...] = ()
if importlib.util.find_spec("river"):
    from river import base

    CLASSIFIER = (base.Classifier,)
    REGRESSOR = (base.Regressor, base.MultiTargetRegressor)
