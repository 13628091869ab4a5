"""The hidden units of any model, as groups of slices of its weights.

`_map` finds each hidden activation in the model's graph. From there `_walks` goes back to the
weights that make its units, and on to those that read them. On the way, `_kinds` says what a layer
does to the channels, and `_rules` which slices of its weights belong to each.
"""

from keras_plastic.units._map import UnitMap, unit_map
from keras_plastic.units._rules import Rule, register
from keras_plastic.units._units import Consumer, Slices, Units

__all__ = ["Consumer", "Rule", "Slices", "UnitMap", "Units", "register", "unit_map"]
