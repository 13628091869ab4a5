"""What `experiments` offers to the other packages. It is not for users, and may change."""

from keras_plastic.experiments._experiment import essence
from keras_plastic.experiments._status import summary
from keras_plastic.experiments._tables import runs_table

__all__ = ["essence", "runs_table", "summary"]
