"""Writing models that run without this package."""

from keras_plastic.exporting._export import export

__all__ = ["export"]
