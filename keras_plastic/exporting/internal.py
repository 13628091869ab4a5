"""What `exporting` offers to the other packages. It is not for users, and may change."""

from keras_plastic.exporting._destination import checked_destination
from keras_plastic.exporting._export import export_checked

__all__ = ["checked_destination", "export_checked"]
