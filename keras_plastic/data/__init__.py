"""Labelled data sets, each with fixed training, validation and test splits."""

from keras_plastic.data._account import Account
from keras_plastic.data._arrays import from_arrays
from keras_plastic.data._dataset import Dataset, Split
from keras_plastic.data._load import load

__all__ = ["Account", "Dataset", "Split", "from_arrays", "load"]
