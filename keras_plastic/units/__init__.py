"""The hidden units of any model, as groups of slices of its weights."""

from keras_plastic.units._map import UnitMap, unit_map
from keras_plastic.units._rules import Rule, register
from keras_plastic.units._units import Consumer, Slices, Units

__all__ = ["Consumer", "Rule", "Slices", "UnitMap", "Units", "register", "unit_map"]
