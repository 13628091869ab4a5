"""What `diagnostics` offers to the other packages. It is not for users, and may change."""

from keras_plastic.diagnostics._measure import Probe, measure_unscaled, unseen_kernels
from keras_plastic.diagnostics._transfer import OverlappingMatrix

__all__ = ["OverlappingMatrix", "Probe", "measure_unscaled", "unseen_kernels"]
