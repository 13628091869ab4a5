"""The test for lost plasticity."""

from keras_plastic._diagnose._compiling import loss_name
from keras_plastic._diagnose._diagnose import diagnose
from keras_plastic._diagnose._diagnosis import Diagnosis

__all__ = ["Diagnosis", "diagnose", "loss_name"]
