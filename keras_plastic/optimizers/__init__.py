"""An optimizer that trains convolutional networks in few epochs."""

from keras_plastic.optimizers._conv_muon import ConvMuon

__all__ = ["ConvMuon"]
